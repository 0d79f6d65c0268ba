"""Whatever a step does with its layers, the fast scan has the gradients of `lax.scan`."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsumm.model.late_gradients import dense_layers_using, scan_with_late_gradients
from tests.support.models import random_like


class Twice(nn.Module):
    @nn.compact
    def __call__(self, x):
        layer = nn.Dense(3, name="lstm")
        return layer(jnp.tanh(layer(x)))


class Namesakes(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(3, name="lstm")(x) + Twice()(x[::-1])


class InnerLoop(nn.Module):
    @nn.compact
    def __call__(self, x):
        layer = nn.Dense(3)
        x = layer(x)
        return jax.lax.fori_loop(0, 2, lambda _, x: jnp.tanh(layer(x)), x)


class Normalized(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.WeightNorm(nn.Dense(3))(nn.LayerNorm()(x)) + nn.remat(nn.Dense)(3)(x)


@pytest.mark.parametrize(
    "module", [Twice(), Namesakes(), InnerLoop(), Normalized()], ids=lambda one: type(one).__name__
)
def test_an_extended_step_keeps_the_right_gradient(module):
    inputs = jnp.asarray(np.random.default_rng(0).normal(size=(4, 2, 3)), jnp.float32)
    params = random_like(jax.eval_shape(module.init, jax.random.key(0), inputs[0]))

    def step(params, state, x):
        return (jnp.tanh(module.apply(params, state + x)),) * 2

    def fast(params):
        def fast_step(multiply, state, x):
            with dense_layers_using(multiply):
                return step(params, state, x)

        return scan_with_late_gradients(fast_step, params, inputs[0], inputs)[1].sum()

    def plain(params):
        return jax.lax.scan(lambda *both: step(params, *both), inputs[0], inputs)[1].sum()

    ours, expected = (jax.tree.leaves(jax.jit(jax.grad(loss))(params)) for loss in (fast, plain))
    for gradient, right in zip(ours, expected, strict=True):
        np.testing.assert_allclose(gradient, right, atol=1e-4)
    assert ("_ledger" in str(jax.make_jaxpr(fast)(params))) != isinstance(module, Normalized)


def test_second_derivatives_are_those_of_a_plain_scan():
    kernel, inputs = jnp.split(jnp.asarray(np.random.default_rng(0).normal(size=(4, 3, 3)), jnp.float32), [1])

    def step(multiply, kernel, state, x):
        return (jnp.tanh(multiply(state + x, kernel, None, jnp.float32)),) * 2

    def fast(kernel):
        return scan_with_late_gradients(lambda by, *both: step(by, kernel, *both), kernel, inputs[0], inputs)[1].sum()

    def plain(kernel):
        return jax.lax.scan(lambda *both: step(lambda x, w, *_: x @ w, kernel, *both), inputs[0], inputs)[1].sum()

    expected = jax.jit(jax.hessian(plain))(kernel[0])
    for second in jax.hessian(fast), jax.jacrev(jax.grad(fast)):
        np.testing.assert_allclose(jax.jit(second)(kernel[0]), expected, atol=1e-3)
