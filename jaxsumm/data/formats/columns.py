"""Which column of a table is the source and which the target, and the text of their cells."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from jaxsumm.config.schema import DataConfig
from jaxsumm.errors import UserError

_SOURCE_NAMES = ("source", "src", "document", "article", "text", "body", "content", "story", "abstract", "input")
_TARGET_NAMES = ("target", "tgt", "summary", "summaries", "headline", "headlines", "title", "titles", "highlights")
_REFERENCE_NAMES = ("reference", "references")
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


@lru_cache(maxsize=1024)
def fold_name(name: str) -> str:
    """A name without what people vary: letter case, spaces around it, and what joins its words."""
    return re.sub(r"[\s_-]+", "", name).casefold()


@dataclass(frozen=True)
class Column:
    """A column to look for, under any of `names`. `key` is the setting that names another."""

    names: tuple[str, ...]
    key: str | None = None

    def matches(self, header: Sequence[str]) -> list[int]:
        names = set(map(fold_name, self.names))
        return [index for index, name in enumerate(header) if fold_name(name) in names]


def pair_columns(config: DataConfig) -> tuple[Column, Column]:
    def column(chosen: str | None, usual: tuple[str, ...], other: str | None, key: str) -> Column:
        free = tuple(name for name in usual if name != fold_name(other or ""))
        return Column((chosen,) if chosen else free, key)

    source, target = config.source_column, config.target_column
    return (
        column(source, _SOURCE_NAMES, target, "data.source_column"),
        column(target, _TARGET_NAMES + _REFERENCE_NAMES, source, "data.target_column"),
    )


def find_columns(path: str, header: Sequence[str], columns: Sequence[Column]) -> list[int]:
    """Where each column is. Two candidates are refused: in a newsroom's export, `source` may be the agency."""
    folded = list(map(fold_name, header))
    canonical = ("source", "target") if "source" in folded and "target" in folded else ()
    found = []
    for column in columns:
        matches = column.matches(header)
        if len(matches) > 1:
            exact = [index for index in matches if (header[index],) == column.names]
            matches = exact or [index for index in matches if folded[index] in canonical] or matches
        remedy = f" Name the right one with {column.key}=NAME." if column.key else ""
        if not matches:
            raise UserError(
                f"{path} has no column named {_listed(column.names, ' or ')}. "
                f"Its columns are: {_listed(filter(None, header), ', ') or 'none'}.{remedy}"
            )
        if len(matches) > 1:
            rivals = _listed((header[index] for index in matches), " and ")
            raise UserError(f"{path} has several columns that could be meant: {rivals}.{remedy}")
        found.append(matches[0])
    return found


def _listed(names: Iterable[str], joint: str) -> str:
    shown = [repr(name[:40]) for name in names]
    return joint.join(shown[:20]) + (", ..." if len(shown) > 20 else "")


def unused_names(names: Sequence[str], header: Iterable[str]) -> list[str]:
    """Names for new columns. One that the table has already gets `new_` in front."""
    taken = set(map(fold_name, header))
    while any(fold_name(name) in taken for name in names):
        names = [f"new_{name}" for name in names]
    return list(names)


def cell_texts(value: object) -> tuple[str, ...]:
    """The texts in a cell of JSON or Parquet: one, or those of a list. Raises TypeError for anything nested."""
    if isinstance(value, list):
        return tuple(map(_text, value)) or ("",)
    return (_text(value),)


def _text(value: object) -> str:
    if isinstance(value, str):
        # JSON can spell half an emoji, which no encoding can write.
        return (value if value.isascii() else _HALF_CHARACTER.sub("\ufffd", value)).strip()
    if value is None or value != value:  # NaN is how pandas writes an empty cell.
        return ""
    if isinstance(value, list | dict | tuple):
        raise TypeError
    return value.decode().strip() if isinstance(value, bytes) else str(value)


def not_text(place: str) -> UserError:
    return UserError(f"{place}: the source and the target must each be text or a list of texts.")
