"""Writing to a disk or to a bucket. A bucket cannot append, lock or rename, but each of its files appears whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from etils import epath

from jaxsumm.errors import UserError

UNFINISHED = ".unfinished"


def in_bucket(path: epath.Path) -> bool:
    return "://" in str(path)


@contextmanager
def writing(path: epath.Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(
            f"cannot write {path}: {error.strerror or error}. "
            "Earlier checkpoints are untouched; once that is mended, the same command resumes"
        ) from error


def write_whole(path: epath.Path, content: bytes) -> None:
    """Leave the old content or the new, whenever this is killed."""
    with writing(path):
        if in_bucket(path):
            path.write_bytes(content)
            return
        unfinished = path.with_name(UNFINISHED)
        unfinished.write_bytes(content)
        flush(unfinished)
        unfinished.replace(path)


def flush(path: epath.Path) -> None:
    with path.open("ab") as file:
        os.fsync(file.fileno())


def copy_folder(origin: epath.Path, target: epath.Path) -> None:
    """From a disk to a bucket, or back."""
    if not in_bucket(target):
        target.mkdir(parents=True, exist_ok=True)
    for path in origin.iterdir():
        if path.is_dir():
            copy_folder(path, target / path.name)
        else:
            with path.open("rb") as content, (target / path.name).open("wb") as copy:
                shutil.copyfileobj(content, copy, 1 << 24)
