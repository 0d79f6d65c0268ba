"""What a study takes from a run: its headlines, its attention, what its training cost, and its logs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsumm.config import PHASES, Config
from jaxsumm.data.store import Store
from jaxsumm.experiments.analyses import measure
from jaxsumm.experiments.study import BROWSED_EXAMPLES, VALIDATION_EXAMPLES, Texts, Trace, Trial, evenly_spaced
from jaxsumm.interfaces import Source
from jaxsumm.run.folder import Run
from jaxsumm.run.log import Row, example_rows, metric_rows
from jaxsumm.scores import load_metric, mean_scores

if TYPE_CHECKING:
    from jaxsumm.summarizer import Summarizer

_LOSS_EXAMPLES = 2000
_MIN_ATTENTION = 0.01
_MAX_ROWS = 1000  # Of each phase's training rows, and of its validations.
_MAX_VALIDATIONS_SHOWN = 6  # Of each phase.


def run_trial(run: Run, summarizer: "Summarizer", store: Store, split: str, texts: Texts) -> Trial:
    """Summarise `texts`, which are all of `split` or an even sample of it, with the run's `summarizer`."""
    examples = store.examples(split, summarizer.vocabulary)
    indices = evenly_spaced(len(examples), len(texts))
    headlines = summarizer.summarize_examples(examples, indices)
    browsed = [examples.source(indices[index]) for index in evenly_spaced(len(texts), BROWSED_EXAMPLES)]
    measures = measure(headlines, texts.sources, texts.references)
    scored = evenly_spaced(len(texts), _LOSS_EXAMPLES)
    sources = [examples.source(indices[index]) for index in scored]
    loss = summarizer.loss(sources, [texts.references[index][0] for index in scored])
    return Trial(headlines, measures, _traces(summarizer, browsed), _training_facts(run, summarizer) | {"loss": loss})


def validation_scores(summarizer: "Summarizer", store: Store, config: Config) -> dict[str, float]:
    """ROUGE and `validation.metric` on one fixed sample of the validation split, decoded as the run decodes.

    Training's own validation cannot rank runs, since it may be greedy and its sample is a setting.
    """
    settings, texts = config.validation, Texts.from_store(store, "valid", VALIDATION_EXAMPLES)
    examples = store.examples("valid", summarizer.vocabulary)
    headlines = summarizer.summarize_examples(examples, evenly_spaced(len(examples), len(texts)))
    metrics = []
    if settings.metric != "reward":
        metrics.append(load_metric(settings.metric, settings.metric_args, "validation.metric", config.judge.model))
    return mean_scores(headlines, texts.references, metrics=metrics, sources=texts.sources)


def _traces(summarizer: "Summarizer", sources: list[Source]) -> list[Trace]:
    traces = []
    for explanation in summarizer.explain(sources):
        attention = [
            [[index, round(weight, 2)] for index, weight in enumerate(weights) if weight >= _MIN_ATTENTION]
            for weights in explanation.attention.tolist()
        ]
        shares = explanation.copy_probabilities
        copied = None if shares is None else [round(share, 2) for share in shares.tolist()]
        traces.append(Trace(explanation.source_tokens, explanation.tokens, copied, attention))
    return traces


def _training_facts(run: Run, summarizer: "Summarizer") -> dict[str, Any]:
    import jax  # A report of stored results does not wait for this import.

    from jaxsumm.run.checkpoints import Checkpoints

    phases: dict[str, dict[str, Any]] = {}
    for name, phase in Checkpoints(run).progress().phases.items():
        phases[name] = {
            "steps": phase.step,
            "best_step": phase.selected_step,
            "seconds_an_epoch": phase.training_seconds * phase.steps_per_epoch / max(phase.step, 1),
        }
    departures = []
    for row in metric_rows(run):
        if (facts := phases.get(row["phase"])) and row["step"] == facts["best_step"]:
            facts |= {key: value for key, value in row.items() if key.startswith("valid_")}
        if "departure" in row:
            departures.append(row["departure"])
    if departures and "rl" in phases:
        phases["rl"]["departure"] = float(np.mean(departures))
    parameters = sum(leaf.size for leaf in jax.tree.leaves(summarizer.params))
    return {"parameters": parameters, "phase": summarizer.phase, "phases": phases}


def thinned_log(run: Run) -> list[Row]:
    """The log's rows. In a long log, neighbouring rows are averaged, so memory does not grow with its length."""
    kinds: dict[tuple[str, bool], _DownsampledRows] = defaultdict(_DownsampledRows)
    for row in metric_rows(run):
        kinds[row["phase"], "loss" in row].add(row)
    return [
        row
        for phase in PHASES
        for row in sorted(kinds[phase, True].rows + kinds[phase, False].rows, key=lambda row: row["step"])
    ]


def shown_examples(run: Run) -> list[Row]:
    """The example outputs of each phase's first and last validation, and of a few in between."""
    steps: dict[str, set[int]] = defaultdict(set)
    for row in example_rows(run):
        steps[row["phase"]].add(row["step"])
    shown = {
        (phase, sorted(own)[index])
        for phase, own in steps.items()
        for index in evenly_spaced(len(own), _MAX_VALIDATIONS_SHOWN)
    }
    return [row for row in example_rows(run) if (row["phase"], row["step"]) in shown]


class _DownsampledRows:
    """A bounded list of rows. When it is full, pairs of rows are averaged and the stride doubles."""

    def __init__(self) -> None:
        self._merged: list[Row] = []
        self._pending: list[Row] = []
        self._stride = 1

    def add(self, row: Row) -> None:
        if len(self._merged) == _MAX_ROWS:
            self._merged = [_mean(self._merged[start : start + 2]) for start in range(0, _MAX_ROWS, 2)]
            self._stride *= 2
        self._pending.append(row)
        if len(self._pending) == self._stride:
            self._merged, self._pending = self.rows, []

    @property
    def rows(self) -> list[Row]:
        return [*self._merged, _mean(self._pending)] if self._pending else self._merged


def _average(values: Sequence[float]) -> float:
    return sum(values) / len(values)


def _mean(rows: Sequence[Row]) -> Row:
    if len(rows) == 1:
        return rows[0]
    names = sorted(set[str]().union(*rows) - {"phase", "step"})
    means = {name: _average([row[name] for row in rows if name in row]) for name in names}
    return {"phase": rows[-1]["phase"], "step": rows[-1]["step"], **means}
