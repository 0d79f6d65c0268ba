"""Text with one record a line."""

import codecs
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest

from jaxsumm.data.formats.opening import MAX_RECORD_CHARACTERS, display_name, is_stream, open_bytes, record_too_large
from jaxsumm.data.formats.parts import Pair, without_blanks
from jaxsumm.data.threads import read_ahead
from jaxsumm.errors import UserError

_BLOCK_BYTES = 1 << 16


def read_lines(path: str | None, encoding: str = "utf-8", errors: str = "strict") -> Iterator[str]:
    """The lines of a file, or of standard input for None and "-"."""
    return chain.from_iterable(_whole_lines(path, _with_lf(read_text(path, encoding, errors))))


def read_line_chunks(path: str | None, encoding: str, size: int) -> Iterator[list[str]]:
    """Up to `size` lines at a time. Before it waits for input or fails, it gives all it has, then an empty chunk."""
    blocks, chunk, characters = read_text(path, encoding), list[str](), 0
    try:
        for lines in _whole_lines(path, _with_lf(read_ahead(blocks) if is_stream(path) else blocks)):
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


def read_sheet_lines(path: str, encoding: str) -> Iterator[str]:
    """As `read_lines`, but any lone CR ends a line, as it does for a spreadsheet."""
    return chain.from_iterable(_whole_lines(path, _cr_to_lf(read_text(path, encoding))))


def read_text(path: str | None, encoding: str, errors: str = "strict") -> Iterator[str]:
    """A file's text in blocks."""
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


def read_aligned_pairs(paths: Sequence[str], encoding: str) -> Iterator[Pair]:
    """Line n of the first file is a source, and line n of each other file is one of its references."""
    for row in zip_longest(*(read_lines(path, encoding) for path in paths)):
        if None in row:
            if any(line and line.strip() for line in row):
                raise _unequal_lengths(paths, encoding)
            continue
        source = row[0].strip()
        references = (row[1].strip(),) if len(row) == 2 else without_blanks(map(str.strip, row[1:]))
        if source or references[0]:
            yield Pair(source, references)


def _unequal_lengths(paths: Sequence[str], encoding: str) -> UserError:
    counts = ", ".join(f"{path} has {sum(1 for _ in read_lines(path, encoding)):,} lines" for path in paths)
    return UserError(f"Line-aligned files must be of equal length, but {counts}.")


def _whole_lines(path: str | None, blocks: Iterable[str]) -> Iterator[list[str]]:
    """A blank block gives no lines. Files that were joined have a byte-order mark wherever one of them began."""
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


def _with_lf(blocks: Iterator[str]) -> Iterator[str]:
    """CR ends the lines of a file that has no LF before its end. Elsewhere it is a stray, and would shift lines."""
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


def require_codec(encoding: str) -> None:
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise UserError(f"--encoding (data.encoding): {encoding!r} is not a text encoding.") from None
