"""What an output may not do: print an unknown token, be too short or too long, or repeat an n-gram."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxsumm.config import DecodeConfig
from jaxsumm.decoding.choices import most_likely
from jaxsumm.interfaces import JOINS_WORDS, PAD, STARTS_WORD, SpecialIds

# Below every probability, so that a token whose probability has rounded to 0 still beats a banned one.
BANNED = -1.0

Probs = Float[Array, "batch hyp ids"]
History = Int[Array, "batch hyp time"]


class Allowed(NamedTuple):
    probs: Probs  # BANNED for each token that may not come next.
    must_end: Bool[Array, "batch hyp"]
    would_be_cut: Bool[Array, "batch hyp"]  # It has reached a length limit, and the model would rather go on.


@dataclass(frozen=True)
class Constraints:
    config: DecodeConfig
    special: SpecialIds
    word_boundaries: Int[Array, "batch known"] | None = None  # Needed only for a length in words.

    def apply(self, probs: Probs, history: History, position: Int[Array, ""]) -> Allowed:
        """What may come at `position`, after `history`."""
        config, shape = self.config, history.shape[:2]
        too_short = jnp.full(shape, position < config.min_length)
        must_end = jnp.full(shape, position == config.max_length)
        banned = [jnp.full((*shape, 1), token) for token in self.special.unprintable]
        if config.block_ngrams:
            banned.append(_ngram_endings(history, position, config.block_ngrams))
        if self.word_boundaries is not None:
            words, starts = _count_words(self.word_boundaries, history, position, probs.shape[-1])
            too_short |= (words < (config.min_words or 0)) & ~must_end
        probs = _ban(probs, jnp.concatenate([*banned, jnp.where(too_short, self.special.end, PAD)[..., None]], -1))
        wanted, is_full = most_likely(probs), must_end
        if config.max_words:
            # A full headline may finish its last word. Forced to go on, it would only fill up with punctuation.
            has_all_words = words >= config.max_words
            too_long = starts & has_all_words[..., None]
            is_full |= has_all_words
            must_end |= jnp.take_along_axis(too_long, wanted[..., None], -1)[..., 0] & ~too_short
            probs = jnp.where(too_long, BANNED, probs)
        return Allowed(probs, must_end, is_full & (wanted != self.special.end))


def _ban(probs: Probs, banned: Int[Array, "batch hyp banned"]) -> Probs:
    rows = jnp.arange(probs.shape[0] * probs.shape[1])[:, None]
    return probs.reshape(len(rows), -1).at[rows, banned.reshape(len(rows), -1)].set(BANNED).reshape(probs.shape)


def _count_words(
    boundaries: Int[Array, "batch known"], history: History, position: Int[Array, ""], width: int
) -> tuple[Int[Array, "batch hyp"], Bool[Array, "batch hyp ids"]]:
    """The words so far, and which tokens would start one more."""
    boundaries = jnp.pad(boundaries[:, :width], ((0, 0), (0, max(width - boundaries.shape[1], 0))))[:, None]
    marks = jnp.take_along_axis(boundaries, history, axis=-1)
    after_a_join = jnp.pad(marks & JOINS_WORDS > 0, ((0, 0), (0, 0), (1, 0)))
    written = jnp.arange(history.shape[-1])[None, None] < position
    words = ((marks & STARTS_WORD > 0) & ~after_a_join[..., :-1] & written).sum(-1)
    return words, (boundaries & STARTS_WORD > 0) & ~after_a_join[..., position, None]


def _ngram_endings(
    history: Int[Array, "batch hyp time"], position: Int[Array, ""], n: int
) -> Int[Array, "batch hyp time"]:
    """Each earlier token that followed the same n - 1 tokens as `position` does; PAD elsewhere."""
    places = jnp.arange(history.shape[-1])[None, None]
    repeats = (places >= n - 1) & (places < position)
    for back in range(1, n):
        repeats &= jnp.roll(history, back, axis=-1) == history[..., position - back, None]
    return jnp.where(repeats, history, PAD)
