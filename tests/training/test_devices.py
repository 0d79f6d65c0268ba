"""One device, several devices and several processes train the same run, and a job never hangs on a fault."""

import json
import re
import signal

import jax
import pytest

from jaxsumm import UserError, load
from jaxsumm.run.checkpoints import Checkpoints
from jaxsumm.run.folder import Run
from jaxsumm.training import devices, launch
from tests.run.toy import (
    ML_ONLY,
    assert_equal_up_to_rounding,
    checkpoint_names,
    ended,
    shared_toy,
    started,
    started_as_a_job,
    wait_for_line,
)

pytestmark = pytest.mark.cluster

ENDLESS = (*ML_ONLY, "ml.steps=1000000", "ml.patience=null")


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return shared_toy(tmp_path_factory)


@pytest.fixture(scope="module")
def job(toy, tmp_path_factory):
    """The folder that `tests/run/job.py` worked in, and how each of its processes ended."""
    folder = tmp_path_factory.mktemp("job")
    (folder / "taken").mkdir()
    (folder / "taken" / "thesis.tex").touch()
    with started_as_a_job("tests.run.job", toy.config, toy.data, cwd=folder) as processes:
        results = [ended(process) for process in processes]
    assert [result.returncode for result in results] == [0, 0], [result.stderr for result in results]
    return folder, results


def test_four_devices_with_micro_batches_agree_with_one_and_hand_over_to_it(toy, tmp_path):
    out, arguments = tmp_path / "four", toy.arguments(tmp_path / "four", "micro_batches=2")
    with started("-m", "jaxsumm", *arguments, environment={"JAX_NUM_CPU_DEVICES": "4"}) as process:
        result = ended(process)
    assert (result.returncode, result.stderr.splitlines()[0]) == (0, "Training on 4 x cpu"), result.stderr
    assert_equal_up_to_rounding(out, toy.unbroken())
    for run in out, toy.copy(tmp_path / "one"):
        toy.train(run, "rl.steps=12")
    assert Checkpoints(Run(out)).progress().phases["rl"].step == 12
    assert_equal_up_to_rounding(out, tmp_path / "one")


def test_two_processes_agree_with_one_and_only_the_first_speaks(toy, job):
    folder, (first, second) = job
    assert_equal_up_to_rounding(folder / "run", toy.unbroken())
    assert "Training on 2 x cpu in 2 processes" in first.stderr
    assert not re.search("Training|Pairs|validation|finished", second.stderr)
    expected = load(toy.unbroken()).summarize(["ba ce di do .", "du bo ca ca be ."])
    assert all(f"headlines: {expected}" in result.stdout for result in (first, second))


@pytest.mark.parametrize(
    "message",
    [
        "mistake: in process 1: unknown key ml.stpes",
        "unlike: the processes disagree: seed is 0 in process 0 and 1 in process 1",
        "no-data: in process 1: .*nowhere",
        "taken: taken holds something other than a run",
        "reward: in process 1: .*the judge is away.*resumes after rl step 2",
        "full: cannot write full/checkpoints/ml-.*the disk is full",
    ],
)
def test_a_fault_in_one_process_is_raised_in_both(job, message):
    for result in job[1]:
        assert re.search(message, result.stdout), result.stdout


def test_a_reward_that_fails_in_one_process_is_followed_by_a_save(job):
    assert checkpoint_names(job[0] / "reward") == ["rl-00000002"]


def test_a_signal_to_one_process_stops_both_and_a_death_ends_the_other(toy, tmp_path):
    out = tmp_path / "run"
    with started_as_a_job("jaxsumm", *toy.arguments(out, *ENDLESS)) as (first, second):
        wait_for_line(first, "validation")
        second.terminate()
        results = [ended(first), ended(second)]
    step = Checkpoints(Run(out)).progress().phases["ml"].step
    for result in results:
        assert result.returncode == 143, result.stderr
        assert f"Stopped: saved; the same command resumes after ml step {step}\n" in result.stderr

    with started_as_a_job("jaxsumm", *toy.arguments(out, *ENDLESS)) as (first, second):
        wait_for_line(first, f"Resuming ml after step {step}")
        wait_for_line(first, "validation")
        second.send_signal(signal.SIGKILL)
        survivor = ended(first)
    assert (survivor.returncode, "Traceback" in survivor.stderr) == (1, False), survivor.stderr
    assert "Error: another process of this job has ended" in survivor.stderr
    assert Checkpoints(Run(out)).latest().progress.phases["ml"].step >= step


def test_other_commands_are_done_once(toy):
    with started_as_a_job("jaxsumm", "evaluate", toy.unbroken(), "--json") as processes:
        first, second = map(ended, processes)
    assert (first.returncode, second.returncode, second.stdout) == (0, 0, ""), first.stderr
    assert json.loads(first.stdout)["examples"] == 5


def test_a_command_that_cannot_share_its_work_is_refused(tmp_path):
    with started_as_a_job("jaxsumm", "demo", cwd=tmp_path) as processes:
        for result in map(ended, processes):
            assert result.returncode == 1
            assert "`jaxsumm demo` runs in one process, and this job has 2" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (("127.0.0.1:1", "2", ""), "set JAXSUMM_PROCESS_INDEX too"),
        (("127.0.0.1", "2", "0"), "HOST:PORT"),
        (("127.0.0.1:1", "2", "2"), r"JAXSUMM_PROCESS_INDEX \(2\)"),
        (("127.0.0.1:1", "two", "0"), r"JAXSUMM_PROCESS_COUNT \(two\)"),
    ],
)
def test_a_wrong_launch_is_refused_by_variable(monkeypatch, values, message):
    monkeypatch.delattr(jax.distributed, "initialize")
    for name, value in zip(("COORDINATOR", "PROCESS_COUNT", "PROCESS_INDEX"), values, strict=True):
        monkeypatch.setenv(f"JAXSUMM_{name}", value)
    with pytest.raises(UserError, match=message):
        launch.join()


def test_a_cluster_is_looked_for_only_on_request(monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **arguments: calls.append(arguments))
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    launch.join()
    assert not calls
    monkeypatch.setenv("JAXSUMM_DISTRIBUTED", "1")
    launch.join()
    assert [call.get("cluster_detection_method") for call in calls] == [None]


def test_an_unused_nvidia_gpu_gets_the_install_command(monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "_NVIDIA_FILES", [tmp_path / "nvidia0"])
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert devices.unused_gpu_advice() is None
    (tmp_path / "nvidia0").touch()
    assert 'pip install --upgrade "jax[cuda13]"' in devices.unused_gpu_advice()
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert devices.unused_gpu_advice() is None
