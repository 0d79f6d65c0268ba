"""Estimate what a step needs, and turn running out of memory into a message that names the setting to change."""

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
FOR_WEIGHTS = (
    "The weights and their optimiser take most of it: lower model.embedding_size, model.encoder_size, "
    "model.decoder_size, model.members or data.vocab_size. For a T5, set model.lora_rank=8 and precision=bfloat16, "
    "or choose a smaller model.pretrained"
)
FOR_DECODING = "Lower decode.batch_size"

_OUT_OF_MEMORY = re.compile("RESOURCE_EXHAUSTED|out of memory", re.IGNORECASE)
# For each number of a decoder's output, a step holds fewer bytes than this. Pretrained models come nearest.
_MOST_BYTES_A_FEATURE = 4000
_SOURCE_SHARE = 0.25  # Of that, for a source's position, which is not projected onto the vocabulary.
_MOST_BYTES_A_PARAMETER = 28  # In float32: itself, its first value, two moments, two gradients and an update.


@contextmanager
def advice(remedy: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
            raise UserError(f"out of memory. {remedy}") from error
        raise


def step_bytes(features: int, source_width: int, target_width: int) -> float:
    """More than a training step holds, if its rows together have `features` numbers at each position."""
    return features * (source_width * _SOURCE_SHARE + target_width) * _MOST_BYTES_A_FEATURE


def state_bytes(parameters: int) -> int:
    return parameters * _MOST_BYTES_A_PARAMETER


def bytes_of(arrays: Any) -> int:
    """Of a tree of arrays, or of their shapes."""
    import jax

    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(arrays))


def needed_by(compiled: Any) -> int:
    sizes = compiled.memory_analysis()
    kept = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return kept + sizes.temp_size_in_bytes


def require_room(needed: float, work: str, remedy: str) -> None:
    if needed > (available := device_bytes()):
        raise UserError(f"{work} can need {needed / 1e9:,.1f} GB, and a device has {available / 1e9:,.1f}. {remedy}")


def device_bytes() -> float:
    import jax

    if stats := jax.local_devices()[0].memory_stats():
        return stats["bytes_limit"]
    if os.name != "posix":
        return float("inf")
    import resource

    limits = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(limit for limit in limits if limit > 0) / jax.local_device_count()
