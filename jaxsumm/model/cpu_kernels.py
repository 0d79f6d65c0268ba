"""Ordinary operations, in the forms that XLA runs fastest on a CPU. You need not read this to follow the model.

Each docstring first says what the function computes, and then why it is not written in the obvious way.
`late_gradients.py` does the same for a whole scan.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxsumm.interfaces import Params
from jaxsumm.platforms import largest_of_batch, tuning, unfused

_ROW_MULTIPLE = 16  # A matmul is fastest when its rows fill whole vector registers.
_MAX_ROW_COUNTS = 16  # `on_live_rows` compiles its function for at most this many numbers of rows.
_MIN_WIDTH_TO_SKIP = 128  # Skipping narrower rows saves less time than it takes to compile.


def on_rows(layer: Callable[[Array], Array], inputs: Float[Array, "*rows n"]) -> Float[Array, "*rows m"]:
    """`layer(inputs)`, for a dense layer or a norm.

    With more than two axes, the layer's gradient takes a CPU three times as long.
    """
    return layer(inputs.reshape(-1, inputs.shape[-1])).reshape(*inputs.shape[:-1], -1)


def transposed(matrix: Float[Array, "rows columns"]) -> Float[Array, "columns rows"]:
    """`matrix.T`.

    XLA folds a plain transposition into the matmul that follows, for which a CPU then has no fast kernel.
    """
    if not tuning().cpu_kernels:
        return matrix.T
    rows, columns = matrix.shape
    return matrix.reshape(math.gcd(rows, 2), -1, columns).transpose(2, 0, 1).reshape(columns, rows)


class LiveRows(NamedTuple):
    """The rows whose results matter: those that are neither padding nor hypotheses that have ended."""

    order: Int[Array, " rows"]  # The indices of all rows, with the live ones first.
    inverse_order: Int[Array, " rows"]
    live_count: Int[Array, ""]


def live_rows(mask: Bool[Array, "*rows"]) -> LiveRows:
    order = jnp.argsort(~mask.ravel(), stable=True)
    return LiveRows(order, jnp.argsort(order), largest_of_batch(mask.sum()))


def on_live_rows(
    function: Callable[..., Array], live: LiveRows | None, *inputs: Float[Array, "rows _"]
) -> Float[Array, "rows m"]:
    """`function(*inputs)`, for a function that treats each row alone. A row that is not live may be left as zeros.

    A CPU skips those rows. Shapes must be static, so the function is compiled for several numbers of rows.
    """
    if live is None or inputs[0].shape[1] < _MIN_WIDTH_TO_SKIP or not tuning().cpu_kernels:
        return function(*inputs)
    rows = len(live.order)
    stride = _ROW_MULTIPLE * math.ceil(rows / (_ROW_MULTIPLE * _MAX_ROW_COUNTS))

    def on_first(count: int, *inputs: Array) -> Array:
        selected = (jnp.take(each, live.order[:count], 0, mode="clip") for each in inputs)
        return jnp.take(function(*selected), live.inverse_order, 0, fill_value=0)

    branches: Any = [*(partial(on_first, count) for count in range(stride, rows, stride)), function]
    return jax.lax.switch((live.live_count - 1) // stride, branches, *inputs)


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def matmul(
    inputs: Float[Array, "rows n"], matrix: Float[Array, "_ _"], dtype: str, axis: int = 0, live: LiveRows | None = None
) -> Float[Array, "rows m"]:
    """`inputs @ matrix`, or `inputs @ matrix.T` with `axis=1`. Both are cast to `dtype`, and the result is float32.

    A CPU's bfloat16 instructions serve only that mix of types, so the gradient is written by hand to use it too. It
    also skips the rows that are not `live`, where autodiff would store intermediate values for every number of rows.
    """
    inputs, matrix = inputs.astype(dtype), matrix.astype(dtype)
    axes = ((1,), (axis,)), ((), ())
    return on_live_rows(lambda rows: jax.lax.dot_general(rows, matrix, axes, None, jnp.float32), live, inputs)


def _matmul_forward(inputs: Array, matrix: Array, dtype: str, axis: int, live: LiveRows | None) -> tuple[Array, Any]:
    return matmul(inputs, matrix, dtype, axis, live), (inputs.astype(dtype), matrix, live)


def _matmul_backward(dtype: str, axis: int, saved: Any, gradient: Array) -> tuple[Array, Array, None]:
    inputs, matrix, live = saved
    left, right = (gradient, inputs) if axis else (inputs, gradient)
    if 4 * right.shape[1] < left.shape[1]:  # Transposing is slow, so it is done to the narrow side.
        matrix_gradient = transposed(matmul(transposed(right), left, dtype))
    else:
        matrix_gradient = matmul(transposed(left), right, dtype)
    return matmul(gradient, matrix, dtype, 1 - axis, live), matrix_gradient.astype(matrix.dtype), None


matmul.defvjp(_matmul_forward, _matmul_backward)


def times_table(inputs: Float[Array, "rows n"], table: Float[Array, "words n"]) -> Float[Array, "rows words"]:
    """`inputs @ table.T`, computed in the table's type.

    Autodiff's gradient for the table transposes the logits, which takes a CPU twice as long as `matmul`'s.
    """
    if tuning().cpu_kernels:
        return matmul(inputs, table, table.dtype.name, 1)
    return (inputs.astype(table.dtype) @ table.T).astype(jnp.float32)


def layer_of(stacked: Params, number: Int[Array, ""]) -> Params:
    """`weight[number]` of each weight, inside a loop over the layers.

    A CPU slices a bfloat16 array by way of float32, and XLA would convert the whole stack before the loop.
    """
    if stacked and tuning().cpu_kernels:
        stacked, number = jax.lax.optimization_barrier((stacked, number))
    return jax.tree.map(lambda weight: weight[number], stacked)


def sigmoid(logits: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`jax.nn.sigmoid`, through tanh, which XLA computes without an exponential."""
    return 0.5 * jnp.tanh(0.5 * logits) + 0.5


@jax.custom_jvp
def softmax(scores: Float[Array, "*rows source"]) -> Float[Array, "*rows source"]:
    """`jax.nn.softmax`, with a gradient that needs only the result, which the decoder's scan keeps anyway."""
    return unfused(jax.nn.softmax(scores))


@softmax.defjvp
def _softmax_jvp(scores: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    weights = softmax(*scores)
    return weights, weights * (tangents[0] - (weights * tangents[0]).sum(-1, keepdims=True))


@jax.custom_vjp
def additive_energies(
    keys: Float[Array, "batch source key"],
    query: Float[Array, "batch hyp key"],
    coverage: Float[Array, "batch hyp source"],
    v: Float[Array, " key"],
    w_c: Float[Array, " key"],
) -> Float[Array, "batch hyp source"]:
    """v · tanh(keys + query + w_c coverage), with a gradient that suits sources of 400 tokens.

    Autodiff would store the tanh at every decoder step, for each source position and key unit, and then sum over it
    in five separate passes. This recomputes the tanh, and takes the sums as matmuls.
    """
    return _activations(keys, query, coverage, w_c) @ v


def _activations(keys: Array, query: Array, coverage: Array, w_c: Array) -> Float[Array, "batch hyp source key"]:
    return jnp.tanh(keys[:, None].astype(jnp.float32) + query[:, :, None] + coverage[..., None] * w_c[None, None, None])


def _energies_backward(inputs: tuple[Array, ...], gradient: Float[Array, "batch hyp source"]) -> tuple[Array, ...]:
    keys, query, coverage, v, w_c = inputs
    activations = _activations(keys, query, coverage, w_c)
    slopes = (1 - activations**2) * v[None, None, None]
    over_source = jnp.stack([gradient, gradient * coverage], axis=2) @ slopes
    return (
        (gradient[..., None] * slopes).sum(1).astype(keys.dtype),
        over_source[:, :, 0].astype(query.dtype),
        gradient * (slopes @ w_c),
        (gradient[:, :, None] @ activations).sum((0, 1, 2)),
        over_source[:, :, 1].sum((0, 1)),
    )


additive_energies.defvjp(lambda *inputs: (additive_energies(*inputs), inputs), _energies_backward)
