"""Which examples make each step's global batch, and in what shape. A function of the lengths and the seed alone."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

FILLER = -1
_OUTLIER_SHARE = 0.02
_FEWEST_BATCHES_IN_A_BUCKET = 8
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class Shape(NamedTuple):
    source: int
    target: int
    tokens: int  # Room for the real target tokens of one shard of the batch.


class _Epoch(NamedTuple):
    number: int
    batches: Int[np.ndarray, "steps rows"]
    buckets: Int[np.ndarray, " steps"]


class BatchSchedule:
    """Batches of similar source lengths, in few shapes, since each shape is compiled once.

    Within a bucket, every batch gets the same mix of short and long targets. That keeps the count of target tokens
    nearly constant, so the vocabulary projection has one tight size and no batch leans towards short headlines.
    `shards` (devices times micro-batches) adds filler rows and sizes `Shape.tokens`; it never changes the examples.
    """

    def __init__(
        self,
        source_lengths: Int[np.ndarray, " examples"],
        target_lengths: Int[np.ndarray, " examples"],
        batch_size: int,
        buckets: int,
        seed: tuple[int, ...],
        shards: int = 1,
    ) -> None:
        self.steps_per_epoch = math.ceil(len(source_lengths) / batch_size)
        self.shard_rows = math.ceil(batch_size / shards)
        self._batch_size, self._shards, self._seed = batch_size, shards, seed
        self._target_lengths = target_lengths.astype(np.int16)
        buckets = min(buckets, self.steps_per_epoch // _FEWEST_BATCHES_IN_A_BUCKET)
        widths, bucket_of = _bucket(source_lengths, target_lengths, buckets)
        self._members = [np.flatnonzero(bucket_of == bucket) for bucket in range(len(widths))]
        self._epoch = self._plan_epoch(0)
        tokens = self._most_tokens_in_a_shard(self._epoch.batches)
        self.shapes = [
            Shape(source, target, self._room_for(tokens[self._epoch.buckets == bucket].max(initial=0), target))
            for bucket, (source, target) in enumerate(widths)
        ]

    def batch(self, step: int) -> tuple[Int[np.ndarray, " rows"], Shape]:
        """The example in each global row (or FILLER) at `step`, counted from 1."""
        number, position = divmod(step - 1, self.steps_per_epoch)
        if number != self._epoch.number:
            self._epoch = self._plan_epoch(number)
        indices, shape = self._epoch.batches[position], self.shapes[self._epoch.buckets[position]]
        if self._most_tokens_in_a_shard(indices[None])[0] > shape.tokens:
            shape = shape._replace(tokens=self.shard_rows * shape.target)
        return indices, shape

    def _plan_epoch(self, number: int) -> _Epoch:
        random = np.random.default_rng([*self._seed, number])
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

    def _room_for(self, tokens: int, target_width: int) -> int:
        """A little more than the first epoch needed, so that later epochs seldom need another shape."""
        return min(round_up(1.005 * tokens + 2, 8), self.shard_rows * target_width)


def round_up(value: float, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple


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
