"""A paired test of two systems' headlines for the same examples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jaxsumm.errors import UserError
from jaxsumm.experiments.analyses import repetition_measures
from jaxsumm.experiments.intervals import t_interval, t_test
from jaxsumm.scores import MetricSpec, References, load_metrics, require_untokenized, score_each


@dataclass(frozen=True)
class Comparison:
    a: float
    b: float
    difference: float  # a - b
    low: float
    high: float
    p: float
    holds: bool  # The 95% interval leaves out 0.


def compare(
    a: Sequence[str],
    b: Sequence[str],
    references: References,
    recall_bytes: int | None = None,
    metrics: Sequence[MetricSpec] = (),
    sources: Sequence[str] | None = None,
) -> dict[str, Comparison]:
    """Student's paired test over examples, for each score that both systems get. It says nothing of another seed."""
    metrics = load_metrics(metrics)
    for outputs in a, b:
        require_untokenized(outputs, references)
    first, second = (
        score_each(outputs, references, recall_bytes, metrics, sources) | repetition_measures(outputs, references)
        for outputs in (a, b)
    )
    if len(a) < 2:
        raise UserError("a paired test needs two or more examples, and there is one")
    return {name: _paired(first[name], second[name]) for name in first if name in second}


def _paired(a: Float[np.ndarray, " examples"], b: Float[np.ndarray, " examples"]) -> Comparison:
    differences = np.where(np.isclose(a, b, rtol=1e-12, atol=0), 0, a - b)  # Rounding is no difference.
    found = t_interval(differences)
    return Comparison(
        float(a.mean()), float(b.mean()), found.mean, found.low, found.high, t_test(differences), found.excludes_zero
    )
