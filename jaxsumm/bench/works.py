"""Each kind of work as rounds to time. Training takes the loop's own steps, and decoding goes through a Summarizer."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxsumm.bench.workload import LONG_HEADLINE, Lengths, generate_examples, output_lengths, paced
from jaxsumm.config import Config, load_config
from jaxsumm.config.schema import ADVERSARIAL_REWARD
from jaxsumm.data.batch_schedule import FILLER
from jaxsumm.generators import build_generator, first_weights
from jaxsumm.interfaces import Generator
from jaxsumm.summarizer import Summarizer
from jaxsumm.timing.harness import StepTimer
from jaxsumm.training.phases import PHASE_TYPES

BATCHES_IN_THE_CORPUS = 64
# Each with the phase that does it.
TRAINING_WORKS = {"ml": "ml", "rl": "rl", "adversarial": "rl", "discriminator": "discriminator"}


@dataclass
class Round:
    batches: int = 0
    examples: int = 0
    source_tokens: int = 0
    target_tokens: int = 0  # With end tokens, without padding.
    seconds: float = 0.0
    host_seconds: dict[str, float] = field(default_factory=dict)  # The device waiting, by cause.


def config_for(work: str, config: Config) -> Config:
    """`config`, with what `work` needs switched on."""
    changes: dict[str, dict[str, Any]] = {
        "rl": {"rl.reward": "rouge-rp" if config.rl.reward == ADVERSARIAL_REWARD else config.rl.reward},
        "adversarial": {"rl.reward": ADVERSARIAL_REWARD, "discriminator.steps": 1},
        "greedy": {"decode.beam_size": 1},
        "beam": {"decode.beam_size": beam if (beam := config.decode.beam_size or 1) > 1 else 5},
        "consensus": {"decode.beam_size": None, "decode.samples": config.decode.samples or 32},
    }
    common: dict[str, Any] = (
        {f"{TRAINING_WORKS[work]}.steps": 10**6} if work in TRAINING_WORKS else {"decode.batch_size": config.batch_size}
    )
    common["rl.learning_rate"] = 1e-12  # Or the model would learn to end its outputs sooner than it is paced to.
    return load_config(config, common | changes.get(work, {})).fitted_to(LONG_HEADLINE)


def hypotheses_of(work: str, config: Config) -> int:
    if work in TRAINING_WORKS:
        return config.rl.sample_count + (config.rl.baseline == "greedy")
    return config.decode.beam_size or config.decode.samples


def prepare_work(work: str, config: Config, lengths: Lengths, batches: int) -> Callable[[], Round]:
    """A function that does one round of `batches` batches. Rounds have the same shapes, so only the first compiles."""
    if work in TRAINING_WORKS:
        return _Training(TRAINING_WORKS[work], config, lengths, batches)
    return _Decoding(config, lengths, batches)


class _Training:
    def __init__(self, name: str, config: Config, lengths: Lengths, batches: int) -> None:
        examples = generate_examples(config, lengths, BATCHES_IN_THE_CORPUS * config.batch_size)
        self._waits: dict[str, float] = {}
        generator = build_generator(config, examples.vocabulary)
        self.phase = phase = PHASE_TYPES[name](config, examples, paced(generator))
        self.timer = StepTimer(phase, phase.initial_state({"generator": first_weights(config, examples.vocabulary)}))
        for method in "load", "rewards":
            if hasattr(phase, method):
                setattr(phase, method, self._count_wait(method)(getattr(phase, method)))
        # Evenly spaced through an epoch's batches in order of width, so that few of them cost what the epoch does.
        by_width = sorted(range(1, BATCHES_IN_THE_CORPUS + 1), key=lambda step: phase.batches.batch(step)[1])
        self._steps = sorted(by_width[int((index + 0.5) * len(by_width) / batches)] for index in range(batches))
        rows = np.concatenate([phase.batches.batch(step)[0] for step in self._steps])
        rows = rows[rows != FILLER]
        source_tokens, target_tokens = (int(lengths[rows].sum()) for lengths in phase.examples.lengths)
        self._size = Round(batches, len(rows), source_tokens, target_tokens)

    def __call__(self) -> Round:
        self._waits = {}
        seconds = self.timer.seconds_for(self._steps)
        return replace(self._size, seconds=seconds, host_seconds=dict(self._waits))

    @contextmanager
    def _count_wait(self, cause: str) -> Iterator[None]:
        """Host work counts if the device has nothing left to do by the end of it."""
        start = time.perf_counter()
        yield
        seconds = time.perf_counter() - start
        if jax.tree.leaves(self.timer.state)[0].is_ready():
            self._waits[cause] = self._waits.get(cause, 0.0) + seconds


class PacedSummarizer(Summarizer):
    @cached_property
    def generator(self) -> Generator:
        return paced(build_generator(self.config, self.vocabulary), beams=self.config.decode.beam_size is not None)


class _Decoding:
    """From tokenised lines to printed headlines."""

    def __init__(self, config: Config, lengths: Lengths, batches: int) -> None:
        examples = generate_examples(config, lengths, batches * config.batch_size)
        self._summarizer = PacedSummarizer(config, examples.vocabulary, first_weights(config, examples.vocabulary))
        self._sources = [examples.source(index) for index in range(len(examples))]
        target_tokens = batches * int((output_lengths(config.batch_size, 1) + 1).sum())
        self._size = Round(batches, len(examples), int(examples.source_lengths.sum()), target_tokens)

    def __call__(self) -> Round:
        start = time.perf_counter()
        decoded = self._summarizer.decode(self._sources)
        decoded_at = time.perf_counter()
        self._summarizer.detokenize(decoded[:, 0], self._sources)
        end = time.perf_counter()
        return replace(self._size, seconds=end - start, host_seconds={"rendering": end - decoded_at})
