"""Tables of any format: their pairs, and the same table back with new columns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, BinaryIO, TypeVar

from jaxsumm.config.schema import DataConfig
from jaxsumm.data.formats import json_lines, parquet, sheets
from jaxsumm.data.formats.columns import (
    Column,
    cell_texts,
    find_columns,
    fold_name,
    not_text,
    pair_columns,
    unused_names,
)
from jaxsumm.data.formats.opening import plain_name
from jaxsumm.data.formats.parts import SPLIT_NAMES, Pair
from jaxsumm.data.formats.sheets import read_rows, spreadsheet_text
from jaxsumm.errors import UserError
from jaxsumm.terminal import say

__all__ = ["add_columns", "is_table", "named_splits", "read_rows", "read_table_pairs", "spreadsheet_text", "table_kind"]

_KINDS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), "sheet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".jsonlines", ".json"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
}
_SPLIT_COLUMN = Column(("split",))
_CHUNK_ROWS = 512

_Row = TypeVar("_Row")
_Compute = Callable[[list[str]], list[list[str]]]


def table_kind(path: str) -> str | None:
    return _KINDS.get(plain_name(path).suffix)


def is_table(path: str) -> bool:
    return table_kind(path) is not None


def read_table_pairs(path: str, config: DataConfig, split: str | None = None) -> Iterator[Pair]:
    """The table's pairs: all, or those that its `split` column puts in `split`."""
    columns = [*pair_columns(config), *([_SPLIT_COLUMN] if split else [])]
    for number, cells in _read_cells(path, columns, config.encoding):
        if split and _split_of(cells[2]) != split:
            continue
        try:
            source, references = "\n".join(cell_texts(cells[0])), cell_texts(cells[1])
        except (TypeError, UnicodeError):
            raise not_text(_place(path, number)) from None
        if source or any(references):
            yield Pair(source, references)


def named_splits(path: str, config: DataConfig) -> set[str]:
    """The splits that the table's `split` column names, if it has one."""
    columns = pair_columns(config)
    if not _SPLIT_COLUMN.matches(_header(path, columns, config.encoding)):
        return set()
    splits, stray = set(), None
    for number, (name, *texts) in _read_cells(path, [_SPLIT_COLUMN, *columns], config.encoding):
        if split := _split_of(name):
            splits.add(split)
        elif stray is None and any(texts):
            shown = "" if name is None else str(name)[:40]
            stray = f"{_place(path, number)}: the split is {shown!r}, not train, valid or test."
    if splits and stray:
        raise UserError(stray)
    if stray:
        say(f"{stray} No row names one of those, so the split column is not used.")
    return splits


def add_columns(path: str, config: DataConfig, names: Sequence[str], compute: _Compute, output: BinaryIO) -> None:
    """Write the table to `output` in its own format, uncompressed, with more columns.

    `compute` takes a chunk of sources and gives, for each, its cells under `names`; those it leaves out stay empty.
    """

    def new_cells(numbered: Iterable[tuple[int, Any]]) -> list[list[str]]:
        sources = []
        for number, cell in numbered:
            try:
                sources.append("\n".join(cell_texts(cell)))
            except (TypeError, UnicodeError):
                raise not_text(_place(path, number)) from None
        return [[*cells, *[""] * (len(names) - len(cells))] for cells in compute(sources)]

    extend = {"sheet": _extend_sheet, "jsonl": _extend_json_lines, "parquet": _extend_parquet}[table_kind(path) or ""]
    extend(path, pair_columns(config)[0], config.encoding, names, new_cells, output)
    output.flush()


_NewCells = Callable[[Iterable[tuple[int, Any]]], list[list[str]]]


def _extend_sheet(
    path: str, source: Column, encoding: str, names: Sequence[str], new_cells: _NewCells, output: BinaryIO
) -> None:
    sheet = sheets.open_sheet(path, [source], encoding)
    output.write(sheets.byte_order_mark(path, encoding))
    sheets.write_rows([sheet.header + unused_names(names, sheet.header)], output, sheet.separator)
    for rows in _chunks(sheet.rows):
        added = new_cells((number, cells[sheet.positions[0]]) for number, cells in rows)
        sheets.write_rows((cells + new for (_, cells), new in zip(rows, added, strict=True)), output, sheet.separator)


def _extend_json_lines(
    path: str, source: Column, encoding: str, names: Sequence[str], new_cells: _NewCells, output: BinaryIO
) -> None:
    names = unused_names(names, (key for _, _, record in json_lines.read_objects(path, encoding) for key in record))
    for rows in _chunks(json_lines.read_cells(path, [source], encoding)):
        added = new_cells((number, cells[0]) for number, _, cells in rows)
        for (_, line, _), new in zip(rows, added, strict=True):
            output.write(json_lines.with_fields(line, dict(zip(names, new, strict=True))).encode() + b"\n")


def _extend_parquet(
    path: str, source: Column, encoding: str, names: Sequence[str], new_cells: _NewCells, output: BinaryIO
) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = parquet.read_schema(path)
    (position,) = find_columns(path, schema.names, [source])
    for name in unused_names(names, schema.names):
        schema = schema.append(pa.field(name, pa.string()))
    with pq.ParquetWriter(output, schema) as writer:
        for first, batch in parquet.read_batches(path):
            added = new_cells(enumerate(parquet.values(path, first, batch.column(position)), first))
            columns = [pa.array([cells[index] for cells in added], pa.string()) for index in range(len(names))]
            writer.write_batch(pa.RecordBatch.from_arrays([*batch.columns, *columns], schema=schema))


def _header(path: str, columns: Sequence[Column], encoding: str) -> list[str]:
    match table_kind(path):
        case "sheet":
            return sheets.open_sheet(path, columns, encoding).header
        case "jsonl":
            return json_lines.first_keys(path, encoding)
        case _:
            return parquet.read_schema(path).names


def _read_cells(path: str, columns: Sequence[Column], encoding: str) -> Iterator[tuple[int, Sequence[Any]]]:
    match table_kind(path):
        case "sheet":
            sheet = sheets.open_sheet(path, columns, encoding)
            return ((number, [cells[index] for index in sheet.positions]) for number, cells in sheet.rows)
        case "jsonl":
            return ((number, cells) for number, _, cells in json_lines.read_cells(path, columns, encoding))
        case _:
            return parquet.read_cells(path, columns)


def _split_of(cell: object) -> str | None:
    return SPLIT_NAMES.get(fold_name(str(cell)))


def _place(path: str, number: int) -> str:
    return f"{path}, {'line' if table_kind(path) == 'jsonl' else 'row'} {number}"


def _chunks(rows: Iterator[_Row]) -> Iterator[list[_Row]]:
    while chunk := list(islice(rows, _CHUNK_ROWS)):
        yield chunk
