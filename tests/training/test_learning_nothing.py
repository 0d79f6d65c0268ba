"""A reward or an objective that cannot teach anything moves no weight, and the user is told why."""

import json

import jax
import numpy as np
import pytest

from jaxsumm import Term, UserError, load, losses, train
from tests.run.toy import ML_ONLY, shared_toy
from tests.support.runs import same_weights

RL_ONLY = {
    "ml.steps": 0,
    "discriminator.steps": 0,
    "rl": {"steps": 4, "baseline": "leave-one-out", "samples": 3, "alpha": 1, "optimizer": "muon"},
}


def constant(batch):
    return [0.9] * len(batch.outputs)


def huge(batch):
    return [1e25 * len(text) for text in batch.outputs]


def detached(batch):
    return {"detached": Term(jax.lax.stop_gradient(batch.samples.log_probs), batch.samples.weights)}


def flat(batch):
    samples = batch.samples
    return {"flat": Term(0 * samples.log_probs, samples.weights)}


@pytest.fixture
def train_rl(tmp_path_factory, tmp_path):
    toy = shared_toy(tmp_path_factory)

    def run(settings):
        start = toy.unbroken(*ML_ONLY)
        train(toy.config, toy.data, tmp_path / "run", RL_ONLY | settings, init=start)
        return load(start).params, load(tmp_path / "run", checkpoint="last").params

    return run


@pytest.mark.parametrize("samples", [2, 3, 4, 7])
def test_equal_rewards_are_exactly_their_own_baseline(samples):
    rewards = np.repeat(np.random.default_rng(0).normal(0, 100, (500, 1)).astype(np.float32), samples, axis=1)
    np.testing.assert_array_equal(jax.jit(losses.leave_one_out)(rewards), rewards)


@pytest.mark.parametrize("kl_weight", [0, 0.1])
def test_equal_rewards_move_no_weight(train_rl, capsys, kl_weight):
    assert same_weights(*train_rl({"rl.reward": f"{__name__}:constant", "rl.kl_weight": kl_weight}))
    assert "learned nothing from its reward: all samples of a source get the same" in capsys.readouterr().err


def test_a_resumed_run_reports_only_on_the_steps_since_it_resumed(train_rl, capsys):
    for steps in 4, 6:
        capsys.readouterr()
        train_rl({"rl.reward": f"{__name__}:constant", "rl.steps": steps})
    assert "learned nothing from its reward since step 4: all samples" in capsys.readouterr().err


def test_an_objective_without_a_gradient_is_refused_though_likelihood_has_one(train_rl):
    with pytest.raises(UserError, match="detached has no gradient, so the model would learn nothing"):
        train_rl({"rl.objective": f"{__name__}:detached", "rl.reward": "rouge-l", "rl.alpha": 0.9})


def test_a_gradient_of_zero_is_reported_and_the_log_stays_json(train_rl, capsys, tmp_path):
    train_rl({"rl.objective": f"{__name__}:flat", "rl.reward": f"{__name__}:huge"})
    assert "learned nothing: its gradient was 0 at every step" in capsys.readouterr().err
    for line in (tmp_path / "run" / "metrics.jsonl").read_text().splitlines():
        json.loads(line, parse_constant=pytest.fail)


def test_a_reward_that_overflows_the_gradient_stops_the_run(train_rl):
    with pytest.raises(UserError, match=r"gradient's norm is not finite at rl step 1.* rewards of about 1 in size"):
        train_rl({"rl.reward": f"{__name__}:huge"})
