"""Muon (Jordan et al. 2024): a matrix steps along its momentum with every singular value brought near 1."""

import math
from collections import defaultdict

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from jaxsumm.interfaces import Params
from jaxsumm.platforms import map_over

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


@jax.named_scope("muon")
def muon_directions(adam_directions: Params, momentum: Params, gradients: Params) -> Params:
    """Word tables, biases and thin matrices keep Adam's direction."""
    named, structure = jax.tree.flatten_with_path(adam_directions)
    directions, blocks = [adam for _, adam in named], {}
    for index, ((path, adam), mean, gradient) in enumerate(
        zip(named, *map(jax.tree.leaves, (momentum, gradients)), strict=True)
    ):
        if path[-1].key in ("kernel", "recurrent") and min(adam.shape[-2:]) >= _NARROWEST:
            looking_ahead = MOMENTUM * mean + (1 - MOMENTUM) * gradient
            # The decoder's LSTM is one large square matrix. Taken gate by gate, it costs a fifth as much.
            gates = 4 if jax.tree_util.DictKey("lstm") in path[-2:] else 1
            blocks[index] = jnp.stack(jnp.split(looking_ahead, gates, axis=-1))
    for index, done in _all_orthogonalised(blocks).items():
        directions[index] = _ADAM_STEP_SIZE * math.sqrt(max(done.shape[-2:])) * jnp.concatenate(done, axis=-1)
    return jax.tree.unflatten(structure, directions)


def _all_orthogonalised(stacks: dict[int, Array]) -> dict[int, Array]:
    """Leading axes, such as an ensemble's members, hold matrices of their own. Those of one size go together."""
    by_size, done = defaultdict[tuple[int, ...], dict[int, Array]](dict), {}
    for index, stack in stacks.items():
        wide = stack.mT if _is_tall(stack) else stack
        by_size[wide.shape[-2:]][index] = wide
    for size, alike in by_size.items():
        matrices = [wide.reshape(-1, *size) for wide in alike.values()]
        results = jnp.split(map_over(orthogonalised, jnp.concatenate(matrices)), np.cumsum([*map(len, matrices)])[:-1])
        for (index, wide), result in zip(alike.items(), results, strict=True):
            done[index] = result.reshape(wide.shape).mT if _is_tall(stacks[index]) else result.reshape(wide.shape)
    return done


def _is_tall(matrices: Array) -> bool:
    return matrices.shape[-2] > matrices.shape[-1]


def orthogonalised(matrix: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
    """Newton-Schulz iterations, which keep the singular vectors and need only matmuls, fewest if it is wide."""
    linear, cubic, quintic = _QUINTIC
    matrix /= jnp.linalg.norm(matrix) + 1e-12
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = linear * matrix + (cubic * gram + quintic * gram @ gram) @ matrix
    return matrix
