"""What every timing shares: steps taken as the training loop takes them, and outputs of realistic lengths."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxsumm.interfaces import Generator, Params
from jaxsumm.training import devices
from jaxsumm.training.optimizers import TrainState
from jaxsumm.training.phases import Phase
from jaxsumm.training.run_state import MetricsReader
from jaxsumm.training.stopwatch import working_seconds


class StepTimer:
    """Takes a phase's training steps, and discards their metrics."""

    def __init__(self, phase: Phase, state: TrainState) -> None:
        self.phase, self.state = phase, devices.replicate(state)

    def seconds_for(self, steps: Iterable[int]) -> float:
        """The time that these steps take, not counting compilation."""
        reader, began = MetricsReader(lambda *_: None), working_seconds()
        for step in steps:
            self.state, metrics = self.phase.update(self.state, step, self.phase.prepare_step(self.state, step))
            reader.add(step, metrics)
        reader.flush()
        return working_seconds() - began


OutputLengths = Callable[[int, int], Int[np.ndarray, "rows hypotheses"]]  # In tokens, before the end token.


def with_fixed_lengths(generator: Generator, lengths: OutputLengths, beams: bool = False) -> Generator:
    """A generator that does all of its work, but ends each output at a given length.

    An untrained model never writes the end token, so every search would run to the length limit.
    With `beams`, the hypotheses of an example end together.
    """
    return cast(Generator, _FixedLengths(generator, lengths, beams))


@dataclass(frozen=True)
class _FixedLengths:
    inner: Generator
    lengths: OutputLengths
    beams: bool

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def start(self, params: Params, memory: Any, hypotheses: int, length: int) -> Any:
        state = self.inner.start(params, memory, hypotheses, length)
        return state, jnp.zeros(jax.tree.leaves(state)[0].shape[:2], jnp.int32)

    def step(self, params: Params, memory: Any, state: Any, previous: Array) -> tuple[Any, Array]:
        (state, written), (rows, hypotheses) = state, previous.shape
        state, probs = self.inner.step(params, memory, state, previous)
        ends = written >= self.lengths(rows, 1 if self.beams else hypotheses)
        ending = probs.reshape(ends.size, -1).at[jnp.arange(ends.size), self.special.end].add(1e9 * ends.ravel())
        return (state, written + 1), ending.reshape(probs.shape)
