"""Refuse, before any phase trains, one whose steps would not fit in memory or whose objective cannot be traced."""

from functools import partial
from typing import Any

import jax
import numpy as np

from jaxsumm.data.bucketing import Shape
from jaxsumm.generators import count_parameters, split_shapes
from jaxsumm.training import devices, memory
from jaxsumm.training.optimizers import TrainState
from jaxsumm.training.phases import Phase, PolicyPhase, load_batch
from jaxsumm.training.steps import Shard, WordPairs


def check_phase(phase: Phase) -> None:
    if guessed_bytes(phase) > (available := memory.device_bytes()):
        state_bytes = memory.bytes_of((state_shapes(phase), phase.base))
        needed = state_bytes if state_bytes > available else peak_bytes(phase)
        remedy = memory.FOR_WEIGHTS if 2 * state_bytes > available else _remedy_for_steps(phase)
        memory.require_room(needed, f"a step of {phase.name}", remedy)
    if isinstance(phase, PolicyPhase) and phase.objective.is_outside:
        _lower_widest_update(phase)


def guessed_bytes(phase: Phase) -> float:
    """What the widest step needs on a device. It errs on the high side, and saves compiling where memory is plenty."""
    shape, generator, hypotheses = _widest_shape(phase), phase.generator, 1
    if isinstance(phase, PolicyPhase):
        hypotheses = phase.objective.needs.samples + phase.objective.needs.reference
    features = phase.batches.shard_rows * generator.feature_size * generator.members
    held = memory.state_bytes(count_parameters(split_shapes(generator)[1])) + memory.bytes_of(phase.base)
    return memory.step_bytes(features, shape.source, hypotheses * shape.target) + held


def peak_bytes(phase: Phase) -> int:
    """What the compiler says that the widest update needs on a device."""
    # The program never runs, and optimising its machine code would not change its buffers.
    return memory.needed_by(_lower_widest_update(phase).compile({"xla_backend_optimization_level": 0}))


def state_shapes(phase: Phase) -> TrainState:
    return jax.eval_shape(phase.initial_state, {"generator": split_shapes(phase.generator)[1]})


def blank_shards(phase: Phase, state: TrainState, shape: Shape) -> Shard:
    """What one device's update reads, with zeros in place of the samples and their rewards."""
    loaded = load_batch(phase.config, phase.examples, phase.batches.batch(1)[0], shape).shards
    shards: Shard = jax.tree.map(lambda array: array[0], loaded)

    def zeros(*axes: int, dtype: type = np.int32) -> Any:
        return np.zeros((*shards.rows.shape, *axes), dtype)

    if isinstance(phase, PolicyPhase):
        needs = phase.objective.needs
        names = "reward", "words", "reference_words"
        rewards = dict.fromkeys(names, zeros(needs.samples + needs.greedy, dtype=np.float32))
        shards = shards._replace(samples=zeros(needs.samples, shape.target), rewards=rewards)
    if state.trains("discriminator"):
        width = shape.target if isinstance(phase, PolicyPhase) else phase.config.decode.max_length + 1
        shards = shards._replace(pairs=WordPairs(zeros(shape.source), zeros(2, width)))
    return shards


def _widest_shape(phase: Phase) -> Shape:
    """In RL, one long sample is enough to bring it about."""
    return (phase.update_shapes if isinstance(phase, PolicyPhase) else phase.batches.shapes)[-1]


def _lower_widest_update(phase: Phase) -> Any:
    state, shape = state_shapes(phase), _widest_shape(phase)
    update = partial(phase.device_step, max_tokens=shape.tokens)
    return devices.lower_alone(update, state, phase.scalars(1), blank_shards(phase, state, shape), donate=True)


def _remedy_for_steps(phase: Phase) -> str:
    config = phase.config
    if isinstance(phase, PolicyPhase):
        return (
            f"Lower rl.samples ({phase.objective.needs.samples}) or decode.max_length ({config.decode.max_length:,}), "
            f"or raise micro_batches ({config.micro_batches})"
        )
    return f"Raise micro_batches ({config.micro_batches}), or lower batch_size ({config.batch_size:,})"
