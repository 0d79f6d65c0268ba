"""New text in batches of a few fixed shapes, since each shape is compiled once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from jaxsumm.config import Config
from jaxsumm.interfaces import Batch, Source, Tokenizer, padded

_NARROWEST = _FEWEST_ROWS = 32


def shaped_batches(
    config: Config, tokenizer: Tokenizer, sources: Sequence[Source], targets: Sequence[list[int]] | None = None
) -> Iterator[tuple[list[int], Batch]]:
    """Each batch, with the places of its sources.

    A pair's widths follow from its own lengths, so up to a `decode.batch_size` of 32 not even rounding depends on the
    rest of the input. A larger batch is only as large as the input needs.
    """
    ids, limit, by_shape = list(map(tokenizer.source_ids, sources)), config.data.max_source_tokens, defaultdict(list)
    for place, length in enumerate(map(len, ids)):
        width = min(_rung(length), limit) if length <= limit else _rung(length)
        by_shape[width, 0 if targets is None else _rung(len(targets[place]))].append(place)
    for (width, target_width), places in by_shape.items():
        rows = min(config.decode.batch_size, max(_FEWEST_ROWS, _power_of_two(len(places))))
        for start in range(0, len(places), rows):
            chosen = places[start : start + rows]
            batch = tokenizer.batch([sources[place] for place in chosen], [ids[place] for place in chosen], rows, width)
            if targets is not None:
                batch = batch._replace(target=padded([targets[place] for place in chosen], rows, target_width))
            yield chosen, batch


def _rung(length: int) -> int:
    """32, 48, 64, 96, 128 and so on: a third of padding at most."""
    power = max(_NARROWEST, _power_of_two(length))
    return power * 3 // 4 if _NARROWEST < length <= power * 3 // 4 else power


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
