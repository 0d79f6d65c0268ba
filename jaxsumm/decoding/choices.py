"""Pick words from a wide distribution: find the right block first, then look inside it alone."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxsumm.interfaces import BLOCK
from jaxsumm.platforms import running_sums


def most_likely(probs: Float[Array, "*rows words"]) -> Int[Array, " *rows"]:
    blocks = _in_blocks(probs)
    block = blocks.max(-1).argmax(-1)
    return block * BLOCK + _take_blocks(blocks, block[..., None]).argmax(-1)


def top_k(probs: Float[Array, "*rows words"], k: int) -> tuple[Float[Array, "*rows k"], Int[Array, "*rows k"]]:
    """The k likeliest words lie in the k blocks with the highest maxima."""
    blocks = _in_blocks(probs, at_least=k)
    _, best_blocks = jax.lax.top_k(blocks.max(-1), min(k, blocks.shape[-2]))
    best, places = jax.lax.top_k(_take_blocks(blocks, best_blocks), k)
    return best, jnp.take_along_axis(best_blocks, places // BLOCK, axis=-1) * BLOCK + places % BLOCK


def draw(weights: Float[Array, "*rows words"], uniforms: Float[Array, "*rows 2"]) -> Int[Array, " *rows"]:
    """Sample in proportion to the positive weights, by inverse CDF: one uniform for the block, one for the word."""
    blocks = _in_blocks(weights)
    block = _invert_cdf(jnp.maximum(blocks, 0).sum(-1), uniforms[..., 0])
    return block * BLOCK + _invert_cdf(jnp.maximum(_take_blocks(blocks, block[..., None]), 0), uniforms[..., 1])


def _invert_cdf(weights: Float[Array, "*rows choices"], uniform: Float[Array, " *rows"]) -> Int[Array, " *rows"]:
    cumulative = running_sums(weights)
    reached = cumulative >= uniform[..., None] * cumulative[..., -1:]
    # Rounding in the sum must never select a choice of weight zero.
    return jnp.where(weights > 0, jnp.where(reached, 1, cumulative / cumulative[..., -1:] - 1), -2).argmax(-1)


def _in_blocks(probs: Float[Array, "*rows words"], at_least: int = 0) -> Float[Array, "*rows blocks block"]:
    width = max(probs.shape[-1], at_least)
    padding = [(0, 0)] * (probs.ndim - 1) + [(0, width + -width % BLOCK - probs.shape[-1])]
    return jnp.pad(probs, padding, constant_values=-1).reshape(*probs.shape[:-1], -1, BLOCK)


def _take_blocks(
    blocks: Float[Array, "*rows blocks block"], chosen: Int[Array, "*rows k"]
) -> Float[Array, "*rows taken"]:
    return jnp.take_along_axis(blocks, chosen[..., None], axis=-2, mode="clip").reshape(*chosen.shape[:-1], -1)
