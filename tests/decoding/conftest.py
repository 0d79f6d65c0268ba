from tests.support.precision import exact_matrix_products  # noqa: F401
