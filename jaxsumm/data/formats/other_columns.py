"""A row's columns besides its source, target and split. They are kept as a JSON object, for rewards to read."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import islice
from typing import Any

from jaxsumm.data.formats.columns import LONGEST_KEPT_CELL, SAMPLED_ROWS, Table, TypedNumber


def kept_columns(table: Table, used: list[int]) -> list[int]:
    """The indices of the columns, other than those `used`, that have a name of their own and short, plain values."""
    uses = Counter(table.header)
    others = [index for index, name in enumerate(table.header) if index not in used and name and uses[name] == 1]
    if others:
        others = sorted(set(others) - set(table.bulky_columns()))
    if not others:
        return []
    rows = [list(map(_size, cells[len(used) :])) for _, cells in islice(table.cells(used + others), SAMPLED_ROWS)]
    return [index for at, index in enumerate(others) if sum(row[at] for row in rows) <= LONGEST_KEPT_CELL * len(rows)]


def as_json(names: Sequence[str], cells: Iterable[Any]) -> bytes:
    return json.dumps(dict(zip(names, map(_json_value, cells), strict=True))).encode()


def _size(cell: object) -> float:
    """In characters. An image or any other object counts as too large."""
    if isinstance(cell, Mapping | list | tuple):
        return sum(1 + _size(each) for each in (cell.values() if isinstance(cell, Mapping) else cell))
    is_plain = cell is None or isinstance(cell, str | int | float | Decimal | date | time | timedelta)
    return len(str(cell)) if is_plain else float("inf")


def _json_value(cell: Any) -> Any:
    if type(cell) is TypedNumber:
        return cell.value
    if isinstance(cell, Mapping):
        return {str(key): _json_value(each) for key, each in cell.items()}
    if isinstance(cell, list | tuple):
        return list(map(_json_value, cell))
    if cell is None or cell != cell:  # NaN is how pandas writes an empty cell.
        return None
    return cell if isinstance(cell, str | int | float) else str(cell)
