"""Read the pairs and splits of a table in any format, and write a table back with new columns."""

import hashlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache, partial
from itertools import chain, islice
from typing import Any, BinaryIO

from jaxsumm.config.schema import DataConfig
from jaxsumm.data.formats import SPLIT_NAMES, Pair, Part, arrow, json_files, sheets, without_blanks
from jaxsumm.data.formats.columns import SAMPLED_ROWS, Column, Table, cell_texts, fold_name, holds_tokens, pair_columns
from jaxsumm.data.formats.files import digest_files, only_file, plain_name
from jaxsumm.data.formats.other_columns import as_json, kept_columns
from jaxsumm.errors import UserError
from jaxsumm.terminal import say

# These names are part of a corpus's fingerprint, so they must not change.
_KINDS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), "sheet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".jsonlines", ".json"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".feather"), "arrow"),
    **dict.fromkeys(sheets.WORKBOOK_SUFFIXES, "workbook"),
}
SPLIT_COLUMN = Column(("split",))

_Rows = Iterator[tuple[int, Sequence[Any]]]


def table_kind(path: str) -> str | None:
    return _KINDS.get(plain_name(only_file(path)).suffix)


def is_table(path: str) -> bool:
    return table_kind(path) is not None


def open_table(path: str, columns: Sequence[Column], encoding: str) -> Table:
    match kind := table_kind(path):
        case "jsonl":
            return json_files.open_json(only_file(path), columns, encoding)
        case "parquet" | "arrow":
            return arrow.open_arrow(path, kind)
        case _:
            return sheets.open_sheet(path, columns, encoding).table()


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
    """One part in `split`, or one part for each split that the table's `split` column names.

    A valid or test file whose rows all name one other split was carved from that split, so it keeps its own name.
    """
    named = _named_splits(table, split, config)

    @cache
    def others() -> list[int]:
        return kept_columns(table, table.find_all(pair_columns(config)) + SPLIT_COLUMN.matches(table.header))

    def column_names() -> list[str]:
        return [table.header[index] for index in others()]

    @cache
    def columns_digest() -> bytes:
        """The `digest` of a file covers all its cells, but that of pairs in memory only their texts."""
        hashed = hashlib.sha256()
        for pair in read_pairs(table, config, others=others()) if kind == "memory" and others() else ():
            hashed.update(pair.columns)
        return hashed.digest()

    def read(wanted: str | None, _: object) -> Iterator[Pair]:
        is_wanted = (lambda cell: (_split_of(cell) or split) == wanted) if wanted else None
        return read_pairs(table, config, is_wanted, others())

    part = partial(Part, table.name, digest=digest, column_names=column_names, columns_digest=columns_digest)
    if not named or named == {split} or (len(named) == 1 and split in ("valid", "test")):
        return [part(kind, split, partial(read, None))]
    return [part(f"{kind} by column", each, partial(read, each)) for each in sorted(named)]


def read_pairs(
    table: Table, config: DataConfig, is_wanted: Callable[[object], bool] | None = None, others: Sequence[int] = ()
) -> Iterator[Pair]:
    """The table's pairs: all of them, or those whose cell in the `split` column passes `is_wanted`."""
    texts, names = table.find_all(pair_columns(config)), [table.header[index] for index in others]
    indices = [*texts, *others, *(table.find(SPLIT_COLUMN) if is_wanted else [])]
    rows, token_columns = _detect_token_columns(table, table.cells(indices), len(texts))
    if is_wanted:
        rows = ((number, cells[:-1]) for number, cells in rows if is_wanted(cells[-1]))
    for number, cells in rows:
        source, target = cells[0], cells[1]
        columns = as_json(names, cells[len(texts) :]) if names else b"{}"
        if len(texts) == 2 and type(source) is type(target) is str and source.isascii() and target.isascii():
            pair = Pair(source.strip(), (target.strip(),), columns)  # A much faster way to the same result.
        else:
            sources, *targets = _row_texts(table, number, cells[: len(texts)], token_columns)
            pair = Pair("\n".join(sources), without_blanks(chain(*targets)), columns)
        if pair.source or pair.references[0]:
            yield pair


def read_texts(table: Table, indices: list[int]) -> Iterator[list[tuple[str, ...]]]:
    """For each row, the texts in each of the columns at `indices`."""
    rows, token_columns = _detect_token_columns(table, table.cells(indices), len(indices))
    return (_row_texts(table, number, cells, token_columns) for number, cells in rows)


def _detect_token_columns(table: Table, rows: _Rows, count: int) -> tuple[_Rows, list[int]]:
    """Return all the rows again, and which of the first `count` columns hold lists of tokens."""
    sample = list(islice(rows, SAMPLED_ROWS))
    columns = zip(*(cells[:count] for _, cells in sample), strict=True)
    try:
        return chain(sample, rows), [index for index, column in enumerate(columns) if holds_tokens(column)]
    except (TypeError, UnicodeError):
        raise _not_text(table, sample[0][0]) from None


def _row_texts(table: Table, number: int, cells: Sequence[Any], token_columns: list[int]) -> list[tuple[str, ...]]:
    try:
        texts = list(map(cell_texts, cells))
    except (TypeError, UnicodeError):
        raise _not_text(table, number) from None
    for index in token_columns:
        texts[index] = (" ".join(filter(None, texts[index])),)
    return texts


def _not_text(table: Table, number: int) -> UserError:
    return UserError(
        f"{table.row_name(number)}: the source and the target must each be text or a list of texts, "
        "not token ids or objects."
    )


def _named_splits(table: Table, own: str | None, config: DataConfig) -> set[str]:
    """The splits that the table's `split` column names. A row that names none is in the table's `own` split.

    Beside rows marked `train`, an unknown word such as `holdout` may mean "do not train on this", so it is refused.
    """
    if not SPLIT_COLUMN.matches(table.header):
        return set()
    splits, complaint, has_unmarked = set(), None, False
    for number, (*texts, name) in table.cells(table.find_all([*pair_columns(config), SPLIT_COLUMN])):
        if split := _split_of(name):
            splits.add(split)
        elif own and (own != "train" or not any(cell_texts(name))):
            has_unmarked = True
        elif complaint is None and any(texts):
            shown = "" if name is None else str(name)[:40]
            complaint = f"{table.row_name(number)}: the split is {shown!r}, not train, valid or test."
    if splits and complaint:
        raise UserError(complaint)
    if complaint:
        say(f"{complaint} No row names one of those, so the split column is not used.")
    return splits | ({own} if own and has_unmarked else set())


def _split_of(cell: object) -> str | None:
    return SPLIT_NAMES.get(fold_name(str(cell)))


def read_source_chunks(path: str, config: DataConfig, size: int) -> Iterator[list[str]]:
    """The source of every row, in lists of up to `size`."""
    source = pair_columns(config)[0]
    table = open_table(only_file(path), [source], config.encoding)
    sources = ("\n".join(texts) for (texts,) in read_texts(table, table.find(source)))
    return iter(lambda: list(islice(sources, size)), [])


def add_columns(
    path: str,
    config: DataConfig,
    names: Sequence[str],
    compute: Callable[[Iterable[list[str]]], Generator[list[list[str]], None, None]],
    output: BinaryIO,
    rows_at_once: int = 512,
) -> None:
    """Write the table to `output` in its own format, uncompressed, with new columns called `names`.

    `compute` takes chunks of sources and yields, for each chunk, the new cells of each source. Cells that it leaves
    out stay empty.
    """
    path, source = only_file(path), pair_columns(config)[0]
    with closing(compute(read_source_chunks(path, config, rows_at_once))) as computed:
        new_cells = ([*cells, *[""] * (len(names) - len(cells))] for cells in chain.from_iterable(computed))
        match kind := table_kind(path):
            case "jsonl":
                json_files.write_with_columns(path, source, config.encoding, names, new_cells, output)
            case "parquet" | "arrow":
                arrow.write_with_columns(path, kind, names, new_cells, output)
            case _:
                sheets.write_with_columns(path, source, config.encoding, names, new_cells, output)
    output.flush()
