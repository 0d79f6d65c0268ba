"""The pairs in a table of any format, and the splits that its rows belong to."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, starmap
from typing import Any

from jaxsumm.config.schema import DataConfig
from jaxsumm.data.formats.arrow import open_arrow
from jaxsumm.data.formats.columns import (
    SAMPLED_ROWS,
    Column,
    Table,
    cell_texts,
    fold_name,
    holds_tokens,
    pair_columns,
)
from jaxsumm.data.formats.json_files import open_json
from jaxsumm.data.formats.opening import digest_files, only_file, plain_name
from jaxsumm.data.formats.parts import SPLIT_NAMES, Pair, Part, without_blanks
from jaxsumm.data.formats.sheets import WORKBOOK_SUFFIXES, open_sheet
from jaxsumm.errors import UserError
from jaxsumm.terminal import say

# A kind is part of a corpus's fingerprint.
_KINDS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), "sheet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".jsonlines", ".json"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".feather"), "arrow"),
    **dict.fromkeys(WORKBOOK_SUFFIXES, "workbook"),
}
SPLIT_COLUMN = Column(("split",))

_Rows = Iterator[tuple[int, Sequence[Any]]]
_Texts = list[tuple[str, ...]]  # for each cell of a row, the texts in it


def table_kind(path: str) -> str | None:
    return _KINDS.get(plain_name(only_file(path)).suffix)


def is_table(path: str) -> bool:
    return table_kind(path) is not None


def open_table(path: str, columns: Sequence[Column], encoding: str) -> Table:
    match kind := table_kind(path):
        case "jsonl":
            return open_json(only_file(path), columns, encoding)
        case "parquet" | "arrow":
            return open_arrow(path, kind)
        case _:
            return open_sheet(path, columns, encoding).table()


def has_pair_columns(path: str, config: DataConfig) -> bool:
    columns = pair_columns(config)
    try:
        header = open_table(path, columns, config.encoding).header
    except UserError:
        return False
    return all(column.matches(header) for column in columns)


def file_parts(path: str, split: str | None, config: DataConfig) -> list[Part]:
    table = open_table(path, pair_columns(config), config.encoding)
    return table_parts(table, str(table_kind(path)), partial(digest_files, [path]), split, config)


def table_parts(
    table: Table, kind: str, digest: Callable[[], bytes], split: str | None, config: DataConfig
) -> list[Part]:
    """One part, in `split`; or one for each split that the table's `split` column names.

    A valid or test set whose rows all name one other split was cut from that split, and keeps its own name.
    """
    named = _named_splits(table, split, config)
    if not named or named == {split} or (len(named) == 1 and split in ("valid", "test")):
        return [Part(table.name, kind, split, lambda _: read_pairs(table, config), digest)]

    def read(wanted: str, _: object) -> Iterator[Pair]:
        return read_pairs(table, config, lambda cell: (_split_of(cell) or split) == wanted)

    return [Part(table.name, f"{kind} by column", each, partial(read, each), digest) for each in sorted(named)]


def read_pairs(table: Table, config: DataConfig, is_wanted: Callable[[object], bool] | None = None) -> Iterator[Pair]:
    """The table's pairs: all, or those whose cell in the `split` column is wanted."""
    positions = [position for column in pair_columns(config) for position in table.find(column)]
    rows, texts_of = _sampled(table, table.cells(positions + (table.find(SPLIT_COLUMN) if is_wanted else [])))
    if is_wanted:
        rows = ((number, cells[:-1]) for number, cells in rows if is_wanted(cells[-1]))
    for number, cells in rows:
        source, target = cells[0], cells[1]
        if len(cells) == 2 and type(source) is type(target) is str and source.isascii() and target.isascii():
            pair = Pair(source.strip(), (target.strip(),))  # The same, and much faster.
        else:
            sources, *targets = texts_of(number, cells)
            pair = Pair("\n".join(sources), without_blanks(chain(*targets)))
        if pair[0] or pair[1][0]:
            yield pair


def read_texts(table: Table, positions: list[int]) -> Iterator[_Texts]:
    rows, texts_of = _sampled(table, table.cells(positions))
    return starmap(texts_of, rows)


def _sampled(table: Table, rows: _Rows) -> tuple[_Rows, Callable[[int, Sequence[Any]], _Texts]]:
    """The rows, and what reads one. A column's first cells tell whether its lists are tokens."""

    def not_text(number: int) -> UserError:
        return UserError(
            f"{table.place(number)}: the source and the target must each be text or a list of texts, "
            "not token ids or objects."
        )

    def texts_of(number: int, cells: Sequence[Any]) -> _Texts:
        try:
            texts = list(map(cell_texts, cells))
        except (TypeError, UnicodeError):
            raise not_text(number) from None
        for at in tokenised:
            texts[at] = (" ".join(filter(None, texts[at])),)
        return texts

    sample = list(islice(rows, SAMPLED_ROWS))
    columns = zip(*(cells for _, cells in sample), strict=True)
    try:
        tokenised = [at for at, column in enumerate(columns) if holds_tokens(column)]
    except (TypeError, UnicodeError):
        raise not_text(sample[0][0]) from None
    return chain(sample, rows), texts_of


def _named_splits(table: Table, own: str | None, config: DataConfig) -> set[str]:
    """The splits of the table's rows, if it has a `split` column. A row that names none is in the table's `own`.

    Beside rows marked `train`, another word, such as `holdout`, may well mean the opposite, so it is refused.
    """
    if not SPLIT_COLUMN.matches(table.header):
        return set()
    splits, stray, has_unmarked = set(), None, False
    positions = [position for column in (SPLIT_COLUMN, *pair_columns(config)) for position in table.find(column)]
    for number, (name, *texts) in table.cells(positions):
        if split := _split_of(name):
            splits.add(split)
        elif own and (own != "train" or not any(cell_texts(name))):
            has_unmarked = True
        elif stray is None and any(texts):
            shown = "" if name is None else str(name)[:40]
            stray = f"{table.place(number)}: the split is {shown!r}, not train, valid or test."
    if splits and stray:
        raise UserError(stray)
    if stray:
        say(f"{stray} No row names one of those, so the split column is not used.")
    return splits | ({own} if own and has_unmarked else set())


def _split_of(cell: object) -> str | None:
    return SPLIT_NAMES.get(fold_name(str(cell)))
