"""Phases over pairs held in memory."""

import jax
import numpy as np

from jaxsumm.config import Config, load_config
from jaxsumm.data.batches import Examples
from jaxsumm.generators import first_weights, param_shapes
from jaxsumm.training import devices
from jaxsumm.training.phases import PHASE_TYPES
from tests.support.models import random_like
from tests.support.runs import counting_compilations

NARROW = {
    "length_buckets": 1,
    "model": {"embedding_size": 6, "encoder_size": 5, "decoder_size": 7, "tag_embedding_size": 3, "tag_size": 2},
    "discriminator": {"embedding_size": 4, "filters": 8},
    "rl.steps": 1,
}
XU = {"model.attention": "additive", "model.coverage": True, "model.input_feeding": False, "model.output": "linear"}


def phase_of(name, sources, targets, vocabulary, settings, tags=None):
    config = load_config(load_config(Config(), NARROW), settings)
    return PHASE_TYPES[name](config, Examples.from_texts(sources, targets, vocabulary, tags))


def random_weights(phase, scale=0.5):
    discriminator = jax.eval_shape(phase.discriminator.initial_params, 0)
    return random_like({"generator": param_shapes(phase.generator), "discriminator": discriminator}, 0, scale)


def fresh_state(phase):
    return phase.initial_state({"generator": first_weights(phase.config, phase.examples.words.vocabulary)})


def take_step(phase, state, step):
    return phase.update(state, step, phase.prepare_step(state, step))


def run_steps(phase, state, steps):
    """The last state, each metric's values in order, and what was compiled after the first step."""
    state, rows = devices.replicate(state), []
    with counting_compilations() as compiled:
        for step in steps:
            state, metrics = take_step(phase, state, step)
            rows.append(jax.device_get(metrics))
            if len(rows) == 1:
                assert compiled
                compiled.clear()
    return state, {name: np.array([row[name] for row in rows]) for name in rows[0]}, compiled
