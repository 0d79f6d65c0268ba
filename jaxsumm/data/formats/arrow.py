"""Parquet and Arrow files, a batch of rows at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from jaxsumm.data.formats.columns import Table
from jaxsumm.data.formats.files import MAX_RECORD_CHARACTERS, first_bytes, open_seekable, record_too_large
from jaxsumm.errors import UserError

if TYPE_CHECKING:
    import pyarrow as pa

_BATCH_ROWS = 512


def open_arrow(path: str, kind: str) -> Table:
    with open_batches(path, kind) as (schema, _):
        header = schema.names

    def cells(positions: Sequence[int]) -> Iterator[tuple[int, Sequence[Any]]]:
        names, first = [header[position] for position in positions], 1
        with open_batches(path, kind, list(dict.fromkeys(names))) as (_, batches):
            for batch in batches:
                yield from enumerate(zip(*(_values(path, first, batch[name]) for name in names), strict=True), first)
                first += len(batch)

    return Table(path, header, cells)


@contextmanager
def open_batches(
    path: str, kind: str, needed: Sequence[str] | None = None
) -> Iterator[tuple["pa.Schema", Iterator["pa.RecordBatch"]]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    # pandas users name a file `.parquet.gz` when only its pages are compressed.
    with open_seekable(path, decompress=first_bytes(path, 4, decompress=False) != b"PAR1") as stream:
        try:
            if kind == "parquet":
                file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
                yield file.schema_arrow, file.iter_batches(_BATCH_ROWS, columns=needed, use_threads=False)
            elif is_arrow_stream(path):
                batches = pa.ipc.open_stream(stream)
                yield batches.schema, iter(batches)
            else:
                file = pa.ipc.open_file(stream)
                yield file.schema, map(file.get_batch, range(file.num_record_batches))
        except pa.ArrowException as error:
            raise UserError(f"{path} cannot be read as {kind.title()}: {error}") from None


def is_arrow_stream(path: str) -> bool:
    """Hugging Face writes Arrow's stream format, and Feather its file format."""
    return first_bytes(path, 6) != b"ARROW1"


def _values(path: str, first: int, column: "pa.Array") -> list[Any]:
    """A column's cells, the first of which is in row `first`."""
    cells = column.to_pylist()
    if column.nbytes > MAX_RECORD_CHARACTERS:
        for number, cell in enumerate(cells, first):
            if len(str(cell)) > MAX_RECORD_CHARACTERS:
                raise record_too_large(f"{path}, row {number}")
    return cells
