"""Spare a CPU the products of padding and of ended hypotheses."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxsumm.interfaces import PAD, Params
from jaxsumm.platforms import largest_of_batch, tuning

_KERNEL_ROWS = 16  # A product is fastest on whole vector registers.
_MOST_SIZES = 16
_NARROWEST = 128  # Narrower rows save less time than they take to compile.


class LiveRows(NamedTuple):
    order: Int[Array, " rows"]  # The live rows first.
    places: Int[Array, " rows"]  # Where each row stands in that order.
    live: Int[Array, ""]

    @classmethod
    def of(cls, mask: Bool[Array, "*rows"]) -> "LiveRows":
        order = jnp.argsort(~mask.ravel(), stable=True)
        return cls(order, jnp.argsort(order), largest_of_batch(mask.sum()))

    def apply(self, function: Callable[..., Array], *inputs: Float[Array, "rows _"]) -> Float[Array, "rows m"]:
        """`function` of each live row, compiled for a few numbers of rows. The others get finite values."""
        if inputs[0].shape[1] < _NARROWEST or not tuning().cpu_kernels:
            return function(*inputs)
        rows = len(self.order)
        stride = _KERNEL_ROWS * -(-rows // (_KERNEL_ROWS * _MOST_SIZES))

        def of_first(count: int, *inputs: Array) -> Array:
            live = (jnp.take(each, self.order[:count], 0, mode="clip") for each in inputs)
            return jnp.take(function(*live), self.places, 0, mode="clip")

        sizes: Any = [*(partial(of_first, count) for count in range(stride, rows, stride)), function]
        return jax.lax.switch((self.live - 1) // stride, sizes, *inputs)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def skipping_padding(function: Callable[..., Any], params: Params, ids: Int[Array, "batch source"]) -> Any:
    """`function(params, ids, live rows)`. Under a gradient it gets None, or it would keep values for every size."""
    return function(params, ids, LiveRows.of(ids != PAD))


@skipping_padding.defjvp
def _with_padding(function: Callable[..., Any], values: tuple[Params, Array], tangents: tuple[Params, Any]) -> Any:
    return jax.jvp(lambda params: function(params, values[1], None), values[:1], tangents[:1])
