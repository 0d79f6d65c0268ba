"""The pairs in a table of any format, and the splits that its rows belong to."""

import codecs
import json
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, islice, starmap
from typing import Any, BinaryIO, TypeVar

from jaxsumm.config.schema import DataConfig
from jaxsumm.data.formats import SPLIT_NAMES, Pair, Part, arrow, json_files, sheets, without_blanks
from jaxsumm.data.formats.arrow import open_arrow
from jaxsumm.data.formats.columns import SAMPLED_ROWS, Column, Table, cell_texts, fold_name, holds_tokens, pair_columns
from jaxsumm.data.formats.files import digest_files, first_bytes, marked_encoding, only_file, plain_name, read_lines
from jaxsumm.data.formats.json_files import open_json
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

_CHUNK_ROWS = 512

_Row = TypeVar("_Row")
_Added = Iterator[list[str]]  # each row's new cells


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


def add_columns(
    path: str,
    config: DataConfig,
    names: Sequence[str],
    compute: Callable[[Iterable[list[str]]], Generator[list[list[str]], None, None]],
    output: BinaryIO,
    rows_at_once: int = _CHUNK_ROWS,
) -> None:
    """Write the table to `output` in its own format, uncompressed, with more columns.

    `compute` takes chunks of sources and yields, for each chunk, each source's cells under `names`. Cells that it
    leaves out stay empty.
    """
    path, source = only_file(path), pair_columns(config)[0]
    table = open_table(path, [source], config.encoding)
    sources = ("\n".join(texts) for (texts,) in read_texts(table, table.find(source)))
    with closing(compute(_chunks(sources, rows_at_once))) as computed:
        added = ([*cells, *[""] * (len(names) - len(cells))] for cells in chain.from_iterable(computed))
        match kind := table_kind(path):
            case "jsonl":
                _extend_json(path, source, config.encoding, names, added, output)
            case "parquet" | "arrow":
                _extend_arrow(path, kind, _unused(names, table.header), added, output)
            case _:
                sheet = sheets.open_sheet(path, [source], config.encoding)
                extend = _extend_workbook if kind == "workbook" else _extend_sheet
                extend(sheet, config.encoding, _unused(names, table.header), added, output)
    output.flush()


def _extend_sheet(sheet: sheets.Sheet, encoding: str, names: list[str], added: _Added, output: BinaryIO) -> None:
    # Without the mark, Excel takes UTF-8 for its own encoding. Only a file that was bare UTF-8 goes back bare.
    if marked_encoding(first_bytes(sheet.path, 4)) or codecs.lookup(encoding).name != "utf-8":
        output.write(codecs.BOM_UTF8)
    rows = (cells + new for (_, cells), new in zip(sheet.rows(keep_spaces=True), added, strict=True))
    if sheet.header.above >= 0:
        sheets.write_rows([sheet.header.names + names], output, sheet.header.origin)
    for chunk in _chunks(rows):
        sheets.write_rows(chunk, output, sheet.header.origin)


def _extend_workbook(sheet: sheets.Sheet, _: str, names: list[str], added: _Added, output: BinaryIO) -> None:
    rows = zip((number for number, _ in sheet.rows()), added, strict=True)
    header = [(sheet.header.above + 1, names)] if sheet.header.above >= 0 else []
    sheets.write_cells(sheet.path, sheet.header.origin, chain(header, rows), output)


def _extend_json(
    path: str, source: Column, encoding: str, names: Sequence[str], added: _Added, output: BinaryIO
) -> None:
    if json_files.is_document(path, encoding):
        records = json_files.read_document(path, [source], encoding, json.JSONDecoder(strict=False))
        names = _unused(names, chain.from_iterable(records))
        records = [record | dict(zip(names, new, strict=True)) for record, new in zip(records, added, strict=True)]
        output.write(json.dumps(records, ensure_ascii=False, indent=2).encode(errors="backslashreplace") + b"\n")
        return
    names = _unused(names, (key for _, record in json_files.read_objects(path, encoding) for key in record))
    # The fields are added to each object's text, so that what it held comes back byte for byte.
    for line, new in zip(filter(None, map(str.strip, read_lines(path, encoding))), added, strict=True):
        opening, fields = line[:-1].rstrip(), json.dumps(dict(zip(names, new, strict=True)), ensure_ascii=False)
        output.write(f"{opening}{'' if opening == '{' else ', '}{fields[1:]}\n".encode())


def _extend_arrow(path: str, kind: str, names: list[str], added: _Added, output: BinaryIO) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    new_arrow = pa.ipc.new_stream if kind == "arrow" and arrow.is_arrow_stream(path) else pa.ipc.new_file
    with arrow.open_batches(path, kind) as (schema, batches):
        for name in names:
            schema = schema.append(pa.field(name, pa.string()))
        with (pq.ParquetWriter if kind == "parquet" else new_arrow)(output, schema) as writer:
            for batch in batches:
                rows = list(islice(added, len(batch)))
                columns = [pa.array([cells[index] for cells in rows], pa.string()) for index in range(len(names))]
                writer.write_batch(pa.RecordBatch.from_arrays([*batch.columns, *columns], schema=schema))


def _unused(names: Sequence[str], header: Iterable[str]) -> list[str]:
    """Names for new columns. One that the table has already gets `new_` in front."""
    taken = set(map(fold_name, header))
    while any(fold_name(name) in taken for name in names):
        names = [f"new_{name}" for name in names]
    return list(names)


def _chunks(rows: Iterator[_Row], size: int = _CHUNK_ROWS) -> Iterator[list[_Row]]:
    while chunk := list(islice(rows, size)):
        yield chunk
