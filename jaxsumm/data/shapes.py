"""New text in batches of a few fixed shapes, since each shape is compiled once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from jaxsumm.config import Config, DecodeConfig
from jaxsumm.interfaces import Batch, Source, Tokenizer, padded

_NARROWEST = _FEWEST_ROWS = 32


def decoding_rows(config: DecodeConfig) -> int:
    return config.batch_size or _FEWEST_ROWS


def shaped_batches(
    config: Config, tokenizer: Tokenizer, sources: Sequence[Source], targets: Sequence[list[int]] | None = None
) -> Iterator[tuple[list[int], Batch]]:
    """Each batch, with the indices of its sources.

    A pair's widths follow from its own lengths, so up to a `decode.batch_size` of 32 not even rounding depends on the
    rest of the input. A larger batch is only as large as the input needs.
    """
    ids, limit, by_shape = list(map(tokenizer.source_ids, sources)), config.data.max_source_tokens, defaultdict(list)
    for index, length in enumerate(map(len, ids)):
        width = min(_rung(length), limit) if length <= limit else _rung(length)
        by_shape[width, 0 if targets is None else _rung(len(targets[index]))].append(index)
    for (width, target_width), indices in by_shape.items():
        rows = min(decoding_rows(config.decode), max(_FEWEST_ROWS, _power_of_two(len(indices))))
        for start in range(0, len(indices), rows):
            chosen = indices[start : start + rows]
            batch = tokenizer.batch([sources[index] for index in chosen], [ids[index] for index in chosen], rows, width)
            if targets is not None:
                batch = batch._replace(target=padded([targets[index] for index in chosen], rows, target_width))
            yield chosen, batch


def _rung(length: int) -> int:
    """32, 48, 64, 96, 128 and so on: a third of padding at most."""
    power = max(_NARROWEST, _power_of_two(length))
    return power * 3 // 4 if _NARROWEST < length <= power * 3 // 4 else power


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
