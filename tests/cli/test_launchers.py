"""The launchers run for real, on a PATH where Slurm, gcloud and jaxsumm are stand-ins."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.released.conftest import EXPECTED, FROZEN
from tests.support.command import attempt

BIN = Path(__file__).parents[2] / "bin"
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
        if [[ $1 == launch ]]; then record checker "$@"; echo "Its own words"; exit "${CHECK:-0}"; fi
        record jaxsumm "$@"; echo "distributed=${JAXSUMM_DISTRIBUTED-}"
        [[ $SIGNAL ]] || exit "${STATUS:-0}"
        trap 'sleep 0.1; record saved; exit "${STATUS:-143}"' TERM
        echo $$ > "$HOME/pid"
        kill "-$SIGNAL" $PPID
        [[ $SIGNAL == TERM ]] && kill -TERM $$
        for _ in {1..2500}; do sleep 0.02; done  # Only a signal that never comes takes this long.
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
        """A dry run must check the command, start nothing, and print one that does the same as the real launch."""
        if not dry_run:
            return self.run(BIN / f"launch-{system}", *arguments, **variables)
        printed = self.run(BIN / f"launch-{system}", "--dry-run", *arguments).stdout
        assert not any(map(self.calls, STAND_INS))
        assert self.calls("checker")[0][-len(command := arguments[arguments.index("--") :]) :] == list(command)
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
    machine.launch("slurm", "--shares", "4", "--array=1-4%2", "--", "ablate", "le2020")
    assert machine.calls("sbatch")[0][-2:] == ["--array=1-4", "--array=1-4%2"]  # The last one counts.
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
        ("slurm", "--shares 2 --shares=3 -- ablate", None, "--shares can be given only once"),
        ("slurm", "--gpus=1 --gpus 2 -- train", None, "--gpus can be given only once"),
        ("slurm", "--shares 2 -- ablate --share=1/2", None, "--shares sets --share itself"),
        ("tpu", "slice --detach a --detach=b -- train", None, "--detach can be given only once"),
        ("tpu", "slice --worker=0 -- train", None, "sets --worker itself"),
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


@pytest.mark.parametrize("launch", [["slurm"], ["tpu", "slice"]], ids=["slurm", "tpu"])
def test_a_dry_run_prints_no_launch_if_the_check_fails_and_says_when_it_cannot_check(machine, launch):
    arguments = *launch, "--dry-run", "--jaxsumm=/only/there", "--", "train"
    result = machine.launch(*arguments, CHECK="1")
    assert (result.returncode, result.stdout, result.stderr) == (1, "", "Its own words\n")
    assert ("--elsewhere" in machine.calls("checker")[0]) == (launch[0] == "tpu")
    (machine.bin / "jaxsumm").unlink()
    result = machine.launch(*arguments)
    assert (result.returncode, "/only/there" in result.stdout, "not checked" in result.stderr) == (0, True, True)


def test_a_dry_run_checks_the_share_that_an_array_adds(machine):
    machine.launch("slurm", "--dry-run", "--shares=4", "--", "ablate", "le2020")
    assert machine.calls("checker") == [["launch", "check", "--", "ablate", "le2020", "--share", "1/4"]]


def test_the_command_line_launches_itself_with_every_argument_as_typed_and_leaves_the_environment(machine):
    program = machine.home / "not on path" / "jaxsumm"
    program.parent.mkdir()
    code = "from jaxsumm.cli import main; main()"
    program.write_text(f'#!/bin/bash\nexec "{sys.executable}" -c "import sys; del sys.argv[0]; {code}" "$0" "$@"\n')
    program.chmod(0o755)
    (machine.bin / "sbatch").write_text((machine.bin / "sbatch").read_text() + 'export -p > "$HOME/exported"\n')

    def launch(*arguments):
        return machine.run(program, "launch", *arguments, PYTHONPATH=str(BIN.parent))

    assert launch("tpu", "slurm", "-q", "--zone", "z", "--", "train", *AWKWARD).returncode == 0
    assert machine.calls("gcloud")[0][4:-2] == ["slurm", "-q", "--zone", "z"]
    assert machine.calls("jaxsumm") == [["train", *AWKWARD]]

    assert launch("slurm", "-J", "tpu", "--", "--version").returncode == 0
    assert not [name for name in ("XLA_", "JAX") if name in (machine.home / "exported").read_text()]
    assert machine.start_job(PYTHONPATH=str(BIN.parent)).stdout.startswith("jaxsumm 0.")

    assert launch("slurm", "--help").stdout.startswith("Usage: jaxsumm launch slurm ")
    result = launch("slurm", "--dry-run", "--", "train", "tiny", "--data", ".", "--out", "run", "ml.stpes=3")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == "Error: unknown key ml.stpes; did you mean ml.steps?\n"


MEMBERS = f"train default --data corpus --out members {' '.join(EXPECTED['runs']['members']['settings'])}"


@pytest.mark.parametrize(
    ("command", "here", "elsewhere"),
    [
        ("train tiny --data corpus --out new rl.alpha=1", "", ""),
        ("train tiny --data nltk:reuters --out new", "", ""),
        (MEMBERS, "", ""),
        ("ablate suite.yaml --data corpus --out ablation --share 2/3 --metric chrf --system gone=", "", ""),
        ("bench batch_size=8 --work ml", "", ""),
        ("summarize members decode.beam_size=2 -", "", ""),
        ("ratings export ablation --out sheets", "", ""),
        ("prepare tiny --data corpus --out gs://b/s", "local folder", "local folder"),
        ("export members --out s3://b/s", "s3", "s3"),
        ("summarize absent decode.min_length=40", "absent", ""),
        ("trian tiny", "No such command", "No such command"),
        ("train tiny --data corpus", "--out", "--out"),
        ("train tiny --data corpus --out new --share 1/2", "No such option", "No such option"),
        ("train tiny --data corpus --out new ml.stpes=3", "unknown key ml.stpes", "unknown key ml.stpes"),
        ("prepare tinny --data corpus --out new", "nor a preset", "nor a preset"),
        ("bench batch_size=0", "batch_size must be", "batch_size must be"),
        ("evaluate members decode.beam=2", "unknown key", "unknown key"),
        ("ablate absent.yaml --data corpus --out new", "nor a suite", "nor a suite"),
        ("ablate xu2019 --data corpus --out new rl.alpah=1", "unknown key", "unknown key"),
        ("ablate xu2019 --data corpus --out new --split train", "valid or test", "valid or test"),
        ("train tiny --data absent --out new", "absent: no such file", ""),
        ("train tiny --data corpus --out corpus", "something other than a run", ""),
        ("train tiny --data corpus --out new rl.reward=absent:reward", "cannot import", ""),
        ("train tiny --data corpus --out new --init members", "another kind of generator", ""),
        (f"{MEMBERS} seed=9", "holds another run", ""),
        ("evaluate corpus", "is not a run", ""),
        ("ablate suite.yaml --data corpus --out ablation ml.steps=61", "holds another variant", ""),
        ("ablate suite.yaml --data corpus --out new --system theirs={split}.txt", "test.txt: no such file", ""),
        ("ablate suite.yaml --out new", "--data", "--data"),
        ("evaluate members --split valid --metric chrf --checkpoint ml-120 --outputs new.txt", "", ""),
        ("evaluate members --checkpoint ml-999", "", ""),
        ("export adversarial --out new --checkpoint rl", "", ""),
        ("score suite.yaml suite.yaml --metric rougeLsum", "", ""),
        ("info members", "", ""),
        ("evaluate members --split tset", "--split must be", "--split must be"),
        ("evaluate members --metric chrff", "--metric must be", "--metric must be"),
        ("evaluate members ml.steps=3", "fixed when the run was trained", "fixed when the run was trained"),
        ("summarize members --checkpoint bets", "--checkpoint must be", "--checkpoint must be"),
        ("bench --work mll", "--work must be", "--work must be"),
        ("bench --precision fp16", "precision must be", "precision must be"),
        ("bench --seeds 2", "give --target", "give --target"),
        ("train tiny --data corpus --out new ml.steps=0 rl.steps=0", "nothing to train", "nothing to train"),
        ("ablate xu2019 --data corpus --out new --metric chrff", "--metric must be", "--metric must be"),
        (
            "ablate xu2019 --data corpus --out new --system coverage=suite.yaml",
            "two rows are named",
            "two rows are named",
        ),
        ("info tiny ml.stpes=3", "unknown key", "unknown key"),
        ("score suite.yaml suite.yaml --encoding utf-9", "not a text encoding", "not a text encoding"),
        ("compare suite.yaml suite.yaml corpus/test.jsonl", "is a table", "is a table"),
        ("report ablation --difference 0", "a difference to detect", "a difference to detect"),
        ("ratings export ablation --out new --raters 0", "--raters must be", "--raters must be"),
        ("evaluate members --checkpoint rl", "has no checkpoint rl", ""),
        ("export members --out new --checkpoint ml-7", "has no checkpoint ml-7", ""),
        ("evaluate members --metric absent:metric", "cannot import", ""),
        ("evaluate members --outputs absent/headlines.txt", "a local folder that exists", ""),
        ("summarize members model.encoder=absent:Encoder", "cannot import", ""),
        ("score absent.txt suite.yaml", "absent.txt: no such file", ""),
        ("info tinny", "nor a preset", ""),
        ("report corpus", "neither a run nor an ablation", ""),
        ("ratings import corpus", "has no key.json", ""),
        ("ratings export ablation --out corpus", "is not empty", ""),
        ("export members --out corpus", "replaces nothing", ""),
        ("prepare tiny --data corpus --out members", "other than a prepared store", ""),
        ("demo --out corpus", "other than the demo", ""),
    ],
)
def test_the_check_refuses_what_would_fail_and_no_more_and_writes_nothing(monkeypatch, command, here, elsewhere):
    monkeypatch.chdir(FROZEN)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    before = sorted(FROZEN.iterdir())
    for options, complaint in ([], here), (["--elsewhere"], elsewhere):
        result = attempt("launch", "check", *options, "--", *command.split())
        assert (bool(result.status), complaint in result.err) == (bool(complaint), True), result.err
    assert sorted(FROZEN.iterdir()) == before


def test_the_check_passes_a_run_that_an_earlier_job_has_yet_to_finish(tmp_path):
    shutil.copy(FROZEN / "adversarial/run.json", tmp_path)
    for choice in "best", "rl", "rl-5":
        result = attempt("launch", "check", "--", "evaluate", tmp_path, "--checkpoint", choice)
        assert not result.status, result.err
