"""What the log says of a run, and that saying it changes nothing."""

from itertools import count

import jax
import numpy as np
import pytest

from jaxsumm import UserError, load, train
from jaxsumm.config import PHASES
from jaxsumm.run.checkpoints import Checkpoints
from jaxsumm.run.folder import Run
from jaxsumm.run.log import example_rows, read_metrics
from jaxsumm.text.vocabulary import Vocabulary
from jaxsumm.training import devices
from jaxsumm.training.diagnostics import Diagnostics
from jaxsumm.training.phases import LikelihoodPhase
from jaxsumm.training.run_state import MetricsReader
from tests.run.toy import ML_ONLY, assert_identical, checkpoint_names, shared_toy
from tests.support.models import random_like
from tests.support.phases import phase_of, random_weights
from tests.support.runs import json_lines, logged, same_weights, without_clock

WATCHED = "reward reward_spread zero_advantages entropy kl length greedy_reward gradient_norm"
ONLY_AT_THE_ROW = {"step", "learning_rate", "alpha", "kl", "greedy_reward", "reward_spread"}


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return shared_toy(tmp_path_factory)


def training_rows(run, phase):
    return [row for row in without_clock(read_metrics(Run(run))) if row.pop("phase") == phase and "loss" in row]


def test_a_row_has_the_means_since_the_row_before_and_watching_less_learns_the_same(toy):
    single, windowed = toy.unbroken(), toy.unbroken("log.every=3")
    assert same_weights(*(Checkpoints(Run(run)).latest().parts for run in (single, windowed)))
    assert [row["step"] for row in training_rows(windowed, "rl")] == [1, 3, 4, 6, 8, 9, 10]
    assert set(WATCHED.split()) <= training_rows(windowed, "rl")[1].keys()
    for phase in PHASES:
        steps, start = training_rows(single, phase), 0
        for row in training_rows(windowed, phase):
            window, start = steps[start : row["step"]], row["step"]
            means = {name: np.mean([each[name] for each in window]) for name in window[-1]}
            assert row == pytest.approx(means | {name: window[-1][name] for name in ONLY_AT_THE_ROW & means.keys()})


def test_a_window_that_a_checkpoint_cuts_is_whole_after_resuming(toy, tmp_path, monkeypatch):
    out, settings, step = tmp_path / "run", (*ML_ONLY, "log.every=100"), LikelihoodPhase.prepare_step

    def crash_at_step_10(phase, state, number):
        assert number < 10, "crash"
        return step(phase, state, number)

    with monkeypatch.context() as patch:
        patch.setattr(LikelihoodPhase, "prepare_step", crash_at_step_10)
        with pytest.raises(AssertionError, match="crash"):
            toy.train(out, *settings, "checkpoint.every_steps=7")
    if "ml-00000008" in checkpoint_names(out):  # So that rows of both logs lie beyond the latest checkpoint.
        (out / "checkpoints" / "ml-00000008").rename(tmp_path / "lost")
    assert Checkpoints(Run(out)).progress().phases["ml"].window["loss"][1] == 3
    toy.train(out, *settings)
    assert_identical(out, toy.unbroken(*settings))


def test_speed_counts_the_real_examples_of_each_window(toy, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxsumm.training.run_state.working_seconds", count().__next__)  # A second a step.
    toy.train(tmp_path, *ML_ONLY, "ml.steps=11", "log.every=100")
    speeds = logged(tmp_path, "ml", "examples_per_second")
    assert list(speeds) == [1, 4, 8, 11]
    assert np.diff([0, *speeds]) @ list(speeds.values()) == pytest.approx(62, abs=0.01)  # An epoch.


def test_a_step_that_ran_as_it_was_called_gets_its_own_time(monkeypatch):
    clock, seconds = [0], {}
    monkeypatch.setattr("jaxsumm.training.run_state.working_seconds", lambda: clock[0])
    reader = MetricsReader(lambda step, _, taken: seconds.update({step: taken}))
    for step, taken in {1: 3, 2: 5, 3: 7}.items():
        clock[0] += taken
        reader.add(step, {"loss": jax.device_put(1.0).block_until_ready()})
    reader.flush()
    assert seconds == {1: 3, 2: 5, 3: 7}


def test_validation_logs_the_references_loss_and_the_same_examples_each_time(trained_run, corpus):
    summarizer, pairs = load(trained_run), json_lines(corpus / "valid.jsonl")
    references = {pair["source"]: pair["target"] for pair in pairs}
    loss = summarizer.loss(summarizer.read([pair["source"] for pair in pairs]), [pair["target"] for pair in pairs])
    assert logged(trained_run, "ml", "valid_loss")[summarizer.step] == pytest.approx(loss, rel=1e-4)

    rows = list(example_rows(Run(trained_run)))
    sources = [row["source"] for row in rows[:4]]
    assert [(row["step"], row["source"], row["reference"]) for row in rows] == [
        (step, source, references[source]) for step in (100, 200) for source in sources
    ]
    assert [row["output"] for row in rows if row["step"] == summarizer.step] == summarizer.summarize(sources)


def logged_step(settings):
    """One logged step of a policy that has left its start, with each batch that its reward was given."""
    calls = []

    def words(batch):
        calls.append(np.reshape([len(tokens) for tokens in batch.output_tokens], (5, -1)))
        return calls[-1].ravel() / 10

    settings = {"batch_size": 6, "micro_batches": 2, "decode.max_length": 3, "rl.reward": words} | settings
    phase = phase_of("rl", ["a b", "b", "b a oslo", "a", "a a"], ["a"] * 5, Vocabulary.from_words("ab"), settings)
    state = phase.initial_state(random_weights(phase))
    state.weights["start"] = random_like(state.weights["generator"], seed=9)
    state = devices.replicate(state)
    batch = phase.prepare_step(state, 1)
    metrics = Diagnostics(phase)(state, 1, batch) | phase.update(state, 1, batch)[1]
    return jax.tree.map(float, metrics), [lengths / 10 for lengths in calls]


def test_leave_one_out_is_given_the_kl_that_a_penalty_has_and_its_own_samples_spread():
    metrics, (own, more) = logged_step({"rl.baseline": "leave-one-out", "rl.samples": 3})
    penalized, _ = logged_step({"rl.baseline": "leave-one-out", "rl.samples": 3, "rl.kl_weight": 0.1})
    assert metrics["kl"] == pytest.approx(penalized["kl"], abs=1e-5)
    assert metrics["kl"] > 0.05
    assert metrics["reward_spread"] == pytest.approx(np.sqrt(own.var(1, ddof=1).mean()), rel=1e-5)
    assert metrics["greedy_reward"] == pytest.approx(more[:, 1].mean(), rel=1e-5)
    assert metrics["zero_advantages"] == pytest.approx(np.isclose(own, own.mean(1, keepdims=True)).mean())


def test_one_sample_gets_its_spread_from_a_second_that_is_drawn_apart():
    metrics, (own, more) = logged_step({"rl.baseline": "greedy"})
    assert set(WATCHED.split()) <= metrics.keys()
    assert metrics["reward_spread"] == pytest.approx(np.sqrt(np.mean((own[:, 0] - more[:, 0]) ** 2) / 2), rel=1e-5)
    assert metrics["reward_spread"] > 0
    assert metrics["zero_advantages"] == pytest.approx(np.mean(own[:, 0] == own[:, 1]))
    assert 0 < metrics["zero_advantages"] < 1


def test_log_every_does_not_decide_how_often_a_users_reward_is_called(toy, tmp_path):
    random = np.random.default_rng()
    settings = {"ml.steps": 0, "discriminator.steps": 0, "rl.steps": 4}
    settings["rl.reward"] = lambda batch: random.random(len(batch.outputs))
    first, weights = random.bit_generator.state, []
    for every in 1, 3:
        random.bit_generator.state = first
        weights.append(train(toy.config, toy.data, tmp_path / str(every), settings | {"log.every": every}).params)
    assert same_weights(*weights)
    assert list(logged(tmp_path / "1", "rl", "greedy_reward")) == [1, 4]


@pytest.mark.parametrize(("failing_calls", "step"), [((1,), 4), ((4, 5), 14)], ids=["the first", "the last, twice"])
def test_a_metric_that_raises_loses_no_step_and_its_validation_is_made_up(toy, tmp_path, failing_calls, step):
    calls = []

    def brittle(outputs, references, sources):
        calls.append(None)
        if len(calls) in failing_calls:
            raise ConnectionError("the judge is away")
        return list(map(len, outputs))

    settings = {"discriminator.steps": 0, "rl.steps": 0, "validation.metric": brittle}
    for _ in failing_calls:
        with pytest.raises(UserError, match=f"the judge is away.*resumes after ml step {step}$"):
            train(toy.config, toy.data, tmp_path / "run", settings)
        assert load(tmp_path / "run", checkpoint="last").step == step
    for name in "run", "unbroken":
        train(toy.config, toy.data, tmp_path / name, settings)
    assert_identical(tmp_path / "run", tmp_path / "unbroken")
