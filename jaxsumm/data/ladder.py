"""The few shapes that training pads its batches to. Each is compiled once, and none depends on the seed.

A ladder's rungs grow on every axis, so the highest of several holds the batches of them all.
"""

import math
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

# Samples against references: how much wider they usually are, and how many more tokens they usually and seldom have.
_USUAL_WIDTH, _USUAL_TOKENS, _SELDOM_TOKENS = 1.2, 1.12, 1.75


class Shape(NamedTuple):
    source: int
    target: int
    tokens: int  # Room for the real target tokens of one shard of the batch.

    def holding(self, other: "Shape") -> "Shape":
        return Shape(*map(max, self, other))


def ladder_of(shapes: Iterable[Shape]) -> list[Shape]:
    return sorted(set(accumulate(shapes, Shape.holding)))


def lowest_rung(ladder: list[Shape], needed: Shape) -> Shape:
    return next(rung for rung in ladder if rung.holding(needed) == rung)


def ladder_for_samples(batches: list[Shape], rows: int, samples: int, with_reference: bool, length: int) -> list[Shape]:
    """Four rungs at most, for a shard of `rows` examples whose samples take up to `length` steps."""
    usual, widest = batches[0], batches[-1]

    def rung(batch: Shape, width: int, ratio: float) -> Shape:
        sampled = min(round_up(ratio * samples * usual.tokens, 8), rows * samples * min(width, length))
        return Shape(batch.source, max(batch.target, min(width, length)), sampled + with_reference * batch.tokens)

    return ladder_of(
        [
            rung(usual, math.ceil(_USUAL_WIDTH * usual.target), _USUAL_TOKENS),
            rung(usual, length, _USUAL_TOKENS),
            rung(widest._replace(tokens=usual.tokens), length, _SELDOM_TOKENS),
            rung(widest, length, rows * length),
        ]
    )


def round_up(value: float, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple
