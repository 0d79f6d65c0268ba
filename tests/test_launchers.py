"""The launchers run for real, on a PATH where Slurm, gcloud and jaxsumm are stand-ins."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

BIN = Path(__file__).parents[1] / "bin"
AWKWARD = ["a b", "  two  spaces ", "it's", '"quoted"', "$HOME", "$(exit)", "`exit`", "*", "~", "x=~/y", "a\\b", ""]
AWKWARD += ["one\nJOB\nEND\n", "a;b&c|d", "%s %j", "{a,b}", "#!", "\x1b[2J", "née", "--", "--dry-run", "--help"]

STAND_INS = {
    "sbatch": 'record sbatch "$@"; cat > "$HOME/job"',
    "srun": 'record srun "$@"; while [[ $1 == -* ]]; do shift; done; SLURM_STEP_NUM_TASKS=${TASKS:-1} exec "$@"',
    "scancel": 'record scancel "$@"; kill -TERM "$(< "$HOME/pid")"',
    "scontrol": 'record scontrol "$@"; echo "JobId=7 JobState=${STATE:-RUNNING} PreemptTime=${PREEMPTED:-None} X=1"',
    # SSH hands the command to a shell in the worker's home folder.
    "gcloud": 'record gcloud "$@"; for last; do :; done; cd "$HOME"; exec bash -c "${last#--command=}"',
    # With SIGNAL set, it sends that to the job script and trains until SIGTERM, which Slurm sends to both.
    "jaxsumm": """
        record jaxsumm "$@"; echo "distributed=${JAXSUMM_DISTRIBUTED-}"
        [[ $SIGNAL ]] || exit "${STATUS:-0}"
        trap 'sleep 0.1; record saved; exit "${STATUS:-143}"' TERM
        echo $$ > "$HOME/pid"
        kill "-$SIGNAL" $PPID
        [[ $SIGNAL == TERM ]] && kill -TERM $$
        for _ in {1..500}; do sleep 0.02; done
    """,
}
RECORD = 'record() { printf "%s\\0" $# "$@" >> "$HOME/calls"; }'


class Machine:
    def __init__(self, home):
        self.home, self.bin = home, home / "the bin"
        self.bin.mkdir()
        for tool in ("bash", "cat", "sleep", "nohup"):
            (self.bin / tool).symlink_to(shutil.which(tool))
        for name, body in STAND_INS.items():
            (self.bin / name).write_text(f"#!/bin/bash\n{RECORD}\n{body}\n")
            (self.bin / name).chmod(0o755)
        (home / "calls").touch()

    def run(self, *command, **variables):
        variables |= {"PATH": str(self.bin), "HOME": str(self.home)}
        return subprocess.run(
            command, env=variables, cwd=self.home, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
        )

    def launch(self, system, *arguments, dry_run=False, **variables):
        """A dry run must start nothing, and print a command that does the same as the real launch."""
        if not dry_run:
            return self.run(BIN / f"launch-{system}", *arguments, **variables)
        printed = self.run(BIN / f"launch-{system}", "--dry-run", *arguments).stdout
        assert not (self.home / "calls").read_text()
        assert "\x1b" not in printed
        return self.run("bash", "-c", printed, **variables)

    def start_job(self, **variables):
        return self.run("bash", "job", **{"SLURM_JOB_ID": "7"} | variables)

    def calls(self, program):
        fields, calls = iter((self.home / "calls").read_text(encoding="utf-8").split("\0")[:-1]), []
        for count in fields:
            calls.append([next(fields) for _ in range(int(count))])
        return [call[1:] for call in calls if call[0] == program]

    def requeued(self):
        return [call[1] for call in self.calls("scontrol") if call[0] == "requeue"]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize("dry_run", [False, True])
def test_slurm_delivers_every_argument_as_typed(machine, dry_run):
    options = ["--gpus=1", "-J", "my $job", "--comment=it's"]
    assert machine.launch("slurm", *options, "--", "train", *AWKWARD, dry_run=dry_run).returncode == 0
    [submitted] = machine.calls("sbatch")
    assert {"--requeue", "--open-mode=append", "--signal=B:USR1@120"} <= set(submitted)
    assert submitted[-len(options) :] == options
    assert machine.start_job().returncode == 0
    assert machine.calls("jaxsumm") == [["train", *AWKWARD]]


@pytest.mark.parametrize(("tasks", "distributed"), [("1", ""), ("2", "1")])
def test_only_a_job_of_several_tasks_is_distributed(machine, tasks, distributed):
    machine.launch("slurm", "--", "jaxsumm", "bench")
    assert machine.start_job(TASKS=tasks, SLURM_CPUS_PER_TASK="8").stdout == f"distributed={distributed}\n"
    assert machine.calls("jaxsumm") == [["bench"]]
    assert "--cpus-per-task=8" in machine.calls("srun")[0]


PREEMPTED = {"SIGNAL": "TERM", "PREEMPTED": "2027-01-01T00:00:00"}


@pytest.mark.parametrize(
    ("event", "status", "requeued"),
    [
        pytest.param({"SIGNAL": "USR1"}, 143, ["7"], id="time limit"),
        pytest.param(PREEMPTED, 143, ["7"], id="preempted with grace time"),
        pytest.param(PREEMPTED | {"STATE": "COMPLETING"}, 143, [], id="already requeued or cancelled"),
        pytest.param({"SIGNAL": "TERM", "STATE": "COMPLETING"}, 143, [], id="scancel"),
        pytest.param({"SIGNAL": "USR1", "STATE": "COMPLETING"}, 143, [], id="scancel while saving"),
        pytest.param({"SIGNAL": "TERM"}, 143, [], id="scancel --signal=TERM"),
        pytest.param({"SIGNAL": "USR1", "STATUS": "1"}, 1, [], id="error while saving"),
        pytest.param({"SIGNAL": "USR1", "STATUS": "0"}, 0, [], id="finished just in time"),
        pytest.param({"SIGNAL": "USR1", "SLURM_RESTART_COUNT": "2"}, 143, ["7"], id="last requeue"),
        pytest.param({"SIGNAL": "USR1", "SLURM_RESTART_COUNT": "3"}, 143, [], id="too many requeues"),
    ],
)
def test_a_job_waits_for_the_save_and_is_requeued_only_when_slurm_interrupted_it(machine, event, status, requeued):
    machine.launch("slurm", "--max-requeues=3", "--", "train")
    assert machine.start_job(**event).returncode == status
    assert machine.calls("saved")
    assert machine.requeued() == requeued


def test_an_error_ends_the_job_with_its_status(machine):
    machine.launch("slurm", "--", "train")
    assert machine.start_job(STATUS="2").returncode == 2
    assert not machine.requeued()


def test_each_job_of_an_array_takes_its_share_and_addresses_only_itself(machine):
    machine.launch("slurm", "--shares", "4", "--", "ablate", "le2020")
    assert "--array=1-4" in machine.calls("sbatch")[0]
    machine.start_job(SLURM_ARRAY_JOB_ID="7", SLURM_ARRAY_TASK_ID="4", SIGNAL="USR1")
    assert machine.calls("jaxsumm") == [["ablate", "le2020", "--share", "4/4"]]
    assert machine.calls("scancel") == [["--signal=TERM", "7_4"]]
    assert machine.requeued() == ["7_4"]


@pytest.mark.parametrize("dry_run", [False, True])
def test_tpu_delivers_every_argument_as_typed_to_all_workers(machine, dry_run):
    result = machine.launch("tpu", "slice", "--zone", "z", "--", "train", *AWKWARD, dry_run=dry_run, STATUS="3")
    assert (result.returncode, result.stdout) == (3, "distributed=1\n")
    [call] = machine.calls("gcloud")
    assert call[:-1] == ["compute", "tpus", "tpu-vm", "ssh", "slice", "--zone", "z", "--worker=all"]
    assert machine.calls("jaxsumm") == [["train", *AWKWARD]]


def test_tpu_finds_a_user_install(machine):
    (machine.home / ".local/bin").mkdir(parents=True)
    (machine.bin / "jaxsumm").rename(machine.home / ".local/bin/jaxsumm")
    machine.launch("tpu", "slice", "--", "jaxsumm", "bench")
    assert machine.calls("jaxsumm") == [["bench"]]


def test_a_detached_command_outlives_the_connection_and_appends_to_its_log(machine):
    program, log, gate = machine.home / "my jaxsumm", machine.home / "it's $a log", machine.home / "gate"
    os.mkfifo(gate)
    program.write_text('#!/bin/bash\nexec 3> gate; jaxsumm "$@"\n')
    program.chmod(0o755)
    log.write_text("before\n")
    options = ["--detach", log.name, "--jaxsumm=./my jaxsumm"]
    assert machine.launch("tpu", "slice", *options, "--", "train", *AWKWARD).returncode == 0
    assert not machine.calls("jaxsumm")
    gate.read_text()  # Lets the program start, and returns when it has ended.
    assert machine.calls("jaxsumm") == [["train", *AWKWARD]]
    assert log.read_text() == "before\ndistributed=1\n"


@pytest.mark.parametrize("options", [["--detach=log", "--jaxsumm=absent"], ["--detach=absent/log"]])
def test_a_detached_command_that_cannot_start_says_so(machine, options):
    result = machine.launch("tpu", "slice", *options, "--", "train")
    assert result.returncode != 0
    assert "absent" in result.stderr


@pytest.mark.parametrize(
    ("system", "arguments", "missing", "complaint"),
    [
        ("slurm", "", None, "command after --"),
        ("slurm", "train default", None, "command after --"),
        ("slurm", "--gpus=1 -- jaxsumm", None, "command after --"),
        ("slurm", "--shares 0 -- ablate", None, "--shares needs a number"),
        ("slurm", "--shares", None, "--shares needs a number"),
        ("slurm", "--max-requeues=many -- train", None, "--max-requeues needs a number"),
        ("slurm", "--jaxsumm -- train", None, "--jaxsumm needs a path"),
        ("slurm", "-- train", "jaxsumm", "jaxsumm is not on PATH"),
        ("slurm", "-- train", "sbatch", "sbatch is not on PATH"),
        ("tpu", "--zone=z -- train", None, "TPU's name"),
        ("tpu", "slice train", None, "command after --"),
        ("tpu", "slice --detach -- train", None, "--detach needs a log file"),
        ("tpu", "slice -- train", "gcloud", "gcloud is not on PATH"),
    ],
)
def test_a_mistake_gets_one_message_and_starts_nothing(machine, system, arguments, missing, complaint):
    if missing:
        (machine.bin / missing).unlink()
    result = machine.launch(system, *arguments.split())
    assert result.returncode == 2
    [message] = result.stderr.splitlines()
    assert complaint in message
    assert not (machine.home / "calls").read_text()


@pytest.mark.parametrize("system", ["slurm", "tpu"])
def test_help(machine, system):
    result = machine.launch(system, "--help")
    assert result.returncode == 0
    assert result.stdout.startswith(f"Usage: bin/launch-{system}")
