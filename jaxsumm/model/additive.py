"""The energies of additive attention, with a gradient that suits sources of 400 tokens.

Autodiff would store the tanh, a number for each source position and key unit, at every decoder step, and then sum
over it in five separate passes. This recomputes it, and takes the sums as matrix products.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


@jax.custom_vjp
def additive_energies(
    keys: Float[Array, "batch source key"],
    query: Float[Array, "batch hyp key"],
    coverage: Float[Array, "batch hyp source"],
    v: Float[Array, " key"],
    w_c: Float[Array, " key"],
) -> Float[Array, "batch hyp source"]:
    return _activations(keys, query, coverage, w_c) @ v


def _activations(keys: Array, query: Array, coverage: Array, w_c: Array) -> Float[Array, "batch hyp source key"]:
    return jnp.tanh(keys[:, None].astype(jnp.float32) + query[:, :, None] + coverage[..., None] * w_c[None, None, None])


def _backward(inputs: tuple[Array, ...], gradient: Float[Array, "batch hyp source"]) -> tuple[Array, ...]:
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


additive_energies.defvjp(lambda *inputs: (additive_energies(*inputs), inputs), _backward)
