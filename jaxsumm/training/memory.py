"""Turn running out of memory into the key to change."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jaxsumm.errors import UserError

FOR_TRAINING = (
    "Raise micro_batches, which splits each batch and changes nothing but rounding; "
    "or start a new run with a lower batch_size"
)
FOR_DECODING = "Lower decode.batch_size"

_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|out of memory", re.IGNORECASE)
# For each number of a decoder's output, a step holds fewer bytes than this. Pretrained models come nearest.
_MOST_BYTES_A_FEATURE = 4000


@contextmanager
def advice(remedy: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
            raise UserError(f"out of memory. {remedy}") from error
        raise


def might_not_fit(features: int) -> bool:
    """A quick guess that errs towards yes, to save compiling where memory is plenty."""
    return features * _MOST_BYTES_A_FEATURE > _device_bytes()


def require_room(lowered: Any, work: str, remedy: str) -> None:
    """Ask the compiler what a program needs."""
    needs = lowered.compile().memory_analysis()
    if needs and (needed := needs.temp_size_in_bytes + needs.argument_size_in_bytes) > (available := _device_bytes()):
        raise UserError(f"{work} can need {needed / 1e9:,.1f} GB, and a device has {available / 1e9:,.1f}. {remedy}")


def _device_bytes() -> float:
    import jax

    if stats := jax.local_devices()[0].memory_stats():
        return stats["bytes_limit"]
    if os.name != "posix":
        return float("inf")
    import resource

    limits = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(limit for limit in limits if limit > 0) / jax.local_device_count()
