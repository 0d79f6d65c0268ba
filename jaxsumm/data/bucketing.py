"""Group examples of similar length into batches, and pad the batches to a few fixed shapes.

XLA compiles a program for each shape, so few shapes mean little compiling, and tight ones mean little padding.
Training follows a `BatchSchedule`. New text for decoding goes through `shaped_batches`.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxsumm.config import Config, DecodeConfig
from jaxsumm.interfaces import Batch, Source, Tokenizer, padded

# Sampled headlines compared with the references: the usual ratio of their widths, and the usual and the rare ratio
# of their numbers of tokens.
_USUAL_WIDTH, _USUAL_TOKENS, _RARE_TOKENS = 1.2, 1.12, 1.75

FILLER = -1  # The index of a row that holds only padding.
_OUTLIER_SHARE = 0.02
_FEWEST_BATCHES_IN_A_BUCKET = 8
# A shape has this much more room for tokens than one trial epoch needed, so that other epochs seldom need a larger
# shape. The outliers' bucket has few batches, which vary more.
_MARGIN, _OUTLIER_MARGIN = 1.01, 1.1
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2

_NARROWEST = _FEWEST_ROWS = 32


class Shape(NamedTuple):
    """A bucket shape: the widths that a batch's sources and targets are padded to."""

    source: int
    target: int
    tokens: int  # Room for the target tokens, not counting padding, in one shard of the batch.

    def holding(self, other: "Shape") -> "Shape":
        """The smallest shape that holds both."""
        return Shape(*map(max, self, other))


def nested_shapes(shapes: Iterable[Shape]) -> list[Shape]:
    """Enlarge each shape to hold those before it. The largest of any few then holds the batches of them all."""
    return sorted(set(accumulate(shapes, Shape.holding)))


def smallest_shape(shapes: list[Shape], needed: Shape) -> Shape:
    return next(shape for shape in shapes if shape.holding(needed) == shape)


def shapes_for_samples(batches: list[Shape], rows: int, samples: int, with_reference: bool, length: int) -> list[Shape]:
    """Up to four shapes for an RL update, on a shard of `rows` examples whose samples have up to `length` tokens."""
    usual, widest = batches[0], batches[-1]

    def shape(batch: Shape, width: int, ratio: float) -> Shape:
        sampled = min(round_up(ratio * samples * usual.tokens, 8), rows * samples * min(width, length))
        return Shape(batch.source, max(batch.target, min(width, length)), sampled + with_reference * batch.tokens)

    return nested_shapes(
        [
            shape(usual, math.ceil(_USUAL_WIDTH * usual.target), _USUAL_TOKENS),
            shape(usual, length, _USUAL_TOKENS),
            shape(widest._replace(tokens=usual.tokens), length, _RARE_TOKENS),
            shape(widest, length, rows * length),
        ]
    )


def round_up(value: float, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple


# Training


class _Epoch(NamedTuple):
    number: int
    batches: Int[np.ndarray, "steps rows"]
    buckets: Int[np.ndarray, " steps"]


class BatchSchedule:
    """Which examples make up each step's global batch, and its shape. It depends only on the lengths and the seed.

    A bucket holds sources of similar length, and each of its batches gets the same mix of short and long targets. The
    number of target tokens is then nearly constant, so the vocabulary projection needs only one tight size, and no
    batch is biased towards short headlines.

    `shards` (devices times micro-batches) adds filler rows and sets `Shape.tokens`. `few_widths` pads every bucket but
    the last to one width. Neither changes which examples a batch has.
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
        self._widths, bucket_of = _assign_buckets(source_lengths, target_lengths, buckets)
        self._members = [np.flatnonzero(bucket_of == bucket) for bucket in range(len(self._widths))]
        self._epoch: _Epoch | None = None
        self.shapes = self._bucket_shapes(few_widths)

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
        return indices, smallest_shape(self.shapes, Shape(source, target, tokens))

    def _bucket_shapes(self, few_widths: bool) -> list[Shape]:
        """The shapes, measured on a trial epoch that is the same for every seed. The last one holds any batch."""
        epoch, shapes = self._plan_epoch((), 0), []
        tokens = self._most_tokens_in_a_shard(epoch.batches)
        if len(self._widths) == 1:  # Then every epoch has batches of the same lengths.
            return [Shape(*self._widths[0], min(round_up(tokens.max(), 8), self.shard_rows * self._widths[0][1]))]
        most = int(np.sort(self._target_lengths)[-self.shard_rows :].sum())
        for bucket, (source, target) in enumerate(self._widths):
            margin = _MARGIN if bucket + 1 < len(self._widths) else _OUTLIER_MARGIN
            capacity = round_up(margin * tokens[epoch.buckets == bucket].max(initial=0) + 2, 8)
            source = max(source, self._widths[-2][0]) if few_widths else source
            shapes.append(Shape(source, target, min(capacity, self.shard_rows * target, most)))
        shapes = list({shape[:2]: shape for shape in nested_shapes(shapes)}.values())
        return nested_shapes([*shapes, shapes[-1]._replace(tokens=most)])

    def _plan_epoch(self, seed: tuple[int, ...], number: int) -> _Epoch:
        random = np.random.default_rng([*seed, number])
        batches, left_over = [], np.empty(0, np.int64)
        for members in self._members:
            # Examples that do not fill a batch move on to the next, wider bucket.
            pool = random.permutation(np.concatenate([left_over, members]))
            if members is self._members[-1]:
                pool = np.concatenate([pool, np.full(-len(pool) % self._batch_size, FILLER)])
            pool, left_over = np.split(pool, [len(pool) - len(pool) % self._batch_size])
            batches.append(self._distribute(pool))
        buckets = np.repeat(np.arange(len(batches)), [len(of_bucket) for of_bucket in batches])
        order = random.permutation(len(buckets))
        fillers = self.shard_rows * self._shards - self._batch_size
        rows = np.pad(np.concatenate(batches)[order], ((0, 0), (0, fillers)), constant_values=FILLER)
        return _Epoch(number, rows, buckets[order])

    def _distribute(self, pool: Int[np.ndarray, " pool"]) -> Int[np.ndarray, "batches batch"]:
        """Give examples to the batches in rotation, by target length, then mix the lengths evenly along each batch."""
        by_length = pool[np.argsort(self._lengths(pool), kind="stable")]
        spread = np.argsort(np.argsort(np.arange(self._batch_size) * _GOLDEN_RATIO % 1))
        return by_length.reshape(self._batch_size, -1)[spread].T

    def _lengths(self, indices: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
        return np.where(indices == FILLER, 0, self._target_lengths[indices])

    def _most_tokens_in_a_shard(self, batches: Int[np.ndarray, "steps rows"]) -> Int[np.ndarray, " steps"]:
        return self._lengths(batches).reshape(len(batches), self._shards, -1).sum(-1).max(-1)


def steps_in_an_epoch(pairs: int, batch_size: int) -> int:
    return math.ceil(pairs / batch_size)


def _assign_buckets(
    source_lengths: Int[np.ndarray, " examples"], target_lengths: Int[np.ndarray, " examples"], count: int
) -> tuple[list[tuple[int, int]], Int[np.ndarray, " examples"]]:
    """Each bucket's source and target width, and each example's bucket. The last bucket takes the longest 2%."""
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


# Decoding


def decoding_rows(config: DecodeConfig) -> int:
    return config.batch_size or _FEWEST_ROWS


def shaped_batches(
    config: Config, tokenizer: Tokenizer, sources: Sequence[Source], targets: Sequence[list[int]] | None = None
) -> Iterator[tuple[list[int], Batch]]:
    """Yield batches of new text, each with the indices of its sources.

    A pair's widths depend only on its own lengths. Up to a `decode.batch_size` of 32, the other inputs therefore
    cannot change its result, even by rounding. A larger batch has only as many rows as the input needs.
    """
    ids, limit = list(map(tokenizer.source_ids, sources)), config.data.max_source_tokens
    by_shape = defaultdict(list)
    for index, length in enumerate(map(len, ids)):
        width = min(padded_width(length), limit) if length <= limit else padded_width(length)
        by_shape[width, 0 if targets is None else padded_width(len(targets[index]))].append(index)
    for (width, target_width), indices in by_shape.items():
        rows = min(decoding_rows(config.decode), max(_FEWEST_ROWS, _power_of_two(len(indices))))
        for start in range(0, len(indices), rows):
            chosen = indices[start : start + rows]
            batch = tokenizer.batch([sources[index] for index in chosen], [ids[index] for index in chosen], rows, width)
            if targets is not None:
                batch = batch._replace(target=padded([targets[index] for index in chosen], rows, target_width))
            yield chosen, batch


def padded_width(length: int) -> int:
    """The next of 32, 48, 64, 96, 128 and so on. Above 32, at most a third of a row is padding."""
    power = max(_NARROWEST, _power_of_two(length))
    return power * 3 // 4 if _NARROWEST < length <= power * 3 // 4 else power


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
