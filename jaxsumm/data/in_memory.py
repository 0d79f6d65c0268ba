"""What `data` may be besides a path: pairs in memory, or several corpora.

Both are subclasses of `str`, so that they can go wherever a path does. pandas and Hugging Face's `datasets` are
recognised by their methods, and never imported.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from os import PathLike, fspath
from pathlib import PurePath
from typing import Any, TypeAlias

from jaxsumm.config.schema import DataConfig
from jaxsumm.data.formats import SPLIT_NAMES, SPLITS, Part
from jaxsumm.data.formats.columns import Table, fold_name, pair_columns, records_of_columns, table_of_records
from jaxsumm.data.formats.files import MAX_RECORD_CHARACTERS, record_too_large
from jaxsumm.data.formats.tables import SPLIT_COLUMN, read_texts, table_parts
from jaxsumm.errors import UserError

# A path; pairs, as a list of dicts or tuples, a pandas or Arrow table or a Hugging Face dataset; splits of pairs;
# or a list of corpora.
Data: TypeAlias = str | PathLike[str] | Iterable[Any] | Mapping[str, Any]

IN_MEMORY = "<pairs in memory>"

_EXPECTED = "a list of dicts or of (source, target) tuples, a pandas or Arrow table, or a Hugging Face dataset"


class InMemory(str):
    """Pairs in memory, by split. Messages show only the string, and a run records only that."""

    splits: dict[str | None, Any]

    def parts(self, config: DataConfig) -> list[Part]:
        parts = []
        for split, pairs in self.splits.items():
            table = _table(_name(split), pairs, config)
            parts += table_parts(table, "memory", cache(partial(_digest, table, config)), split, config)
        return parts


class Corpora(str):
    """Several corpora, of which the later ones add only training pairs."""

    locations: list[str]


def locations_of(location: str) -> list[str]:
    return location.locations if isinstance(location, Corpora) else [location]


def as_recorded(location: str) -> str | list[str]:
    """The location as JSON can hold it. `as_location` converts it back."""
    return location.locations if isinstance(location, Corpora) else location


def as_location(data: Data) -> str:
    """Convert any `Data` to a string: a plain path, an `InMemory` or a `Corpora`."""
    if isinstance(data, str | PathLike):
        return data if isinstance(data, InMemory | Corpora) else fspath(data)
    # No path and no table can be a pair, so a list that holds one is a list of corpora.
    if isinstance(data, list | tuple) and any(isinstance(each, str | PathLike) or _is_table(each) for each in data):
        return _combined([location for each in data for location in locations_of(as_location(each))])
    location = InMemory(IN_MEMORY)
    if not isinstance(data, Mapping):
        location.splits = {None: _checked(None, data)}
        return location
    by_split = {SPLIT_NAMES.get(fold_name(str(key))): pairs for key, pairs in data.items()}
    if list(by_split) == [None] and len(data) > 1:  # No key is a split, so these are columns.
        location.splits = {None: _checked(None, data)}
    elif not data or None in by_split or len(by_split) < len(data):
        raise UserError(f"data's keys must be among train, valid and test, each once, not {list(data)[:6]}")
    else:
        location.splits = {split: _checked(split, by_split[split]) for split in SPLITS if split in by_split}
    return location


def _combined(locations: list[str]) -> str:
    first, *later = locations
    if not later:
        return first
    corpora = Corpora(" + ".join([first, *(PurePath(location).name for location in later)]))
    corpora.locations = locations
    return corpora


def _is_table(value: object) -> bool:
    return hasattr(value, "__len__") and (hasattr(value, "column_names") or hasattr(value, "columns"))


def _name(split: str | None) -> str:
    return f"data[{split!r}]" if split else "data"


def _checked(split: str | None, pairs: Any) -> Any:
    """Return a table unchanged, and anything else as a list of rows, since pairs are read more than once."""
    if _is_table(pairs):
        return pairs
    if isinstance(pairs, Mapping):
        if all(map(_is_collection, pairs.values())):
            return records_of_columns(_name(split), {key: _plain(column) for key, column in pairs.items()})
        found = "a dict of single values"
    elif _is_collection(pairs):
        rows = _plain(pairs)
        odd = [row for row in rows if not (isinstance(row, Mapping) or (isinstance(row, list) and len(row) == 2))]
        if not odd:
            return rows
        found = f"rows of {len(odd[0])} values" if isinstance(odd[0], list) else f"rows of {type(odd[0]).__name__}"
    else:
        found = type(pairs).__name__
    raise UserError(f"{_name(split)} must be {'' if split else 'a path, '}{_EXPECTED}, not {found}")


def _is_collection(value: object) -> bool:
    """Whether it is an ordered collection. A set would give a different corpus in every process."""
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | set | frozenset)


def _plain(value: Any) -> Any:
    """Convert values of pandas, Arrow and NumPy to Python's own, with None for a missing value."""
    if value is None or isinstance(value, str | bytes):
        return value
    if isinstance(value, Mapping):
        return {key: _plain(cell) for key, cell in value.items()}
    for method in "to_pylist", "tolist", "as_py":
        if hasattr(value, method):
            value = getattr(value, method)()
            break
    if _is_collection(value):
        return list(map(_plain, value))
    return None if type(value).__name__ == "NAType" else value


def _table(name: str, pairs: Any, config: DataConfig) -> Table:
    """The pairs as a `Table`, whose rows are numbered from 0, as in Python."""
    if isinstance(pairs, list):
        keys = config.source_column or "source", config.target_column or "target"
        records = [dict(zip(keys, row, strict=True)) if isinstance(row, list) else row for row in pairs]
        return table_of_records(name, partial(enumerate, records), "row")
    labels = list(pairs.column_names if hasattr(type(pairs), "column_names") else pairs.columns)

    def cells(indices: Sequence[int]) -> Iterator[tuple[int, Sequence[Any]]]:
        return enumerate(zip(*(map(_plain, pairs[labels[index]]) for index in indices), strict=True))

    return Table(name, list(map(str, labels)), cells)


def _digest(table: Table, config: DataConfig) -> bytes:
    """A hash of the texts, so that the same pairs are the same corpus in any container."""
    indices = table.find_all(pair_columns(config)) + SPLIT_COLUMN.matches(table.header)
    digest = hashlib.sha256()
    for number, texts in enumerate(read_texts(table, indices)):
        if sum(len(text) for cell in texts for text in cell) > MAX_RECORD_CHARACTERS:
            raise record_too_large(table.row_name(number))
        digest.update(json.dumps(texts).encode())
    return digest.digest()
