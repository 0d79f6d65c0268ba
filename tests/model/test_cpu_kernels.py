import jax
import numpy as np
import pytest

from jaxsumm.model.cpu_kernels import matmul


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("rows", "inner", "columns"), [(7, 33, 1001), (64, 512, 2048), (16, 256, 8)])
def test_a_bfloat16_matmul_has_the_gradients_of_a_plain_one(axis, rows, inner, columns):
    """Small whole numbers are exact in bfloat16."""
    shapes, draw = [(rows, inner), (inner, columns), (rows, columns)], np.random.default_rng(0).integers
    inputs, matrix, weights = (np.float32(draw(-3, 4, shape)) for shape in shapes)
    gradients = jax.jit(jax.grad(lambda x, m, w: (matmul(x, m, "bfloat16", axis) * w).sum(), (0, 1)))
    for_inputs, for_matrix = gradients(inputs, matrix.T if axis else matrix, weights)
    assert np.array_equal(for_inputs, weights @ matrix.T)
    assert np.array_equal(for_matrix.T if axis else for_matrix, inputs.T @ weights)
