"""CSV, TSV and workbooks, as spreadsheets and people save them."""

import ast
import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice, tee
from typing import Any, BinaryIO, NamedTuple

from jaxsumm.data.formats.columns import Column, Table, has_usual_name, is_sentence, listed_names, names_a_pair
from jaxsumm.data.formats.files import (
    MAX_RECORD_CHARACTERS,
    only_file,
    open_seekable,
    plain_name,
    read_sheet_lines,
    record_too_large,
)
from jaxsumm.errors import UserError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")

_SEPARATORS = ",;\t|"
_HEADER_SEARCH_LINES = 50
_MAX_HEADER_CHARACTERS = 100_000
_MAX_WORDS_IN_A_NAME = 8
_FORMULA = re.compile(r"[\t\r]|\s*[-+=@－＋＝＠]\s*\S")
_INERT = re.compile(
    r"""\s*(?: [-+][.,]?\d[\d.,]*([eE][-+]?\d+)?%?\s*       # a number
    | \+(?=.*\d\)?[ ]\(?\d)[\d ().-]+                       # a telephone number; its spaces make it no sum
    | @[\w\s.,'’]+                                          # a handle, which calls nothing
    )""",
    re.VERBOSE,
)
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_LIST = re.compile(rf"\[(?:(?:{_STRING}),?\s*)++]")

Rows = Iterator[tuple[int, list[str]]]  # numbered as a spreadsheet shows them


class Header(NamedTuple):
    above: int  # the number of rows before it, or -1 if the sheet has none and its columns are named 1, 2, ...
    names: list[str]
    origin: str  # the separator that gave these names, or the worksheet that has them


@dataclass(frozen=True)
class Sheet:
    path: str
    header: Header
    read: Callable[[bool], Rows]  # the rows below the header, with or without the spaces that open their cells

    def rows(self, keep_spaces: bool = False) -> Rows:
        """As wide as the header, and never empty."""
        width, names = len(self.header.names), [name.strip().lower() for name in self.header.names]
        for number, cells in self.read(keep_spaces):
            if len(cells) != width:
                if any(map(str.strip, cells[width:])):
                    raise UserError(
                        f"{self.path}, row {number}: {len(cells)} cells under a header of {width}. "
                        f"A cell that holds {self.header.origin!r} needs double quotes around it."
                    )
                cells = (cells + [""] * width)[:width]
            # Files that were joined repeat their header.
            if cells[0].strip().lower() in names and sorted(row := [c.strip().lower() for c in cells]) == sorted(names):
                if row != names:
                    raise UserError(f"{self.path}, row {number} repeats the header with its columns in another order.")
            elif any(map(str.strip, cells)):
                yield number, cells

    def table(self) -> Table:
        def cells(positions: Sequence[int]) -> Iterator[tuple[int, list[Any]]]:
            return ((number, [_value(row[position]) for position in positions]) for number, row in self.rows())

        return Table(self.path, self.header.names, cells, may_lack_header=True)


def open_sheet(path: str, columns: Sequence[Column], encoding: str = "utf-8") -> Sheet:
    """The header is the first row that names all of `columns`, and it gives the separator."""
    suffix = plain_name(only_file(path)).suffix
    if suffix in WORKBOOK_SUFFIXES:
        return _open_workbook(path, columns)
    csv.field_size_limit(MAX_RECORD_CHARACTERS + 1)
    candidates = (
        Header(above, _split(line[:_MAX_HEADER_CHARACTERS], separator), separator)
        for above, line in islice(_filled(read_sheet_lines(path, encoding)), _HEADER_SEARCH_LINES)
        for separator in dict.fromkeys(("," if suffix == ".csv" else "\t") + _SEPARATORS)
    )
    header = _find_header(candidates, columns)
    if header is None:
        raise UserError(f"{path} is empty.")
    # With nothing to separate, a spreadsheet may leave commas unquoted.
    separator = header.origin if len(header.names) > 1 else "\t"

    def lines() -> Iterator[str]:
        return islice(read_sheet_lines(path, encoding), header.above + 1, None)

    @cache
    def is_quoted() -> bool:
        return len(header.names) == 1 or separator != "\t" or not _quotes_are_text(lines(), len(header.names) - 1)

    return Sheet(path, header, lambda keep: _parse(path, lines(), header.above + 2, separator, is_quoted(), keep))


def read_rows(path: str, names: Sequence[str], encoding: str = "utf-8") -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's number, and its cells in the named columns, without spaces around them."""
    columns = [Column((name,)) for name in names]
    sheet = open_sheet(path, columns, encoding)
    positions = [sheet.table().find(column)[0] for column in columns]
    for number, cells in sheet.rows():
        yield number, {name: cells[index].strip() for name, index in zip(names, positions, strict=True)}


def spreadsheet_text(cell: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _INERT.fullmatch(cell) else cell


def write_rows(rows: Iterable[Sequence[str]], output: BinaryIO, separator: str = ",") -> None:
    """Write UTF-8 in which no cell is a formula."""
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(map(spreadsheet_text, row) for row in rows)
    output.write(text.getvalue().encode())


def _open_workbook(path: str, columns: Sequence[Column]) -> Sheet:
    def header_of(name: str) -> Header | None:
        rows = ((above, row) for above, row in enumerate(read_worksheet(path, name)) if any(row))
        return _find_header((Header(above, row, name) for above, row in islice(rows, _HEADER_SEARCH_LINES)), columns)

    headers = list(filter(None, map(header_of, worksheet_names(path))))
    if not headers:
        raise UserError(f"{path} is empty.")
    whole = [header for header in headers if _score(header, columns)[0] == len(columns)]
    if len(whole) > 1:
        rivals = listed_names((header.origin for header in whole), " and ")
        raise UserError(f"{path} has several sheets that could be meant: {rivals}. Save each as a file of its own.")
    header = max(headers, key=lambda header: _score(header, columns))

    def read(_: bool) -> Rows:
        rows = islice(enumerate(read_worksheet(path, header.origin), 1), header.above + 1, None)
        return ((number, cells[: len(header.names)]) for number, cells in rows)

    return Sheet(path, header, read)


def _find_header(candidates: Iterable[Header], columns: Sequence[Column]) -> Header | None:
    """Columns that are asked for by number need no header: unless there plainly is one, every row is data."""
    candidates, copy = tee(candidates)
    best = _best_match(candidates, columns)
    by_number = all(column.number is not None for column in columns)
    if best is None or not (by_number or (not _score(best, columns)[0] and any(map(is_sentence, best.names)))):
        return best
    rows = _split_alike(list(copy))
    if not by_number:
        return rows[0]  # It is refused, with the numbers of its columns.
    for row in rows:
        is_named = row is rows[0] and (has_usual_name(row.names) or _score(row, columns)[0] == len(columns))
        if (is_named or names_a_pair(row.names)) and not any(map(is_sentence, row.names)):
            return row
    return Header(-1, [str(number) for number in range(1, len(rows[0].names) + 1)], rows[0].origin)


def _split_alike(candidates: list[Header]) -> list[Header]:
    """The rows that one separator gives the commonest number of cells. A text's own commas vary, and lose a tie."""
    shapes = Counter((row.origin, len(row.names)) for row in candidates if len(row.names) > 1)
    shape = max(shapes, key=lambda shape: (shapes[shape], shape[0] != ","), default=None)
    usual = [row for row in candidates if row.origin == candidates[0].origin]  # By the file's suffix.
    if shape is None or (shape[0] != usual[0].origin and 2 * shapes[shape] <= len(usual)):
        return usual
    return [row for row in candidates if (row.origin, len(row.names)) == shape]


def _best_match(candidates: Iterable[Header], columns: Sequence[Column]) -> Header | None:
    """Failing a match, the nearest miss."""
    best, best_score = None, (-1, False)
    for header in candidates:
        score = _score(header, columns)
        if best and header.above > best.above:
            # A row of prose is no header, though it has "article" or "story" in a cell.
            is_prose = score[0] and any(len(name.split()) > _MAX_WORDS_IN_A_NAME for name in header.names)
            if is_prose or best_score[0] == len(columns):
                break
        if score > best_score:
            best, best_score = header, score
    return best


def _score(header: Header, columns: Sequence[Column]) -> tuple[int, bool]:
    return sum(bool(column.matches(header.names)) for column in columns), sum(map(bool, header.names)) > 1


def _filled(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    return ((above, line) for above, line in enumerate(lines) if line.strip(' ",;\t|'))


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _quotes_are_text(lines: Iterable[str], tabs: int) -> bool:
    """Scripts join cells with tabs and quote nothing: some cell opens a quotation, yet none hides a tab or a break."""
    found = False
    for line in lines:
        if '"' in line:
            if line.rstrip("\t").count("\t") > tabs or (line.count("\t") < tabs and line.count('"') % 2):
                return False
            found = found or any(cell[:1] == '"' and not _QUOTED_CELL.fullmatch(cell) for cell in line.split("\t"))
    return found


def _parse(path: str, lines: Iterable[str], number: int, separator: str, quoted: bool, keep_spaces: bool) -> Rows:
    record: list[str] = []
    size = 0

    def within_limit() -> Iterator[str]:
        nonlocal size
        for line in lines:
            size += len(line) + 1
            if size > MAX_RECORD_CHARACTERS + 1:
                raise record_too_large(f"{path}, row {number}")
            record.append(line + "\n")
            yield record[-1]

    dialect: dict[str, Any] = {"delimiter": separator, "quotechar": '"' if quoted else None}
    try:
        for cells in csv.reader(within_limit(), skipinitialspace=True, strict=True, **dialect):
            if keep_spaces:  # Only a space before a quoted cell is not the cell's own.
                spaced = next(csv.reader(record, **dialect))
                if len(spaced) == len(cells):
                    cells = [
                        whole if whole.lstrip(" ") == cell else cell for whole, cell in zip(spaced, cells, strict=True)
                    ]
            yield number, cells
            number, size = number + 1, 0
            record.clear()
    except csv.Error as error:
        raise UserError(
            f"{path}, row {number}: a quoted cell does not end properly ({error}). "
            'A quotation mark inside a quoted cell is written twice ("").'
        ) from None


def _value(cell: str) -> str | list[str]:
    """pandas saves a list of texts as Python or NumPy spells it."""
    if cell[:1] == "[" and _LIST.fullmatch(cell):
        with suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
            return list(map(ast.literal_eval, re.findall(_STRING, cell)))
    return cell


def worksheet_names(path: str) -> list[str]:
    with _workbook(path) as book:
        return [sheet.title for sheet in book.worksheets]


def read_worksheet(path: str, name: str) -> Iterator[list[str]]:
    """Every row from the first. A formula gives the value that it was saved with."""
    with _workbook(path) as book:
        sheet = book[name]
        sheet.reset_dimensions()  # Some programs write wrong ones.
        for row in sheet.iter_rows(values_only=True):
            yield ["" if value is None else str(value).replace("_x000D_", "") for value in row]


def write_cells(path: str, name: str, rows: Iterable[tuple[int, Sequence[str]]], output: BinaryIO) -> None:
    """Write the workbook with more cells, which are never formulas, at the right of numbered rows of one sheet."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    with _workbook(path, to_edit=True) as book:
        sheet = book[name]
    first_free = sheet.max_column + 1
    for number, texts in rows:
        for column, text in enumerate(texts, first_free):
            sheet.cell(number, column, ILLEGAL_CHARACTERS_RE.sub("", text)).data_type = "s"
    book.save(output)


@contextmanager
def _workbook(path: str, to_edit: bool = False) -> Iterator[Any]:
    import openpyxl

    with open_seekable(path) as stream:
        try:
            with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions.
                book = openpyxl.load_workbook(stream, read_only=not to_edit, data_only=not to_edit)
            yield book
        except (KeyError, ValueError, TypeError, SyntaxError) as error:  # The last is XML's.
            raise UserError(f"{path} cannot be read as a workbook: {error}.") from None
