"""A scan that computes each weight's gradient once, after the loop. It gives what `lax.scan` does, only faster.

For y = x W inside a scan, autodiff adds xᵀ dy to the gradient of W at every step. That reads and writes all of W's
gradient each time, so memory bandwidth limits it. Here the forward loop saves each step's x, and the backward loop each
step's dy. One large matmul over all steps then gives the gradient of W.

JAX has no way to pass values out of a backward loop, except as gradients. So each matmul gets two zeroed buffers that
the result does not depend on, and the saved x and dy come back as the "gradients" of those buffers.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float

from jaxsumm.platforms import scan

# The keys that lead from the root of a tree of weights to a layer: a dict with a "kernel", and perhaps a "bias".
LayerPath = tuple[str | int, ...]
# `matmul(path, x, dtype)` is `x @ kernel + bias` for the layer at `path`, with all three cast to `dtype`.
Matmul = Callable[[LayerPath, Array, DTypeLike], Array]


class StepDense(nn.Module):
    """`nn.Dense` for the step of a scan, with the same weights. It calls the scan's `matmul`, if it is given one."""

    features: int
    matmul: Matmul | None
    dtype: DTypeLike = jnp.float32
    use_bias: bool = True
    kernel_init: Callable[..., Array] = nn.linear.default_kernel_init
    bias_init: Callable[..., Array] = nn.initializers.zeros

    @nn.compact
    def __call__(self, inputs: Float[Array, "*rows inputs"]) -> Float[Array, "*rows features"]:
        if self.matmul is not None:
            return self.matmul(self.path, inputs, self.dtype)
        kernel = self.param("kernel", self.kernel_init, (inputs.shape[-1], self.features))
        bias = self.param("bias", self.bias_init, (self.features,)) if self.use_bias else None
        return _apply(_cast_layer(kernel, bias, self.dtype), inputs.astype(self.dtype))


class _Layer(NamedTuple):
    kernel: Float[Array, "*stack inputs outputs"]
    bias: Float[Array, " outputs"] | None


class _Call(NamedTuple):
    """One call that a step makes to `matmul`."""

    path: LayerPath
    rows: tuple[int, ...]
    dtype: DTypeLike


class _Buffers(NamedTuple):
    inputs: Float[Array, "steps *rows inputs"]
    output_gradients: Float[Array, "steps *rows outputs"]


def scan_with_late_gradients(
    step: Callable[[Matmul, Any, Any], tuple[Any, Any]], weights: Any, start: Any, inputs: Any
) -> tuple[Any, Any]:
    """`lax.scan` of `step(matmul, carry, input)`, where `matmul` applies the layers of `weights`.

    The step may use any weight without `matmul` too, and autodiff then handles that use. It must do so inside a loop
    or a JAX transformation of its own, where `matmul` cannot be called.
    """
    steps = len(jax.tree.leaves(inputs)[0])
    calls = _calls_of(step, weights, start, inputs)
    layers = [_layer_at(weights, call.path, call.dtype) for call in calls]
    buffers = [_zeroed_buffers(layer, (steps, *call.rows)) for layer, call in zip(layers, calls, strict=True)]
    # Transposed once, outside the backward loop. With `stop_gradient` here, second derivatives would be wrong.
    transposed = [layer.kernel.mT for layer in layers]

    def body(carry: Any, inputs_and_buffers: tuple[Any, list[Array]]) -> tuple[Any, Any]:
        step_inputs, gradient_buffers = inputs_and_buffers
        saved_inputs: list[Array] = []

        def matmul(path: LayerPath, x: Array, dtype: DTypeLike) -> Array:
            index = len(saved_inputs)
            assert path == calls[index].path, "a step must make the same calls each time it is traced"
            x = x.astype(dtype)
            saved_inputs.append(_detached(x))
            return _saving_output_gradient(x, layers[index], transposed[index], gradient_buffers[index])

        carry, outputs = step(matmul, carry, step_inputs)
        return carry, (outputs, saved_inputs)

    carry, (outputs, saved_inputs) = scan(body, start, (inputs, [each.output_gradients for each in buffers]))
    return _saving_inputs((carry, outputs), [each.inputs for each in buffers], saved_inputs)


def _calls_of(step: Callable[[Matmul, Any, Any], Any], weights: Any, start: Any, inputs: Any) -> list[_Call]:
    """The calls that one step makes to `matmul`, in order. This traces the step, and computes nothing."""
    calls = []

    def record(path: LayerPath, x: Array, dtype: DTypeLike) -> Array:
        calls.append(_Call(path, x.shape[:-1], dtype))
        return _apply(_layer_at(weights, path, dtype), x.astype(dtype))

    jax.eval_shape(lambda carry, inputs: step(record, carry, jax.tree.map(lambda x: x[0], inputs)), start, inputs)
    return calls


def _layer_at(weights: Any, path: LayerPath, dtype: DTypeLike) -> _Layer:
    layer = reduce(operator.getitem, path, weights)
    return _cast_layer(layer["kernel"], layer.get("bias"), dtype)


def _cast_layer(kernel: ArrayLike, bias: ArrayLike | None, dtype: DTypeLike) -> _Layer:
    return _Layer(jnp.asarray(kernel, dtype), None if bias is None else jnp.asarray(bias, dtype))


def _apply(layer: _Layer, x: Float[Array, "*rows inputs"]) -> Float[Array, "*rows outputs"]:
    y = x @ layer.kernel
    return y if layer.bias is None else y + jnp.broadcast_to(layer.bias, y.shape)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def _zeroed_buffers(layer: _Layer, shape: tuple[int, ...]) -> _Buffers:
    """The backward pass gets these buffers back filled in, and computes the layer's gradient from them."""
    inputs, outputs = layer.kernel.shape[-2:]
    return _Buffers(jnp.zeros((*shape, inputs), layer.kernel.dtype), jnp.zeros((*shape, outputs), layer.kernel.dtype))


@jax.named_scope("late gradients")
def _layer_gradient(shape: tuple[int, ...], layer: _Layer, filled: _Buffers) -> tuple[_Layer]:
    stack = layer.kernel.shape[:-2]  # The inputs of stacked kernels are stacked in the same way.
    x, dy = (jnp.moveaxis(buffer, 0, len(stack)).reshape(*stack, -1, buffer.shape[-1]) for buffer in filled)
    bias_gradient = None if layer.bias is None else dy.sum(-2, dtype=jnp.float32).astype(layer.bias.dtype)
    # For a layer with one output, XLA would copy x in order to transpose it.
    kernel_gradient = (dy.mT @ x).mT if layer.kernel.shape[-1] == 1 else x.mT @ dy
    return (_Layer(kernel_gradient, bias_gradient),)


_zeroed_buffers.defvjp(lambda layer, shape: (_zeroed_buffers.fun(layer, shape), layer), _layer_gradient)


@jax.custom_vjp
def _saving_output_gradient(x: Array, layer: _Layer, transposed: Array, buffer: Array) -> Array:
    """The layer's output. The backward pass gives dy to `buffer`, and nothing to `layer`."""
    return _apply(layer, x)


_saving_output_gradient.defvjp(
    lambda x, layer, transposed, buffer: (_apply(layer, x), transposed),
    lambda transposed, dy: (dy @ transposed, None, None, dy),
)


@jax.custom_vjp
def _saving_inputs(results: Any, buffers: list[Array], saved_inputs: list[Array]) -> Any:
    """`results`, unchanged. The backward pass gives `saved_inputs` to `buffers`."""
    return results


_saving_inputs.defvjp(
    lambda results, buffers, saved_inputs: (results, saved_inputs),
    lambda saved_inputs, gradients: (gradients, saved_inputs, None),
)


@jax.custom_jvp
def _detached(x: Array) -> Any:
    """Like `stop_gradient`, but a gradient that is computed from it still has the right derivative."""
    return x


_detached.defjvp(lambda values, tangents: (values[0], SymbolicZero(jax.typeof(values[0]))), symbolic_zeros=True)
