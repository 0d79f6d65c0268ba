"""A dry run predicts the run, and writes none."""

import json
from unittest import mock

import pytest

from jaxsumm import UserError, describe, dry_run, train
from jaxsumm.cli.plans import run_plan
from jaxsumm.timing.estimates import Cost, Estimator
from jaxsumm.training.phases import Phase
from jaxsumm.training.validation import Validation
from tests.run.toy import ML_ONLY, shared_toy
from tests.support import command
from tests.support.runs import counting_compilations, logged


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return shared_toy(tmp_path_factory)


@pytest.fixture
def timed(monkeypatch):
    """What would have been timed. A step takes a second and a gigabyte for each seed, and validating takes ten."""
    calls = []

    def cost(estimator, name, seeds=1):
        calls.append((name, seeds))
        return Cost({}, 1.0, 10.0, seeds * 10**9)

    monkeypatch.setattr(Estimator, "cost", cost)
    monkeypatch.setattr(Estimator, "scoring_seconds", lambda _, examples: calls.append("score") or 100.0 * examples)
    return calls


def test_the_plan_has_the_steps_validations_and_time_of_the_run(toy, tmp_path, monkeypatch):
    run, clock = toy.unbroken(), [0.0]

    def taking(seconds, method):
        def timed(*arguments):
            clock[0] += seconds
            return method(*arguments)

        return timed

    for module in "estimates", "harness":
        monkeypatch.setattr(f"jaxsumm.timing.{module}.working_seconds", lambda: clock[0])
    monkeypatch.setattr(Phase, "update", taking(0.25, Phase.update))
    monkeypatch.setattr(Validation, "__call__", taking(2, Validation.__call__))
    plan = json.loads(command.jaxsumm(*toy.arguments(tmp_path / "run"), "--dry-run", "--json"))
    assert not list(tmp_path.iterdir())
    assert plan["pairs"] == {"train": 62, "valid": 13, "test": 5}
    assert (plan["parameters"], plan["source_tokens"]["longest"]) == (describe(run)["parameters"], 8)
    for phase, score in zip(plan["phases"], ("rougeL", "discriminator_accuracy", "rougeL"), strict=True):
        steps = len(logged(run, phase["name"], "loss"))
        validations = len(logged(run, phase["name"], f"valid_{score}")) + (phase["name"] == "rl")  # And its start.
        assert (phase["steps"], phase["validations"]) == (steps, validations)
        assert phase["seconds"] == pytest.approx(0.25 * steps + 2 * validations)
    assert 12 * plan["parameters"] < 1e9 * plan["phases"][0]["peak_gb"] < 1e7  # Weights, and Adam's two moments.
    assert "8 x 4 (100%)" in run_plan(plan)
    assert "about 30.5 s" in run_plan(plan)


def test_with_a_begun_run_it_counts_what_is_left_and_refuses_what_train_would(toy, timed):
    out = toy.unbroken(*ML_ONLY)
    assert "nothing left" in command.jaxsumm(*toy.arguments(out, *ML_ONLY), "--dry-run")
    assert not timed
    (phase,) = dry_run(toy.config, toy.data, out, [*ML_ONLY, "ml.steps=21"])["phases"]
    assert (phase["steps_left"], phase["seconds"]) == (7, 7 + 3 * 10)  # It validates at 16, 20 and 21.
    with pytest.raises(UserError, match="holds another run: seed"):
        dry_run(toy.config, toy.data, out, [*ML_ONLY, "seed=1"])
    with pytest.raises(UserError, match="--init differs"):
        dry_run(toy.config, toy.data, out, ML_ONLY, init=out)


def test_it_shows_the_settings_that_follow_the_corpus(toy, timed):
    sizes = "from_pairs={50: {batch_size: 31}, 100: {batch_size: 64}}"
    printed = command.jaxsumm("train", toy.config, "--data", toy.data, *ML_ONLY, sizes, "--dry-run").splitlines()
    assert ["Settings", "chosen", "batch_size=31"] in [line.split() for line in printed]
    assert any("14 steps of 31 pairs (7.0 epochs)" in line for line in printed)


@pytest.mark.parametrize(("arguments", "missing"), [((), "--out"), (("--out", "run", "--json"), "--dry-run")])
def test_only_a_dry_run_needs_no_folder_and_prints_json(arguments, missing):
    result = command.attempt("train", "tiny", "--data", "corpus", *arguments)
    assert (result.status, missing in result.err) == (2, True)


@pytest.mark.parametrize("call", [train, dry_run])
def test_weights_that_cannot_fit_are_refused_by_key_before_they_are_made(toy, tmp_path, call):
    with counting_compilations() as compiled, pytest.raises(UserError, match=r"GB.* lower .*model\.encoder_size"):
        call(toy.config, toy.data, tmp_path / "run", [*ML_ONLY, "model.encoder_size=8000", "model.members=64"])
    assert not compiled


def test_a_batch_that_cannot_fit_is_refused_by_key_before_any_step(toy, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxsumm.training.memory.device_bytes", lambda: 1e6)
    monkeypatch.delattr(Phase, "update")
    with pytest.raises(UserError, match=r"a step of ml .* micro_batches \(1\), or lower batch_size \(600\)"):
        toy.train(tmp_path / "run", *ML_ONLY, "batch_size=600")


@pytest.mark.parametrize(("flag", "together"), [("--no-side-by-side", 1), ("--side-by-side", 4)])
def test_a_study_counts_a_shared_phase_once_and_times_like_programs_once(toy, tmp_path, timed, flag, together):
    grid = {"rl.learning_rate": [0.1, 0.2], "rl.kl_weight": [0, 0.1, 0.2]}
    settings = {"discriminator.steps": 0, "rl.reward": "rouge-l"}
    suite = tmp_path / "suite.yaml"
    suite.write_text(json.dumps({"base": str(toy.config), "settings": settings, "grid": grid, "seeds": 4}))
    arguments = "ablate", suite, "--data", toy.data, "--out", tmp_path / "out", "--dry-run", flag
    with mock.patch("jaxsumm.training.memory.device_bytes", return_value=1e12):
        plan = json.loads(command.jaxsumm(*arguments, "--json"))
        assert timed == [("ml", together), ("rl", together), ("rl", together), "score"]  # With KL, and without.
        printed = command.jaxsumm(*arguments)
    ml, rl = 14 + 4 * 10, 10 + 4 * 10
    assert plan["seconds"] == (ml + 6 * rl) * 4 / together + 24 * 500
    assert (plan["peak_gb"], len(plan["runs"])) == (together, 24)
    assert "reuse ml, train rl" in printed
    assert f"{together:.2f} of 1,000.0 GB" in printed
    assert not (tmp_path / "out").exists()


def test_a_study_is_timed_on_real_steps_of_its_seeds_together(toy, tmp_path):
    suite = tmp_path / "suite.yaml"
    suite.write_text(json.dumps({"base": str(toy.config), "variants": {"toy": {}}, "seeds": 2}))
    arguments = "ablate", suite, "--data", toy.data, "--out", tmp_path / "out", *ML_ONLY
    with mock.patch.object(Phase, "update", autospec=True, side_effect=Phase.update) as step:
        training, scoring = json.loads(command.jaxsumm(*arguments, "--side-by-side", "--dry-run", "--json"))["work"]
    assert step.call_args.args[1].moments["generator"].count.shape == (2,)
    assert (training["side_by_side"], training["steps"], scoring["phase"]) == (2, 14, None)
    assert min(training["seconds"], training["peak_gb"], scoring["seconds"]) > 0
