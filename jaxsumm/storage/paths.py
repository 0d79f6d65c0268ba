"""Naming and listing folders, on a disk or in a bucket."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from typing import Self

from etils import epath
from etils.epath.backend import Backend, fsspec_backend
from etils.epath.gpath import PosixGPath
from etils.epath.stat_utils import StatResult

from jaxsumm.errors import UserError

Location = str | os.PathLike[str]


def in_bucket(location: Location) -> bool:
    return "://" in str(location)


class _BucketPath(PosixGPath):
    """A path in a bucket, where etils' own would depend on what is installed or give a wrong answer."""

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
    """Use this in place of `epath.Path`: it sets a bucket's driver up."""
    try:
        path = epath.Path(location)
    except TypeError:
        raise UserError(f"a path must be a string or a Path, not {type(location).__name__}") from None
    except KeyError:
        raise UserError(f"{location} is neither a folder nor in a bucket that we know, such as gs://") from None
    if not in_bucket(path):
        return path
    with reaching(path):
        fsspec_backend.fs(path).dircache.use_listings_cache = False  # It hides what other processes write.
    wants_tensorflow = os.environ.get("EPATH_USE_TF", "").lower() in ("1", "true") and find_spec("tensorflow")
    return path if wants_tensorflow else _BucketPath(path)


@contextmanager
def reaching(location: Location) -> Iterator[None]:
    """Each bucket's driver has errors of its own, and may not be installed. Raise one that names the path."""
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
