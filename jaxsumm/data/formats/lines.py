"""Text with one record a line."""

import codecs
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest

from jaxsumm.data.formats.opening import MAX_RECORD_CHARACTERS, display_name, open_bytes, record_too_large
from jaxsumm.data.formats.parts import Pair
from jaxsumm.errors import UserError

_BLOCK_BYTES = 1 << 16


def read_lines(path: str | None, encoding: str = "utf-8") -> Iterator[str]:
    """The lines of a file, or of standard input for None and "-". Only LF and CRLF end a line."""
    return chain.from_iterable(_whole_lines(path, _text_blocks(path, encoding)))


def read_line_chunks(path: str | None, encoding: str, size: int) -> Iterator[list[str]]:
    """Up to `size` lines at a time. It never waits for more input while it has whole lines in hand."""
    for lines in _whole_lines(path, _text_blocks(path, encoding)):
        for start in range(0, len(lines), size):
            yield lines[start : start + size]


def read_sheet_lines(path: str, encoding: str) -> Iterator[str]:
    """As `read_lines`, but a lone CR ends a line too, as it does for a spreadsheet."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    return chain.from_iterable(_whole_lines(path, map(newlines.decode, _text_blocks(path, encoding))))


def read_aligned_pairs(paths: Sequence[str], encoding: str) -> Iterator[Pair]:
    """Line n of the first file is a source, and line n of each other file is one of its references."""
    for row in zip_longest(*(read_lines(path, encoding) for path in paths)):
        if None in row:
            if any(line and line.strip() for line in row):
                raise _unequal_lengths(paths, encoding)
            continue
        source = row[0].strip()
        references = (row[1].strip(),) if len(row) == 2 else tuple(line.strip() for line in row[1:])
        if source or any(references):
            yield Pair(source, references)


def _unequal_lengths(paths: Sequence[str], encoding: str) -> UserError:
    counts = ", ".join(f"{path} has {sum(1 for _ in read_lines(path, encoding)):,} lines" for path in paths)
    return UserError(f"Line-aligned files must be of equal length, but {counts}.")


def _whole_lines(path: str | None, blocks: Iterable[str]) -> Iterator[list[str]]:
    count = 0
    unfinished: list[str] = []
    unfinished_size = 0
    for block in blocks:
        *lines, rest = block.split("\n")
        if unfinished_size + len(lines[0] if lines else rest) > MAX_RECORD_CHARACTERS:
            raise record_too_large(f"{display_name(path)}, line {count + 1}")
        if lines:
            lines[0] = "".join([*unfinished, lines[0]])
            unfinished, unfinished_size = [], 0
            count += len(lines)
            yield [line.removesuffix("\r") for line in lines]
        unfinished.append(rest)
        unfinished_size += len(rest)
    if unfinished_size:
        yield ["".join(unfinished)]


def _text_blocks(path: str | None, encoding: str) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(_codec(encoding))()
    with open_bytes(path) as stream:
        read_available = getattr(stream, "read1", stream.read)
        at_start = True
        while block := read_available(_BLOCK_BYTES):
            text = decoder.decode(block)
            yield text.removeprefix("\ufeff") if at_start else text
            at_start = at_start and not text
        yield decoder.decode(b"", final=True)


def _codec(encoding: str) -> str:
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise UserError(f"--encoding (data.encoding): {encoding!r} is not a text encoding.") from None
    return encoding
