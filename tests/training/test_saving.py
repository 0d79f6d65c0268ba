"""Checkpoints are written while training goes on."""

import errno
import threading

import jax
import pytest

from jaxsumm import UserError
from jaxsumm.run import checkpoints
from jaxsumm.run.checkpoints import Checkpoints
from jaxsumm.run.folder import Run
from jaxsumm.run.log import read_metrics
from jaxsumm.storage.lock import InUse
from jaxsumm.training import run_writer
from jaxsumm.training.phases import Phase
from jaxsumm.training.run_state import RunState
from tests.run.toy import ML_ONLY, PATIENCE_SECONDS, assert_identical, checkpoint_names, shared_toy


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return shared_toy(tmp_path_factory)


@pytest.fixture
def disk(monkeypatch):
    """It writes nothing until `go` is set, and then fails if it `is_full`. `at[step]` is called as that step begins."""

    class Disk:
        go, at, steps, is_full = threading.Event(), {}, [], False

        def finish(self):
            self.go.set()
            for thread in threading.enumerate():
                if thread.name == "saving":
                    thread.join()

    disk, write, scalars = Disk(), checkpoints._write_parts, Phase.scalars

    def held_write(*arguments):
        assert disk.go.wait(PATIENCE_SECONDS)
        if disk.is_full:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(*arguments)

    def noted(phase, step):
        disk.steps.append(step)
        disk.at.pop(step, lambda: None)()
        return scalars(phase, step)

    monkeypatch.setattr(checkpoints, "_write_parts", held_write)
    monkeypatch.setattr(Phase, "scalars", noted)
    return disk


def test_a_finished_phase_frees_its_state_without_a_garbage_collection(toy, tmp_path, monkeypatch):
    runs, begin = [], RunState.begin
    monkeypatch.setattr(RunState, "begin", lambda run: (runs.append(run), begin(run)))
    toy.train(tmp_path / "run", *ML_ONLY)
    assert [jax.tree.leaves(run.state) for run in runs] == [[]]


def throw(error):
    raise error


def test_a_save_holds_its_own_step_though_training_has_gone_on(toy, tmp_path, disk):
    out = tmp_path / "run"
    disk.at |= {7: disk.finish, 8: lambda: throw(ZeroDivisionError)}
    with pytest.raises(ZeroDivisionError):
        toy.train(out, *ML_ONLY)
    assert Checkpoints(Run(out)).progress().phases["ml"].step == 4
    toy.train(out, *ML_ONLY)
    assert_identical(out, toy.unbroken(*ML_ONLY))


def test_a_failed_save_stops_training_at_the_next_step(toy, tmp_path, disk):
    disk.is_full, disk.at[6] = True, disk.finish
    with pytest.raises(UserError, match="ml-00000004: No space left"):
        toy.train(tmp_path / "run", *ML_ONLY)
    assert max(disk.steps) == 6


def test_no_second_validation_is_logged_before_the_first_save_is_whole(toy, tmp_path, disk):
    """Such a log is taken for that of a run whose checkpoints were removed."""
    out = tmp_path / "run"
    disk.is_full, disk.at[8] = True, disk.go.set
    with pytest.raises(UserError, match="No space left"):
        toy.train(out, *ML_ONLY)
    assert [row["step"] for row in read_metrics(Run(out)) if "valid_rougeL" in row] == [4]


def test_a_failed_save_is_reported_beside_another_error(toy, tmp_path, disk, capsys):
    disk.is_full, disk.at[6] = True, lambda: (disk.go.set(), throw(ZeroDivisionError))
    with pytest.raises(ZeroDivisionError):
        toy.train(tmp_path / "run", *ML_ONLY)
    assert "The last save failed too: cannot write" in capsys.readouterr().err


def test_a_second_ctrl_c_does_not_wait_and_the_save_keeps_the_lock(toy, tmp_path, disk):
    out = tmp_path / "run"
    disk.at[6] = lambda: throw(KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        toy.train(out, *ML_ONLY)
    with pytest.raises(InUse), Run(out).locked():
        pass
    disk.finish()
    with Run(out).locked():
        assert checkpoint_names(out) == ["ml-00000004"]


def test_a_large_state_on_a_cpu_is_saved_before_training_goes_on(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(run_writer, "_LARGE_STATE_BYTES", 0)
    monkeypatch.delattr(run_writer, "_in_background")
    toy.train(tmp_path / "run", *ML_ONLY)
    monkeypatch.undo()
    assert_identical(tmp_path / "run", toy.unbroken(*ML_ONLY))
