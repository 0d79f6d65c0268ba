"""A table back in its own format, with more columns."""

import codecs
import json
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import BinaryIO, TypeVar

from jaxsumm.config.schema import DataConfig
from jaxsumm.data.formats import arrow, json_files, sheets, workbooks
from jaxsumm.data.formats.columns import Column, fold_name, pair_columns
from jaxsumm.data.formats.lines import marked_encoding, read_lines
from jaxsumm.data.formats.opening import first_bytes, only_file
from jaxsumm.data.formats.tables import open_table, read_texts, table_kind

_CHUNK_ROWS = 512

_Row = TypeVar("_Row")
_Added = Iterator[list[str]]  # each row's new cells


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
    workbooks.write_cells(sheet.path, sheet.header.origin, chain(header, rows), output)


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
