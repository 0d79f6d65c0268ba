"""Naming and listing folders, on a disk or in a bucket."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from etils import epath
from etils.epath.backend import fsspec_backend

from jaxsumm.errors import UserError

Location = str | os.PathLike[str]


def in_bucket(location: Location) -> bool:
    return "://" in str(location)


def locate(location: Location) -> epath.Path:
    """Use this in place of `epath.Path`: it sets a bucket's driver up."""
    try:
        path = epath.Path(location)
    except TypeError:
        raise UserError(f"a path must be a string or a Path, not {type(location).__name__}") from None
    except KeyError:
        raise UserError(f"{location} is neither a folder nor in a bucket that we know, such as gs://") from None
    if in_bucket(path):
        os.environ.setdefault("EPATH_USE_TF", "0")  # Or installing TensorFlow would change the driver.
        with reaching(path):
            fsspec_backend.fs(path).dircache.use_listings_cache = False  # It hides what other processes write.
    return path


@contextmanager
def reaching(location: Location) -> Iterator[None]:
    """Each bucket's driver has errors of its own, and may not be installed. Name the place in one message."""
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
    """What a folder holds, by name; nothing if it is no folder."""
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
