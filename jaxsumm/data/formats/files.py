"""Read the bytes or lines of any path that a user names: on a disk or in a bucket, compressed, or inside an archive.

An archive counts as a folder, so `corpus.zip/train.jsonl` is a path. An archive that holds a single file also stands
for that file.
"""

import bz2
import codecs
import gzip
import hashlib
import io
import json
import lzma
import os
import re
import shutil
import sys
import tarfile
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from etils import epath

from jaxsumm.data.parallel import read_ahead
from jaxsumm.errors import UserError
from jaxsumm.storage.filesystem import in_bucket, listing, locate

MAX_RECORD_CHARACTERS = 10_000_000

_BLOCK_BYTES = 1 << 16
_ARCHIVE = re.compile(r"\.(zip|tgz|tar(\.(gz|bz2|xz|zst))?)(?=/|\Z)", re.IGNORECASE)
_HIDDEN_PREFIXES = (".", "_", "~$")  # Excel's lock files start with ~$.
_DAMAGED_FILE_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)


def _open_zstandard(stream: Any) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(stream, "zstd")


_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys((".gz", ".gzip", ".tgz"), gzip.open),
    **dict.fromkeys((".xz", ".lzma"), lzma.open),
    **dict.fromkeys((".zst", ".zstd"), _open_zstandard),
    ".bz2": bz2.open,
}


# Names and errors


def display_name(path: str | None) -> str:
    return "standard input" if path in (None, "-") else str(path)


def plain_name(path: str) -> PurePath:
    """A file's name in lower case, without its folder or its compression suffix."""
    return PurePath(without_compression(PurePath(path).name.strip().lower()))


def without_compression(name: str) -> str:
    return PurePath(name).stem if _decompressor(name) else name


def _decompressor(path: str) -> Callable[[Any], Any] | None:
    return _DECOMPRESSORS.get(PurePath(path.strip()).suffix.lower())


def expand_home(path: str) -> str:
    return os.path.expanduser(path)  # noqa: PTH111  (pathlib's version raises for an unknown user)


def _locate(path: str) -> epath.Path:
    return locate(expand_home(path))


def record_too_large(location: str) -> UserError:
    return UserError(f"{location}: the record is longer than the limit of {MAX_RECORD_CHARACTERS:,} characters.")


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn a failure to read or decode the file `name` into a UserError."""
    try:
        yield
    except _DAMAGED_FILE_ERRORS as error:
        kind = re.sub("^t?gz$", "gzip", PurePath(name).suffix[1:].lower())
        raise UserError(f"{name} is not a whole {kind} file: {error}.") from None
    except UnicodeError as error:
        raise UserError(
            f"{name} cannot be decoded as {getattr(error, 'encoding', 'text')} ({getattr(error, 'reason', error)}). "
            "Name its encoding with --encoding, for example cp1252 or utf-16."
        ) from None
    except Exception as error:
        from_bucket = in_bucket(name) and not isinstance(error, UserError)  # Each driver has errors of its own.
        if not (isinstance(error, OSError) or from_bucket):
            raise
        raise UserError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}.") from None


# Bytes


@contextmanager
def open_bytes(path: str | None, decompress: bool = True) -> Iterator[Any]:
    """Open a file, or standard input for None and "-"."""
    with reading(display_name(path)):
        if path is None or path == "-":
            # Bypass the buffer: Python aborts at exit if a thread is still blocked on it.
            yield getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
            return
        path = only_file(path)
        archive, member = _split_at_archive(path)
        with _open_archive(archive).open(member) if archive else _locate(path).open("rb") as stream:
            if decompress and (decompressor := _decompressor(path)):
                with decompressor(stream) as content:
                    yield content
            else:
                yield stream


@contextmanager
def open_seekable(path: str, decompress: bool = True) -> Iterator[Any]:
    """Open a file for random access. A compressed or archived one is first copied to a temporary file."""
    with open_bytes(path, decompress) as stream:
        if archive_of(path) or (decompress and _decompressor(path)):
            with _temporary_copy(stream) as copy:
                yield copy
        else:
            yield stream


def first_bytes(path: str, count: int, decompress: bool = True) -> bytes:
    with open_bytes(path, decompress) as stream:
        return stream.read(count)


def digest_files(paths: Iterable[str]) -> bytes:
    """The SHA-256 of each file as it is stored, one after another."""
    digests = b""
    for path in paths:
        digest = hashlib.sha256()
        with open_bytes(path, decompress=False) as stream:
            while block := stream.read(1 << 20):
                digest.update(block)
        digests += digest.digest()
    return digests


def is_stream(path: str | None) -> bool:
    """Whether it is a pipe or a terminal, so that reading may have to wait for the writer."""
    if path is None or path == "-":
        return not Path("/dev/stdin").is_file()
    with reading(path):
        return Path(path).exists() and not Path(path).is_file()


@contextmanager
def _temporary_copy(stream: Any) -> Iterator[Any]:
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy, 1 << 20)
        copy.seek(0)
        yield copy


# Text


def read_lines(path: str | None, encoding: str = "utf-8", errors: str = "strict") -> Iterator[str]:
    """The lines of a file, or of standard input for None and "-"."""
    return chain.from_iterable(_split_lines(path, _detect_line_ends(read_text(path, encoding, errors))))


def read_sheet_lines(path: str, encoding: str) -> Iterator[str]:
    """Like `read_lines`, but a lone CR always ends a line, as it does in a spreadsheet program."""
    return chain.from_iterable(_split_lines(path, _cr_to_lf(read_text(path, encoding))))


def read_line_chunks(path: str | None, encoding: str, size: int) -> Iterator[list[str]]:
    """Yield lists of up to `size` lines.

    Before it waits for more input or raises an error, it yields the lines that it has and then an empty list, which
    tells the caller to finish the work in hand.
    """
    blocks, chunk, characters = read_text(path, encoding), list[str](), 0
    try:
        for lines in _split_lines(path, _detect_line_ends(read_ahead(blocks) if is_stream(path) else blocks)):
            for line in lines:
                chunk.append(line)
                characters += len(line)
                if len(chunk) == size or characters > MAX_RECORD_CHARACTERS:
                    yield chunk
                    chunk, characters = [], 0
            if not lines:
                yield from (chunk, [])
                chunk, characters = [], 0
    except UserError:
        yield from (chunk, [])
        raise
    yield chunk


def read_text(path: str | None, encoding: str, errors: str = "strict") -> Iterator[str]:
    """A file's text in blocks. A byte-order mark overrides `encoding`."""
    require_codec(encoding)
    with open_bytes(path) as stream:
        read_available = getattr(stream, "read1", stream.read)
        block = read_available(_BLOCK_BYTES)
        decoder = codecs.getincrementaldecoder(marked_encoding(block) or encoding)(errors)
        while block:
            yield decoder.decode(block)
            block = read_available(_BLOCK_BYTES)
        yield decoder.decode(b"", final=True)


def marked_encoding(start: bytes) -> str | None:
    """The encoding that a byte-order mark declares."""
    found = json.detect_encoding(start)
    return found if found in ("utf-8-sig", "utf-16", "utf-32") else None


def require_codec(encoding: str) -> None:
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise UserError(f"--encoding (data.encoding): {encoding!r} is not a text encoding.") from None


def _split_lines(path: str | None, blocks: Iterable[str]) -> Iterator[list[str]]:
    """Yield the lines that each block completes, and an empty list for an empty block.

    Byte-order marks are stripped from every line, since concatenated files have one wherever a file began.
    """
    count = 0
    unfinished: list[str] = []
    unfinished_size = 0
    for block in blocks:
        *lines, rest = block.split("\n")
        if unfinished_size + len(lines[0] if lines else rest) > MAX_RECORD_CHARACTERS:
            raise record_too_large(f"{display_name(path)}, line {count + 1}")
        if lines:
            lines[0] = "".join([*unfinished, lines[0]]).lstrip("\ufeff").removesuffix("\r")
            unfinished, unfinished_size = [], 0
            count += len(lines)
            is_clean = "\r" not in block and "\ufeff" not in block
            yield lines if is_clean else [line.lstrip("\ufeff").removesuffix("\r") for line in lines]
        elif not block:
            yield []
        unfinished.append(rest)
        unfinished_size += len(rest)
    if last := "".join(unfinished).lstrip("\ufeff"):
        yield [last]


def _detect_line_ends(blocks: Iterator[str]) -> Iterator[str]:
    """Treat CR as the line end only if the file has no LF before its end. A stray CR would misalign the lines."""
    head, size = [], 0
    for block in blocks:
        head.append(block)
        size += len(block)
        if "\n" in block or size > MAX_RECORD_CHARACTERS:
            break
    start, whole = "".join(head).rstrip("\r\n"), chain(head, blocks)
    yield from _cr_to_lf(whole) if "\r" in start and "\n" not in start else whole


def _cr_to_lf(blocks: Iterable[str]) -> Iterator[str]:
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    yield from map(newlines.decode, blocks)
    yield newlines.decode("", final=True)


# Folders and archives


def exists(path: str) -> bool:
    archive, member = _split_at_archive(path)
    if not member:
        return _locate(path).exists()
    return member in _open_archive(archive).openers or is_folder(path)


def is_archive(path: str) -> bool:
    return _split_at_archive(path) == (path.rstrip("/"), "")


def archive_of(path: str) -> str:
    """The archive that a path is or leads into, or "" if there is none."""
    return _split_at_archive(path)[0]


def is_folder(path: str) -> bool:
    return any(entries(path)) if archive_of(path) else _locate(path).is_dir()


def entries(folder: str) -> tuple[list[str], list[str]]:
    """A folder's files and its subfolders, except hidden ones. An archive counts as a subfolder."""
    archive, inner = _split_at_archive(folder)
    if archive:
        prefix = f"{inner}/" if inner else ""
        names = [name.removeprefix(prefix) for name in _open_archive(archive).openers if name.startswith(prefix)]
        found = {f"{archive}/{prefix}{name.partition('/')[0]}": "/" in name for name in names}
    else:
        found = {str(entry): entry.is_dir() or is_archive(str(entry)) for entry in listing(_locate(folder))}
    shown = [path for path in found if not PurePath(path).name.startswith(_HIDDEN_PREFIXES)]
    return [path for path in shown if not found[path]], [path for path in shown if found[path]]


def archived_files(archive: str) -> list[str]:
    names = _open_archive(archive).openers
    return [
        f"{archive}/{name}" for name in names if not any(part.startswith(_HIDDEN_PREFIXES) for part in name.split("/"))
    ]


def only_file(path: str) -> str:
    """The path itself or, for an archive, the one file in it."""
    if not is_archive(path):
        return path
    files = archived_files(path)
    if len(files) != 1:
        raise UserError(f"{path} holds {len(files):,} files. Name one, such as {next(iter(files), f'{path}/FILE')}.")
    return files[0]


def _split_at_archive(path: str) -> tuple[str, str]:
    """Split "a.zip/b.txt" into "a.zip" and "b.txt". Both are empty for a path outside any archive."""
    for match in _ARCHIVE.finditer(path):
        with reading(archive := path[: match.end()]):
            if not _locate(archive).is_dir():
                return archive, path[match.end() :].strip("/")
    return "", ""


class _Archive:
    """An open archive. Its members are read as streams, and never extracted under their own names.

    A compressed tar is decompressed once, into a temporary file. Otherwise, reading two members side by side, as
    line-aligned files need, would decompress it from the start again for every block.
    """

    def __init__(self, path: str, _version: object) -> None:
        stack = ExitStack()
        weakref.finalize(self, stack.close)
        stream = stack.enter_context(_locate(path).open("rb"))
        if decompressor := _decompressor(path):
            stream = stack.enter_context(_temporary_copy(decompressor(stream)))
        openers: dict[str, Callable[[], Any]]
        if path.lower().endswith(".zip"):
            zipped = zipfile.ZipFile(stream)
            openers = {file.filename: partial(zipped.open, file) for file in zipped.infolist() if not file.is_dir()}
        else:
            tarred = tarfile.TarFile(fileobj=stream)
            openers = {file.name: partial(tarred.extractfile, file) for file in tarred if not file.isdir()}
        self.openers = {str(PurePosixPath(name)).lstrip("/"): opener for name, opener in openers.items()}

    def open(self, member: str) -> Any:
        try:
            if stream := self.openers[member]():
                return stream
        except RuntimeError as error:  # It needs a password, or a compression method that Python lacks.
            raise OSError(f"{error}. Unpack the archive first") from None
        except KeyError:
            pass
        raise OSError("the archive has no such file")


_cached_archive = lru_cache(maxsize=8)(_Archive)


def _open_archive(archive: str) -> _Archive:
    """An archive stays open between reads, until its file changes."""
    with reading(archive):
        location = _locate(archive)
        if in_bucket(location):
            return _cached_archive(archive, repr(location.stat()))
        status = Path(location).stat()
        return _cached_archive(archive, (status.st_ino, status.st_size, status.st_mtime_ns))
