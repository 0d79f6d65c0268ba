"""Run the decoding method that the settings ask for, with any generator."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int, UInt32

from jaxsumm.config import DecodeConfig
from jaxsumm.decoding.beam import beam_search
from jaxsumm.decoding.next_token import Constraints
from jaxsumm.decoding.rollout import Hypotheses, State, StepFunction, greedy, tempered_samples
from jaxsumm.interfaces import Batch, Generator, Params
from jaxsumm.randomness import uniform


def draws_samples(config: DecodeConfig) -> bool:
    return config.beam_size is None and config.samples > 1


def begin(
    generator: Generator, params: Params, batch: Batch, hypotheses: int, length: int
) -> tuple[StepFunction, State]:
    """Encode the batch, and return what a search needs: the generator's step function and its initial state."""
    memory = generator.encode(params, batch)
    return partial(generator.step, params, memory), generator.start(params, memory, hypotheses, length)


@partial(jax.jit, static_argnames=("generator", "config", "best"))
def search(
    generator: Generator,
    config: DecodeConfig,
    best: int,
    params: Params,
    batch: Batch,
    seeds: UInt32[ArrayLike, " batch"],
    word_boundaries: Int[Array, "batch known"] | None = None,
    printed_widths: Int[Array, "batch known"] | None = None,
) -> Hypotheses:
    """The `best` outputs for each source or, when sampling, `config.samples` samples drawn from the source's seed."""
    constraints, length = Constraints(config, generator.special, word_boundaries, printed_widths), config.max_length + 1
    hypotheses = config.samples if draws_samples(config) else config.beam_size or 1
    real = jnp.asarray(batch.real)
    step, state = begin(generator, params, batch, hypotheses, length)
    if draws_samples(config):
        uniforms = uniform(jnp.asarray(seeds), "consensus", (length, hypotheses, 2))
        return tempered_samples(step, state, real, constraints, uniforms)
    if hypotheses > 1:
        return beam_search(step, state, real, constraints, best)
    return greedy(step, state, real, constraints)
