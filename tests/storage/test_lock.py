import errno
import fcntl
import itertools
import subprocess
import sys
import threading
import time

import pytest

from jaxsumm.storage import lock as locking
from jaxsumm.storage.lock import InUse, lock

KILLED_HOLDER = """
import os, signal, sys
from jaxsumm.storage.lock import lock
with lock(sys.argv[1], "the folder"):
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(params=["flock binds one machine", "no flock"])
def machines(request, monkeypatch):
    """Each call of `lock` is on a machine of its own."""

    def flock(*_):
        if request.param == "no flock":
            raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locking, "_machine", map("machine-{}.".format, itertools.count()).__next__)
    monkeypatch.setattr(locking, "RENEW_SECONDS", 0.1)


@pytest.fixture
def nobody_dies(monkeypatch):
    """A holder whose renewal is late, on a busy disk, is still not taken for dead."""
    monkeypatch.setattr(locking, "_MISSED_RENEWALS_UNTIL_DEAD", 600)


def test_on_one_machine_nobody_waits_to_start_to_be_refused_or_to_follow_a_kill(tmp_path, monkeypatch):
    assert subprocess.run([sys.executable, "-c", KILLED_HOLDER, tmp_path / "lock"]).returncode == -9
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("it waited"))
    for _ in "after the kill", "afresh":
        with lock(tmp_path / "lock", "it"), pytest.raises(InUse, match="it is in use"), lock(tmp_path / "lock", "it"):
            pass
        assert not list(tmp_path.iterdir())


def test_a_holder_on_another_machine_is_seen(tmp_path, machines, nobody_dies):
    with lock(tmp_path / "lock", "it") as require_held:
        with pytest.raises(InUse), lock(tmp_path / "lock", "it"):
            pass
        require_held()


def test_a_dead_machines_lease_runs_out(tmp_path, machines, capsys):
    (tmp_path / "lock.lease").write_text("another machine's")
    with lock(tmp_path / "lock", "it") as require_held:
        require_held()
    assert "to see whether its holder is alive" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_holder_that_was_taken_for_dead_learns_of_it_and_leaves_the_new_lease(tmp_path):
    with lock(tmp_path / "lock", "it") as require_held:
        (tmp_path / "lock.lease").write_text("another machine's")
        with pytest.raises(InUse, match="took it over"):
            require_held()
    assert (tmp_path / "lock.lease").read_text() == "another machine's"


def test_a_leaving_holder_is_not_taken_for_dead_before_it_has_ended_its_lease(tmp_path, monkeypatch, nobody_dies):
    monkeypatch.setattr(locking, "RENEW_SECONDS", 0.1)
    with lock(tmp_path / "lock", "it") as require_held:
        (tmp_path / "lock").unlink()  # Its first act as it leaves.
        with pytest.raises(InUse), lock(tmp_path / "lock", "it"):
            pass
        require_held()


def test_machines_that_wait_take_turns(tmp_path, machines, nobody_dies):
    events = []

    def hold():
        for _ in range(3):
            with lock(tmp_path / "lock", "it", wait=True):
                events.append("in")
                time.sleep(0.005)
                events.append("out")

    threads = [threading.Thread(target=hold) for _ in range(4)]
    for action in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            action(thread)
    assert events == ["in", "out"] * 12
