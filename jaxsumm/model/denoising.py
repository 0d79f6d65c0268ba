"""Guess the source words that word dropout hid. Sources are longer than headlines, and have more to teach."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32

from jaxsumm.interfaces import PAD
from jaxsumm.model.softmax import OutputLayer, word_log_probs
from jaxsumm.randomness import uniform


class Guesses(NamedTuple):
    outputs: Float[Array, "batch gaps output"]
    words: Int[Array, "batch gaps"]  # What was hidden; PAD past the source's end.


def draw_gaps(seeds: UInt32[Array, " batch"], rate: float, width: int) -> Int[Array, "batch gaps"]:
    """One position in every stretch of 1 / rate, so that their number is fixed and padding moves none of them."""
    count = math.ceil(rate * width)
    return ((jnp.arange(count)[None] + uniform(seeds, "gaps", (count,))) / rate).astype(jnp.int32)


def guess_log_probs(layer: OutputLayer, guesses: Guesses) -> Float[Array, "batch gaps"]:
    """0 where there was no word to guess, or one outside the vocabulary."""
    known = (guesses.words != PAD) & (guesses.words < len(layer.table))
    words = jnp.where(known, guesses.words, PAD)
    log_probs = word_log_probs(layer, guesses.outputs.reshape(words.size, -1), words.ravel())
    return jnp.where(known, log_probs.reshape(words.shape), 0)
