"""What an output may not do: print a control or unknown token, end too soon, or repeat an n-gram."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxsumm.config import DecodeConfig
from jaxsumm.text.vocabulary import BOS, EOS, PAD, UNK

# Below every probability, so that a word whose probability has rounded to 0 still beats a banned one.
BANNED = -1.0


def constrain(
    probs: Float[Array, "batch hyp words"],
    history: Int[Array, "batch hyp time"],
    position: Int[Array, ""],
    config: DecodeConfig,
) -> Float[Array, "batch hyp words"]:
    """Mark the words that may not come at `position`, after the tokens of `history` before it."""
    batch, hypotheses, _ = history.shape
    always = jnp.array([PAD, UNK, BOS, jnp.where(position < config.min_length, EOS, PAD)])
    banned = jnp.broadcast_to(always, (batch, hypotheses, len(always)))
    if config.block_ngrams:
        banned = jnp.concatenate([banned, _ngram_endings(history, position, config.block_ngrams)], axis=-1)
    rows = jnp.arange(batch * hypotheses)[:, None]
    return probs.reshape(len(rows), -1).at[rows, banned.reshape(len(rows), -1)].set(BANNED).reshape(probs.shape)


def _ngram_endings(
    history: Int[Array, "batch hyp time"], position: Int[Array, ""], n: int
) -> Int[Array, "batch hyp time"]:
    """Each earlier token that followed the same n - 1 tokens as `position` does; PAD elsewhere."""
    places = jnp.arange(history.shape[-1])[None, None]
    repeats = (places >= n - 1) & (places < position)
    for back in range(1, n):
        repeats &= jnp.roll(history, back, axis=-1) == history[..., position - back, None]
    return jnp.where(repeats, history, PAD)
