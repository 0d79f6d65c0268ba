"""One trainer at a time: a file lock on a disk, and a lease in a bucket. Neither outlives a killed holder."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import filelock
from etils import epath

from jaxsumm.errors import UserError
from jaxsumm.storage.writing import in_bucket, write_whole, writing
from jaxsumm.terminal import say

LOCK = ".lock"
RENEW_SECONDS = 5.0
_RENEWALS_MISSED_BY_THE_DEAD = 6


def lock(folder: epath.Path) -> AbstractContextManager[None]:
    return _lease(folder / LOCK) if in_bucket(folder) else _file_lock(folder / LOCK)


@contextmanager
def _file_lock(path: epath.Path) -> Iterator[None]:
    held, is_new = filelock.FileLock(str(path), blocking=False), not path.parent.exists()
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            held.acquire()
        except filelock.Timeout:
            raise _in_use(path) from None
    try:
        yield
    finally:
        with suppress(OSError):
            if is_new and list(path.parent.iterdir()) == [path]:  # A command that was refused leaves no folder behind.
                path.unlink()
                path.parent.rmdir()
        held.release()


@contextmanager
def _lease(path: epath.Path) -> Iterator[None]:
    """The holder keeps changing the file. Watching for that needs no agreement between two machines' clocks."""
    if found := _read(path):
        patience = RENEW_SECONDS * _RENEWALS_MISSED_BY_THE_DEAD
        say(f"{path.parent} is locked; waiting up to {patience:.0f} s to see whether its trainer is alive")
        _require_unchanged(path, found, patience)
    _require_unchanged(path, _renew(path), RENEW_SECONDS / 2)  # Of two that start together, the later write wins.
    released = threading.Event()

    def keep() -> None:
        while not released.wait(RENEW_SECONDS):
            with suppress(UserError):  # The next renewal may get through.
                _renew(path)

    renewer = threading.Thread(target=keep, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        path.unlink(missing_ok=True)


def _renew(path: epath.Path) -> bytes:
    token = uuid.uuid4().hex.encode()
    write_whole(path, token)
    return token


def _require_unchanged(path: epath.Path, token: bytes, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(RENEW_SECONDS / 5)
        if _read(path) not in (token, None):
            raise _in_use(path)


def _read(path: epath.Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def _in_use(path: epath.Path) -> UserError:
    return UserError(f"{path.parent} is in use by another `jaxsumm train`")
