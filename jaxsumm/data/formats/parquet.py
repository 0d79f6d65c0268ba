"""Parquet, a batch of rows at a time."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from jaxsumm.data.formats.columns import Column, find_columns
from jaxsumm.data.formats.opening import MAX_RECORD_CHARACTERS, first_bytes, open_bytes, record_too_large
from jaxsumm.errors import UserError

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

_BATCH_ROWS = 512


def read_schema(path: str) -> "pa.Schema":
    with _open(path) as file:
        return file.schema_arrow


def read_batches(path: str, names: Sequence[str] | None = None) -> Iterator[tuple[int, "pa.RecordBatch"]]:
    """Each batch with the number of its first row."""
    with _open(path) as file:
        number = 1
        for batch in file.iter_batches(_BATCH_ROWS, columns=names, use_threads=False):
            yield number, batch
            number += len(batch)


def read_cells(path: str, columns: Sequence[Column]) -> Iterator[tuple[int, Sequence[Any]]]:
    header = read_schema(path).names
    names = [header[index] for index in find_columns(path, header, columns)]
    for first, batch in read_batches(path, list(dict.fromkeys(names))):
        yield from enumerate(zip(*(values(path, first, batch[name]) for name in names), strict=True), first)


def values(path: str, first: int, column: "pa.Array") -> list[Any]:
    """A column's cells, the first of which is in row `first`."""
    cells = column.to_pylist()
    if column.nbytes > MAX_RECORD_CHARACTERS:
        for number, cell in enumerate(cells, first):
            if len(str(cell)) > MAX_RECORD_CHARACTERS:
                raise record_too_large(f"{path}, row {number}")
    return cells


@contextmanager
def _open(path: str) -> Iterator["pq.ParquetFile"]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    # pandas users name a file `.parquet.gz` when only its pages are compressed.
    gzipped = path.lower().endswith(".gz") and first_bytes(path, 4, decompress=False) != b"PAR1"
    with open_bytes(path, gzipped) as stream, ExitStack() as stack:
        if gzipped:  # Parquet is read out of order, and gzip cannot seek.
            unpacked = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, unpacked)
            stream = unpacked
        try:
            yield pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        except pa.ArrowException as error:
            raise UserError(f"{path} cannot be read as Parquet: {error}") from None
