"""An auxiliary loss: guess the source words that word dropout hid, as a masked language model does.

Sources are longer than headlines, so they have more to teach. A gap is the position of a hidden word.
"""

import math

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32

from jaxsumm.interfaces import PAD
from jaxsumm.model.softmax import OutputLayer, word_log_probs
from jaxsumm.randomness import Noise, uniform
from jaxsumm.text.vocabulary import UNK


def drop_source_words(
    source: Int[Array, "batch source"], noise: Noise, denoising: bool
) -> tuple[Int[Array, "batch source"], Int[Array, "batch gaps"] | None]:
    """The source after word dropout, and its gaps if they are to be guessed."""
    if not (denoising and noise.seeds is not None and noise.word_dropout_rate):
        return noise.drop_words(source, UNK, "source words"), None
    gaps = draw_gaps(noise.seeds, noise.word_dropout_rate, source.shape[1])
    return source.at[_rows(gaps), gaps].set(UNK, mode="drop"), gaps


def draw_gaps(seeds: UInt32[Array, " batch"], rate: float, width: int) -> Int[Array, "batch gaps"]:
    """One position in every stretch of 1 / rate, so that their number is fixed and padding moves none of them."""
    count = math.ceil(rate * width)
    return ((jnp.arange(count)[None] + uniform(seeds, "gaps", (count,))) / rate).astype(jnp.int32)


def states_at(
    states: Float[Array, "batch source states"], gaps: Int[Array, "batch gaps"]
) -> Float[Array, "batch gaps states"]:
    return states.at[_rows(gaps), gaps].get(mode="clip")


def guess_log_probs(
    layer: OutputLayer,
    outputs: Float[Array, "batch gaps output"],
    source: Int[Array, "batch source"],
    gaps: Int[Array, "batch gaps"],
) -> Float[Array, "batch gaps"]:
    """log P of each hidden word. It is 0 for a gap past the source's end, and for a word outside the vocabulary."""
    hidden = source.at[_rows(gaps), gaps].get(mode="fill", fill_value=PAD)
    known = (hidden != PAD) & (hidden < len(layer.table))
    words = jnp.where(known, hidden, PAD)
    log_probs = word_log_probs(layer, outputs.reshape(words.size, -1), words.ravel())
    return jnp.where(known, log_probs.reshape(words.shape), 0)


def _rows(gaps: Int[Array, "batch gaps"]) -> Int[Array, "batch 1"]:
    return jnp.arange(len(gaps))[:, None]
