"""A scan that forms each weight's gradient once, after the loop. It computes what `lax.scan` does, only faster.

Plain autodiff adds a thin outer product to the whole weight's gradient at every step, which memory bandwidth makes
slow. Here the backward loop only writes down each product's input and output gradient, one page a step; one large
product over the whole ledger then gives the weight's gradient. The pages travel as the "gradient" of dummy inputs.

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
from jax.extend.core import get_opaque_trace_state
from jax.typing import DTypeLike
from jaxtyping import Array

# `multiply(x, kernel, dtype)` is `x @ kernel`, with both cast to `dtype`.
Multiply = Callable[[Array, Array, DTypeLike], Array]
_Pages = tuple[Array, Array]


def scan_with_late_gradients(
    step: Callable[[Multiply, Any, Any], tuple[Any, Any]], weights: Any, start: Any, inputs: Any
) -> tuple[Any, Any]:
    """`lax.scan` of `step(multiply, carry, input)`. Products by the arrays of `weights` are the fast ones."""
    steps, known = len(jax.tree.leaves(inputs)[0]), {id(weight) for weight in jax.tree.leaves(weights)}

    def step_with(fast: Multiply, carry: Any, inputs: Any) -> tuple[Any, Any]:
        level = get_opaque_trace_state()

        def multiply(x: Array, kernel: Array, dtype: DTypeLike) -> Array:
            is_direct = id(kernel) in known and get_opaque_trace_state() == level
            return (fast if is_direct else _plain)(x, kernel, dtype)

        return step(multiply, carry, inputs)

    products: list[tuple[tuple[int, ...], Array, DTypeLike]] = []

    def note(x: Array, kernel: Array, dtype: DTypeLike) -> Array:
        products.append((x.shape[:-1], kernel, dtype))
        return _plain(x, kernel, dtype)

    jax.eval_shape(lambda carry, inputs: step_with(note, carry, jax.tree.map(lambda x: x[0], inputs)), start, inputs)
    kernels = [jnp.asarray(kernel, dtype) for _, kernel, dtype in products]
    ledgers = [_ledger(kernel, (steps, *rows)) for kernel, (rows, _, _) in zip(kernels, products, strict=True)]
    # Transposed outside the backward loop. With `stop_gradient` here, second derivatives would be wrong.
    fixed = [(kernel, kernel.T) for kernel in kernels]

    def body(carry: Any, inputs_and_pages: tuple[Any, list[_Pages]]) -> tuple[Any, Any]:
        turns = zip(products, fixed, inputs_and_pages[1], strict=True)

        def with_ledger(x: Array, kernel: Array, dtype: DTypeLike) -> Array:
            (_, noted, _), both_ways, pages = next(turns)
            assert kernel is noted, "a step must make the same products each time it is traced"
            return _multiply(x.astype(dtype), *both_ways, pages)

        return step_with(with_ledger, carry, inputs_and_pages[0])

    return jax.lax.scan(body, start, (inputs, ledgers))


def dense_layers_using(multiply: Multiply) -> AbstractContextManager[None]:
    """Inside this block, each plain `nn.Dense` takes its product from `multiply`."""

    def intercept(method: Callable[..., Any], args: Any, kwargs: Any, call: nn.module.InterceptorContext) -> Any:
        layer = call.module
        is_dense = type(layer) is nn.Dense and call.method_name == "__call__" and len(args) == 1
        if not is_dense or layer.precision or layer.dot_general or layer.dot_general_cls:
            return method(*args, **kwargs)
        kernel: Any = layer.get_variable("params", "kernel")
        bias: Any = layer.get_variable("params", "bias")
        product = multiply(args[0], kernel, layer.dtype or jnp.result_type(args[0], kernel))
        return product if bias is None else product + jnp.broadcast_to(bias.astype(product.dtype), product.shape)

    return nn.intercept_methods(intercept)


def _plain(x: Array, kernel: Array, dtype: DTypeLike) -> Array:
    return x.astype(dtype) @ kernel.astype(dtype)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def _ledger(kernel: Array, shape: tuple[int, ...]) -> _Pages:
    return jnp.zeros((*shape, kernel.shape[0]), kernel.dtype), jnp.zeros((*shape, kernel.shape[1]), kernel.dtype)


def _ledger_backward(shape: tuple[int, ...], _: None, ledger: _Pages) -> tuple[Array]:
    inputs, output_gradients = (pages.reshape(-1, pages.shape[-1]) for pages in ledger)
    return (inputs.T @ output_gradients,)


_ledger.defvjp(lambda kernel, shape: (_ledger.fun(kernel, shape), None), _ledger_backward)


@jax.custom_vjp
def _multiply(x: Array, kernel: Array, transposed: Array, page: _Pages) -> Array:
    return x @ kernel


def _multiply_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, None, None, _Pages]:
    x, transposed = saved
    return gradient @ transposed, None, None, (x, gradient)


_multiply.defvjp(lambda x, kernel, transposed, _: (x @ kernel, (x, transposed)), _multiply_backward)
