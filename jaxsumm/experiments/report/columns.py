"""A table's columns on the page. One that is too wide for a laptop goes on in a second table below."""

import math

from jaxsumm.experiments.tables import Table

# In pixels, for page.css in the widest of its fonts.
_PAGE, _NAMES, _PADDING = 960, 180, 14
_BOLD, _SMALL, _HEADING = 15.4, 12, 14.5  # An em of each kind of text.
_LONGEST_WORD = 20  # A longer one is broken.


def column_groups(table: Table) -> list[dict[int, int]]:
    """The columns after the first, in groups of about equal number that fit beside it, each with its least width."""
    widths = {column: _least_width(table, column) for column in range(1, len(table.header))}
    columns = list(widths)
    for size in sorted({math.ceil(len(columns) / count) for count in range(1, len(columns) + 1)}, reverse=True):
        groups = [columns[start : start + size] for start in range(0, len(columns), size)]
        if all(sum(map(widths.__getitem__, group)) <= _PAGE - _NAMES for group in groups):
            break
    return [{column: widths[column] for column in group} for group in groups]


def _least_width(table: Table, column: int) -> int:
    """Numbers stay whole, and text wraps."""
    cells = [row[column] for row in table.rows]
    is_numeric = any(cell.numbers for cell in cells)
    text = max(_ems(cell.text) if is_numeric else _longest_word(cell.text) for cell in cells)
    detail = max(_ems(f"  {cell.detail}") if cell.detail else 0 for cell in cells)
    return _PADDING + math.ceil(max(_BOLD * text + _SMALL * detail, _HEADING * _longest_word(table.header[column])))


def _longest_word(text: str) -> float:
    return max((_ems(word[:_LONGEST_WORD]) for word in text.split()), default=0)


def _ems(text: str) -> float:
    return sum(0.35 if each in " .,[]()" else 0.84 if each in "+−±" else 0.64 for each in text)
