"""Excel workbooks, as rows of text."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

from jaxsumm.data.formats.opening import open_seekable
from jaxsumm.errors import UserError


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
