import jax
import pytest


@pytest.fixture(scope="module", autouse=True)
def exact_matrix_products(checked_shapes):
    """Accelerators round the inputs of float32 matrix products unless told not to."""
    with jax.default_matmul_precision("highest"):
        yield
