"""The decoder's trail through the source: where its last word stands, and which words it has said.

Attention says where the next word may come from. Once the word is known, so is its place, even if it reads as unknown.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

_STRIDES = (0, 1, 2, 3)
LANDMARK_COUNT = len(_STRIDES) + 2
_LEAST_ATTENTION = 1e-6


def last_place(
    attention: Float[Array, "batch hyp source"], matches: Bool[Array, "batch hyp source"]
) -> Float[Array, "batch hyp source"]:
    """Attention shared out again among the positions that hold the word; all zero if the source lacks it."""
    weights = jnp.where(matches, attention + _LEAST_ATTENTION, 0)
    return weights / jnp.where(matches.any(-1), weights.sum(-1), 1)[..., None]


def pull_of_landmarks(
    pulls: Float[Array, "batch hyp landmarks"],
    place: Float[Array, "batch hyp source"],
    said: Bool[Array, "batch hyp source"],
) -> Float[Array, "batch hyp source"]:
    """What a position's score gains for being said already, anywhere after `place`, or 0 to 3 words after it."""
    strides = [jnp.pad(place, ((0, 0), (0, 0), (stride, 0)))[..., : place.shape[-1]] for stride in _STRIDES]
    landmarks = [said, jnp.cumsum(place, axis=-1) - place, *strides]
    return sum((pulls[..., index, None] * mark for index, mark in enumerate(landmarks)), jnp.zeros_like(place))
