"""Analyses of headlines: the papers' measures, signs of reward hacking, and a paired test of two systems."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jaxsumm.errors import UserError
from jaxsumm.experiments.statistics import Interval, t_interval, t_test
from jaxsumm.scores import (
    LENGTH_NAMES,
    ROUGE_NAMES,
    MetricSpec,
    References,
    load_metrics,
    mean_of_scored,
    only_scored,
    repetition_ratios,
    require_untokenized,
    score_each,
    words,
)

# For each measure, a value for each example. Their mean is the measure of the whole set.
Measures = dict[str, Float[np.ndarray, " examples"]]

MEASURES = (
    *ROUGE_NAMES,
    *("repetition_rate", "repetition_ratio", "rouge_rp", "copied", "function_word_endings"),
    *LENGTH_NAMES,
)
TAG_CLASSES = ("NN", "VB", "JJ", "RB", "CD", "DT", "TO", "IN", "SYM")
_SYMBOL_TAGS = frozenset({"SYM", ".", ",", ":", "``", "''", "$", "#", "-LRB-", "-RRB-", "HYPH", "NFP"})
# A complete headline rarely ends in one of these.
# Particles ("up", "off") and words that are also names ("May", "US") are left out.
FUNCTION_WORDS = frozenset(
    """a about after against an and are as at be because been before between but by could despite during for from
    had has have her his if in into is its nor of on onto or our per should than that the their these this those to
    toward towards under until upon versus via vs was were whether which while whose will with without would
    your""".split()  # noqa: SIM905
)
_LENGTH_GROUPS = 8
_MIN_GROUP_SIZE = 5


def measure(headlines: Sequence[str], sources: Sequence[str], references: Sequence[Sequence[str]]) -> Measures:
    """Each of `MEASURES`, for each example."""
    scores = score_each(headlines, references)
    tokens = [words(headline) for headline in headlines]
    repeats, length = _repeats_and_length(tokens)
    copied = [sum(map(set(words(source)).__contains__, each)) for each, source in zip(tokens, sources, strict=True)]
    return {name: scores[name] for name in (*ROUGE_NAMES, *LENGTH_NAMES)} | {
        **repetition_measures(headlines, references),
        "rouge_rp": (1 - repeats / np.maximum(length, 1)) * scores["rougeL"],  # Xu's eq. 12
        "copied": _pooled_share(np.array(copied, np.float64), length),
        "function_word_endings": np.array([100.0 * _ends_on_function_word(headline) for headline in headlines]),
    }


def repetition_measures(headlines: Sequence[str], references: References) -> Measures:
    rate = _pooled_share(*_repeats_and_length(list(map(words, headlines))))
    return {"repetition_rate": rate, "repetition_ratio": repetition_ratios(headlines, references)}


def first_words(source: str, count: int) -> str:
    return " ".join(source.split(None, count)[:count])


def length_groups(lengths: Float[np.ndarray, " headlines"]) -> list[int]:
    """The longest length in each of a few groups of about equal size."""
    return np.unique(np.quantile(lengths, np.linspace(0, 1, _LENGTH_GROUPS + 1)[1:], method="lower")).tolist()


def by_length(
    values: Float[np.ndarray, "seeds examples"], lengths: Float[np.ndarray, "seeds examples"], groups: Sequence[int]
) -> dict[int, Interval]:
    """Le's Figures 4 and 5: an interval for each index into `groups`. An example's seeds are averaged first."""
    intervals, group_of = {}, np.searchsorted(groups, lengths)
    for group in range(len(groups)):
        inside = group_of == group
        seeds = inside.sum(0)
        if np.count_nonzero(seeds) >= _MIN_GROUP_SIZE:
            intervals[group] = t_interval((values * inside).sum(0)[seeds > 0] / seeds[seeds > 0])
    return intervals


def tag_shares(tags: Iterable[str]) -> dict[str, float]:
    """Le's Table 2: each class's percentage of all Penn tags. Tags outside the classes count in the total."""
    counts: defaultdict[str, int] = defaultdict(int)
    for tag, count in Counter(tags).items():
        counts["SYM" if tag in _SYMBOL_TAGS else tag[:2]] += count
    total = max(sum(counts.values()), 1)
    return {name: 100 * counts[name] / total for name in TAG_CLASSES}


def error_to_gold(shares: Mapping[str, float], gold: Mapping[str, float]) -> float:
    """The mean squared difference from the references' percentages."""
    return float(np.mean([(shares[name] - gold[name]) ** 2 for name in TAG_CLASSES]))


def _repeats_and_length(tokens: list[list[str]]) -> Float[np.ndarray, "2 examples"]:
    return np.array([(len(each) - len(set(each)), len(each)) for each in tokens], np.float64).T


def _pooled_share(
    part: Float[np.ndarray, " examples"], whole: Float[np.ndarray, " examples"]
) -> Float[np.ndarray, " examples"]:
    """Values whose mean is 100 sum(part) / sum(whole), and whose variance is that of this ratio (the delta method)."""
    if not whole.any():
        return np.zeros_like(whole)
    share = part.sum() / whole.sum()
    return 100 * (share + (part - share * whole) / whole.mean())


def _ends_on_function_word(headline: str) -> bool:
    last = next((word for word in map(words, reversed(headline.split())) if word), [])
    return len(last) == 1 and last[0] in FUNCTION_WORDS  # "S.A." and "sit-in" do not end in a function word.


@dataclass(frozen=True)
class Comparison:
    a: float
    b: float
    difference: float  # a - b
    low: float
    high: float
    p: float
    holds: bool  # Whether the difference is significant: its 95% interval excludes 0.
    unscored: int  # The examples that are left out, since one system or both have no score for them.


def compare(
    a: Sequence[str],
    b: Sequence[str],
    references: References,
    recall_bytes: int | None = None,
    metrics: Sequence[MetricSpec] = (),
    sources: Sequence[str] | None = None,
    judge: str | None = None,
) -> dict[str, Comparison]:
    """A paired t-test over examples for each score. It does not account for the variation between training seeds."""
    metrics = load_metrics(metrics, judge)
    for outputs in a, b:
        require_untokenized(outputs, references)
    first, second = (
        score_each(outputs, references, recall_bytes, metrics, sources) | repetition_measures(outputs, references)
        for outputs in (a, b)
    )
    if len(a) < 2:
        raise UserError("a paired test needs two or more examples, and there is one")
    return {name: _paired_test(first[name], second[name]) for name in first if name in second}


def _paired_test(a: Float[np.ndarray, " examples"], b: Float[np.ndarray, " examples"]) -> Comparison:
    examples = len(a)
    a, b = only_scored(np.stack([a, b]))
    means, unscored = (mean_of_scored(a), mean_of_scored(b)), examples - len(a)
    if len(a) < 2:
        return Comparison(*means, means[0] - means[1], math.nan, math.nan, math.nan, False, unscored)
    differences = np.where(np.isclose(a, b, rtol=1e-12, atol=0), 0, a - b)  # Ignore rounding errors.
    found = t_interval(differences)
    return Comparison(*means, found.mean, found.low, found.high, t_test(differences), found.excludes_zero, unscored)
