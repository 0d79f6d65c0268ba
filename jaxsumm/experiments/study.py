"""A study: several systems' headlines for the same examples. Tables, reports and ratings are made from it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxsumm.config import Config
from jaxsumm.data.store import Store
from jaxsumm.experiments.analyses import Measures, first_words, measure
from jaxsumm.experiments.statistics import Interval, Power, crossed_interval
from jaxsumm.scores import mean_of_scored, only_scored, reference_lengths

BROWSED_EXAMPLES = 100
VALIDATION_EXAMPLES = 2000  # Runs that are scored on test are ranked on at most this many.
SPLIT_NAMES = {"valid": "validation", "test": "test"}


def evenly_spaced(size: int, count: int) -> list[int]:
    return np.linspace(0, size - 1, min(size, count)).round().astype(int).tolist()


@dataclass(frozen=True)
class Texts:
    """The examples that a study is scored on."""

    sources: list[str]
    references: list[list[str]]
    tokenized: bool

    @classmethod
    def from_store(cls, store: Store, split: str, limit: int | None = None) -> Self:
        pairs, size = store.pairs(split), store.sizes[split]
        texts = [pairs.original(index) for index in evenly_spaced(size, limit or size)]
        return cls([each[0] for each in texts], [list(each[1:]) for each in texts], store.tokenized)

    @cached_property
    def reference_length(self) -> float:
        return float(reference_lengths(self.references).mean())

    def __len__(self) -> int:
        return len(self.sources)


class Trace(NamedTuple):
    """How a model wrote one headline. `attention` has each word's `[source position, weight]` pairs above 1%."""

    source_forms: list[str]
    words: list[str]
    copy_probabilities: list[float] | None  # None for a model that cannot copy.
    attention: list[list[list[float]]]


@dataclass(frozen=True)
class Trial:
    """The headlines of one seed, or of a system that has no seeds."""

    headlines: list[str]
    measures: Measures
    traces: list[Trace] = field(default_factory=list)  # For the browsed examples.
    training: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class System:
    """A row of the study. One that was not trained here has no `config`, and a single trial with the seed None."""

    name: str
    config: Config | None
    trials: dict[int | None, Trial] = field(default_factory=dict)
    logs: dict[int, list[dict[str, Any]]] = field(default_factory=dict)  # Each seed's metrics, finished or not.
    failures: dict[int, str] = field(default_factory=dict)
    examples: dict[int, list[dict[str, Any]]] = field(default_factory=dict)  # Each seed's logged outputs.
    trained_on: int | None = None  # How many of the examples it was trained on, if that is known.
    folders: dict[int, str] = field(default_factory=dict)  # Each seed's run, relative to the ablation's folder.
    validation: dict[int, float] = field(default_factory=dict)  # Each seed's `Study.deciding_measure` on validation.

    @classmethod
    def from_headlines(cls, name: str, headlines: list[str], texts: Texts) -> Self:
        return cls(name, None, {None: Trial(headlines, measure(headlines, texts.sources, texts.references))})

    @property
    def uses_judge(self) -> bool:
        return bool(self.config and self.config.uses_judge)

    def has(self, measure: str) -> bool:
        return bool(self.trials) and all(measure in trial.measures for trial in self.trials.values())

    def values(self, measure: str) -> Float[np.ndarray, "seeds examples"]:
        """NaN marks an example that the metric could not score."""
        return np.stack([trial.measures[measure] for trial in self.trials.values()])

    def means(self, measure: str) -> list[float]:
        """The mean of each seed that has any score."""
        if not self.has(measure):
            return []
        return [mean_of_scored(values) for values in self.values(measure) if only_scored(values).size]

    def unscored(self, measure: str) -> int:
        """How many examples have no score for one seed or more."""
        values = self.values(measure)
        return values.shape[1] - only_scored(values).shape[1]


class Difference(NamedTuple):
    interval: Interval
    seeds: int  # How many seeds were paired. It is 0 if neither system has seeds.
    unscored: int = 0  # The examples that are left out, since a seed of either system has no score for them.

    @property
    def holds(self) -> bool:
        """Whether it is significant. One seed cannot show the variation between runs, so it never is."""
        return self.seeds != 1 and self.interval.excludes_zero


class GridPoint(NamedTuple):
    """A variant with a value for each key of the suite's grid. Equivalent points share one `row`."""

    variant: str
    values: dict[str, str]
    row: str


class ValidatedRun(NamedTuple):
    variant: str
    seed: int
    score: float
    folder: str


@dataclass(frozen=True)
class Study:
    """Systems that are scored on the same `texts`, and compared with the one named by `reference`."""

    title: str
    corpus: str
    split: str
    texts: Texts
    systems: list[System]
    reference: str | None  # A single run has none.
    seeds: list[int]
    notes: list[str]
    metrics: list[str] = field(default_factory=list)  # The metrics other than ROUGE.
    obstacle: str | None = None  # Why a single run cannot be scored.
    grid: list[GridPoint] = field(default_factory=list)
    deciding_measure: str = "rougeL"  # The column by which runs are ranked.
    validated_by: Literal["whole split", "sample", "training"] | None = None  # Where `System.validation` is from.
    judge: str | None = None  # The model that scored the column `entailment`.

    def __getitem__(self, name: str) -> System:
        return {system.name: system for system in self.systems}[name]

    @property
    def scored(self) -> list[System]:
        return [system for system in self.systems if system.trials]

    @property
    def variants(self) -> list[System]:
        return [system for system in self.systems if system.config]

    @property
    def waiting(self) -> int:
        """How many runs have neither finished nor failed."""
        return sum(len(set(self.seeds) - {*system.trials, *system.failures}) for system in self.variants)

    @property
    def warnings(self) -> list[str]:
        """Sentences about runs that have failed, are unfinished, have seen their examples or are out of date."""
        warnings = [
            f"{system.name}, seed {seed} failed: {message}"
            for system in self.systems
            for seed, message in system.failures.items()
        ]
        total = len(self.variants) * len(self.seeds)
        if self.waiting and total > 1:
            warnings.append(f"Not finished yet: {self.waiting} of {total} runs.")
        if self.obstacle:
            warnings.append(f"This run cannot be scored, so there are only its curves: {self.obstacle}.")
        if leaks := ", ".join(f"{each.name} ({each.trained_on:,})" for each in self.scored if each.trained_on):
            warnings.append(f"These systems were trained on some of the {len(self.texts):,} examples: {leaks}.")
        return [*warnings, *self.notes]

    @property
    def runs_by_validation(self) -> list[ValidatedRun]:
        """The finished runs, best first. It is empty if their validation scores cannot be compared."""
        runs = [
            ValidatedRun(system.name, seed, score, system.folders[seed])
            for system in self.variants
            for seed, score in system.validation.items()
            if seed in system.folders
        ]
        return sorted(runs, key=lambda run: -run.score)

    def is_judged(self, measure: str) -> bool:
        """A user's own metric may be named `entailment` too."""
        return measure == "entailment" and self.judge is not None

    def difference(self, name: str, measure: str) -> Difference | None:
        """A system − the reference, paired by example and seed. None if they share no seed or no scored example."""
        if not (paired := self._paired(name, measure)):
            return None
        values, seeds = paired
        return Difference(crossed_interval(values), seeds, len(self.texts) - values.shape[1])

    def power(self, name: str, measure: str) -> Power | None:
        """The power analysis of `difference`. None with fewer than two seeds, or if nothing varies."""
        return Power.of(paired[0]) if (paired := self._paired(name, measure)) else None

    def _paired(self, name: str, measure: str) -> tuple[Float[np.ndarray, "seeds examples"], int] | None:
        if not (self.reference and self[name].has(measure) and self[self.reference].has(measure)):
            return None
        pairs = [
            (seed if other_seed is None else other_seed, trial.measures[measure] - other.measures[measure])
            for seed, trial in self[name].trials.items()
            for other_seed, other in self[self.reference].trials.items()
            if seed == other_seed or None in (seed, other_seed)
        ]
        if not pairs:
            return None
        seeds, differences = zip(*pairs, strict=True)
        values = only_scored(np.stack(differences))
        if not values.size:
            return None
        # Built-in measures are stored rounded, and a rounding error must not count as a difference.
        return values if measure in self.metrics else values.round(5), len(set(seeds) - {None})


def first_words_name(count: int) -> str:
    return f"first {count} words"


def first_words_system(count: int, texts: Texts) -> System:
    headlines = [first_words(source, count) for source in texts.sources]
    return System.from_headlines(first_words_name(count), headlines, texts)


def usual_headline_length(store: Store) -> int:
    """The mean words of a training headline, so that the first-words baseline uses no held-out reference."""
    references = Texts.from_store(store, "train", limit=2000).references
    return max(round(float(np.mean([len(each[0].split()) for each in references]))), 1)
