"""Estimate the time and memory of training, from a few real steps whose results are discarded.

`dry_run` does so for one run, and an ablation uses `Estimator` for each of its variants.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from jaxsumm.config import Config
from jaxsumm.config.comparing import differences
from jaxsumm.config.loading import RULES_OF_SIZING, Overrides
from jaxsumm.data.bucketing import Shape, steps_in_an_epoch
from jaxsumm.data.in_memory import Data, as_location
from jaxsumm.data.store import Store
from jaxsumm.generators import (
    base_is_judge,
    build_generator,
    count_parameters,
    first_base,
    first_weights,
    judge_from_base,
    param_shapes,
    run_vocabulary,
    split_shapes,
)
from jaxsumm.interfaces import Params
from jaxsumm.judge import use_judge
from jaxsumm.run.checkpoints import Checkpoints
from jaxsumm.run.folder import Location, PhaseProgress, Progress, Run
from jaxsumm.terminal import say
from jaxsumm.text.vocabulary import Vocabulary
from jaxsumm.timing.harness import StepTimer, with_fixed_lengths
from jaxsumm.training import cluster, devices, memory, preflight, schedules
from jaxsumm.training.interrupts import StopRequest
from jaxsumm.training.optimizers import Weights
from jaxsumm.training.phases import PHASE_TYPES, Phase, PolicyPhase, tokenized_splits
from jaxsumm.training.request import Request
from jaxsumm.training.seeds import SideBySide, repeated
from jaxsumm.training.stopwatch import working_seconds
from jaxsumm.training.validation import Validation

_SURVEYED_STEPS = 2000  # The steps whose batch shapes are counted.
_TIMED_SECONDS = 0.5
_MAX_TIMED_STEPS = 100
_TIMED_VALIDATION_BATCHES = 8
_USABLE_SHARE = 0.8  # The rest of a device's memory is left for validation and fragmentation.


@dataclass(frozen=True)
class Cost:
    """The measured cost of a phase, in total over the seeds that train together."""

    shares: dict[Shape, float]  # The fraction of steps that has each batch shape.
    step_seconds: float
    validation_seconds: float
    peak_bytes: int
    checkpoint_bytes: int = 0  # Of one seed.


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
    """Times the phases of one run. In a job of several processes, each must make the same calls."""

    def __init__(
        self, config: Config, store: Store, vocabulary: Vocabulary | None = None, start: Weights | None = None
    ) -> None:
        self.vocabulary = vocabulary or run_vocabulary(config, store.examples("train", store.vocabulary(config)))
        self.config, self._init = config.fitted_to(self.vocabulary.long_headline), (start or {}).get("generator")
        self.examples, self._held_out = tokenized_splits(self.config, store, self.vocabulary)
        lengths = partial(_output_lengths, self.examples.lengths[1])
        self.generator = with_fixed_lengths(build_generator(self.config, self.vocabulary), lengths, beams=True)
        if config.uses_judge and base_is_judge(config, self.vocabulary):
            use_judge(config.judge.model, judge_from_base(self.vocabulary, self._base))

    def phase(self, name: str) -> Phase:
        return PHASE_TYPES[name](self.config, self.examples, self.generator)

    def seeds_that_fit(self, name: str, wanted: int) -> int:
        """How many seeds can train together. A custom reward may keep state or compare rows, so it allows only one."""
        phase, available = self.phase(name), _USABLE_SHARE * memory.device_bytes()
        if isinstance(phase, PolicyPhase) and phase.reward.has_outside_code:
            return 1
        shared = memory.bytes_of(phase.base)
        if wanted * (preflight.guessed_bytes(phase) - shared) <= available - shared:
            return wanted
        return max(min(int((available - shared) // (preflight.peak_bytes(phase) - shared)), wanted), 1)

    @memory.advice(memory.FOR_TRAINING)
    def cost(self, name: str, seeds: int = 1) -> Cost:
        phase = self.phase(name)
        preflight.check_phase(phase)
        phase.base = self._base
        timer, phases = StepTimer(phase, phase.initial_state(self._weights)), [phase]
        validated = min(self.config.validation.examples, len(self._held_out.words))
        validation_seconds = validated * self._seconds_per_example(phase, timer.state.weights)
        if seeds > 1:
            together = SideBySide.of(phase, range(seeds))
            timer, phases = StepTimer(together, repeated(timer.state, seeds)), together.seeds
        surveyed, steps_by_shape = range(1, min(phase.total_steps, _SURVEYED_STEPS) + 1), defaultdict(list)
        for step in surveyed:
            steps_by_shape[max(seed.batches.batch(step)[1] for seed in phases)].append(step)
        shares = {shape: len(steps) / len(surveyed) for shape, steps in sorted(steps_by_shape.items())}
        # Each shape takes long to compile, so only the commonest is timed. The others are scaled by their widths.
        timed = max(shares, key=shares.__getitem__)
        mean_width = sum(share * (shape.source + shape.target) for shape, share in shares.items())
        step_seconds = _step_seconds(timer, steps_by_shape[timed]) * mean_width / (timed.source + timed.target)
        peak_bytes = seeds * preflight.peak_bytes(phase) - (seeds - 1) * memory.bytes_of(phase.base)
        return Cost(shares, step_seconds, seeds * validation_seconds, peak_bytes, memory.bytes_of(timer.state) // seeds)

    def scoring_seconds(self, examples: int) -> float:
        """The time to decode this many examples with the run's own search, and to score them."""
        config = replace(self.config, validation=replace(self.config.validation, greedy=False))
        phase = PHASE_TYPES["ml"](config, self.examples, self.generator)
        phase.base = self._base
        return examples * self._seconds_per_example(phase, devices.replicate(self._weights))

    @cached_property
    def _weights(self) -> Weights:
        return {"generator": jax.device_get(first_weights(self.config, self.vocabulary, self._init))}

    @cached_property
    def _base(self) -> Params:
        return devices.replicate(first_base(self.config, self.vocabulary, self._init))

    def _seconds_per_example(self, phase: Phase, weights: Weights) -> float:
        validation = Validation(phase, self._held_out, most_batches=_TIMED_VALIDATION_BATCHES)
        validation(weights)  # The first call compiles, and imports the metrics.
        began = working_seconds()
        validation(weights)
        return (working_seconds() - began) / len(validation)


def _output_lengths(references: Int[np.ndarray, " examples"], rows: int, _: int) -> Int[np.ndarray, "rows 1"]:
    """Evenly spaced quantiles of the references' lengths, shuffled."""
    lengths = np.quantile(references - 1, (np.arange(rows) + 0.5) / rows, method="nearest")
    return np.random.default_rng(0).permutation(lengths)[:, None]


def _step_seconds(timer: StepTimer, steps: list[int]) -> float:
    """The mean time of these steps. The first step compiles, and the second decides how many more to time."""

    def mean_of(count: int) -> float:
        return max(cluster.gather(timer.seconds_for(islice(cycle(steps), count)) / count))

    mean_of(1)
    return mean_of(min(math.ceil(_TIMED_SECONDS / mean_of(1)), _MAX_TIMED_STEPS))


def dry_run(
    config: str | Path | Config,
    data: Data,
    out: Location | None = None,
    overrides: Overrides = (),
    init: Location | None = None,
) -> dict[str, Any]:
    """Check the `train` call with these arguments, and estimate its steps, memory and time. No run is written.

    With `out`, the steps and times are those that are left. `docs/usage.md` lists the keys.
    """
    data = as_location(data)
    with cluster.membership():
        with StopRequest() as stop:  # After this block nothing needs cleaning up, so signals act as usual.
            request = Request.checked(config, overrides, out, init, stop)
            with stop.at_once():
                progress = Progress() if out is None else _progress(Run(out), request)
                sized, store, vocabulary = request.prepared(data)
                if out is not None and request.begun:
                    Run(out).require_same_inputs(store.fingerprint, request.init_checksum, vocabulary.tagger)
        estimator = Estimator(sized, store, vocabulary, request.start)
        phases = [_phase_plan(estimator, name, progress, bool(request.start)) for name in sized.phases]
    chosen = differences(request.config, estimator.config, ignoring=(*RULES_OF_SIZING, "decode.fit_max_length"))
    sources, targets = map(_lengths, estimator.examples.lengths)
    available = memory.device_bytes()
    base_gb = 0 if progress.base else memory.bytes_of(split_shapes(estimator.generator)[0]) / 1e9
    checkpoints_gb = [phase.get("checkpoint_gb", 0.0) for phase in phases]
    return {
        "pairs": dict(store.sizes),
        "vocabulary": len(vocabulary),
        "source_tokens": sources,
        "target_tokens": targets,
        "chosen": {key: value for key, (_, value) in chosen.items()},
        "parameters": count_parameters(param_shapes(estimator.generator)),
        "batch_size": sized.batch_size,
        "devices": devices.describe(),
        "device_gb": available / 1e9 if math.isfinite(available) else None,
        "phases": phases,
        "peak_gb": max(phase.get("peak_gb", 0.0) for phase in phases),
        # Besides each phase's best, a run keeps its latest two checkpoints while it writes another.
        "disk_gb": base_gb + sum(checkpoints_gb) + 3 * max(checkpoints_gb),
        "seconds": sum(phase["seconds"] for phase in phases),
    }


def _progress(run: Run, request: Request) -> Progress:
    run.require_ours_or_empty()
    if not request.begun:
        return Progress()
    run.require_same_settings(request.config)
    return Checkpoints(run).progress()


def _phase_plan(estimator: Estimator, name: str, progress: Progress, has_init: bool) -> dict[str, Any]:
    config, pairs = estimator.config, len(estimator.examples.words)
    now = progress.phases.get(name) or PhaseProgress(steps_in_an_epoch(pairs, config.batch_size))
    left = Workload.of(config, name, pairs, now.step, has_init)
    facts = {"name": name, "steps": now.step + left.steps, "steps_per_epoch": now.steps_per_epoch}
    if left.steps <= 0 or now.out_of_patience(config.phase(name).patience):
        return facts | {"steps_left": 0, "seconds": 0.0}
    say(f"Timing a few steps of the {name} phase")
    cost = estimator.cost(name)
    return facts | {
        "steps_left": left.steps,
        "shapes": [{**shape._asdict(), "share": share} for shape, share in cost.shares.items()],
        "peak_gb": cost.peak_bytes / 1e9,
        "checkpoint_gb": cost.checkpoint_bytes / 1e9,
        "step_seconds": cost.step_seconds,
        "validations": left.validations,
        "validation_seconds": cost.validation_seconds,
        "seconds": left.seconds(cost),
    }


def _lengths(lengths: np.ndarray) -> dict[str, float]:
    return {"mean": float(lengths.mean()), "longest": int(lengths.max())}
