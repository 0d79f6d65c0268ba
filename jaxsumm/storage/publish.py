"""Folders that several processes want, one builds, and none ever sees half made."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from jaxsumm.terminal import say


@contextmanager
def publish(folder: Path, resume: bool = False) -> Iterator[Path | None]:
    """Yield a draft folder to fill, which becomes `folder` if the block succeeds; or None if `folder` has content.

    Other processes wait meanwhile. What a failed or killed build left is deleted, or with `resume` yielded again.
    """
    folder = folder.resolve()
    if has_content(folder):
        yield None
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = folder.with_name(f".{folder.name}.draft")
    with _lock(folder):
        if has_content(folder):
            yield None
            return
        if not resume:
            shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(exist_ok=resume)
        try:
            yield draft
            _flush(draft)
            draft.rename(folder)
        finally:
            if not resume:
                shutil.rmtree(draft, ignore_errors=True)


def has_content(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.exists()


@contextmanager
def _lock(folder: Path) -> Iterator[None]:
    lock = FileLock(folder.with_name(f".{folder.name}.lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        say(f"Waiting for another process to finish {folder}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
        if has_content(folder):  # nobody will build it again, so the lock has no more to guard
            Path(lock.lock_file).unlink(missing_ok=True)


def _flush(folder: Path) -> None:
    """Without this, a machine that loses power could keep the rename and lose the content."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())
