"""How often a source uses each of its words. That marks the topic, and tells one unknown word from another."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

_MAX_COUNT = 6
COUNT_CLASSES = 2 * _MAX_COUNT


def count_classes(source: Int[Array, "batch source"]) -> Int[Array, "batch source"]:
    """Two classes for each count: one for the word's first use, and one for the later ones."""

    def of_one(words: Array) -> Array:
        order = jnp.argsort(words, stable=True)
        first, past_last = (jnp.searchsorted(words[order], words, side) for side in ("left", "right"))
        return 2 * (jnp.minimum(past_last - first, _MAX_COUNT) - 1) + (order[first] < jnp.arange(len(words)))

    return jax.vmap(of_one)(source)
