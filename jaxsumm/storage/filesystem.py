"""Listing, reading and writing files, on a disk or in a bucket.

A bucket cannot append, lock or rename, but each of its files appears whole.
"""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from etils import epath
from etils.epath.backend import Backend, fsspec_backend
from etils.epath.gpath import PosixGPath
from etils.epath.stat_utils import StatResult

from jaxsumm.errors import UserError

Location = str | os.PathLike[str]
UNFINISHED = ".unfinished"  # The suffix of the temporary file that a killed write leaves behind.


def in_bucket(location: Location) -> bool:
    return "://" in str(location)


class _BucketPath(PosixGPath):
    """A path in a bucket. It overrides the methods of etils that are wrong or depend on what is installed."""

    @property
    def _backend(self) -> Backend:
        """etils prefers TensorFlow wherever it is installed, and caches that choice at the first use of any path."""
        return fsspec_backend

    def read_bytes(self) -> bytes:
        """One request gets one version of the file. An open file fails if it is replaced meanwhile, as leases are."""
        return fsspec_backend.fs(self).cat_file(str(self))

    def read_text(self, encoding: str | None = None) -> str:
        return self.read_bytes().decode(encoding or "utf-8")

    def rename(self, target: Location) -> Self:
        """Copy file by file. s3fs's own move fails on a folder, which it tries to copy as an object too."""
        moved, driver = type(self)(target), fsspec_backend.fs(self)
        for file in list(files_in(self)):
            driver.cp_file(str(file), str(moved / file.relative_to(self)))
        driver.rm(str(self), recursive=True)
        return moved

    def stat(self) -> StatResult:
        """etils gives 0 for the time at which a file on S3 was modified."""
        status = super().stat()
        if status.mtime or status.is_directory:
            return status
        return replace(status, mtime=int(fsspec_backend.fs(self).modified(str(self)).timestamp()))


def locate(location: Location) -> epath.Path:
    """Use this instead of `epath.Path`, since it also sets up a bucket's driver."""
    try:
        path = epath.Path(location)
    except TypeError:
        raise UserError(f"a path must be a string or a Path, not {type(location).__name__}") from None
    except KeyError:
        raise UserError(f"{location} is neither a folder nor in a supported kind of bucket, such as gs://") from None
    if not in_bucket(path):
        return path
    with reaching(path):
        fsspec_backend.fs(path).dircache.use_listings_cache = False  # It hides what other processes write.
    wants_tensorflow = os.environ.get("EPATH_USE_TF", "").lower() in ("1", "true") and find_spec("tensorflow")
    return path if wants_tensorflow else _BucketPath(path)


@contextmanager
def reaching(location: Location) -> Iterator[None]:
    """Turn an error of a bucket's driver, or its absence, into a `UserError` that names the path."""
    try:
        yield
    except (UserError, OSError, MemoryError):
        raise
    except Exception as error:
        if not in_bucket(location):
            raise
        raise UserError(f"cannot reach {location}: {error}") from error


def exists(location: Location) -> bool:
    with reaching(location):
        return locate(location).exists()


def listing(location: Location) -> list[epath.Path]:
    """A folder's entries, sorted by name. The list is empty if it is not a folder."""
    folder = locate(location)
    with reaching(folder):
        try:
            entries = list(folder.iterdir()) if folder.is_dir() else []
        except FileNotFoundError:  # Removed just now.
            return []
    # A folder made in a bucket's web console has a placeholder, which is listed as its own child.
    return sorted(entry for entry in entries if entry != folder)


def files_in(location: Location) -> Iterator[epath.Path]:
    """The file itself, or every file in the folder at any depth."""
    waiting, seen = [locate(location)], set[str]()
    while waiting:
        path = waiting.pop()
        if not path.is_dir():
            if path.exists():
                yield path
        elif (real := str(path) if in_bucket(path) else os.path.realpath(path)) not in seen:  # Links can form a loop.
            seen.add(real)
            waiting += listing(path)


@contextmanager
def writing(location: Location) -> Iterator[None]:
    """Turn a failed write, such as to a full disk, into a `UserError` that names the path."""
    try:
        with reaching(location):
            yield
    except OSError as error:
        raise UserError(
            f"cannot write {location}: {error.strerror or error}. "
            "Earlier files are untouched. Once that is fixed, run the same command to continue"
        ) from error


def write_whole(location: Location, content: str | bytes) -> None:
    """Write atomically: a reader sees the old content or the new, even if this process is killed."""
    content = content.encode(errors="replace") if isinstance(content, str) else content
    with writing(location):
        if in_bucket(location):
            locate(location).write_bytes(content)
            return
        path = Path(location)
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_name(f".{uuid.uuid4().hex}{UNFINISHED}")
        try:
            unfinished.write_bytes(content)
            flush(unfinished)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)


def flush(location: Location) -> None:
    """Without this, a machine that loses power could keep a rename and lose the content."""
    with Path(location).open("r+b") as file:  # Windows cannot sync a file that is open only for reading.
        os.fsync(file.fileno())


def remove(location: Location) -> None:
    """Remove a file or a whole folder, if it exists."""
    with writing(location):
        path = locate(location)
        (path.rmtree if path.is_dir() else path.unlink)(missing_ok=True)


def copy_file(origin: Location, target: Location, never_changes: bool = False) -> None:
    """Copy within one disk or one bucket. A file that never changes is hard-linked where that is possible."""
    with writing(target):
        if in_bucket(target):
            fsspec_backend.fs(target).cp_file(str(origin), str(target))  # The bytes stay on the server.
            return
        copy = Path(target)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.unlink(missing_ok=True)
        if never_changes:
            with suppress(OSError):
                copy.hardlink_to(origin)
        if not copy.exists():
            shutil.copy2(origin, copy)


def copy_folder(origin: Location, target: Location, leave_out: Iterable[str] = ()) -> None:
    """Copy between a disk and a bucket, in either direction."""
    folder = locate(target)
    if not in_bucket(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with reaching(origin):
        for path in listing(origin):
            if path.name in leave_out:
                continue
            if path.is_dir():
                copy_folder(path, folder / path.name)
            else:
                with path.open("rb") as content, (folder / path.name).open("wb") as copy:
                    shutil.copyfileobj(content, copy, 1 << 24)


def require_not_read(output: Location, inputs: Iterable[Location | None], option: str) -> None:
    """Refuse an output that would overwrite an input. An input is a file, or a folder with all its files."""
    # A terminal is not a file, so it may be both input and output.
    if not (locate(output).exists() if in_bucket(output) else Path(output).is_file()):
        return
    for location in inputs:
        if location and in_bucket(location) == in_bucket(output):
            for path in files_in(location):
                if path == locate(output) or (not in_bucket(path) and Path(path).samefile(Path(output))):
                    raise UserError(f"{option} would write over {path}, which this command or its run reads")
