"""A scan that forms each weight's gradient once, after the loop.

Plain autodiff adds a thin outer product to the whole weight's gradient at every step, which memory bandwidth makes
slow. Here the backward loop only writes down each product's input and output gradient, one page a step; one large
product over the whole ledger then gives the weight's gradient. The pages travel as the "gradient" of dummy inputs.
"""

from collections.abc import Callable, Container
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

# `multiply(name, x)` is `x @ kernels[name]`. A step must call it exactly once for each name.
Multiply = Callable[[str, Array], Array]
_Pages = tuple[Array, Array]


def scan_with_late_gradients(
    step: Callable[[Multiply, Any, Any], tuple[Any, Any]],
    kernels: dict[str, Float[Array, "_ _"]],
    rows: tuple[int, ...],
    start: Any,
    inputs: Any,
) -> tuple[Any, Any]:
    """`lax.scan` of `step(multiply, carry, input)`. `rows` is the shape of each `x` without its last axis."""
    steps = len(jax.tree.leaves(inputs)[0])
    ledgers = {name: _ledger(kernel, (steps, *rows)) for name, kernel in kernels.items()}
    # Transposing here keeps it out of the backward loop.
    fixed = {name: jax.lax.stop_gradient((kernel, kernel.T)) for name, kernel in kernels.items()}

    def body(carry: Any, inputs_and_pages: tuple[Any, dict[str, _Pages]]) -> tuple[Any, Any]:
        inputs, pages = inputs_and_pages
        return step(lambda name, x: _multiply(x.astype(kernels[name].dtype), *fixed[name], pages[name]), carry, inputs)

    return jax.lax.scan(body, start, (inputs, ledgers))


def dense_layers_using(multiply: Multiply, names: Container[str]) -> AbstractContextManager[None]:
    """Inside this block, each `nn.Dense` with one of these names takes its product from `multiply`."""

    def intercept(method: Callable[..., Any], args: Any, kwargs: Any, call: nn.module.InterceptorContext) -> Any:
        layer = call.module
        if not (isinstance(layer, nn.Dense) and call.method_name == "__call__" and layer.name in names):
            return method(*args, **kwargs)
        product = multiply(str(layer.name), args[0])
        bias: Array | None = layer.get_variable("params", "bias")
        return product if bias is None else product + jnp.broadcast_to(bias.astype(product.dtype), product.shape)

    return nn.intercept_methods(intercept)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def _ledger(kernel: Array, shape: tuple[int, ...]) -> _Pages:
    return jnp.zeros((*shape, kernel.shape[0]), kernel.dtype), jnp.zeros((*shape, kernel.shape[1]), kernel.dtype)


def _ledger_backward(shape: tuple[int, ...], _: None, ledger: _Pages) -> tuple[Array]:
    inputs, output_gradients = (pages.reshape(-1, pages.shape[-1]) for pages in ledger)
    return (inputs.T @ output_gradients,)


_ledger.defvjp(lambda kernel, shape: (_ledger(kernel, shape), None), _ledger_backward)


@jax.custom_vjp
def _multiply(x: Array, kernel: Array, transposed: Array, page: _Pages) -> Array:
    return x @ kernel


def _multiply_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, None, None, _Pages]:
    x, transposed = saved
    return gradient @ transposed, None, None, (x, gradient)


_multiply.defvjp(lambda x, kernel, transposed, _: (x @ kernel, (x, transposed)), _multiply_backward)
