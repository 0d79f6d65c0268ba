"""Which examples make each step's global batch, and in what shape. A function of the lengths and the seed alone."""

import math
from copy import copy
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxsumm.data.ladder import Shape, ladder_of, lowest_rung, round_up

FILLER = -1
_OUTLIER_SHARE = 0.02
_FEWEST_BATCHES_IN_A_BUCKET = 8
# Over the tokens of one planned epoch, so that others seldom need a higher rung. The outliers' few batches vary most.
_MARGIN, _OUTLIER_MARGIN = 1.01, 1.1
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class _Epoch(NamedTuple):
    number: int
    batches: Int[np.ndarray, "steps rows"]
    buckets: Int[np.ndarray, " steps"]


class BatchSchedule:
    """Batches of similar source lengths, in few shapes, since each shape is compiled once.

    Within a bucket, every batch gets the same mix of short and long targets. That keeps the count of target tokens
    nearly constant, so the vocabulary projection has one tight size and no batch leans towards short headlines.
    `shards` (devices times micro-batches) adds filler rows and sizes `Shape.tokens`; it never changes the examples.
    Nor does `few_widths`, which pads every bucket but the last to one width.
    """

    def __init__(
        self,
        source_lengths: Int[np.ndarray, " examples"],
        target_lengths: Int[np.ndarray, " examples"],
        batch_size: int,
        buckets: int,
        seed: tuple[int, ...],
        shards: int = 1,
        few_widths: bool = False,
    ) -> None:
        self.steps_per_epoch = steps_in_an_epoch(len(source_lengths), batch_size)
        self.shard_rows = math.ceil(batch_size / shards)
        self._batch_size, self._shards, self._seed = batch_size, shards, seed
        self._target_lengths = target_lengths.astype(np.int16)
        buckets = min(buckets, self.steps_per_epoch // _FEWEST_BATCHES_IN_A_BUCKET)
        self._widths, bucket_of = _bucket(source_lengths, target_lengths, buckets)
        self._members = [np.flatnonzero(bucket_of == bucket) for bucket in range(len(self._widths))]
        self._epoch: _Epoch | None = None
        self.shapes = self._ladder(few_widths)

    def with_seed(self, seed: tuple[int, ...]) -> "BatchSchedule":
        other = copy(self)
        other._seed, other._epoch = seed, None
        return other

    def batch(self, step: int) -> tuple[Int[np.ndarray, " rows"], Shape]:
        """The example in each global row (or FILLER) at `step`, counted from 1."""
        number, position = divmod(step - 1, self.steps_per_epoch)
        if self._epoch is None or number != self._epoch.number:
            self._epoch = self._plan_epoch(self._seed, number)
        indices, (source, target) = self._epoch.batches[position], self._widths[self._epoch.buckets[position]]
        tokens = int(self._most_tokens_in_a_shard(indices[None])[0])
        return indices, lowest_rung(self.shapes, Shape(source, target, tokens))

    def _ladder(self, few_widths: bool) -> list[Shape]:
        """Sized by an epoch that is the same for every seed. The top rung holds any batch, and is seldom reached."""
        epoch, shapes = self._plan_epoch((), 0), []
        tokens = self._most_tokens_in_a_shard(epoch.batches)
        if len(self._widths) == 1:  # Then every epoch deals out the same lengths.
            return [Shape(*self._widths[0], min(round_up(tokens.max(), 8), self.shard_rows * self._widths[0][1]))]
        most = int(np.sort(self._target_lengths)[-self.shard_rows :].sum())
        for bucket, (source, target) in enumerate(self._widths):
            margin = _MARGIN if bucket + 1 < len(self._widths) else _OUTLIER_MARGIN
            room = round_up(margin * tokens[epoch.buckets == bucket].max(initial=0) + 2, 8)
            source = max(source, self._widths[-2][0]) if few_widths else source
            shapes.append(Shape(source, target, min(room, self.shard_rows * target, most)))
        shapes = list({shape[:2]: shape for shape in ladder_of(shapes)}.values())
        return ladder_of([*shapes, shapes[-1]._replace(tokens=most)])

    def _plan_epoch(self, seed: tuple[int, ...], number: int) -> _Epoch:
        random = np.random.default_rng([*seed, number])
        batches, left_over = [], np.empty(0, np.int64)
        for members in self._members:
            # What does not fill a batch moves up to the next, wider bucket.
            pool = random.permutation(np.concatenate([left_over, members]))
            if members is self._members[-1]:
                pool = np.concatenate([pool, np.full(-len(pool) % self._batch_size, FILLER)])
            pool, left_over = np.split(pool, [len(pool) - len(pool) % self._batch_size])
            batches.append(self._deal(pool))
        buckets = np.repeat(np.arange(len(batches)), [len(dealt) for dealt in batches])
        order = random.permutation(len(buckets))
        fillers = self.shard_rows * self._shards - self._batch_size
        rows = np.pad(np.concatenate(batches)[order], ((0, 0), (0, fillers)), constant_values=FILLER)
        return _Epoch(number, rows, buckets[order])

    def _deal(self, pool: Int[np.ndarray, " pool"]) -> Int[np.ndarray, "batches batch"]:
        """Deal examples out like cards, in order of target length; then spread the lengths evenly along each batch."""
        by_length = pool[np.argsort(self._lengths(pool), kind="stable")]
        spread = np.argsort(np.argsort(np.arange(self._batch_size) * _GOLDEN_RATIO % 1))
        return by_length.reshape(self._batch_size, -1)[spread].T

    def _lengths(self, indices: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
        return np.where(indices == FILLER, 0, self._target_lengths[indices])

    def _most_tokens_in_a_shard(self, batches: Int[np.ndarray, "steps rows"]) -> Int[np.ndarray, " steps"]:
        return self._lengths(batches).reshape(len(batches), self._shards, -1).sum(-1).max(-1)


def steps_in_an_epoch(pairs: int, batch_size: int) -> int:
    return math.ceil(pairs / batch_size)


def _bucket(
    source_lengths: Int[np.ndarray, " examples"], target_lengths: Int[np.ndarray, " examples"], count: int
) -> tuple[list[tuple[int, int]], Int[np.ndarray, " examples"]]:
    """Source and target widths, and each example's bucket. The last bucket takes the few longest on either side."""
    widest = (int(source_lengths.max()), int(target_lengths.max()))
    if count <= 1:
        return [widest], np.zeros(len(source_lengths), np.int8)
    target_width = int(_quantiles(target_lengths, np.array([1 - _OUTLIER_SHARE]))[0])
    source_widths = np.unique(_quantiles(source_lengths, np.arange(1, count) / (count - 1) * (1 - _OUTLIER_SHARE)))
    bucket_of_length = np.searchsorted(source_widths, np.arange(widest[0] + 1)).astype(np.int8)
    bucket_of = np.where(target_lengths > target_width, len(source_widths), bucket_of_length[source_lengths])
    return [*((int(width), target_width) for width in source_widths), widest], bucket_of


def _quantiles(lengths: Int[np.ndarray, " examples"], shares: np.ndarray) -> Int[np.ndarray, " shares"]:
    return np.searchsorted(np.cumsum(np.bincount(lengths)), shares * len(lengths))
