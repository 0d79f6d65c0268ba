"""The decoding method that the settings ask for, compiled with any generator."""

from functools import partial

import jax
from jaxtyping import Array, ArrayLike, Int, UInt32

from jaxsumm.config import DecodeConfig
from jaxsumm.decoding.beam import beam_search
from jaxsumm.decoding.constraints import Constraints
from jaxsumm.decoding.rollout import Hypotheses, State, StepFunction, greedy, tempered_samples
from jaxsumm.interfaces import Batch, Generator, Params
from jaxsumm.randomness import uniform


def draws_samples(config: DecodeConfig) -> bool:
    return config.beam_size is None and config.samples > 1


def begin(
    generator: Generator, params: Params, batch: Batch, hypotheses: int, length: int
) -> tuple[StepFunction, State]:
    """All that a search needs of a generator."""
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
) -> Hypotheses:
    """The `best` outputs of each source; or, drawn from its seed, `config.samples` samples."""
    constraints, length = Constraints(config, generator.special, word_boundaries), config.max_length + 1
    hypotheses, real = config.samples if draws_samples(config) else config.beam_size or 1, jax.numpy.asarray(batch.real)
    step, state = begin(generator, params, batch, hypotheses, length)
    if draws_samples(config):
        uniforms = uniform(jax.numpy.asarray(seeds), "consensus", (length, hypotheses, 2))
        return tempered_samples(step, state, real, constraints, uniforms)
    if hypotheses > 1:
        return beam_search(step, state, real, constraints, best)
    return greedy(step, state, real, constraints)
