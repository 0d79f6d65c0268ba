"""Folders that several processes want, one builds, and none ever sees half made."""

import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import TypeVar

from jaxsumm.storage.lock import LOCK, lock
from jaxsumm.storage.paths import files_in, listing
from jaxsumm.storage.writing import flush

AnyPath = TypeVar("AnyPath", bound=PurePath)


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
