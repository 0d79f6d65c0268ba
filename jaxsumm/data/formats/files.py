"""Opening a user's file, wherever it is, and the limits on what it holds."""

import gzip
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from etils import epath

from jaxsumm.errors import UserError

MAX_RECORD_CHARACTERS = 10_000_000


def display_name(path: str | None) -> str:
    return "standard input" if path in (None, "-") else str(path)


def file_name(path: str) -> str:
    """The name that says what a file holds: lower-case, and without its folder or `.gz`."""
    return epath.Path(path).name.lower().removesuffix(".gz")


def record_too_large(place: str) -> UserError:
    return UserError(f"{place}: the record is longer than the limit of {MAX_RECORD_CHARACTERS:,} characters.")


@contextmanager
def open_bytes(path: str | None, decompress: bool = True) -> Iterator[Any]:
    """A file, or standard input for None and "-". A failure to read or decode it becomes a message."""
    name = display_name(path)
    try:
        with ExitStack() as stack:
            stream: Any = sys.stdin.buffer if path in (None, "-") else stack.enter_context(epath.Path(name).open("rb"))
            if decompress and name.lower().endswith(".gz"):
                stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
            yield stream
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{name} is not a whole gzip file: {error}.") from None
    except OSError as error:
        raise UserError(f"Cannot read {name}: {error.strerror or error}.") from None
    except UnicodeError as error:
        raise UserError(
            f"{name} is not {getattr(error, 'encoding', 'readable')} text ({getattr(error, 'reason', error)}). "
            "Name its encoding with --encoding, for example cp1252 or utf-16."
        ) from None
