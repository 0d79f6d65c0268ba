"""A lock for disks and buckets, which expires when its holder is killed, and folders that are built under it.

The lock is a lease: a file that its holder keeps rewriting. Others watch whether it changes, so machines need not agree
on the time. `flock` alone is not enough, since on GPFS and Lustre it may apply to one machine only. On a disk it is
held as well, because it shows at once whether a holder on this machine is alive.
"""

import hashlib
import os
import platform
import shutil
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePath
from typing import TypeVar

from jaxsumm.errors import UserError
from jaxsumm.storage.filesystem import (
    Location,
    files_in,
    flush,
    in_bucket,
    listing,
    locate,
    reaching,
    write_whole,
    writing,
)
from jaxsumm.terminal import say

LOCK = ".lock"  # The start of the names of a folder's lock files.
RENEW_SECONDS = 5.0
_MISSED_RENEWALS_UNTIL_LATE = 2
_MISSED_RENEWALS_UNTIL_DEAD = 6
_POLLS_PER_RENEWAL = 10
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
AnyPath = TypeVar("AnyPath", bound=PurePath)


class InUse(UserError):
    pass


@contextmanager
def lock(file: Location, guarded: Location, wait: bool = False) -> Iterator[Callable[[], None]]:
    """Lock `guarded` by holding `file`. Yields a function that raises if the lock was lost, to call before a write."""
    with ExitStack() as held:
        has_waited = False
        while True:
            try:
                with writing(guarded):
                    lease = _acquire(file, guarded, held)
                break
            except InUse:
                held.close()
                if not wait:
                    raise
            if not has_waited:
                say(f"Waiting for another process to finish {guarded}")
            has_waited = True
            time.sleep(RENEW_SECONDS / _POLLS_PER_RENEWAL)
        yield lease.require_held


class LeaseWatcher:
    """Finds, without waiting, which locks are worth trying. A failed try can take a whole renewal period."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[str, float]] = {}

    def may_be_free(self, file: Location) -> bool:
        """True if there is no lease, if its holder is on this machine, or if its renewal is overdue."""
        found = _read(_lease_of(file))
        if found is None or found.startswith(_machine()):
            return True
        if self._seen.get(str(file), (None,))[0] != found:
            self._seen[str(file)] = found, time.monotonic()
        return time.monotonic() - self._seen[str(file)][1] > RENEW_SECONDS * _MISSED_RENEWALS_UNTIL_LATE


def _lease_of(file: Location) -> Location:
    return file if in_bucket(file) else f"{file}.lease"


def _read(lease: Location) -> str | None:
    with suppress(FileNotFoundError), reaching(lease):
        return locate(lease).read_bytes().decode(errors="replace")
    return None


def _acquire(file: Location, guarded: Location, held: ExitStack) -> "_Lease":
    if in_bucket(file):
        return held.enter_context(_Lease(file, guarded, flocked=None).held())
    path = Path(file)
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = held.enter_context(path.open("ab")).fileno()
    # The inode matters: a holder that is leaving has removed its lock file, but may still have its lease.
    flocked = f"{_machine()}:{os.fstat(descriptor).st_ino}:" if _flock(descriptor, guarded) else None
    lease = _Lease(_lease_of(path), guarded, flocked)
    # A holder removes the file as it leaves, which may be before we look at the lease or while we watch it.
    if _is_open_on(descriptor, path) and held.enter_context(lease.held()) and _is_open_on(descriptor, path):
        held.callback(lease.remove_if_held, path)
        return lease
    held.close()
    return _acquire(file, guarded, held)


def _is_open_on(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except FileNotFoundError:
        return False


def _flock(descriptor: int, guarded: Location) -> bool:
    """Take the `flock`. Returns False where the system or the disk does not support it."""
    try:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise _in_use(guarded) from None
    except (ImportError, OSError):
        return False
    return True


def _machine() -> str:
    """An id of the running kernel. Containers that share a kernel share its `flock`s, whatever their host names."""
    return hashlib.sha256(_BOOT_ID.read_bytes() if _BOOT_ID.exists() else platform.node().encode()).hexdigest()[:16]


class _Lease:
    """Its file says `FLOCKED HOLDER RENEWAL`. `flocked` names the machine and the file whose `flock` is held."""

    def __init__(self, file: Location, guarded: Location, flocked: str | None) -> None:
        self._path, self._guarded, self._flocked = locate(file), guarded, flocked
        self._holder = f"{flocked} {uuid.uuid4().hex} "

    @contextmanager
    def held(self) -> Iterator["_Lease"]:
        self._take()
        released = threading.Event()
        renewer = threading.Thread(target=self._renew_until, args=[released], daemon=True)
        renewer.start()
        try:
            yield self
        finally:
            released.set()
            renewer.join()
            self.remove_if_held(self._path)

    def require_held(self) -> None:
        if self._is_lost():
            raise InUse(f"another process took {self._guarded} over while this one was unreachable, so this one stops")

    def remove_if_held(self, file: Location) -> None:
        with suppress(UserError, OSError), reaching(file):  # A lease that is left behind expires.
            if not self._is_lost():
                locate(file).unlink()

    def _take(self) -> None:
        while not self._created():
            found = _read(self._path)
            if found is not None:
                if self._flocked and found.startswith(self._flocked):  # We have its `flock`, so its holder is dead.
                    self._renew()
                    return
                if not self._is_abandoned(found):
                    continue
            elif not in_bucket(self._path):
                continue
            if self._stays_unchanged(self._renew(), RENEW_SECONDS / 2):  # If two write at once, the later one wins.
                return

    def _is_abandoned(self, found: str) -> bool:
        overdue, patience = RENEW_SECONDS * _MISSED_RENEWALS_UNTIL_LATE, RENEW_SECONDS * _MISSED_RENEWALS_UNTIL_DEAD
        if not self._stays_unchanged(found, overdue):
            return False
        say(f"{self._guarded} is locked; waiting {patience - overdue:.0f} s more to see whether its holder is alive")
        return self._stays_unchanged(found, patience - overdue)

    def _created(self) -> bool:
        """Exclusive creation is atomic across the machines that share a disk."""
        if in_bucket(self._path):
            return False
        try:
            Path(self._path).touch(exist_ok=False)
        except FileExistsError:
            return False
        try:
            Path(self._path).write_text(self._holder)
        except BaseException:  # On a full disk, an empty lease would make the next command wait.
            self._path.unlink()
            raise
        return True

    def _stays_unchanged(self, content: str, seconds: float) -> bool:
        """Watch the lease. Returns False if it is released, and raises `InUse` if it is renewed."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / _POLLS_PER_RENEWAL)
            if (found := _read(self._path)) is None:
                return False
            if found != content:
                raise _in_use(self._guarded)
        return True

    def _renew_until(self, released: threading.Event) -> None:
        while not released.wait(RENEW_SECONDS):
            with suppress(UserError, OSError):  # The next renewal may get through.
                if not self._is_lost():
                    self._renew()

    def _renew(self) -> str:
        content = self._holder + uuid.uuid4().hex
        write_whole(self._path, content)
        return content

    def _is_lost(self) -> bool:
        """Once lost it stays lost, even after the new holder has ended and removed the file."""
        return not (_read(self._path) or "").startswith(self._holder)


def _in_use(guarded: Location) -> InUse:
    return InUse(f"{guarded} is in use by another jaxsumm command")


def has_content(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.exists()


@contextmanager
def publish(
    folder: Path, resume: bool = False, is_whole: Callable[[Path], bool] = has_content
) -> Iterator[Path | None]:
    """Yield a draft folder to fill, which becomes `folder` if the block succeeds; or None if `folder` is whole.

    Other processes wait meanwhile. The draft of a failed or killed build is deleted, or with `resume` yielded again.
    A `folder` that is not whole is deleted, so give `is_whole` only for one that can be made again.
    """
    folder = folder.resolve()
    if is_whole(folder):
        yield None
        return
    with lock(lock_of(folder), folder, wait=True) as require_held:
        if is_whole(folder):
            yield None
            return
        if has_content(folder):
            folder.rename(_own_draft(folder))
        for left in listing(folder.parent):
            if left.name.startswith(f"{draft_of(folder).name}-"):
                shutil.rmtree(left, ignore_errors=True)
        with drafting(folder, resume) as draft:
            yield draft
            require_held()


@contextmanager
def drafting(folder: Path, resume: bool = False) -> Iterator[Path]:
    """Like `publish`, for a caller that already holds a lock. If two build at once, the first to finish wins."""
    draft = draft_of(folder) if resume else _own_draft(folder)
    draft.mkdir(parents=True, exist_ok=resume)
    try:
        yield draft
        put_in_place(draft, folder)
    finally:
        if not resume:
            shutil.rmtree(draft, ignore_errors=True)


def put_in_place(draft: Path, folder: Path) -> None:
    for path in files_in(draft):
        if Path(path).stat().st_nlink == 1:  # A link is to a file that was published before, perhaps read-only.
            flush(path)
    try:
        draft.rename(folder)
    except OSError:
        if not has_content(folder):
            raise


def lock_of(folder: AnyPath) -> AnyPath:
    return folder.parent / f".{folder.name}{LOCK}"


def draft_of(folder: AnyPath) -> AnyPath:
    """The draft that is kept after a failure, so that the build can resume."""
    return folder.parent / f".{folder.name}.draft"


def _own_draft(folder: Path) -> Path:
    return folder.with_name(f"{draft_of(folder).name}-{uuid.uuid4().hex[:8]}")
