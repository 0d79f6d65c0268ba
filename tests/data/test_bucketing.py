import numpy as np
import pytest

from jaxsumm.data.bucketing import FILLER, BatchSchedule, shapes_for_samples


def lengths(count, seed=0):
    random = np.random.default_rng(seed)
    return tuple(random.lognormal(mean, 0.4, count).astype(np.int64).clip(1) for mean in (3.3, 2.1))


def epoch(plan, number=0):
    return [plan.batch(number * plan.steps_per_epoch + step + 1) for step in range(plan.steps_per_epoch)]


def examples_of(batches):
    return [indices[indices != FILLER].tolist() for indices, _ in batches]


@pytest.fixture(params=range(40))
def case(request):
    random = np.random.default_rng(request.param)
    count, batch_size = int(random.choice([1, 5, 64, 333, 1500])), int(random.choice([1, 3, 8, 32]))
    sources, targets = lengths(count, request.param)
    if request.param % 8 == 0:
        sources[:], targets[:] = 7, 3
    return sources, targets, batch_size, int(random.integers(1, 12)), (request.param,), int(random.integers(1, 6))


def test_an_epoch_holds_each_example_once_in_shapes_that_fit(case):
    sources, targets, batch_size, buckets, _, shards = case
    plan = BatchSchedule(*case)
    assert len(plan.shapes) <= buckets + 1
    for number in range(2):
        batches = epoch(plan, number)
        chosen = examples_of(batches)
        assert sorted(index for batch in chosen for index in batch) == list(range(len(sources)))
        for (indices, shape), real in zip(batches, chosen, strict=True):
            assert len(indices) == shards * plan.shard_rows
            assert 0 < len(real) <= batch_size
            assert sources[real].max() <= shape.source
            assert targets[real].max() <= shape.target
            shard_tokens = np.where(indices == FILLER, 0, targets[indices]).reshape(shards, -1).sum(1)
            assert shard_tokens.max() <= shape.tokens <= plan.shard_rows * shape.target


def test_shards_and_padding_change_no_example_or_row(case):
    batch_size = case[2]
    for (one, _), (many, _) in zip(epoch(BatchSchedule(*case[:-1], 1)), epoch(BatchSchedule(*case, True)), strict=True):
        assert many[:batch_size].tolist() == one.tolist()


def test_every_seed_has_the_same_shapes_which_grow_on_every_axis(case):
    shapes = BatchSchedule(*case).shapes
    assert BatchSchedule(*case[:4], (77, 1), case[5]).shapes == shapes
    assert (np.diff(shapes, axis=0) >= 0).all()


def test_a_phase_that_samples_has_two_rollouts_and_four_updates_which_hold_any_samples(case):
    plan, random = BatchSchedule(*case, few_widths=True), np.random.default_rng(case[4])
    samples, with_reference, length = int(random.integers(1, 5)), bool(random.integers(2)), int(random.integers(2, 40))
    shapes = shapes_for_samples(plan.shapes, plan.shard_rows, samples, with_reference, length)
    assert len({shape[:2] for shape in plan.shapes}) <= 2
    assert len(shapes) <= 4
    assert (np.diff(shapes, axis=0) >= 0).all()
    for batch in plan.shapes:
        longest = plan.shard_rows * samples * length + with_reference * batch.tokens
        assert (np.array(shapes[-1]) >= (batch.source, max(batch.target, length), longest)).all()


def test_a_batch_is_a_function_of_the_seed_and_the_step():
    walked, jumped, reseeded = (BatchSchedule(*lengths(900), 8, 4, seed) for seed in [(1, 0), (1, 0), (2, 0)])
    first, second = examples_of(epoch(walked)), examples_of(epoch(walked, 1))
    assert examples_of(epoch(jumped, 1)) == second
    assert examples_of(epoch(jumped, 0)) == first
    for other in second, examples_of(epoch(reseeded)):
        assert not {frozenset(batch) for batch in first} & {frozenset(batch) for batch in other}


@pytest.mark.parametrize("shards", [1, 4])
def test_buckets_save_padding_in_few_shapes(shards):
    sources, targets = lengths(20_000)
    plan = BatchSchedule(sources, targets, 32, 8, (0,), shards)
    shapes = [shape for _, shape in epoch(plan)]
    assert sources.sum() / sum(32 * shape.source for shape in shapes) > 0.75
    assert targets.sum() / sum(shards * shape.tokens for shape in shapes) > (0.9 if shards == 1 else 0.75)
    assert len({shape for number in range(5) for _, shape in epoch(plan, number)}) <= 8


def test_the_order_of_batches_does_not_follow_their_length():
    widths = [shape.source for _, shape in epoch(BatchSchedule(*lengths(20_000), 32, 8, (0,)))]
    assert abs(np.corrcoef(widths, np.arange(len(widths)))[0, 1]) < 0.15
