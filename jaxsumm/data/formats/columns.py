"""What tables of every format share: finding the source and target columns, and reading a cell as text."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

from jaxsumm.config.schema import DataConfig
from jaxsumm.errors import UserError
from jaxsumm.text.cleaning import whole_characters

SAMPLED_ROWS = 200
LONGEST_KEPT_CELL = 1000  # In characters, on average. A column of longer cells is not kept for rewards.

_SOURCE_NAMES = ("source", "src", "document", "article", "text", "body", "content", "story", "abstract", "input")
_TARGET_NAMES = ("target", "tgt", "summary", "summaries", "headline", "headlines", "title", "titles", "highlights")
_REFERENCE_NAMES = ("reference", "references")
_NUMBERED = re.compile(r"(\D+)\d\d?")
_LONGEST_LABEL = 40
_MOST_WORDS_IN_A_NAME = 4
# More than one word: text with a space in it or, in Thai, Chinese and Japanese, a long enough run of characters.
_PHRASE = re.compile(r"\S\s+\S|[\u0e00-\u0eff]{16}|[\u3040-\u9fff]{5}")

Record = Mapping[str, Any]

_RECORDS_SEARCHED_FOR_KEYS = 1000


@lru_cache(maxsize=1024)
def fold_name(name: str) -> str:
    """A column's name without its letter case, spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]+", "", name).casefold()


class TypedNumber(str):
    """A number in JSON. It stays as it was typed, since a headline may be 2020 or 1.50."""

    @property
    def value(self) -> int | float:
        return int(self) if self.lstrip("-").isdecimal() and len(self) <= LONGEST_KEPT_CELL else float(self)


@dataclass(frozen=True)
class Column:
    """A column to look for, under any of `names`. `key` is the setting with which a user names another."""

    names: tuple[str, ...]
    key: str | None = None
    may_repeat: bool = False  # Whether numbered columns match too, such as `summary1` and `summary2`.

    @property
    def number(self) -> int | None:
        """The column's number, counted from 1, if the setting gave a number instead of a name."""
        return int(self.names[0]) if self.key and re.fullmatch("[0-9]{1,6}", self.names[0]) else None

    @property
    def advice(self) -> str:
        return f" Name the right one with {self.key}=NAME." if self.key else ""

    def matches(self, header: Sequence[str]) -> list[int]:
        names = set(map(fold_name, self.names))
        found = [index for index, name in enumerate(header) if fold_name(name) in names]
        if found or not self.may_repeat:
            return found
        names |= {"ref"} if "reference" in names else set()
        return [index for index, name in enumerate(header) if _unnumbered(name) in names]


@dataclass(frozen=True)
class Table:
    """A table of any format. Given column indices, `cells` yields each row's number and its cells in them."""

    name: str
    header: list[str]
    cells: Callable[[Sequence[int]], Iterator[tuple[int, Sequence[Any]]]]
    unit: str = "row"  # What messages call a row.
    may_lack_header: bool = False  # Only sheets may. Other formats always name their columns.
    bulky_columns: Callable[[], list[int]] = list  # The indices of those that are too costly even to sample.

    def row_name(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"

    def find(self, column: Column) -> list[int]:
        """The column's index, or the indices of its numbered versions.

        If two columns could be meant, the table is refused: in a newsroom's export, `source` may be the agency.
        """
        header, matches = self.header, column.matches(self.header)
        if not matches:
            # The number may have been meant for another file, so it picks only a column that has a usual name.
            if column.number and column.number - 1 in _usual(column).matches(header):
                return [column.number - 1]
            raise self._missing(column)
        names = [header[index] for index in matches]
        stems = set(map(_unnumbered, names))
        if column.may_repeat and len(stems) == 1 and None not in stems and len(set(names)) == len(names):
            return matches
        if len(matches) > 1:
            exact = [index for index in matches if (header[index],) == column.names]
            matches = exact or self._prefer_source_and_target(matches) or matches
        if len(matches) > 1:
            rivals = listed_names((header[index] for index in matches), " and ")
            raise UserError(f"{self.name} has several columns that could be meant: {rivals}.{column.advice}")
        return matches

    def find_all(self, columns: Iterable[Column]) -> list[int]:
        return [index for column in columns for index in self.find(column)]

    def _missing(self, column: Column) -> UserError:
        header, advice = self.header, column.advice
        if column.key and self.may_lack_header:
            by_number = f"give the columns by number: {_suggested_numbers(header)}"
            if any(map(is_sentence, header)):
                return UserError(
                    f"{self.name} seems to have no header: its first row holds text, not the names of columns. "
                    f"Add a header that names a source and a target, or {by_number}"
                )
            if not column.number and not has_usual_name(header):
                advice += f" If the header is missing, {by_number}"
        return UserError(
            f"{self.name} has no column named {listed_names(column.names, ' or ')}. "
            f"Its columns are: {listed_names(filter(None, header), ', ') or 'none'}.{advice}"
        )

    def _prefer_source_and_target(self, matches: list[int]) -> list[int]:
        """If the table has both names, they win, unless `source` holds short labels or links beside longer text."""
        folded = list(map(fold_name, self.header))
        if "source" not in folded or "target" not in folded:
            return []
        if folded.index("source") in matches:
            rows = [cells for _, cells in islice(self.cells(matches), SAMPLED_ROWS)]
            sizes = {index: sum(_prose_size(row[i]) for row in rows) for i, index in enumerate(matches)}
            if sizes[folded.index("source")] < min(_LONGEST_LABEL * len(rows), max(sizes.values())):
                return []
        return [index for index in matches if folded[index] in ("source", "target")]


def pair_columns(config: DataConfig) -> tuple[Column, Column]:
    """The source column and the target column, under the names in `config` or else under the usual ones."""

    def names(chosen: str | None, usual: tuple[str, ...], other: str | None) -> tuple[str, ...]:
        return (chosen,) if chosen else tuple(name for name in usual if name != fold_name(other or ""))

    source, target = config.source_column, config.target_column
    return (
        Column(names(source, _SOURCE_NAMES, target), "data.source_column"),
        Column(names(target, _TARGET_NAMES + _REFERENCE_NAMES, source), "data.target_column", may_repeat=True),
    )


def names_a_pair(header: Sequence[str]) -> bool:
    """Whether the header has both a source and a target under their usual names."""
    return all(column.matches(header) for column in pair_columns(DataConfig()))


def has_usual_name(header: Sequence[str]) -> bool:
    return any(column.matches(header) for column in pair_columns(DataConfig()))


def is_sentence(cell: str) -> bool:
    """Whether a cell is too long to be a column's name."""
    words = cell.split()
    return len(words) > _MOST_WORDS_IN_A_NAME or any(_PHRASE.search(word) and len(word) > 12 for word in words)


def _usual(column: Column) -> Column:
    return next(usual for usual in pair_columns(DataConfig()) if usual.key == column.key)


def _suggested_numbers(row: Sequence[str]) -> str:
    """Settings that take the longest cell of `row` as the source, and the next longest as the target."""
    numbers = sorted(range(1, len(row) + 1), key=lambda number: -len(row[number - 1]))
    return " ".join(f"data.{side}_column={number}" for side, number in zip(("source", "target"), numbers, strict=False))


def unused_names(names: Sequence[str], header: Iterable[str]) -> list[str]:
    """Names for new columns. If the table already has one of them, they all get `new_` in front."""
    taken = set(map(fold_name, header))
    while any(fold_name(name) in taken for name in names):
        names = [f"new_{name}" for name in names]
    return list(names)


def listed_names(names: Iterable[str], joint: str) -> str:
    shown = [repr(name[:40]) for name in names]
    return joint.join(shown[:20]) + (", ..." if len(shown) > 20 else "")


def cell_texts(value: object) -> tuple[str, ...]:
    """The texts in a cell, which may be a list of texts or of token lists. Raises TypeError for anything else."""
    if isinstance(value, list):
        return tuple(" ".join(map(_text, each)) if isinstance(each, list) else _text(each) for each in value) or ("",)
    return (_text(value),)


def holds_tokens(cells: Iterable[object]) -> bool:
    """Whether each list in a column is the tokens of one text, not several texts. Raises TypeError for token ids."""
    lists = [cell_texts(cell) for cell in cells if isinstance(cell, list)]
    items = [text for texts in lists for text in texts]
    if all(len(texts) < 3 for texts in lists) or 10 * sum(bool(_PHRASE.search(text)) for text in items) > len(items):
        return False
    if all(text.lstrip("-").isdecimal() for text in items if text):
        raise TypeError
    return True


def _prose_size(cell: object) -> int:
    text = str(cell or "")
    return len(text) if _PHRASE.search(text) else 0


def _unnumbered(name: str) -> str | None:
    match = _NUMBERED.fullmatch(fold_name(name))
    return match[1] if match else None


def _text(value: object) -> str:
    if isinstance(value, str):
        return whole_characters(value).strip()
    if value is None or value != value:  # NaN is how pandas writes an empty cell.
        return ""
    if isinstance(value, list | dict | tuple | set):
        raise TypeError
    return value.decode().strip() if isinstance(value, bytes) else str(value)


def table_of_records(name: str, records: Callable[[], Iterable[tuple[int, Record]]], unit: str) -> Table:
    """A table whose rows are mappings. Its header comes from many rows, since writers omit keys that are null."""
    keys: dict[str, list[str]] = {}
    for _, record in islice(records(), _RECORDS_SEARCHED_FOR_KEYS):
        spellings: dict[str, list[str]] = {}
        for key in map(str, record):
            spellings.setdefault(fold_name(key), []).append(key)
        for folded, variants in spellings.items():
            keys.setdefault(folded, variants)
    if not keys:
        raise UserError(f"{name} is empty.")
    header = [key for variants in keys.values() for key in variants]

    def cells(indices: Sequence[int]) -> Iterator[tuple[int, list[Any]]]:
        wanted = [header[index] for index in indices]
        for number, record in records():
            try:
                yield number, [record[key] for key in wanted]
            except KeyError:
                folded = {fold_name(str(key)): value for key, value in record.items()}
                pair = wanted[:2]  # The source and the target come first. Any other key may be left out.
                if not any(fold_name(key) in folded for key in pair) and names_a_pair(list(folded)):
                    raise UserError(
                        f"{name}, {unit} {number} has other keys than {listed_names(pair, ' and ')}: "
                        f"{listed_names(map(str, record), ', ')}. Give every pair the same keys."
                    ) from None
                yield number, [folded.get(fold_name(key)) for key in wanted]

    return Table(name, header, cells, unit)


def records_of_columns(name: str, columns: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """Turn a dict of columns into a list of rows."""
    if len(set(map(len, columns.values()))) > 1:
        sizes = ", ".join(f"{key!r} has {len(values):,}" for key, values in islice(columns.items(), 20))
        raise UserError(f"{name}: the columns must be of equal length, but {sizes}.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
