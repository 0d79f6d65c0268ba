"""Holding out validation and test pairs in one pass, with equal sources on the same side."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping
from hashlib import blake2b

from jaxsumm.data.formats.parts import Pair
from jaxsumm.errors import UserError

_MAX_DEFAULT_SIZE = 2000
# A source that recurs more often than this is boilerplate. It stays in train, and out of memory.
_MAX_HELD_COPIES = 50
_SPARE_SOURCES = 100


def default_size(pairs: int) -> int:
    """A twentieth of the pairs, from 50 to 2,000, but never over a tenth."""
    return max(1, min(max(pairs // 20, 50), _MAX_DEFAULT_SIZE, pairs // 10))


def text_digest(text: str, salt: bytes = b"") -> bytes:
    """Eight bytes that are equal for texts that differ only in case and spacing."""
    folded = text.lower().replace("\xa0", "").encode().translate(None, b" \t\r\n")
    return blake2b(folded, digest_size=8, salt=salt).digest()


def hold_out(
    name: str,
    pairs: Iterable[Pair],
    sizes: Mapping[str, int | None],
    seed: int,
    as_compared: Callable[[str], str] = str,
) -> Iterator[tuple[str, Pair]]:
    """Give each split in `sizes` its number of pairs (None for the default), and train the rest.

    The sources with the lowest seeded hashes are held out, so the order of the file does not matter. Only those that
    are lowest so far wait in memory; all others go to train at once.
    """
    capacity = sum(size or _MAX_DEFAULT_SIZE for size in sizes.values()) + _SPARE_SOURCES
    salt = seed.to_bytes(8, "little")
    held: dict[int, list[Pair]] = {}
    highest_first: list[int] = []
    total = 0
    for pair in pairs:
        if not pair.source or not any(pair.references):
            yield "train", pair
            continue
        total += 1
        rank = int.from_bytes(text_digest(as_compared(pair.source), salt))
        if len(held) == capacity and rank > -highest_first[0]:
            yield "train", pair
        elif rank not in held:
            held[rank] = [pair]
            heapq.heappush(highest_first, -rank)
            if len(held) > capacity:
                yield from (("train", copy) for copy in held.pop(-heapq.heappop(highest_first)))
        elif 0 < len(held[rank]) < _MAX_HELD_COPIES:
            held[rank].append(pair)
        else:
            yield from (("train", copy) for copy in [*held[rank], pair])
            held[rank].clear()
    wanted = {split: size or default_size(total) for split, size in sizes.items()}
    yield from _deal(name, [held[rank] for rank in sorted(held) if held[rank]], wanted, total)


def _deal(name: str, groups: list[list[Pair]], sizes: dict[str, int], total: int) -> Iterator[tuple[str, Pair]]:
    """Test is served first, so that it stays the same when `data.valid_size` changes."""
    left = total
    for split in sorted(sizes):
        room, rest = sizes[split], []
        for group in groups:
            if len(group) <= room or room == sizes[split]:
                room -= len(group)
                yield from ((split, pair) for pair in group)
            else:
                rest.append(group)
        groups, left = rest, left - (sizes[split] - room)
        if room == sizes[split] or not left:
            asked = " and ".join(f"{size:,} for {split} (data.{split}_size)" for split, size in sizes.items())
            raise UserError(f"{name} has {total:,} whole pairs, with too few different sources to hold out {asked}.")
    yield from (("train", pair) for group in groups for pair in group)
