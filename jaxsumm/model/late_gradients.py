"""A scan that forms each weight's gradient once, after the loop. It computes what `lax.scan` does, only faster.

Plain autodiff adds a thin outer product to the whole weight's gradient at every step, which memory bandwidth makes
slow. Here the forward loop writes down each product's input and the backward loop its output's gradient, one page a
step; one large product over the whole ledger then gives the weight's gradient. The pages travel as the "gradient" of
dummy inputs.

Every product gets a ledger of its own, for the very array that it multiplies by. One that cannot have a ledger, such
as a product inside an inner loop, is left to autodiff. So nothing that a step does can make the gradient wrong.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import get_opaque_trace_state
from jax.typing import DTypeLike
from jaxtyping import Array

from jaxsumm.platforms import scan

# `multiply(x, kernel, bias, dtype)` is `x @ kernel + bias`, all cast to `dtype`. The bias may be None.
Multiply = Callable[[Array, Array, Array | None, DTypeLike], Array]
_Layer = tuple[Array, Array | None]


def scan_with_late_gradients(
    step: Callable[[Multiply, Any, Any], tuple[Any, Any]], weights: Any, start: Any, inputs: Any
) -> tuple[Any, Any]:
    """`lax.scan` of `step(multiply, carry, input)`. Products by the arrays of `weights` are the fast ones."""
    steps, known = len(jax.tree.leaves(inputs)[0]), {id(weight) for weight in [*jax.tree.leaves(weights), None]}

    def step_with(fast: Multiply, carry: Any, inputs: Any) -> tuple[Any, Any]:
        level = get_opaque_trace_state()

        def multiply(x: Array, kernel: Array, bias: Array | None, dtype: DTypeLike) -> Array:
            is_direct = {id(kernel), id(bias)} <= known and get_opaque_trace_state() == level
            return (fast if is_direct else _plain)(x, kernel, bias, dtype)

        return step(multiply, carry, inputs)

    products: list[tuple[tuple[int, ...], _Layer, DTypeLike]] = []

    def note(x: Array, kernel: Array, bias: Array | None, dtype: DTypeLike) -> Array:
        products.append((x.shape[:-1], (kernel, bias), dtype))
        return _plain(x, kernel, bias, dtype)

    jax.eval_shape(lambda carry, inputs: step_with(note, carry, jax.tree.map(lambda x: x[0], inputs)), start, inputs)
    layers = [jax.tree.map(partial(jnp.asarray, dtype=dtype), layer) for _, layer, dtype in products]
    ledgers = [_ledger(layer, (steps, *rows)) for layer, (rows, _, _) in zip(layers, products, strict=True)]
    # Transposed outside the backward loop. With `stop_gradient` here, second derivatives would be wrong.
    fixed = [(layer, layer[0].mT) for layer in layers]

    def body(carry: Any, inputs_and_pages: tuple[Any, list[Array]]) -> tuple[Any, Any]:
        turns, factors = zip(products, fixed, inputs_and_pages[1], strict=True), []

        def with_ledger(x: Array, kernel: Array, bias: Array | None, dtype: DTypeLike) -> Array:
            (_, noted, _), both_ways, page = next(turns)
            assert kernel is noted[0], "a step must make the same products each time it is traced"
            x = x.astype(dtype)
            factors.append(_noted(x))
            return _multiply(x, *both_ways, page)

        carry, outputs = step_with(with_ledger, carry, inputs_and_pages[0])
        return carry, (outputs, factors)

    pages = [for_gradients for _, for_gradients in ledgers]
    carry, (outputs, factors) = scan(body, start, (inputs, pages))
    return _entered((carry, outputs), [for_factors for for_factors, _ in ledgers], factors)


def dense_layers_using(multiply: Multiply) -> AbstractContextManager[None]:
    """Inside this block, each plain `nn.Dense` takes its product from `multiply`."""

    def intercept(method: Callable[..., Any], args: Any, kwargs: Any, call: nn.module.InterceptorContext) -> Any:
        layer = call.module
        is_dense = type(layer) is nn.Dense and call.method_name == "__call__" and len(args) == 1
        if not is_dense or layer.precision or layer.dot_general or layer.dot_general_cls:
            return method(*args, **kwargs)
        kernel: Any = layer.get_variable("params", "kernel")
        bias: Any = layer.get_variable("params", "bias")
        return multiply(args[0], kernel, bias, layer.dtype or jnp.result_type(args[0], kernel))

    return nn.intercept_methods(intercept)


def _plain(x: Array, kernel: Array, bias: Array | None, dtype: DTypeLike) -> Array:
    product = x.astype(dtype) @ kernel.astype(dtype)
    return product if bias is None else product + jnp.broadcast_to(bias.astype(dtype), product.shape)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def _ledger(layer: _Layer, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Blank pages for a product's inputs, and for its outputs' gradients."""
    inputs, outputs = layer[0].shape[-2:]
    return jnp.zeros((*shape, inputs), layer[0].dtype), jnp.zeros((*shape, outputs), layer[0].dtype)


@jax.named_scope("late gradients")
def _ledger_backward(shape: tuple[int, ...], layer: _Layer, ledger: tuple[Array, Array]) -> tuple[_Layer]:
    kernel, bias = layer
    stack = kernel.shape[:-2]  # Kernels that are stacked have inputs that are stacked alike.
    inputs, gradients = (jnp.moveaxis(pages, 0, len(stack)).reshape(*stack, -1, pages.shape[-1]) for pages in ledger)
    for_bias = None if bias is None else gradients.sum(-2, dtype=jnp.float32).astype(bias.dtype)
    # For a single output, XLA would write the inputs' transposition out.
    return (((gradients.mT @ inputs).mT if kernel.shape[-1] == 1 else inputs.mT @ gradients, for_bias),)


_ledger.defvjp(lambda layer, shape: (_ledger.fun(layer, shape), layer), _ledger_backward)


@jax.custom_vjp
def _multiply(x: Array, layer: _Layer, transposed: Array, page: Array) -> Array:
    return _plain(x, layer[0], layer[1], x.dtype)


_multiply.defvjp(
    lambda x, layer, transposed, page: (_multiply.fun(x, layer, transposed, page), transposed),
    lambda transposed, gradient: (gradient @ transposed, None, None, gradient),
)


@jax.custom_vjp
def _entered(results: Any, pages: list[Array], factors: list[Array]) -> Any:
    """`results`, whose gradient writes `factors` on their pages."""
    return results


_entered.defvjp(lambda results, _, factors: (results, factors), lambda factors, gradients: (gradients, factors, None))


@jax.custom_jvp
def _noted(x: Array) -> Any:
    """Like `stop_gradient`, but the gradient that is made from it has the right derivative."""
    return x


_noted.defjvp(lambda values, tangents: (values[0], SymbolicZero(jax.typeof(values[0]))), symbolic_zeros=True)
