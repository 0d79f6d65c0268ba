"""Opening a user's file, wherever it is, and the limit on a record's size."""

import gzip
import hashlib
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePath
from typing import Any

from etils import epath

from jaxsumm.errors import UserError

MAX_RECORD_CHARACTERS = 10_000_000


def display_name(path: str | None) -> str:
    return "standard input" if path in (None, "-") else str(path)


def plain_name(path: str) -> PurePath:
    """The name that says what a file holds: lower-case, and without its folder or `.gz`."""
    return PurePath(PurePath(path).name.strip().lower().removesuffix(".gz"))


def record_too_large(place: str) -> UserError:
    return UserError(f"{place}: the record is longer than the limit of {MAX_RECORD_CHARACTERS:,} characters.")


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn a failure to read or decode `name` into a message."""
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{name} is not a whole gzip file: {error}.") from None
    except UnicodeError as error:
        raise UserError(
            f"{name} cannot be decoded as {getattr(error, 'encoding', 'text')} ({getattr(error, 'reason', error)}). "
            "Name its encoding with --encoding, for example cp1252 or utf-16."
        ) from None
    except Exception as error:
        from_bucket = "://" in name and not isinstance(error, UserError)  # Each driver has errors of its own.
        if not (isinstance(error, OSError) or from_bucket):
            raise
        raise UserError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}.") from None


@contextmanager
def open_bytes(path: str | None, decompress: bool = True) -> Iterator[Any]:
    """A file, local or in a bucket, or standard input for None and "-"."""
    name = display_name(path)
    with reading(name), ExitStack() as stack:
        stream: Any = sys.stdin.buffer if path in (None, "-") else stack.enter_context(epath.Path(name).open("rb"))
        if decompress and name.lower().endswith(".gz"):
            stream = stack.enter_context(gzip.GzipFile(fileobj=stream, mode="rb"))
        yield stream


def first_bytes(path: str, count: int, decompress: bool = True) -> bytes:
    with open_bytes(path, decompress) as stream:
        return stream.read(count)


def digest_files(paths: Iterable[str]) -> bytes:
    digests = []
    for path in paths:
        digest = hashlib.sha256()
        with open_bytes(path, decompress=False) as stream:
            while block := stream.read(1 << 20):
                digest.update(block)
        digests.append(digest.digest())
    return b"".join(digests)
