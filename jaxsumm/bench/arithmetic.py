"""The floor under a step: its matrix arithmetic on real tokens, and the rate at which this machine multiplies."""

import time

import jax
import jax.numpy as jnp

from jaxsumm.config import Config
from jaxsumm.generators import origin_of


def matrix_rate(precision: str, device_count: int = 1) -> float:
    """FLOP/s of a large square product, at its best of several, times the number of devices."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jax.random.normal(jax.random.key(0), (size, size), jnp.dtype(precision))
    product, seconds = jax.jit(jnp.matmul), []
    for _ in range(20):
        start = time.perf_counter()
        product(matrix, matrix).block_until_ready()
        seconds.append(time.perf_counter() - start)
    devices = 1 if jax.default_backend() == "cpu" else device_count  # CPU devices share the same cores.
    return devices * 2 * size**3 / min(seconds)


def example_flops(config: Config, work: str, source: float, target: float, hypotheses: int) -> float:
    """For one example of `source` tokens and `target` decoder steps. A backward pass costs twice the forward one."""
    members = config.model.members
    encoding, decoding = members * _encoder_flops(config) * source, members * _decoder_flops(config, source) * target
    if origin := origin_of(config):
        reading, layers, projection = origin.architecture.flops(source)
        encoding, decoding = reading * source, (layers + projection) * target
        if work == "ml" and config.model.frozen_tables:
            return 3 * (encoding + decoding) - projection * target
    judging = _discriminator_flops(config)
    if work == "ml":
        return 3 * (encoding + decoding + members * _denoising_flops(config) * source)
    if work == "discriminator":
        return encoding + decoding + 3 * judging * (source + 2 * target)
    if work in ("rl", "adversarial"):
        scored = config.rl.sample_count + config.rl.mixes_likelihood
        flops = 4 * encoding + (hypotheses + 3 * scored) * decoding
        return flops + (work == "adversarial") * judging * (4 * source + (hypotheses + 6) * target)
    return encoding + hypotheses * decoding


def _lstm_flops(inputs: int, size: int) -> int:
    return 2 * (inputs + size) * 4 * size


def _encoder_flops(config: Config) -> int:
    model, streams = config.model, len(config.model.tags)
    syntax = 2 * streams * _lstm_flops(model.tag_embedding_size, model.tag_size)
    words = 2 * _lstm_flops(model.embedding_size + 2 * streams * model.tag_size, model.encoder_size)
    return syntax + words + 2 * _state_size(config) * model.decoder_size


def _state_size(config: Config) -> int:
    return 2 * config.model.encoder_size + config.model.word_shortcut * config.model.embedding_size


def _decoder_flops(config: Config, source: float) -> float:
    model, size = config.model, config.model.decoder_size
    output = model.output_size
    value = _state_size(config) if model.attention == "additive" else size
    weights = size * size + (size + value) * size + (model.output == "tied") * size * output
    lstm = _lstm_flops(model.embedding_size + model.input_feeding * output + model.trail * value, size)
    return lstm + 2 * (weights + source * (size + (1 + model.trail) * value) + output * config.data.vocab_size)


def _denoising_flops(config: Config) -> float:
    model = config.model
    guess = 2 * model.output_size * (2 * model.encoder_size + config.data.vocab_size)
    return model.denoising * config.ml.word_dropout * guess


def _discriminator_flops(config: Config) -> int:
    settings = config.discriminator
    return 2 * settings.embedding_size * settings.filters * sum(settings.filter_widths)
