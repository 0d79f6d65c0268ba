"""The choices that differ between a CPU and an accelerator. None changes a result by more than rounding.

A CPU is bound by arithmetic and by its caches. An accelerator is bound by the number of kernels that it launches, and
waits for the host at every branch.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax


class Tuning(NamedTuple):
    unroll: int  # The most positions in one turn of a loop. Compile time grows with it.
    batches: bool  # Like pieces of work, such as an ensemble's members, run as one, and not in turn.
    cpu_kernels: bool  # Skip ended rows, and lay products out as a CPU's kernels want them.


CPU = Tuning(unroll=1, batches=False, cpu_kernels=True)
ACCELERATOR = Tuning(unroll=8, batches=True, cpu_kernels=False)

_chosen = jax.make_user_context()  # JAX traces a function again when this changes.


def tuning() -> Tuning:
    return _chosen.value or (CPU if jax.default_backend() == "cpu" else ACCELERATOR)


def tuned_as(chosen: Tuning) -> AbstractContextManager[None]:
    """Inside this block, programs are traced as for another platform."""
    return _chosen(chosen)


def map_over(function: Callable[[Any], Any], stacked: Any) -> Any:
    """`function` of each entry along the first axis of a tree's arrays."""
    return jax.vmap(function)(stacked) if tuning().batches else jax.lax.map(function, stacked)
