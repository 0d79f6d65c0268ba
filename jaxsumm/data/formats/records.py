"""Tables whose rows are mappings, as in JSON and in Python."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from jaxsumm.data.formats.columns import Table, fold_name, listed_names, names_a_pair
from jaxsumm.errors import UserError

Record = Mapping[str, Any]

_KEY_SEARCH_RECORDS = 1000


def table_of_records(name: str, records: Callable[[], Iterable[tuple[int, Record]]], unit: str) -> Table:
    """One record does not give the header, because writers leave out a key whose value is null."""
    keys: dict[str, list[str]] = {}
    for _, record in islice(records(), _KEY_SEARCH_RECORDS):
        spellings: dict[str, list[str]] = {}
        for key in map(str, record):
            spellings.setdefault(fold_name(key), []).append(key)
        for folded, spelled in spellings.items():
            keys.setdefault(folded, spelled)
    if not keys:
        raise UserError(f"{name} is empty.")
    header = [key for spelled in keys.values() for key in spelled]

    def cells(positions: Sequence[int]) -> Iterator[tuple[int, list[Any]]]:
        wanted = [header[position] for position in positions]
        for number, record in records():
            try:
                yield number, [record[key] for key in wanted]
            except KeyError:
                folded = {fold_name(str(key)): value for key, value in record.items()}
                if not any(fold_name(key) in folded for key in wanted) and names_a_pair(list(folded)):
                    raise UserError(
                        f"{name}, {unit} {number} has other keys than {listed_names(wanted, ' and ')}: "
                        f"{listed_names(map(str, record), ', ')}. Give every pair the same keys."
                    ) from None
                yield number, [folded.get(fold_name(key)) for key in wanted]

    return Table(name, header, cells, unit)


def records_of_columns(name: str, columns: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    if len(set(map(len, columns.values()))) > 1:
        sizes = ", ".join(f"{key!r} has {len(values):,}" for key, values in islice(columns.items(), 20))
        raise UserError(f"{name}: the columns must be of equal length, but {sizes}.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
