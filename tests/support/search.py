"""Searches written plainly. `next_word` maps a tuple of tokens to the distribution of the one after them."""

import itertools
import math
from dataclasses import replace

import numpy as np

from jaxsumm.interfaces import SPECIAL_COUNT
from jaxsumm.text.vocabulary import EOS


def allowed(tokens, config):
    n = config.block_ngrams
    words = [token for token in tokens if token != EOS]
    ngrams = [tuple(words[start : start + n]) for start in range(len(words) - n + 1)] if n else []
    long_enough = tokens[-1] != EOS or len(words) >= config.min_length
    return long_enough and len(words) <= config.max_length and len(set(ngrams)) == len(ngrams)


def log_prob(next_word, tokens):
    return sum(math.log(next_word(tokens[:place])[token]) for place, token in enumerate(tokens))


def is_cut(next_word, tokens, config):
    """Whether it has the greatest length, and an allowed word is likelier than its end."""
    *words, _ = tokens
    if len(words) < config.max_length:
        return False
    probs, longer = next_word(tuple(words)), replace(config, max_length=config.max_length + 1)
    return any(probs[word] > probs[EOS] and allowed((*words, word), longer) for word in printable_words(next_word))


def ranked(next_word, outputs, config):
    def rank(tokens):
        return is_cut(next_word, tokens, config), -log_prob(next_word, tokens) / len(tokens) ** config.length_penalty

    return sorted(outputs, key=rank)


def printable_words(next_word):
    return [word for word in np.flatnonzero(next_word(())).tolist() if word >= SPECIAL_COUNT]


def brute_force(next_word, config):
    """Every allowed output, best first."""
    words, lengths = printable_words(next_word), range(config.max_length + 1)
    outputs = [(*tokens, EOS) for length in lengths for tokens in itertools.product(words, repeat=length)]
    return ranked(next_word, [tokens for tokens in outputs if allowed(tokens, config)], config)


def plain_beam(next_word, config, width):
    """Every output that a beam ends, best first. It never stops early."""
    alive, finished = [()], []
    while alive:
        longer = [(*tokens, word) for tokens in alive for word in [EOS, *printable_words(next_word)]]
        longer = [tokens for tokens in longer if allowed(tokens, config)]
        kept = sorted(longer, key=lambda tokens: -log_prob(next_word, tokens))[:width]
        finished += [tokens for tokens in kept if tokens[-1] == EOS]
        alive = [tokens for tokens in kept if tokens[-1] != EOS]
    return ranked(next_word, finished, config)


def unpadded(rows):
    return [tuple(np.trim_zeros(np.asarray(row), "b").tolist()) for row in rows]
