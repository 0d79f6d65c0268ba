"""What training costs in time and memory, from a few real steps whose results are thrown away."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import cycle, islice
from typing import cast

import jax
import numpy as np
from jaxtyping import Int

from jaxsumm.config import Config
from jaxsumm.data.batch_schedule import steps_in_an_epoch
from jaxsumm.data.ladder import Shape
from jaxsumm.data.store import Store
from jaxsumm.generators import build_generator, first_weights, run_vocabulary
from jaxsumm.interfaces import Generator
from jaxsumm.text.vocabulary import Vocabulary
from jaxsumm.timing.harness import Paced, StepTimer
from jaxsumm.training import cluster, devices, memory, preflight, schedules
from jaxsumm.training.optimizers import Weights
from jaxsumm.training.phases import PHASE_TYPES, Phase, PolicyPhase, tokenized_splits
from jaxsumm.training.seeds import SideBySide, repeated
from jaxsumm.training.stopwatch import working_seconds
from jaxsumm.training.validation import Validation

_SURVEYED_STEPS = 2000
_SECONDS_A_SHAPE, _MOST_STEPS_A_SHAPE = 0.5, 100
_TIMED_BATCHES = 8  # Of a validation.
_USABLE_SHARE = 0.8  # Of a device's memory. The rest is for validating, and for the gaps between arrays.


@dataclass(frozen=True)
class Cost:
    """Of all the seeds that train side by side."""

    shares: dict[Shape, float]  # Of the steps.
    step_seconds: float
    validation_seconds: float
    peak_bytes: int


@dataclass(frozen=True)
class Workload:
    steps: int
    validations: int

    @classmethod
    def of(cls, config: Config, phase: str, pairs: int, done: int = 0, has_init: bool = False) -> "Workload":
        """What is left of a phase after `done` steps, unless it stops early."""
        steps_per_epoch = steps_in_an_epoch(pairs, config.batch_size)
        total = schedules.total_steps(config, phase, steps_per_epoch)
        every = schedules.steps_between_validations(config, phase, steps_per_epoch)
        validates_start = not done and schedules.validates_start(config, phase, has_init)
        return cls(total - done, math.ceil(total / every) - done // every + validates_start)

    def seconds(self, cost: Cost) -> float:
        return self.steps * cost.step_seconds + self.validations * cost.validation_seconds


class Estimator:
    """In a job of several processes, each makes the same calls. It writes nothing but compiled programs."""

    def __init__(
        self, config: Config, store: Store, vocabulary: Vocabulary | None = None, start: Weights | None = None
    ) -> None:
        self.vocabulary = vocabulary or run_vocabulary(config, store.examples("train", store.vocabulary(config)))
        self.config, self._start = config.fitted_to(self.vocabulary.long_headline), start
        self.examples, self._held_out = tokenized_splits(self.config, store, self.vocabulary)
        lengths = partial(_output_lengths, self.examples.lengths[1])
        paced = Paced(build_generator(self.config, self.vocabulary), lengths, beams=True)
        self.generator = cast(Generator, paced)

    def phase(self, name: str) -> Phase:
        return PHASE_TYPES[name](self.config, self.examples, self.generator)

    def seeds_that_fit(self, name: str, wanted: int) -> int:
        """How many can train side by side. A user's reward may keep state or compare rows, so it sees one alone."""
        phase, room = self.phase(name), _USABLE_SHARE * memory.device_bytes()
        if isinstance(phase, PolicyPhase) and phase.reward.has_outside_code:
            return 1
        if wanted * preflight.guessed_bytes(phase) <= room:
            return wanted
        return max(min(int(room // preflight.peak_bytes(phase)), wanted), 1)

    @memory.advice(memory.FOR_TRAINING)
    def cost(self, name: str, seeds: int = 1) -> Cost:
        phase = self.phase(name)
        preflight.check_phase(phase)
        timer, each = StepTimer(phase, phase.initial_state(self._weights)), [phase]
        validated = min(self.config.validation.examples, len(self._held_out.words))
        validation_seconds = validated * self._seconds_an_example(phase, timer.state.weights)
        if seeds > 1:
            together = SideBySide.of(phase, range(seeds))
            timer, each = StepTimer(together, repeated(timer.state, seeds)), together.seeds
        surveyed, steps_by_shape = range(1, min(phase.total_steps, _SURVEYED_STEPS) + 1), defaultdict(list)
        for step in surveyed:
            steps_by_shape[max(seed.batches.batch(step)[1] for seed in each)].append(step)
        shares = {shape: len(steps) / len(surveyed) for shape, steps in sorted(steps_by_shape.items())}
        step_seconds = sum(share * _step_seconds(timer, steps_by_shape[shape]) for shape, share in shares.items())
        return Cost(shares, step_seconds, seeds * validation_seconds, seeds * preflight.peak_bytes(phase))

    def scoring_seconds(self, examples: int) -> float:
        """To decode so many by the run's own method, and to score them."""
        config = replace(self.config, validation=replace(self.config.validation, greedy=False))
        phase = PHASE_TYPES["ml"](config, self.examples, self.generator)
        return examples * self._seconds_an_example(phase, devices.replicate(self._weights))

    @cached_property
    def _weights(self) -> Weights:
        return self._start or {"generator": jax.device_get(first_weights(self.config, self.vocabulary))}

    def _seconds_an_example(self, phase: Phase, weights: Weights) -> float:
        validation = Validation(phase, self._held_out, most_batches=_TIMED_BATCHES)
        validation(weights)  # It compiles, and imports what scores.
        began = working_seconds()
        validation(weights)
        return (working_seconds() - began) / len(validation)


def _output_lengths(references: Int[np.ndarray, " examples"], rows: int, _: int) -> Int[np.ndarray, "rows 1"]:
    lengths = np.quantile(references - 1, (np.arange(rows) + 0.5) / rows, method="nearest")
    return np.random.default_rng(0).permutation(lengths)[:, None]


def _step_seconds(timer: StepTimer, steps: list[int]) -> float:
    """The first round compiles, and the second says how long the third should be."""

    def mean_of(count: int) -> float:
        return max(cluster.gather(timer.seconds_for(islice(cycle(steps), count)) / count))

    mean_of(1)
    one = mean_of(1)
    return mean_of(min(math.ceil(_SECONDS_A_SHAPE / one), _MOST_STEPS_A_SHAPE)) if one < _SECONDS_A_SHAPE else one
