"""Text with one record a line."""

import codecs
from collections.abc import Iterator
from itertools import chain

from jaxsumm.data.formats.files import MAX_RECORD_CHARACTERS, display_name, open_bytes, record_too_large
from jaxsumm.errors import UserError

_BLOCK_BYTES = 1 << 16


def read_lines(path: str | None, encoding: str = "utf-8") -> Iterator[str]:
    """The lines of a file, or of standard input for None and "-". Only LF and CRLF end a line."""
    return chain.from_iterable(_lines_as_they_arrive(path, encoding))


def read_line_chunks(path: str | None, encoding: str, size: int) -> Iterator[list[str]]:
    """Up to `size` lines at a time. It never waits for more input while it has whole lines in hand."""
    for lines in _lines_as_they_arrive(path, encoding):
        for start in range(0, len(lines), size):
            yield lines[start : start + size]


def _lines_as_they_arrive(path: str | None, encoding: str) -> Iterator[list[str]]:
    count, unfinished = 0, ""
    for block in _text_blocks(path, encoding):
        lines = (unfinished + block).replace("\r\n", "\n").split("\n")
        if len(lines[0]) > MAX_RECORD_CHARACTERS:
            raise record_too_large(f"{display_name(path)}, line {count + 1}")
        unfinished = lines.pop()
        count += len(lines)
        yield lines
    if unfinished:
        yield [unfinished]


def _text_blocks(path: str | None, encoding: str) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(text_codec(encoding))()
    with open_bytes(path) as stream:
        read_available = getattr(stream, "read1", stream.read)
        while block := read_available(_BLOCK_BYTES):
            yield decoder.decode(block)
        yield decoder.decode(b"", final=True)


def text_codec(encoding: str) -> str:
    """The codec that reads `encoding`, less a byte-order mark."""
    try:
        "".encode(encoding)
        name = codecs.lookup(encoding).name
    except (LookupError, ValueError):
        raise UserError(f"--encoding (data.encoding): {encoding!r} is not a text encoding.") from None
    return "utf-8-sig" if name == "utf-8" else name
