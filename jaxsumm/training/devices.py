"""Spread a step over all devices. This is the only module that knows about `pmap`.

The global batch is cut into shards: one for each micro-batch of each device. A step sees its own device's shards
along a leading axis.
"""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int

from jaxsumm.errors import UserError
from jaxsumm.terminal import say

_AXIS = "devices"
_NVIDIA_FILES = ("/dev/nvidia0", "/dev/nvidiactl")
_INSTALL_CUDA = 'python -m pip install --upgrade "jax[cuda13]" (or "jax[cuda12]" for a driver older than 580)'

Metrics = dict[str, Float[Array, ""]]


def describe() -> str:
    kinds = Counter(device.device_kind for device in jax.devices())
    processes = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    return ", ".join(f"{count} x {kind}" for kind, count in kinds.items()) + processes


def announce() -> None:
    say(f"Training on {describe()}")
    if advice := unused_gpu_advice():
        say(advice)


def require_usable() -> None:
    try:
        jax.devices()
    except RuntimeError as error:
        remedy = f". For an NVIDIA GPU, run: {_INSTALL_CUDA}" if _has_nvidia_gpu() else ""
        raise UserError(f"JAX cannot start its devices: {error}{remedy}") from None


def unused_gpu_advice() -> str | None:
    chose_cpu = os.environ.get("JAX_PLATFORMS") == "cpu" or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if jax.default_backend() == "cpu" and not chose_cpu and _has_nvidia_gpu():
        return f"This machine has an NVIDIA GPU that JAX cannot use. To train on it, run: {_INSTALL_CUDA}"
    return None


def shard_count(micro_batches: int) -> int:
    return jax.device_count() * micro_batches


def local_rows(shard_rows: int, micro_batches: int) -> Int[np.ndarray, "devices micro rows"]:
    """The global rows that this process loads."""
    rows = np.arange(shard_count(micro_batches) * shard_rows, dtype=np.int32)
    return rows.reshape(jax.process_count(), jax.local_device_count(), micro_batches, shard_rows)[jax.process_index()]


def parallel_update(step: Callable[..., Any]) -> Any:
    """Compile `step(state, scalars, shards, capacity) -> state, metrics`. The old state's memory is reused."""
    return jax.pmap(step, _AXIS, in_axes=(None, None, 0), out_axes=None, static_broadcasted_argnums=3, donate_argnums=0)


def parallel_forward(step: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `step(weights, scalars, shards) -> results for each shard, results that all devices share`."""
    return jax.pmap(step, _AXIS, in_axes=(None, None, 0), out_axes=(0, None))


def split_rows(function: Callable[..., Any], static: tuple[Any, ...], weights: Any, *rows: Any) -> Any:
    """`function(*static, weights, *rows)`, with the rows split among this host's devices, which do not communicate.

    `function` is compiled already, and `weights` are replicated. Rows are padded with zeros to divide evenly.
    """
    if jax.local_device_count() == 1:  # The same program as outside training.
        return function(*static, on_one_device(weights), *rows)
    return _split_rows(function, static, weights, rows)


@partial(jax.jit, static_argnums=(0, 1))
def _split_rows(function: Callable[..., Any], static: tuple[Any, ...], weights: Any, rows: Any) -> Any:
    def filled(array: Array) -> Array:
        return jnp.pad(array, [(0, -len(array) % jax.local_device_count())] + [(0, 0)] * (array.ndim - 1))

    def own(weights: Any, rows: Any) -> Any:
        return function(*static, weights, *rows)

    mesh, whole, by_rows = mesh_of(jax.local_devices()), PartitionSpec(), PartitionSpec(_AXIS)
    split = jax.shard_map(own, mesh=mesh, in_specs=(whole, by_rows), out_specs=by_rows, check_vma=False)
    return split(weights, jax.tree.map(filled, rows))


def lower_alone(step: Callable[..., Any], *arguments: Any, mesh: Mesh | None = None, donate: bool = False) -> Any:
    """One device's part of a step, from the shapes of its arguments. No other process takes part.

    `mesh` has this process's devices by default. It may have devices that do not exist.
    """
    mesh, whole = mesh or mesh_of(jax.local_devices()), PartitionSpec()
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), arguments)
    alone = jax.shard_map(step, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)
    jitted = jax.jit(alone, in_shardings=NamedSharding(mesh, whole), donate_argnums=(0,) if donate else ())
    return jitted.lower(*shapes)


def mesh_of(chosen: Sequence[Any]) -> Mesh:
    return Mesh(np.array(chosen), (_AXIS,))


def max_over_hosts(numbers: Int[np.ndarray, " count"]) -> Int[Array, " count"]:
    """Dispatched like a step: the host waits only when it reads the result."""
    return _max_over_devices(np.tile(numbers, (jax.local_device_count(), 1)))


_max_over_devices = jax.pmap(lambda numbers: jax.lax.pmax(numbers, _AXIS), _AXIS, out_axes=None)


def replicate(tree: Any) -> Any:
    """Copy arrays to every device as a step leaves them, so that the first step needs no program of its own."""
    return jax.device_put(tree, NamedSharding(mesh_of(jax.local_devices()), PartitionSpec()))


def on_one_device(tree: Any) -> Any:
    return jax.tree.map(lambda array: array.addressable_data(0), tree)


def total(values: Any) -> Any:
    """Each array summed over all of its axes and all devices."""
    return jax.lax.psum(jax.tree.map(jnp.sum, values), _AXIS)


def largest(values: Array) -> Array:
    return jax.lax.pmax(values.max(), _AXIS)


def for_each_shard(function: Callable[[Any], Any], shards: Any) -> Any:
    if _count(shards) == 1:
        return jax.tree.map(lambda result: result[None], function(_first(shards)))
    return jax.lax.map(function, shards)


def sum_over_shards(function: Callable[[Any], Any], shards: Any) -> Any:
    """Add up `function(shard)` over this device's micro-batches, and then over the devices with one `psum`."""
    if _count(shards) == 1:
        return _sum_over_devices(function(_first(shards)))
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, _first(shards)))
    sums, _ = jax.lax.scan(lambda sums, shard: (jax.tree.map(jnp.add, sums, function(shard)), None), zeros, shards)
    return _sum_over_devices(sums)


@jax.named_scope("sum over devices")
def _sum_over_devices(tree: Any) -> Any:
    return tree if jax.lax.axis_size(_AXIS) == 1 else jax.lax.psum(tree, _AXIS)  # Even alone, `psum` copies.


def _has_nvidia_gpu() -> bool:
    return any(Path(name).exists() for name in _NVIDIA_FILES)


def _count(shards: Any) -> int:
    return len(jax.tree.leaves(shards)[0])


def _first(shards: Any) -> Any:
    return jax.tree.map(lambda array: array[0], shards)
