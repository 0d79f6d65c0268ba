"""Tiny generators with random weights, and batches written as lists of ids."""

from dataclasses import replace

import jax
import numpy as np

from jaxsumm.config import Config, ModelConfig
from jaxsumm.generators import build_generator
from jaxsumm.interfaces import SPECIAL_COUNT, Batch
from jaxsumm.text.vocabulary import Vocabulary

TAG_COUNT = 5
# No two sizes are alike, so that a transposed or misplaced axis cannot pass.
LE = ModelConfig(embedding_size=6, encoder_size=5, decoder_size=7, tag_embedding_size=3, tag_size=2)
XU = replace(LE, attention="additive", coverage=True, input_feeding=False, output="linear")
RECIPE = replace(LE, word_counts=True, word_shortcut=True, keywords=True, trail=True)


def generator(config, vocabulary_size, precision="float32"):
    words, tags = tuple(map(str, range(vocabulary_size - SPECIAL_COUNT))), tuple(map(str, range(TAG_COUNT)))
    vocabulary = Vocabulary(words, tags=dict.fromkeys(config.tags, tags))
    return build_generator(Config(model=config, precision=precision), vocabulary)


def score(model, params, batch, tokens, mask, noise=None, capacity=None):
    return model.score(params, model.encode(params, batch, noise), tokens, mask, noise, capacity)


def random_like(shapes, seed=0, scale=0.5):
    """Unlike fresh weights, these have no zeros or ones that would hide a missing term."""
    random = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: random.normal(0, scale, leaf.shape).astype(np.float32), shapes)


def in_float64(tree):
    return jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), tree)


def padded(rows, width):
    return np.array([[*row, *[0] * (width - len(row))] for row in rows], np.int32)


def tags_of(source, streams):
    """Tags that depend on the example alone, and differ between streams."""
    return {
        stream: [(word * len(source) + place + ord(stream[0])) % TAG_COUNT for place, word in enumerate(source)]
        for stream in streams
    }


def batch_of(sources, width, streams=(), targets=None, target_width=0):
    tags = {stream: padded([tags_of(source, streams)[stream] for source in sources], width) for stream in streams}
    return jax.device_put(Batch(padded(sources, width), tags, padded(targets or [[]] * len(sources), target_width)))
