"""Read and write CSV, TSV and Excel workbooks, as spreadsheet programs and scripts save them."""

import ast
import codecs
import csv
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice, tee
from typing import Any, BinaryIO, NamedTuple

from jaxsumm.data.formats.columns import (
    Column,
    Table,
    has_usual_name,
    is_sentence,
    listed_names,
    names_a_pair,
    unused_names,
)
from jaxsumm.data.formats.files import (
    MAX_RECORD_CHARACTERS,
    first_bytes,
    marked_encoding,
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
_HARMLESS = re.compile(
    r"""\s*(?: [-+][.,]?\d[\d.,]*([eE][-+]?\d+)?%?\s*       # a number
    | \+(?=.*\d\)?[ ]\(?\d)[\d ().-]+                       # a telephone number, whose spaces rule out a sum
    | @[\w\s.,'’]+                                          # a handle such as @desk, with no function call
    )""",
    re.VERBOSE,
)
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')
_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_LIST = re.compile(rf"\[(?:(?:{_STRING}),?\s*)++]")

Rows = Iterator[tuple[int, list[str]]]  # Rows are numbered from 1, as a spreadsheet shows them.


class Header(NamedTuple):
    above: int  # The number of rows above it, or -1 if there is no header and the columns are named 1, 2, ...
    names: list[str]
    origin: str  # The separator of a CSV or TSV, or the name of a workbook's worksheet.


@dataclass(frozen=True)
class Sheet:
    path: str
    header: Header
    read: Callable[[bool], Rows]  # The rows below the header. The argument says whether cells keep leading spaces.

    def rows(self, keep_spaces: bool = False) -> Rows:
        """The rows that are not empty, each as wide as the header."""
        width, names = len(self.header.names), _folded(self.header.names)
        for number, cells in self.read(keep_spaces):
            if len(cells) != width:
                if any(map(str.strip, cells[width:])):
                    raise UserError(
                        f"{self.path}, row {number}: {len(cells)} cells under a header of {width}. "
                        f"A cell that holds {self.header.origin!r} needs double quotes around it."
                    )
                cells = (cells + [""] * width)[:width]
            # Concatenated files repeat their header.
            if cells[0].strip().lower() in names and sorted(_folded(cells)) == sorted(names):
                if _folded(cells) != names:
                    raise UserError(f"{self.path}, row {number} repeats the header with its columns in another order.")
            elif any(map(str.strip, cells)):
                yield number, cells

    def table(self) -> Table:
        def cells(indices: Sequence[int]) -> Iterator[tuple[int, list[Any]]]:
            return ((number, [_parse_list(row[index]) for index in indices]) for number, row in self.rows())

        return Table(self.path, self.header.names, cells, may_lack_header=True)


def open_sheet(path: str, columns: Sequence[Column], encoding: str = "utf-8") -> Sheet:
    """Open a sheet. Its header is the first row that names all of `columns`, under whichever separator does so."""
    suffix = plain_name(only_file(path)).suffix
    if suffix in WORKBOOK_SUFFIXES:
        return _open_workbook(path, columns)
    csv.field_size_limit(MAX_RECORD_CHARACTERS + 1)
    candidates = (
        Header(above, _split(line[:_MAX_HEADER_CHARACTERS], separator), separator)
        for above, line in islice(_nonempty_lines(read_sheet_lines(path, encoding)), _HEADER_SEARCH_LINES)
        for separator in dict.fromkeys(("," if suffix == ".csv" else "\t") + _SEPARATORS)
    )
    header = _find_header(candidates, columns)
    if header is None:
        raise UserError(f"{path} is empty.")
    # In a file with one column, a spreadsheet may leave commas unquoted.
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
    indices = [sheet.table().find(column)[0] for column in columns]
    for number, cells in sheet.rows():
        yield number, {name: cells[index].strip() for name, index in zip(names, indices, strict=True)}


def spreadsheet_text(cell: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell) else cell


def write_rows(rows: Iterable[Sequence[str]], output: BinaryIO, separator: str = ",") -> None:
    """Write the rows as UTF-8, in such a way that a spreadsheet runs no cell as a formula."""
    writer = csv.writer(codecs.getwriter("utf-8")(output), delimiter=separator, lineterminator="\n")
    writer.writerows(map(spreadsheet_text, row) for row in rows)


def write_with_columns(
    path: str, source: Column, encoding: str, names: Sequence[str], new_cells: Iterator[list[str]], output: BinaryIO
) -> None:
    sheet = open_sheet(path, [source], encoding)
    header, rows = sheet.header, sheet.rows(keep_spaces=True)
    if header.above >= 0:
        rows = chain([(header.above + 1, header.names)], rows)
        new_cells = chain([unused_names(names, header.names)], new_cells)
    extended = ((number, cells, new) for (number, cells), new in zip(rows, new_cells, strict=True))
    if plain_name(path).suffix in WORKBOOK_SUFFIXES:
        _write_workbook(path, header.origin, ((number, new) for number, _, new in extended), output)
        return
    # Excel needs the byte-order mark to recognise UTF-8. Only a file that was UTF-8 without one goes back without one.
    if marked_encoding(first_bytes(path, 4)) or codecs.lookup(encoding).name != "utf-8":
        output.write(codecs.BOM_UTF8)
    write_rows((cells + new for _, cells, new in extended), output, header.origin)


# Finding the header


def _find_header(candidates: Iterable[Header], columns: Sequence[Column]) -> Header | None:
    """Choose the header among `candidates`, which are the first rows, split at each possible separator.

    Columns that are asked for by number need no header. Every row is then data, unless one is clearly a header.
    """
    candidates, copy = tee(candidates)
    best = _best_match(candidates, columns)
    by_number = all(column.number is not None for column in columns)
    if best is None or not (by_number or (not _score(best, columns)[0] and any(map(is_sentence, best.names)))):
        return best
    rows = _consistently_split(list(copy))
    if not by_number:
        return rows[0]  # `Table.find` will refuse it, and suggest column numbers.
    for row in rows:
        is_named = row is rows[0] and (has_usual_name(row.names) or _score(row, columns)[0] == len(columns))
        if (is_named or names_a_pair(row.names)) and not any(map(is_sentence, row.names)):
            return row
    return Header(-1, [str(number) for number in range(1, len(rows[0].names) + 1)], rows[0].origin)


def _consistently_split(candidates: list[Header]) -> list[Header]:
    """The rows under the separator that most often gives the same number of cells. Commas lose a tie."""
    shapes = Counter((row.origin, len(row.names)) for row in candidates if len(row.names) > 1)
    shape = max(shapes, key=lambda shape: (shapes[shape], shape[0] != ","), default=None)
    usual = [row for row in candidates if row.origin == candidates[0].origin]  # The separator of the file's suffix.
    if shape is None or (shape[0] != usual[0].origin and 2 * shapes[shape] <= len(usual)):
        return usual
    return [row for row in candidates if (row.origin, len(row.names)) == shape]


def _best_match(candidates: Iterable[Header], columns: Sequence[Column]) -> Header | None:
    """The first row that names all of `columns`, or else the one that names the most."""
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
    """How many of `columns` a row names and, to break ties, whether it has more than one cell."""
    return sum(bool(column.matches(header.names)) for column in columns), sum(map(bool, header.names)) > 1


# Parsing CSV and TSV


def _nonempty_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    return ((above, line) for above, line in enumerate(lines) if line.strip(' ",;\t|'))


def _folded(cells: Iterable[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _quotes_are_text(lines: Iterable[str], tabs: int) -> bool:
    """Whether a TSV was written with no quoting, as scripts do when they join cells with tabs.

    Then some cell starts with a quotation mark but is not a quoted cell, and no quotes hide a tab or a newline.
    """
    found = False
    for line in lines:
        if '"' in line:
            if line.rstrip("\t").count("\t") > tabs or (line.count("\t") < tabs and line.count('"') % 2):
                return False
            found = found or any(cell[:1] == '"' and not _QUOTED_CELL.fullmatch(cell) for cell in line.split("\t"))
    return found


def _parse(path: str, lines: Iterable[str], number: int, separator: str, quoted: bool, keep_spaces: bool) -> Rows:
    """Parse lines into rows, of which the first is row `number`."""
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
            if keep_spaces:  # Leading spaces belong to a cell, unless the cell is quoted.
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


def _parse_list(cell: str) -> str | list[str]:
    """The list of texts in a cell such as "['a', 'b']", which is how pandas saves one. Other cells stay as they are."""
    if cell[:1] == "[" and _LIST.fullmatch(cell):
        with suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
            return list(map(ast.literal_eval, re.findall(_STRING, cell)))
    return cell


# Excel workbooks


def _open_workbook(path: str, columns: Sequence[Column]) -> Sheet:
    def header_of(name: str) -> Header | None:
        rows = ((above, row) for above, row in enumerate(_read_worksheet(path, name)) if any(row))
        return _find_header((Header(above, row, name) for above, row in islice(rows, _HEADER_SEARCH_LINES)), columns)

    with _load_workbook(path) as book:
        titles = [sheet.title for sheet in book.worksheets]
    headers = list(filter(None, map(header_of, titles)))
    if not headers:
        raise UserError(f"{path} is empty.")
    whole = [header for header in headers if _score(header, columns)[0] == len(columns)]
    if len(whole) > 1:
        rivals = listed_names((header.origin for header in whole), " and ")
        raise UserError(f"{path} has several sheets that could be meant: {rivals}. Save each as a file of its own.")
    header = max(headers, key=lambda header: _score(header, columns))

    def read(_: bool) -> Rows:
        rows = islice(enumerate(_read_worksheet(path, header.origin), 1), header.above + 1, None)
        return ((number, cells[: len(header.names)]) for number, cells in rows)

    return Sheet(path, header, read)


def _read_worksheet(path: str, name: str) -> Iterator[list[str]]:
    """All the rows of a worksheet. A formula gives the value that it was saved with."""
    with _load_workbook(path) as book:
        sheet = book[name]
        sheet.reset_dimensions()  # Some programs record the wrong dimensions.
        for row in sheet.iter_rows(values_only=True):
            yield ["" if value is None else str(value).replace("_x000D_", "") for value in row]


def _write_workbook(path: str, name: str, rows: Iterable[tuple[int, Sequence[str]]], output: BinaryIO) -> None:
    """Write the workbook with new text cells at the right of the numbered rows of the worksheet `name`."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    with _load_workbook(path, to_edit=True) as book:
        sheet = book[name]
    first_free = sheet.max_column + 1
    for number, texts in rows:
        for column, text in enumerate(texts, first_free):
            sheet.cell(number, column, ILLEGAL_CHARACTERS_RE.sub("", text)).data_type = "s"
    book.save(output)


@contextmanager
def _load_workbook(path: str, to_edit: bool = False) -> Iterator[Any]:
    import openpyxl

    with open_seekable(path) as stream:
        try:
            with warnings.catch_warnings(action="ignore"):  # Its warnings are about styles and extensions.
                book = openpyxl.load_workbook(stream, read_only=not to_edit, data_only=not to_edit)
            yield book
        except (KeyError, ValueError, TypeError, SyntaxError) as error:  # Malformed XML raises SyntaxError.
            raise UserError(f"{path} cannot be read as a workbook: {error}.") from None
