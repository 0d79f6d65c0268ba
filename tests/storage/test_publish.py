import fcntl
import os
import subprocess
import sys
import threading

import pytest

from jaxsumm import UserError
from jaxsumm.storage.lock import drafting, publish

KILLED_BUILD = """
import os, pathlib, signal, sys
from jaxsumm.storage.lock import publish
with publish(pathlib.Path(sys.argv[1]), sys.argv[2] == "True") as draft:
    (draft / "half").touch()
    os.kill(os.getpid(), signal.SIGKILL)
"""


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_folder_appears_whole_and_is_built_once_while_others_wait(tmp_path):
    folder, seen = tmp_path / "deep" / "out", []

    def wait():
        with publish(folder) as draft:
            seen.append((draft, names(folder)))

    with publish(folder) as draft:
        waiter = threading.Thread(target=wait)
        waiter.start()
        (draft / "first").touch()
        waiter.join(0.2)
        (draft / "second").touch()
        assert not folder.exists()
    waiter.join()
    assert seen == [(None, ["first", "second"])]
    assert names(folder.parent) == ["out"]


def test_an_empty_folder_is_filled(tmp_path):
    (tmp_path / "out").mkdir()
    with publish(tmp_path / "out") as draft:
        (draft / "file").touch()
    assert names(tmp_path / "out") == ["file"]


@pytest.mark.parametrize(("resume", "left"), [(False, []), (True, ["half"])])
def test_what_a_killed_build_left_is_kept_only_to_resume(tmp_path, resume, left):
    assert subprocess.run([sys.executable, "-c", KILLED_BUILD, tmp_path / "out", str(resume)]).returncode == -9
    assert not (tmp_path / "out").exists()
    with publish(tmp_path / "out", resume) as draft:
        assert names(draft) == left
    assert names(tmp_path) == ["out"]


def test_a_failed_build_leaves_no_folder(tmp_path):
    with pytest.raises(ZeroDivisionError), publish(tmp_path / "out") as draft:
        (draft / "half").write_text(str(1 / 0))
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_of_two_builders_that_no_lock_kept_apart_the_first_to_finish_wins_whole(tmp_path):
    with drafting(tmp_path / "out") as slow:
        (slow / "slow-1").touch()
        with drafting(tmp_path / "out") as quick:
            (quick / "quick").touch()
        (slow / "slow-2").touch()
    assert (names(tmp_path), names(tmp_path / "out")) == (["out"], ["quick"])


def test_a_builder_that_lost_the_lock_publishes_nothing(tmp_path):
    def build():
        with publish(tmp_path / "out") as draft:
            (draft / "half").touch()
            (tmp_path / ".out.lock.lease").write_text("another machine's")

    with pytest.raises(UserError, match=r"took .* over"):
        build()
    assert not (tmp_path / "out").exists()


def test_files_are_synced_open_for_writing_as_windows_needs(tmp_path, monkeypatch):
    modes = []
    monkeypatch.setattr(os, "fsync", lambda file: modes.append(fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE))
    with publish(tmp_path / "out") as draft:
        (draft / "file").write_text("kept")
    assert (modes, (tmp_path / "out" / "file").read_text()) == ([os.O_RDWR], "kept")
