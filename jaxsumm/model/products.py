"""A dense layer's matrix product, in the forms that XLA runs fastest on a CPU."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsumm.platforms import tuning


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def product(
    inputs: Float[Array, "rows n"], matrix: Float[Array, "_ _"], dtype: str, axis: int = 0
) -> Float[Array, "rows m"]:
    """`inputs @ matrix`, or with `axis=1` its transpose. Factors have `dtype`, and the result is float32.

    A CPU's bfloat16 instructions serve only that mix of types. So the gradients are written out, to have it too.
    """
    factors = inputs.astype(dtype), matrix.astype(dtype)
    return jax.lax.dot_general(*factors, (((1,), (axis,)), ((), ())), preferred_element_type=jnp.float32)


def on_rows(layer: Callable[[Array], Array], inputs: Float[Array, "*rows n"]) -> Float[Array, "*rows m"]:
    """With more axes than two, XLA transposes the gradient of a dense layer, which takes a CPU three times as long."""
    return layer(inputs.reshape(-1, inputs.shape[-1])).reshape(*inputs.shape[:-1], -1)


def transposed(matrix: Float[Array, "rows columns"]) -> Float[Array, "columns rows"]:
    """XLA folds a plain transposition into the product that follows, for which a CPU then has no fast kernel."""
    if not tuning().cpu_kernels:
        return matrix.T
    rows, columns = matrix.shape
    return matrix.reshape(math.gcd(rows, 2), -1, columns).transpose(2, 0, 1).reshape(columns, rows)


def _forward(inputs: Array, matrix: Array, dtype: str, axis: int) -> tuple[Array, tuple[Array, Array]]:
    return product(inputs, matrix, dtype, axis), (inputs.astype(dtype), matrix)


def _backward(dtype: str, axis: int, saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    inputs, matrix = saved
    for_matrix = product(transposed(inputs), gradient, dtype).astype(matrix.dtype)
    return product(gradient, matrix, dtype, 1 - axis), transposed(for_matrix) if axis else for_matrix


product.defvjp(_forward, _backward)
