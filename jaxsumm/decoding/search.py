"""The decoding method that the settings ask for, compiled with the generator."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxsumm.config import DecodeConfig
from jaxsumm.decoding.beam import beam_search
from jaxsumm.decoding.rollout import greedy, tempered_samples
from jaxsumm.interfaces import Batch
from jaxsumm.model.ensemble import encode_by_all
from jaxsumm.model.generator import Generator, Params
from jaxsumm.randomness import uniform
from jaxsumm.text.vocabulary import PAD


def uses_consensus(config: DecodeConfig) -> bool:
    return config.beam_size is None and config.samples > 1


@partial(jax.jit, static_argnames=("model", "config", "best"))
def search(
    model: Generator, config: DecodeConfig, best: int, params: Params, batch: Batch
) -> Int[Array, "batch candidates time"]:
    """The `best` outputs of each source, or the samples that consensus decoding chooses among."""
    encoded = encode_by_all(model, params, batch)
    real = encoded.source[:, 0] != PAD
    if uses_consensus(config):
        # Every line gets the same draws, so its output does not depend on its place.
        uniforms = uniform(jnp.zeros(len(real), jnp.uint32), "consensus", (config.max_length + 1, config.samples, 2))
        return tempered_samples(encoded.step, encoded.start(config.samples), real, config, uniforms).tokens
    if (config.beam_size or 1) > 1:
        return beam_search(encoded.step, encoded.start(config.beam_size or 1), real, config, best).tokens
    return greedy(encoded.step, encoded.start(1), real, config).tokens
