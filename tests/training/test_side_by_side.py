"""Seeds in one program train as each does alone."""

import signal
from dataclasses import replace
from unittest import mock

import jax
import jax.numpy as jnp
import pytest

from jaxsumm import ablate, load_config, prepare
from jaxsumm.data.bucketing import FILLER
from jaxsumm.decoding.rollout import policy_samples
from jaxsumm.errors import Interrupted, UserError
from jaxsumm.experiments.ablation import worker
from jaxsumm.interfaces import SpecialIds
from jaxsumm.run.checkpoints import Checkpoints
from jaxsumm.run.folder import Run
from jaxsumm.text.vocabulary import Vocabulary
from jaxsumm.training import preflight
from jaxsumm.training.seeds import RunGroup, SideBySide, train_side_by_side
from jaxsumm.training.validation import Validation
from tests.run.toy import ML_ONLY, assert_equal_up_to_rounding, assert_identical, shared_toy
from tests.support.phases import phase_of
from tests.support.runs import logged

IMPATIENT = (*ML_ONLY, "ml.steps=40", "ml.patience=1", "ml.clip_norm=0.05")


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return shared_toy(tmp_path_factory)


@pytest.fixture(scope="module")
def impatient(toy, tmp_path_factory):
    """Under these settings, seed 0 never improves on its first validation."""
    judge = Validation.__call__

    def stuck(validation, weights):
        judgement, config = judge(validation, weights), validation._phase.config
        if (config.seed, config.ml.patience) == (0, 1):
            judgement.scores["rougeL"] = 0.0
        return judgement

    with mock.patch.object(Validation, "__call__", stuck):
        yield together(toy, tmp_path_factory.mktemp("impatient"), *IMPATIENT)


def together(toy, folder, *settings):
    config = load_config(toy.config, settings)
    outs = [folder / "seed-0", folder / "seed-1"]
    train_side_by_side([(replace(config, seed=seed), out) for seed, out in enumerate(outs)], prepare(toy.data, config))
    return outs


def suite_of(toy, seeds=2, **variants):
    return {"base": str(toy.config), "variants": variants or {"toy": {}}, "seeds": seeds}


def last_step(run):
    return Checkpoints(Run(run)).progress().phases["ml"].step


def after_step(monkeypatch, number, act):
    record = RunGroup.record_step

    def watched(group, metrics):
        record(group, metrics)
        if group.step == number:
            act(group)

    monkeypatch.setattr(RunGroup, "record_step", watched)


def test_each_seed_agrees_with_training_it_alone_in_every_phase(toy, tmp_path, capsys):
    with mock.patch("jax.clear_caches"):
        assert not ablate(suite_of(toy), toy.data, tmp_path, side_by_side=True).failed
    said = capsys.readouterr().err
    assert (said.count("Side by side: seeds 0, 1"), "one at a time" in said) == (3, False)
    first, second = (tmp_path / "runs" / "toy" / f"seed-{seed}" for seed in (0, 1))
    assert_equal_up_to_rounding(first, toy.unbroken())
    assert_equal_up_to_rounding(second, toy.unbroken("seed=1"))
    assert logged(first, "rl", "reward") != logged(second, "rl", "reward")


def test_each_seed_is_clipped_and_stops_by_itself(toy, impatient):
    assert 8 == last_step(impatient[0]) < last_step(impatient[1])
    for seed, run in enumerate(impatient):
        assert min(logged(run, "ml", "gradient_norm").values()) > 0.05
        assert_equal_up_to_rounding(run, toy.unbroken(*IMPATIENT, f"seed={seed}"))


def test_they_resume_bit_for_bit_after_one_has_stopped(toy, impatient, tmp_path, monkeypatch):
    after_step(monkeypatch, 9, lambda _: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(Interrupted, match="after ml step 9"):
        together(toy, tmp_path, *IMPATIENT)
    for run, unbroken in zip(together(toy, tmp_path, *IMPATIENT), impatient, strict=True):
        assert_identical(run, unbroken)


def test_a_seed_that_diverges_is_left_behind_and_then_catches_up(toy, impatient, tmp_path, monkeypatch, capsys):
    def poison(group):
        weights = jax.tree.map(lambda array: array.at[0].set(jnp.nan), group.state.weights)
        group.state = group.state._replace(weights=weights)

    with monkeypatch.context() as patch:
        after_step(patch, 5, poison)
        after_step(patch, 7, lambda _: signal.raise_signal(signal.SIGTERM))
        with pytest.raises(Interrupted):
            together(toy, tmp_path, *IMPATIENT)
    assert "seed 0: the loss is not finite at ml step 6; the others go on" in capsys.readouterr().err
    assert [last_step(tmp_path / f"seed-{seed}") for seed in (0, 1)] == [4, 7]
    for run, unbroken in zip(together(toy, tmp_path, *IMPATIENT), impatient, strict=True):
        assert_identical(run, unbroken)


@pytest.fixture
def groups(monkeypatch):
    """The seeds of each call to train. Side by side they run out of memory, and alone they fail too."""
    calls = []

    def fail(*configs):
        calls.append([config.seed for config in configs])
        raise UserError("out of memory")

    monkeypatch.setattr(worker, "train", lambda config, *_: fail(config))
    monkeypatch.setattr(worker, "train_side_by_side", lambda runs, _: fail(*(config for config, _ in runs)))
    monkeypatch.setattr(jax, "clear_caches", lambda: None)
    return calls


@pytest.mark.parametrize(
    ("options", "gigabytes", "expected"),
    [
        ({"side_by_side": True}, 100, [[0, 1, 2, 3]]),
        ({"side_by_side": True}, 4, [[0, 1], [2, 3]]),
        ({"side_by_side": True}, 2, []),
        ({"side_by_side": True, "share": (1, 4)}, 100, []),
        ({}, 100, []),
    ],
)
def test_groups_follow_memory_and_shares_and_go_on_alone_after_an_error(
    toy, tmp_path, monkeypatch, groups, options, gigabytes, expected
):
    monkeypatch.setattr("jaxsumm.training.memory.device_bytes", lambda: gigabytes * 1e9)
    monkeypatch.setattr(preflight, "guessed_bytes", lambda _: 1e10)
    monkeypatch.setattr(preflight, "peak_bytes", lambda _: 1e9)
    assert len(ablate(suite_of(toy, 4), toy.data, tmp_path, **options).failed) == 4
    assert [seeds for seeds in groups if len(seeds) > 1] == expected
    assert [seeds for seeds in groups if len(seeds) == 1] == [[0], [1], [2], [3]]


def test_a_users_reward_sees_one_seed_at_a_time(toy, tmp_path, groups):
    own = {"ml.steps": 0, "discriminator.steps": 0, "rl.reward": "tests.run.job:fails_in_process_1"}
    ablate(suite_of(toy, own=own, built_in=own | {"rl.reward": "rouge-l"}), toy.data, tmp_path, side_by_side=True)
    assert groups[:3] == [[0], [1], [0, 1]]


def test_each_seed_gets_its_own_batch_in_the_widest_of_their_shapes():
    sources = [" ".join("a" * (1 + number % 9)) for number in range(80)]
    alone = phase_of("ml", sources, ["a"] * 80, Vocabulary.from_words("a"), {"batch_size": 2, "length_buckets": 4})
    phase, widths = SideBySide.of(alone, (3, 5, 8)), set()
    for step in range(1, 50):
        (indices, shape, shards), own = phase.load(step), [one.load(step) for one in phase.seeds]
        assert indices.tolist() == [index for loaded in own for index in loaded[0]]
        assert shards.batch.source_mask.sum((0, 2, 3, 4)).tolist() == [one[2].batch.source_mask.sum() for one in own]
        assert shape == max(loaded[1] for loaded in own)
        widths.add(len({loaded[1] for loaded in own}))
    assert max(widths) > 1
    phase.masked = {1}
    assert (phase.load(1)[0] == FILLER).tolist() == [False, False, True, True, False, False]


def test_a_rollout_of_several_seeds_ends_with_the_longest():
    turns, special = [], SpecialIds(start=2, end=3, unprintable=(0, 1))

    def step(left, _):
        jax.debug.callback(lambda: turns.append(1))
        return left - 1, jax.nn.one_hot(jnp.where(left > 0, 4, special.end), 5)

    def sample(length):
        return policy_samples(step, jnp.full((1, 1), length), jnp.ones(1, bool), special, jnp.full((1, 30, 1, 2), 0.5))

    tokens = jax.block_until_ready(jax.vmap(sample)(jnp.array([1, 3]))).tokens
    jax.effects_barrier()
    assert tokens[:, 0, 0, :5].tolist() == [[4, 3, 0, 0, 0], [4, 4, 4, 3, 0]]
    assert len(turns) == 4
