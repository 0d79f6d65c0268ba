"""Muon (Jordan et al. 2024): a matrix steps along its momentum with every singular value brought near 1."""

import math

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from jaxsumm.interfaces import Params

MOMENTUM = 0.9  # Adam's own, so that both read one state.
_QUINTIC = (3.4445, -4.775, 2.0315)
_ITERATIONS = 5
_ADAM_STEP_SIZE = 0.2  # Adam's usual root mean square. Matching it lets both share a rate (Liu et al. 2025).
_NARROWEST = 16


def scale_by_muon() -> optax.GradientTransformation:
    """It keeps Adam's state. Optax's own Muon has another, and takes steps that are 5 to 29% apart from these."""
    adam = optax.scale_by_adam(b1=MOMENTUM)

    def update(gradients: Params, state: optax.ScaleByAdamState, _: object = None) -> tuple[Params, optax.OptState]:
        directions, state = adam.update(gradients, state)
        return muon_directions(directions, state.mu, gradients), state

    return optax.GradientTransformation(adam.init, update)


def muon_directions(adam_directions: Params, momentum: Params, gradients: Params) -> Params:
    """Word tables, biases and thin matrices keep Adam's direction."""

    def direction(path: tuple[jax.tree_util.DictKey, ...], adam: Array, mean: Array, gradient: Array) -> Array:
        if path[-1].key not in ("kernel", "recurrent") or min(adam.shape[-2:]) < _NARROWEST:
            return adam
        looking_ahead = MOMENTUM * mean + (1 - MOMENTUM) * gradient
        # The decoder's LSTM is one large square matrix. Taken gate by gate, it costs a fifth as much.
        blocks = jnp.stack(jnp.split(looking_ahead, 4 if jax.tree_util.DictKey("lstm") in path[-2:] else 1, axis=-1))
        shape = blocks.shape[-2:]  # Leading axes, such as an ensemble's members, hold matrices of their own.
        blocks = jax.lax.map(orthogonalised, blocks.reshape(-1, *shape)).reshape(blocks.shape)
        return _ADAM_STEP_SIZE * math.sqrt(max(shape)) * jnp.concatenate(blocks, axis=-1)

    return jax.tree.map_with_path(direction, adam_directions, momentum, gradients)


def orthogonalised(matrix: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
    """Newton-Schulz iterations, which keep the singular vectors and need only products."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    matrix /= jnp.linalg.norm(matrix) + 1e-12
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = linear * matrix + (cubic * gram + quintic * gram @ gram) @ matrix
    return matrix
