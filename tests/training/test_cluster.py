"""Every command that trains, for each kind of model, in two processes of two devices with an accelerator's tuning."""

import json
import re
import signal

import pytest
import yaml

from jaxsumm import train
from tests.run import toy as toys
from tests.support.t5 import train_pieces, write_t5

pytestmark = pytest.mark.cluster

JOB = "tests.training.cluster_job"
OWN_CODE = {"steps": 8, "objective": f"{JOB}:ranking", "reward": f"{JOB}:varied", "validate_every_examples": 24}
each_model = pytest.mark.parametrize("model", ["adversarial", "outside", "t5", "adapters"])


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return toys.shared_toy(tmp_path_factory)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With each model's settings, and a suite of two seeds of it."""
    folder, adversarial = tmp_path_factory.mktemp("cluster"), yaml.safe_load(toys.SETTINGS)
    write_t5(folder / "tiny-t5", train_pieces())
    outside = adversarial | {"ml": {"steps": 4}, "discriminator": {}, "rl": OWN_CODE}
    t5 = outside | {"model": {"pretrained": str(folder / "tiny-t5")}}
    adapters = t5 | {"model": t5["model"] | {"lora_rank": 2}}
    for name, settings in {"adversarial": adversarial, "outside": outside, "t5": t5, "adapters": adapters}.items():
        (folder / f"{name}.yaml").write_text(json.dumps(settings))
        suite = {"base": str(folder / f"{name}.yaml"), "seeds": 2, "variants": {"only": {}}}
        (folder / f"{name}.suite.yaml").write_text(json.dumps(suite))
    return folder


@pytest.fixture(scope="module")
def outcomes(folder, toy):
    """By name, what each of the two processes reported. A first launch is killed three steps after a checkpoint."""
    kill = "tests.run.signalled", "SIGKILL", "^stderr", "rl step 8: validation", 1
    with toys.started_as_a_job(*kill, JOB, folder, toy.data, cwd=folder, devices=2) as (leader, _):
        killed = toys.ended(leader)
    assert killed.returncode == -signal.SIGKILL, killed.stderr[-3000:]
    with toys.started_as_a_job(JOB, folder, toy.data, cwd=folder, devices=2) as processes:
        results = [toys.ended(process, patience=2400) for process in processes]
    assert [result.returncode for result in results] == [0, 0], [result.stderr[-3000:] for result in results]
    assert "Training on 4 x cpu in 2 processes" in results[0].stderr
    assert "Resuming rl after step 5" in results[0].stderr
    assert "Side by side: seeds 0, 1" in results[0].stderr
    reports = [[json.loads(line) for line in result.stdout.splitlines() if line[0] == "{"] for result in results]
    return {first["name"]: (first, second) for first, second in zip(*reports, strict=True)}


def succeeded(reports):
    assert [report.get("error") for report in reports] == [None, None]
    return reports


@each_model
def test_training_agrees_with_one_device(model, outcomes, folder, toy, tmp_path):
    succeeded(outcomes[f"{model} train"])
    train(folder / f"{model}.yaml", toy.data, tmp_path / "alone")
    toys.assert_equal_up_to_rounding(folder / model / "unbroken", tmp_path / "alone")


@each_model
def test_resuming_is_bit_for_bit(model, outcomes, folder):
    succeeded(outcomes[f"{model} resume"])
    toys.assert_identical(folder / model / "resumed", folder / model / "unbroken")


@each_model
def test_a_dry_run_times_and_sizes_every_phase(model, outcomes):
    for report in succeeded(outcomes[f"{model} dry run"]):
        assert report["plan"]["devices"] == "4 x cpu in 2 processes"
        assert report["plan"]["phases"][-1]["name"] == "rl"
        assert all(phase["peak_gb"] > 0 and phase["step_seconds"] > 0 for phase in report["plan"]["phases"])


@each_model
def test_a_batch_that_cannot_fit_is_refused_in_both_processes(model, outcomes):
    for report in outcomes[f"{model} refusal"]:
        assert re.search(r"a step of ml can need .* lower batch_size \(6,000\)", report["error"])


@each_model
def test_a_seed_of_a_study_is_the_run_that_train_makes(model, outcomes, folder):
    succeeded(outcomes[f"{model} ablate"])
    toys.assert_equal_up_to_rounding(folder / model / "study/runs/only/seed-0", folder / model / "unbroken")
    assert (folder / model / "study/results/test/only/seed-1.json").exists()


def test_a_state_of_any_size_is_sent_in_bounded_messages(outcomes):
    for report in succeeded(outcomes["large state"]):
        assert (report["is_equal"], report["longest"]) == (True, 4096)


def test_processes_on_gpus_all_compile_every_program(outcomes):
    assert [report["is_on"] for report in outcomes["cache on GPUs"]] == [False, False]
