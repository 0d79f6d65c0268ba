"""However a step uses its layers, the fast scan has the gradients of `lax.scan`."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsumm.model.late_gradients import Matmul, StepDense, scan_with_late_gradients
from tests.support.models import random_like


class CalledTwice(nn.Module):
    matmul: Matmul | None = None

    @nn.compact
    def __call__(self, x):
        layer = StepDense(3, matmul=self.matmul, name="lstm")
        return layer(jnp.tanh(layer(x)))


class SameNameAtTwoDepths(nn.Module):
    matmul: Matmul | None = None

    @nn.compact
    def __call__(self, x):
        return StepDense(3, use_bias=False, matmul=self.matmul, name="lstm")(x) + CalledTwice(self.matmul)(x[::-1])


class MixedWithAutodiff(nn.Module):
    matmul: Matmul | None = None

    @nn.compact
    def __call__(self, x):
        layer = StepDense(3, matmul=self.matmul)
        return nn.Dense(3)(layer(x)) @ layer.variables["params"]["kernel"]


@pytest.mark.parametrize("module", [CalledTwice, SameNameAtTwoDepths, MixedWithAutodiff])
def test_gradients_are_those_of_a_plain_scan(module):
    inputs = jnp.asarray(np.random.default_rng(0).normal(size=(4, 2, 3)), jnp.float32)
    params = random_like(jax.eval_shape(module().init, jax.random.key(0), inputs[0])["params"])

    def step(params, matmul, state, x):
        return (jnp.tanh(module(matmul).apply({"params": params}, state + x)),) * 2

    def fast(params):
        return scan_with_late_gradients(lambda *given: step(params, *given), params, inputs[0], inputs)[1].sum()

    def plain(params):
        return jax.lax.scan(lambda *given: step(params, None, *given), inputs[0], inputs)[1].sum()

    ours, expected = (jax.tree.leaves(jax.jit(jax.grad(loss))(params)) for loss in (fast, plain))
    for gradient, right in zip(ours, expected, strict=True):
        np.testing.assert_allclose(gradient, right, atol=1e-4)
    assert "late gradients" in jax.jit(jax.grad(fast)).lower(params).as_text(debug_info=True)


def test_second_derivatives_are_those_of_a_plain_scan():
    kernel, inputs = jnp.split(jnp.asarray(np.random.default_rng(0).normal(size=(4, 3, 3)), jnp.float32), [1])

    def step(matmul, state, x):
        return (jnp.tanh(matmul((), state + x, jnp.float32)),) * 2

    def fast(kernel):
        return scan_with_late_gradients(step, {"kernel": kernel}, inputs[0], inputs)[1].sum()

    def plain(kernel):
        return jax.lax.scan(lambda state, x: (jnp.tanh((state + x) @ kernel),) * 2, inputs[0], inputs)[1].sum()

    expected = jax.jit(jax.hessian(plain))(kernel[0])
    for second in jax.hessian(fast), jax.jacrev(jax.grad(fast)):
        np.testing.assert_allclose(jax.jit(second)(kernel[0]), expected, atol=1e-3)
