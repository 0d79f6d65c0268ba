"""A run's logs, cut down to what a report can show. Memory does not grow with their length."""

from collections import defaultdict
from collections.abc import Sequence

from jaxsumm.config import PHASES
from jaxsumm.experiments.study import evenly_spaced
from jaxsumm.run.folder import Run
from jaxsumm.run.metrics import Row, example_rows, metric_rows

_MOST_ROWS = 1000  # Of each phase's training rows, and of its validations.
_MOST_VALIDATIONS_SHOWN = 6  # Of each phase.


def thinned_log(run: Run) -> list[Row]:
    """The log's rows; or, of a long one, means of neighbouring rows, each at the step of its last."""
    kinds: dict[tuple[str, bool], _Thinned] = defaultdict(_Thinned)
    for row in metric_rows(run):
        kinds[row["phase"], "loss" in row].add(row)
    return [
        row
        for phase in PHASES
        for row in sorted(kinds[phase, True].rows + kinds[phase, False].rows, key=lambda row: row["step"])
    ]


def shown_examples(run: Run) -> list[Row]:
    """Those of each phase's first and last validation, and of a few in between."""
    steps: dict[str, set[int]] = defaultdict(set)
    for row in example_rows(run):
        steps[row["phase"]].add(row["step"])
    shown = {
        (phase, sorted(own)[place])
        for phase, own in steps.items()
        for place in evenly_spaced(len(own), _MOST_VALIDATIONS_SHOWN)
    }
    return [row for row in example_rows(run) if (row["phase"], row["step"]) in shown]


class _Thinned:
    """When it is full, each two rows become one, and so do twice as many of those that follow."""

    def __init__(self) -> None:
        self._merged: list[Row] = []
        self._waiting: list[Row] = []
        self._stride = 1

    def add(self, row: Row) -> None:
        if len(self._merged) == _MOST_ROWS:
            self._merged = [_mean(self._merged[start : start + 2]) for start in range(0, _MOST_ROWS, 2)]
            self._stride *= 2
        self._waiting.append(row)
        if len(self._waiting) == self._stride:
            self._merged, self._waiting = self.rows, []

    @property
    def rows(self) -> list[Row]:
        return [*self._merged, _mean(self._waiting)] if self._waiting else self._merged


def _average(values: Sequence[float]) -> float:
    return sum(values) / len(values)


def _mean(rows: Sequence[Row]) -> Row:
    if len(rows) == 1:
        return rows[0]
    names = sorted(set[str]().union(*rows) - {"phase", "step"})
    means = {name: _average([row[name] for row in rows if name in row]) for name in names}
    return {"phase": rows[-1]["phase"], "step": rows[-1]["step"], **means}
