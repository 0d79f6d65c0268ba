"""CSV and TSV as spreadsheets and people save them."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import BinaryIO

from jaxsumm.data.formats.columns import Column, find_columns
from jaxsumm.data.formats.lines import read_sheet_lines
from jaxsumm.data.formats.opening import MAX_RECORD_CHARACTERS, first_bytes, plain_name, record_too_large
from jaxsumm.errors import UserError

_SEPARATORS = ",;\t|"
_HEADER_SEARCH_LINES = 50
_MAX_HEADER_CHARACTERS = 100_000
_MAX_WORDS_IN_A_NAME = 8
_FORMULA = re.compile(r"[\t\r]|\s*[-+=@－＋＝＠]\s*\S")
_NUMBER = re.compile(r"\s*[-+][.,]?\d[\d.,]*([eE][-+]?\d+)?%?\s*")
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')


def spreadsheet_text(cell: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula. Plain numbers stay as they are."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


@dataclass(frozen=True)
class Sheet:
    header: list[str]
    separator: str
    positions: list[int]  # of the columns that were asked for
    rows: Iterator[tuple[int, list[str]]]  # numbered as a spreadsheet shows them, as wide as the header, never empty


def open_sheet(path: str, columns: Sequence[Column], encoding: str = "utf-8") -> Sheet:
    """The header is the first line that names all of `columns`, and it gives the separator."""
    usual = "," if plain_name(path).suffix == ".csv" else "\t"
    above, separator, header = _find_header(path, columns, encoding, usual)
    positions = find_columns(path, header, columns)
    if len(header) == 1:
        # With nothing to separate, a spreadsheet may leave commas unquoted.
        return Sheet(header, usual, positions, _rows(path, encoding, above, header, "\t", quoted=True))
    quoted = separator != "\t" or not _quotes_are_text(islice(read_sheet_lines(path, encoding), above, None))
    return Sheet(header, separator, positions, _rows(path, encoding, above, header, separator, quoted))


def read_rows(path: str, names: Sequence[str], encoding: str = "utf-8") -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's number, and its cells in the named columns, without spaces around them."""
    sheet = open_sheet(path, [Column((name,)) for name in names], encoding)
    for number, cells in sheet.rows:
        yield number, {name: cells[index].strip() for name, index in zip(names, sheet.positions, strict=True)}


def write_rows(rows: Iterable[Sequence[str]], output: BinaryIO, separator: str = ",") -> None:
    """Write UTF-8 in which no cell is a formula."""
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(map(spreadsheet_text, row) for row in rows)
    output.write(text.getvalue().encode())


def byte_order_mark(path: str, encoding: str) -> bytes:
    """Without the mark, Excel takes UTF-8 for its own encoding. Only a file that was bare UTF-8 goes back bare."""
    bare = codecs.lookup(encoding).name == "utf-8" and first_bytes(path, 3) != codecs.BOM_UTF8
    return b"" if bare else codecs.BOM_UTF8


def _find_header(path: str, columns: Sequence[Column], encoding: str, usual: str) -> tuple[int, str, list[str]]:
    """The number of lines above the header, the separator and the names. Failing a match, the nearest miss."""
    csv.field_size_limit(MAX_RECORD_CHARACTERS + 1)
    best, best_score = None, (-1, False)
    filled = ((above, line) for above, line in enumerate(read_sheet_lines(path, encoding)) if line.strip(' ",;\t|'))
    for above, line in islice(filled, _HEADER_SEARCH_LINES):
        for separator in dict.fromkeys(usual + _SEPARATORS):
            names = next(csv.reader([line[:_MAX_HEADER_CHARACTERS]], delimiter=separator, skipinitialspace=True))
            score = (sum(bool(column.matches(names)) for column in columns), sum(map(bool, names)) > 1)
            if (
                best
                and above > best[0]
                and score[0]
                and any(len(name.split()) > _MAX_WORDS_IN_A_NAME for name in names)
            ):
                return best  # The rows have begun. This one only has "article" or "story" in a cell.
            if score > best_score:
                best, best_score = (above, separator, names), score
        if best_score[0] == len(columns):
            break
    if best is None:
        raise UserError(f"{path} is empty.")
    return best


def _quotes_are_text(lines: Iterator[str]) -> bool:
    """Scripts join cells with tabs and quote nothing: each line is a whole row, and some cell opens a quotation."""
    tabs = next(lines).count("\t")
    found = False
    for line in lines:
        if line.count("\t") != tabs and line.strip():
            return False
        if not found and '"' in line:
            found = any(cell.startswith('"') and not _QUOTED_CELL.fullmatch(cell) for cell in line.split("\t"))
    return found


def _rows(
    path: str, encoding: str, above: int, header: list[str], separator: str, quoted: bool
) -> Iterator[tuple[int, list[str]]]:
    number, size = above + 2, 0

    def lines() -> Iterator[str]:
        nonlocal size
        for line in islice(read_sheet_lines(path, encoding), above + 1, None):
            size += len(line) + 1
            if size > MAX_RECORD_CHARACTERS + 1:
                raise record_too_large(f"{path}, row {number}")
            yield line + "\n"

    width = len(header)
    quote = '"' if quoted else None
    try:
        for cells in csv.reader(lines(), delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True):
            if len(cells) != width:
                if any(map(str.strip, cells[width:])):
                    raise UserError(
                        f"{path}, row {number}: {len(cells)} cells under a header of {width}. "
                        f"A cell that holds {separator!r} needs double quotes around it."
                    )
                cells = (cells + [""] * width)[:width]
            if cells != header and any(map(str.strip, cells)):  # Files that were joined repeat their header.
                yield number, cells
            number, size = number + 1, 0
    except csv.Error as error:
        raise UserError(
            f"{path}, row {number}: a quoted cell does not end properly ({error}). "
            'A quotation mark inside a quoted cell is written twice ("").'
        ) from None
