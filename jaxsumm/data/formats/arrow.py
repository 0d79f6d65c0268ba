"""Read and write Parquet and Arrow files, a batch of rows at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any, BinaryIO

from jaxsumm.data.formats.columns import LONGEST_KEPT_CELL, Table, unused_names
from jaxsumm.data.formats.files import MAX_RECORD_CHARACTERS, first_bytes, open_seekable, record_too_large
from jaxsumm.errors import UserError

if TYPE_CHECKING:
    import pyarrow as pa

_BATCH_ROWS = 512
_FEW_ROWS = 16
_MOST_BYTES_PER_CHARACTER = 4


def open_arrow(path: str, kind: str) -> Table:
    with _open_batches(path, kind) as (schema, _):
        header = schema.names

    def cells(indices: Sequence[int]) -> Iterator[tuple[int, Sequence[Any]]]:
        names, first = [header[index] for index in indices], 1
        with _open_batches(path, kind, list(dict.fromkeys(names))) as (_, batches):
            for batch in batches:
                yield from enumerate(zip(*(_values(path, first, batch[name]) for name in names), strict=True), first)
                first += len(batch)

    def bulky_columns() -> list[int]:
        with _open_batches(path, kind, rows=_FEW_ROWS) as (_, batches):
            columns = [column for batch in islice(batches, 1) for column in batch.columns]
        limit = _MOST_BYTES_PER_CHARACTER * LONGEST_KEPT_CELL
        return [index for index, column in enumerate(columns) if column.nbytes > limit * len(column)]

    return Table(path, header, cells, bulky_columns=bulky_columns)


def write_with_columns(
    path: str, kind: str, names: Sequence[str], new_cells: Iterator[list[str]], output: BinaryIO
) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    new_arrow = pa.ipc.new_stream if kind == "arrow" and _is_arrow_stream(path) else pa.ipc.new_file
    with _open_batches(path, kind) as (schema, batches):
        for name in unused_names(names, schema.names):
            schema = schema.append(pa.field(name, pa.string()))
        with (pq.ParquetWriter if kind == "parquet" else new_arrow)(output, schema) as writer:
            for batch in batches:
                rows = list(islice(new_cells, len(batch)))
                columns = [pa.array([cells[index] for cells in rows], pa.string()) for index in range(len(names))]
                writer.write_batch(pa.RecordBatch.from_arrays([*batch.columns, *columns], schema=schema))


@contextmanager
def _open_batches(
    path: str, kind: str, needed: Sequence[str] | None = None, rows: int = _BATCH_ROWS
) -> Iterator[tuple["pa.Schema", Iterator["pa.RecordBatch"]]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    # pandas users name a file `.parquet.gz` when only its pages are compressed.
    with open_seekable(path, decompress=first_bytes(path, 4, decompress=False) != b"PAR1") as stream:
        try:
            if kind == "parquet":
                file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
                yield file.schema_arrow, file.iter_batches(rows, columns=needed, use_threads=False)
            elif _is_arrow_stream(path):
                batches = pa.ipc.open_stream(stream)
                yield batches.schema, iter(batches)
            else:
                file = pa.ipc.open_file(stream)
                yield file.schema, map(file.get_batch, range(file.num_record_batches))
        except pa.ArrowException as error:
            raise UserError(f"{path} cannot be read as {kind.title()}: {error}") from None


def _is_arrow_stream(path: str) -> bool:
    """Hugging Face writes Arrow's stream format, and Feather its file format."""
    return first_bytes(path, 6) != b"ARROW1"


def _values(path: str, first: int, column: "pa.Array") -> list[Any]:
    """A column's cells, the first of which is in row `first`."""
    try:
        cells = column.to_pylist()
    except (ValueError, OverflowError):  # Python cannot hold every time that Arrow can.
        cells = column.cast("string").to_pylist()
    if column.nbytes > MAX_RECORD_CHARACTERS:
        for number, cell in enumerate(cells, first):
            if len(str(cell)) > MAX_RECORD_CHARACTERS:
                raise record_too_large(f"{path}, row {number}")
    return cells
