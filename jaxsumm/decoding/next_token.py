"""Choose the next token: which tokens the constraints allow, and the likeliest, the top k or a sample among them."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxsumm.config import DecodeConfig
from jaxsumm.interfaces import BLOCK, INSIDE_WORD, JOINS_WORDS, PAD, STARTS_WORD, SpecialIds
from jaxsumm.platforms import running_sums

# Below every probability, so that a token whose probability has rounded to 0 still beats a banned one.
BANNED = -1.0

Probs = Float[Array, "batch hyp ids"]
History = Int[Array, "batch hyp time"]


class Allowed(NamedTuple):
    probs: Probs  # BANNED for each token that may not come next.
    must_end: Bool[Array, "batch hyp"]
    wants_more_words: Bool[Array, "batch hyp"]  # The model would rather go on, past a limit on the printed text.

    def would_be_cut(self, chose_to_go_on: Bool[Array, "batch hyp"]) -> Bool[Array, "batch hyp"]:
        """Whether an output that ends here was ended by a length limit, given the search's own first choice."""
        return (self.must_end & chose_to_go_on) | self.wants_more_words


@dataclass(frozen=True)
class Constraints:
    """An output may not hold an unknown token, be too short or too long, or repeat an n-gram."""

    config: DecodeConfig
    special: SpecialIds
    word_boundaries: Int[Array, "batch known"] | None = None  # Needed only for a length in words or characters.
    printed_widths: Int[Array, "batch known"] | None = None  # Needed only for a length in characters.

    def apply(self, probs: Probs, history: History, position: Int[Array, ""]) -> Allowed:
        """The tokens that may come at `position`, after `history`."""
        config, shape, end = self.config, history.shape[:2], self.special.end
        too_short = jnp.full(shape, position < config.min_length)
        must_end = jnp.full(shape, position == config.max_length)
        banned = [jnp.full((*shape, 1), token) for token in self.special.unprintable]
        if config.block_ngrams:
            banned.append(_ngram_endings(history, position, config.block_ngrams))
        if self.word_boundaries is not None:
            words, starts = _count_words(self.word_boundaries, history, position, probs.shape[-1])
            too_short |= (words < (config.min_words or 0)) & ~must_end
        end_probs = probs[..., end]
        probs = _ban(probs, jnp.concatenate([*banned, jnp.where(too_short, end, PAD)[..., None]], -1))
        wants_more_words = jnp.zeros(shape, bool)
        if not (config.max_words or config.max_chars):
            return Allowed(probs, must_end, wants_more_words)

        # No word may start beyond a limit. One that has started may be finished, so that a cut never splits it.
        wanted, too_long = most_likely(probs), jnp.zeros(probs.shape, bool)
        if config.max_words:
            has_all_words = words >= config.max_words
            too_long |= starts & has_all_words[..., None]
            wants_more_words |= has_all_words & (wanted != end)
        if config.max_chars:
            assert self.printed_widths is not None
            assert self.word_boundaries is not None
            widths = _for_each_id(self.printed_widths, probs.shape[-1])
            # The letters so far, and a space after each word. Padding has no width.
            used = jnp.take_along_axis(widths, history, axis=-1).sum(-1) + words
            overflows = starts & (used[..., None] + widths > config.max_chars)
            too_long |= overflows
            wants_more_words |= jnp.where(overflows, probs, 0).max(-1) > probs[..., end]
            wants_more_words |= used - 1 > config.max_chars
            # Short of room, a beam would settle for an ending inside a word, such as the "19." of "19.7".
            too_short |= (jnp.take_along_axis(self.word_boundaries, wanted, axis=-1) == INSIDE_WORD) & ~must_end
        # If the model's own choice does not fit, the headline ends, even below its minimum length. Otherwise it would
        # fill up with short words and punctuation. Only the first word gives way to one that fits.
        must_end |= jnp.take_along_axis(too_long, wanted[..., None], -1)[..., 0] & (position > 0)
        probs = jnp.where(too_long, BANNED, probs).at[..., end].set(jnp.where(too_short & ~must_end, BANNED, end_probs))
        return Allowed(probs, must_end, wants_more_words)


def _ban(probs: Probs, banned: Int[Array, "batch hyp banned"]) -> Probs:
    rows = jnp.arange(probs.shape[0] * probs.shape[1])[:, None]
    return probs.reshape(len(rows), -1).at[rows, banned.reshape(len(rows), -1)].set(BANNED).reshape(probs.shape)


def _for_each_id(table: Int[Array, "batch known"], width: int) -> Int[Array, "batch 1 ids"]:
    """A table of the tokenizer's, cut or padded to the width of the generator's distribution."""
    return jnp.pad(table[:, :width], ((0, 0), (0, max(width - table.shape[1], 0))))[:, None]


def _count_words(
    boundaries: Int[Array, "batch known"], history: History, position: Int[Array, ""], width: int
) -> tuple[Int[Array, "batch hyp"], Bool[Array, "batch hyp ids"]]:
    """The words so far, and which tokens would start one more."""
    boundaries = _for_each_id(boundaries, width)
    marks = jnp.take_along_axis(boundaries, history, axis=-1)
    after_a_join = jnp.pad(marks & JOINS_WORDS > 0, ((0, 0), (0, 0), (1, 0)))
    written = jnp.arange(history.shape[-1])[None, None] < position
    words = ((marks & STARTS_WORD > 0) & ~after_a_join[..., :-1] & written).sum(-1)
    return words, (boundaries & STARTS_WORD > 0) & ~after_a_join[..., position, None]


def _ngram_endings(
    history: Int[Array, "batch hyp time"], position: Int[Array, ""], n: int
) -> Int[Array, "batch hyp time"]:
    """Each earlier token that followed the same n - 1 tokens as `position` does; PAD elsewhere."""
    positions = jnp.arange(history.shape[-1])[None, None]
    repeats = (positions >= n - 1) & (positions < position)
    for back in range(1, n):
        repeats &= jnp.roll(history, back, axis=-1) == history[..., position - back, None]
    return jnp.where(repeats, history, PAD)


# The vocabulary is wide, so each function below finds the right block of it first, then looks only inside that block.


def most_likely(probs: Float[Array, "*rows words"]) -> Int[Array, " *rows"]:
    blocks = _in_blocks(probs)
    block = blocks.max(-1).argmax(-1)
    return block * BLOCK + _take_blocks(blocks, block[..., None]).argmax(-1)


def top_k(probs: Float[Array, "*rows words"], k: int) -> tuple[Float[Array, "*rows k"], Int[Array, "*rows k"]]:
    """The k likeliest words lie in the k blocks with the highest maxima."""
    blocks = _in_blocks(probs, at_least=k)
    _, best_blocks = jax.lax.top_k(blocks.max(-1), min(k, blocks.shape[-2]))
    best, indices = jax.lax.top_k(_take_blocks(blocks, best_blocks), k)
    return best, jnp.take_along_axis(best_blocks, indices // BLOCK, axis=-1) * BLOCK + indices % BLOCK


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
