"""The choices that differ between a CPU and an accelerator. None changes a result by more than rounding.

A CPU is bound by arithmetic and by its caches. An accelerator is bound by the number of kernels that it launches, and
waits for the host at every branch.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped


class Tuning(NamedTuple):
    unroll: int  # How many positions one iteration of a long scan handles. Compile time grows with it.
    exit_check_every: int  # How many positions a rollout decodes before it checks whether all outputs have ended.
    batches: bool  # Whether similar computations, such as an ensemble's members, run under `vmap` or in a loop.
    cpu_kernels: bool  # Whether to skip the rows that have ended, and to lay matmuls out for a CPU's kernels.
    shares_cores: bool  # Whether the device uses the host's own cores. If so, little work is queued at once.


CPU = Tuning(unroll=1, exit_check_every=1, batches=False, cpu_kernels=True, shares_cores=True)
ACCELERATOR = Tuning(unroll=8, exit_check_every=4, batches=True, cpu_kernels=False, shares_cores=False)

_chosen = jax.make_user_context()  # JAX traces a function again when this changes.


def tuning() -> Tuning:
    return _chosen.value or (CPU if jax.default_backend() == "cpu" else ACCELERATOR)


def tuned_as(chosen: Tuning) -> AbstractContextManager[None]:
    """Inside this block, programs are traced as for another platform."""
    return _chosen(chosen)


def scan(step: Callable[[Any, Any], tuple[Any, Any]], start: Any, inputs: Any) -> tuple[Any, Any]:
    """`lax.scan`, unrolled as far as suits the platform."""
    length, most = len(jax.tree.leaves(inputs)[0]), tuning().unroll
    # Leftover positions are compiled separately, so this picks an amount of unrolling that leaves few.
    unroll = max(length, 1) if length < 2 * most else length // math.ceil(length / most)
    return jax.lax.scan(lambda carry, x: step(unfused(carry), x), start, inputs, unroll=unroll)


def unfused(values: Any) -> Any:
    """In an unrolled loop, XLA can spend many minutes deciding what to fuse. This stops fusion across `values`."""
    return jax.lax.optimization_barrier(values) if tuning().unroll > 1 else values


def map_over(function: Callable[[Any], Any], stacked: Any) -> Any:
    """`function` of each entry along the first axis of a tree's arrays."""
    return jax.vmap(function)(stacked) if tuning().batches else jax.lax.map(function, stacked)


def running_sums(values: Float[Array, "*rows n"]) -> Float[Array, "*rows n"]:
    """`cumsum` for short rows. On an accelerator, a masked sum launches one kernel where `cumsum` launches two."""
    if not tuning().batches:
        return jnp.cumsum(values, axis=-1)
    return jnp.where(jnp.tri(values.shape[-1], dtype=bool), values[..., None, :], 0).sum(-1)


@jax.custom_batching.custom_vmap
def largest_of_batch(count: Shaped[Array, ""]) -> Shaped[Array, ""]:
    """`count`, or its maximum under `vmap`. Branching on a batched value would run every branch."""
    return count


largest_of_batch.def_vmap(lambda _, __, counts: (largest_of_batch(counts.max()), False))
