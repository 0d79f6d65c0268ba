"""Turn running out of memory into the key to change."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from jaxsumm.errors import UserError

FOR_TRAINING = (
    "Raise micro_batches, which splits each batch and changes nothing but rounding; "
    "or start a new run with a lower batch_size"
)
FOR_DECODING = "Lower decode.batch_size"

_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|out of memory", re.IGNORECASE)


@contextmanager
def advice(remedy: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
            raise UserError(f"out of memory. {remedy}") from error
        raise
