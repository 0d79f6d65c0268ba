"""Real processes get real signals, and the same command then ends where an undisturbed one does."""

import random
import signal

import pytest

from jaxsumm import UserError, evaluate, load, train
from jaxsumm.config import PHASES
from jaxsumm.run.checkpoints import Checkpoints
from jaxsumm.run.folder import Run
from tests.run.toy import ML_ONLY, assert_identical, checkpoint_names, ended, shared_toy, started, wait_for_line

LOG_ROW = r"^open .*metrics\.jsonl"


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return shared_toy(tmp_path_factory)


def signalled(signals, after, event, count, arguments):
    with started("-m", "tests.run.signalled", signals, after, event, count, "jaxsumm", *arguments) as process:
        return ended(process)


def test_kills_in_every_phase_resume_bit_for_bit(toy, tmp_path):
    out, rng, often = tmp_path / "run", random.Random(5), "checkpoint.every_steps=3"
    toy.unbroken()  # Compile once, for all the processes.
    kinds = {
        "between steps": lambda phase: (rf"rename.*{phase}-00000003'", LOG_ROW, rng.randint(2, 3), None),
        "mid-save": lambda phase: (rf"{phase}-00000003\.draft", r"\.draft", rng.randint(6, 20), ".draft"),
        "mid-prune": lambda phase: (rf"{phase}-\d+\.deleted", r"^os\.remove", rng.randint(2, 9), ".deleted"),
    }
    moments = zip(
        (phase for phase in PHASES for _ in range(2)),
        ("mid-save", "mid-prune", "between steps", "mid-prune", "mid-save", "between steps"),
        strict=True,
    )
    for phase, kind in moments:
        *moment, litter = kinds[kind](phase)
        result = signalled("SIGKILL", *moment, toy.arguments(out, often))
        assert result.returncode == -signal.SIGKILL, result.stderr
        assert "damaged" not in result.stderr
        assert litter is None or any(name.startswith(f".{phase}") and litter in name for name in checkpoint_names(out))
    assert Checkpoints(Run(out)).progress().phase == "rl"
    toy.train(out, often)
    assert_identical(out, toy.unbroken())
    assert not [path for path in (out / "checkpoints").rglob("*") if path.name.startswith(".") or "tmp" in path.name]


def test_sigterm_and_ctrl_c_save_the_step_they_find(toy, tmp_path):
    out = tmp_path / "run"
    at_the_first_row = (r"^os\.rename.*metrics", LOG_ROW, 1, toy.arguments(out, *ML_ONLY))  # Written a step late.
    for signals, status, step in ("SIGTERM,SIGTERM", 143, 2), ("SIGINT", 130, 4):
        result = signalled(signals, *at_the_first_row)
        assert result.returncode == status, result.stderr
        assert Checkpoints(Run(out)).progress().phases["ml"].step == step
        assert result.stderr.splitlines()[0] == "Training on 1 x cpu"
        assert result.stderr.splitlines()[-1] == f"Stopped: saved; the same command resumes after ml step {step}"

    impatient = signalled("SIGINT,SIGINT", *at_the_first_row)
    assert (impatient.returncode, "Traceback" in impatient.stderr) == (130, False)
    assert Checkpoints(Run(out)).progress().phases["ml"].step == 4
    toy.train(out, *ML_ONLY)
    assert_identical(out, toy.unbroken(*ML_ONLY))


def test_sigterm_cuts_preparing_short_and_leaves_nothing(toy, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXSUMM_CACHE", str(tmp_path / "cache"))
    result = signalled("SIGTERM", r"\.draft", "^open", 1, toy.arguments(tmp_path / "run"))
    assert result.returncode == 143
    assert result.stderr.splitlines()[-1].startswith("Stopped: no training was lost")
    assert not (tmp_path / "run").exists()
    assert not [path for path in (tmp_path / "cache" / "stores").iterdir() if path.is_dir()]


def test_a_run_in_progress_can_be_read_but_not_trained_twice(toy, tmp_path, capsys):
    out = tmp_path / "run"
    always = "checkpoint.every_seconds=1e-9"  # A toy step can take less than a millisecond.
    endless = (*ML_ONLY, "ml.steps=1000000", "ml.patience=null", always)
    with started("-m", "jaxsumm", *toy.arguments(out, *endless)) as trainer:
        wait_for_line(trainer, "ml step 4")
        with pytest.raises(UserError, match="in use"):
            train(toy.config, tmp_path / "never opened", out, endless)
        assert len(load(out).summarize(["ba ce di ."])) == 1
        assert len(evaluate(out).outputs) == 5
        wait_for_line(trainer, "validation")
        trainer.terminate()
        assert ended(trainer).returncode == 143
    assert "damaged" not in capsys.readouterr().err
    (_, last), (_, before), *_ = Checkpoints(Run(out)).newest_first()
    assert last - before == 1  # The clock alone asked for that.
