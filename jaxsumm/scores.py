"""The scores that we report, on text: rouge-score's ROUGE with stemming, and both papers' measures of repetition."""

import math
import reprlib
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any, NoReturn

import numpy as np
from jaxtyping import Float

from jaxsumm import plugins
from jaxsumm.config.schema import DEFAULT_JUDGE
from jaxsumm.errors import UserError
from jaxsumm.interfaces import Metric
from jaxsumm.text import overlap
from jaxsumm.text.cleaning import clean
from jaxsumm.text.grounding import is_grounded
from jaxsumm.text.tokens import as_texts, is_list, kind_of

ROUGE_NAMES = ("rouge1", "rouge2", "rougeL")
SOURCE_METRICS = ("grounded", "entailment")  # These compare an output with its source.
BUILT_IN_METRICS = (*ROUGE_NAMES, "rougeLsum", *SOURCE_METRICS, "chrf")
LENGTH_NAMES = ("length", "reference_length")
MAX_WORDS, MAX_SENTENCES = 20_000, 500
# For each output, its one reference or several.
References = Sequence[Sequence[str] | str]
# A built-in name, `module:function`, or the function.
MetricSpec = str | Metric

# Results use these keys, so no metric may.
_TAKEN_NAMES = {"split", "examples", "trained_on", "phase", "step", "repetition_rate", "repetition_ratio"}
_TAKEN_NAMES |= {f"{name}_recall" for name in ROUGE_NAMES}
_NEEDS_REFERENCES = "needs references, and a new text has none. To score against references, use evaluate or score"


@dataclass(frozen=True)
class LoadedMetric:
    """A `Metric` that has its name and its settings, and checks what it returns."""

    name: str
    function: Metric
    spec: MetricSpec
    key: str
    judge: str | None = None  # The model behind `entailment`.

    def __call__(
        self, outputs: list[str], references: list[list[str]] | None, sources: list[str]
    ) -> Float[np.ndarray, " examples"]:
        if self.spec in SOURCE_METRICS and not any(map(str.strip, sources)):
            raise UserError(
                f"{self.key} {self.spec} compares each headline with its source, but there are no sources. "
                "Give them with --sources, or sources= in Python"
            )
        targets: list[Any] = [_NoReferences()] * len(outputs) if references is None else list(map(list, references))
        if self.judge:  # It alone may give NaN, for an example that it cannot read.
            return np.asarray(self.function(outputs, targets, sources))
        with plugins.blamed(self.spec, self.key):  # It gets copies, which it may change.
            result = self.function(list(outputs), targets, list(sources))
        return plugins.numbers(result, outputs, self.spec, self.key)


class _NoReferences:
    """Stands for the references of a new text. An empty list would let a metric that needs them give a wrong score."""

    def _refuse(self, *_: object) -> NoReturn:
        raise UserError(f"this metric {_NEEDS_REFERENCES}")

    __iter__ = __len__ = __getitem__ = __contains__ = _refuse


def score(
    outputs: Sequence[str],
    references: References,
    recall_bytes: int | None = None,
    metrics: Sequence[MetricSpec] = (),
    sources: Sequence[str] | None = None,
    judge: str | None = None,
) -> dict[str, float]:
    """Score any system's headlines. Each output has one reference, or a list of alternative references."""
    require_untokenized(outputs, references)
    return mean_scores(outputs, references, recall_bytes, load_metrics(metrics, judge), sources)


def require_untokenized(outputs: Sequence[str], references: References) -> None:
    """Refuse references that are lists of words, since each word would be scored as an alternative reference."""
    several = [(output, targets) for output, targets in _examples(outputs, references) if len(targets) > 1]
    are_tokens = [_is_token(target) for _, targets in several for target in targets]
    if 2 * sum(are_tokens) > len(are_tokens) and not all(_is_token(output) for output, _ in several):
        raise UserError(
            f"the references look like lists of words, such as {reprlib.repr(several[0][1])}, but a list holds "
            'alternative references for one output. Join the words of each reference, as in " ".join(words)'
        )


def mean_scores(
    outputs: Sequence[str],
    references: References,
    recall_bytes: int | None = None,
    metrics: Sequence[MetricSpec] = (),
    sources: Sequence[str] | None = None,
) -> dict[str, float]:
    """The means of `score_each`, and `repetition_rate`."""
    each = score_each(outputs, references, recall_bytes, metrics, sources)
    return means_of(each) | {"repetition_rate": repetition_rate(outputs)}


def means_of(each: Mapping[str, Float[np.ndarray, " examples"]]) -> dict[str, float]:
    """Each score's mean. `entailment_unscored` counts the examples that the judge left out."""
    means = {}
    for name, values in each.items():
        means[name] = mean_of_scored(values)
        if name == "entailment":
            means["entailment_unscored"] = len(values) - len(only_scored(values))
    return means


def mean_of_scored(values: Float[np.ndarray, " examples"]) -> float:
    """It is NaN if no example has a score."""
    scored = only_scored(values)
    return float(scored.mean()) if len(scored) else math.nan


def only_scored(values: Float[np.ndarray, "*rows examples"]) -> Float[np.ndarray, "*rows scored"]:
    """The examples that have a score in every row. NaN marks one that a metric could not score."""
    return values[..., ~np.isnan(np.atleast_2d(values)).any(0)]


def score_each(
    outputs: Sequence[str],
    references: References,
    recall_bytes: int | None = None,
    metrics: Sequence[MetricSpec] = (),
    sources: Sequence[str] | None = None,
) -> dict[str, Float[np.ndarray, " examples"]]:
    """Each example's `rouge1`, `rouge2` and `rougeL`: F1 against its best reference, from 0 to 100.

    `length` and `reference_length` are in words.
    Texts of several sentences add `rougeLsum`, and each of `metrics` adds its name. With no `sources`, a user's metric
    gets blanks. `recall_bytes` (75 for DUC-2004) adds `rouge1_recall`, `rouge2_recall` and `rougeL_recall`.
    """
    asked, examples = load_metrics(metrics), _examples(outputs, references)
    texts = [""] * len(examples) if sources is None else as_texts(sources)
    if len(texts) != len(examples):
        raise UserError(f"cannot score {len(examples):,} outputs with {len(texts):,} sources")
    cleaned = [clean(output) for output, _ in examples]
    targets = [[clean(target) for target in each] for _, each in examples]
    for number, (output, each) in enumerate(zip(cleaned, targets, strict=True), 1):
        _require_within_limits(number, [output, *each])
    usual = (*ROUGE_NAMES, "rougeLsum") if _has_several_sentences(cleaned, targets) else ROUGE_NAMES
    scores = _for_each_example(usual, _best_f1, cleaned, targets)
    if not any(metric.name in LENGTH_NAMES for metric in asked):  # A user's metric keeps its name, and its own unit.
        scores["length"] = np.array([len(overlap.words(output)) for output in cleaned], np.float64)
        scores["reference_length"] = reference_lengths([each for _, each in examples])
    texts = list(map(clean, texts)) if asked else texts
    scores |= {metric.name: metric(cleaned, targets, texts) for metric in asked if metric.name not in usual}
    if recall_bytes is not None:
        recalls = _for_each_example(ROUGE_NAMES, partial(_pooled_recall, recall_bytes), cleaned, targets)
        scores |= {f"{name}_recall": values for name, values in recalls.items()}
    return scores


def metric_name(spec: MetricSpec) -> str:
    """A metric's key among the scores. This does not import the metric."""
    if isinstance(spec, LoadedMetric):
        return spec.name
    return plugins.short_name(spec if isinstance(spec, str) else plugins.name_of(spec))


def check_metric_name(name: str, key: str = "--metric") -> None:
    """Refuse an unknown built-in name. This imports nothing, so any `module:function` passes."""
    if name not in BUILT_IN_METRICS and not (isinstance(name, str) and ":" in name):
        known = ", ".join(BUILT_IN_METRICS)
        raise UserError(f"{key} must be {known} or module:function, not {reprlib.repr(name)}")


def load_metric(
    spec: MetricSpec, args: Mapping[str, Any] | None = None, key: str = "--metric", judge: str | None = None
) -> LoadedMetric:
    """Import a metric and bind its settings, `args`. Error messages name the option `key`.

    `judge` is the model for `entailment`. If it is given, it replaces that of a metric that is loaded already.
    """
    if isinstance(spec, LoadedMetric):
        return load_metric(spec.spec, args, spec.key, judge) if spec.judge and judge else spec
    if spec == "entailment":
        judge = judge or DEFAULT_JUDGE
        return LoadedMetric("entailment", partial(_entailment, judge), spec, key, judge)
    if not callable(spec) and not (isinstance(spec, str) and ":" in spec):
        return LoadedMetric(spec, _built_in(spec, key), spec, key)
    function, name = plugins.load(spec, key, args), metric_name(spec)
    if name in {*_TAKEN_NAMES, *ROUGE_NAMES, "rougeLsum"}:
        raise UserError(f"{key}: the results have a {name!r} already; give your metric another name")
    return LoadedMetric(name, function, spec, key)


def load_metrics(specs: Sequence[MetricSpec], judge: str | None = None) -> list[LoadedMetric]:
    by_name: dict[str, LoadedMetric] = {}
    for metric in map(
        partial(load_metric, judge=judge), [specs] if isinstance(specs, str) or callable(specs) else specs
    ):
        if by_name.setdefault(metric.name, metric).spec != metric.spec:
            raise UserError(f"two metrics are named {metric.name!r}; define each under a name of its own")
    return list(by_name.values())


def judge_of(metrics: Sequence[LoadedMetric]) -> str | None:
    return next((metric.judge for metric in metrics if metric.judge), None)


def require_no_references(specs: Sequence[MetricSpec]) -> None:
    """Refuse a built-in metric that needs references. A user's metric is refused when it reads them."""
    for spec in specs:
        if spec in BUILT_IN_METRICS and spec not in SOURCE_METRICS:
            raise UserError(f"--metric {spec} {_NEEDS_REFERENCES}")


def repetition_rate(outputs: Sequence[str]) -> float:
    """Xu's eq. 11, pooled over tokens, from 0 to 100."""
    tokens = [words(output) for output in outputs]
    return 100 * sum(map(_repeats, tokens)) / max(sum(map(len, tokens)), 1)


def repetition_ratio(outputs: Sequence[str], references: References) -> float:
    """Le's eq. 8: the mean of `repetition_ratios`. 1 is as repetitive as the references."""
    return float(repetition_ratios(outputs, references).mean())


def repetition_ratios(outputs: Sequence[str], references: References) -> Float[np.ndarray, " examples"]:
    """(1 + the output's repeats) / (1 + the reference's), or with several references the mean of that over them."""
    return np.array(
        [
            fmean([(1 + _repeats(words(output))) / (1 + _repeats(words(target))) for target in targets])
            for output, targets in _examples(outputs, references)
        ]
    )


def reference_lengths(references: Sequence[Sequence[str]]) -> Float[np.ndarray, " examples"]:
    """The number of words in each example's reference, or the mean over its references."""
    return np.array([fmean([len(words(target)) for target in targets]) for targets in references])


def words(text: str) -> list[str]:
    """The words that scores count in a text, before stemming."""
    return overlap.words(clean(text))


def _for_each_example(
    names: Sequence[str], share: Callable[[str, str, list[str]], float], outputs: list[str], references: list[list[str]]
) -> dict[str, Float[np.ndarray, " examples"]]:
    """The scores as percentages. It goes example by example, while that example's stems are still cached."""
    rows = [[share(name, *example) for name in names] for example in zip(outputs, references, strict=True)]
    return {name: 100 * column for name, column in zip(names, np.transpose(rows), strict=True)}


def _best_f1(name: str, output: str, targets: Sequence[str]) -> float:
    return max(overlap.rouge(name, output, target).f1 for target in targets)


def _entailment(
    judge: str, outputs: list[str], _: list[list[str]], sources: list[str]
) -> Float[np.ndarray, " examples"]:
    from jaxsumm.judge import load_judge  # No other score needs JAX.

    return 100 * load_judge(judge).probabilities(sources, outputs)


def _built_in(name: str, key: str) -> Metric:
    check_metric_name(name, key)
    if name == "grounded":
        return lambda outputs, _, sources: 100.0 * np.fromiter(map(is_grounded, outputs, sources), bool)
    if name != "chrf":
        return lambda outputs, references, _: _for_each_example([name], _best_f1, outputs, references)[name]
    try:
        from sacrebleu.metrics import CHRF
    except ImportError:
        raise UserError("chrf needs sacrebleu. Install it with: python -m pip install sacrebleu") from None
    # A reference in capitals, as Reuters writes them, says nothing of case.
    return lambda outputs, references, _: [
        CHRF(lowercase=all(map(str.isupper, targets))).sentence_score(output, targets).score
        for output, targets in zip(outputs, references, strict=True)
    ]


def _has_several_sentences(outputs: list[str], references: list[list[str]]) -> bool:
    """A line break always separates sentences. Punctuation does only if most references have several."""
    if any("\n" in text.strip() for texts in (outputs, *references) for text in texts):
        return True
    return 2 * sum(len(overlap.sentences(targets[0])) > 1 for targets in references) > len(references)


def _require_within_limits(number: int, texts: list[str]) -> None:
    """The time for a longest common subsequence grows with the product of the two lengths."""
    for text in (text for text in texts if len(text) > MAX_SENTENCES):
        if len(overlap.words(text)) > MAX_WORDS or len(overlap.sentences(text)) > MAX_SENTENCES:
            raise UserError(
                f"example {number:,} is too long to score: a text may have {MAX_WORDS:,} words and "
                f"{MAX_SENTENCES:,} sentences"
            )


def _is_token(text: str) -> bool:
    """Scores count "U.S." as two words, and so a Chinese word of two characters."""
    return len(text.split(None, 1)) < 2 and len(words(text)) <= 2


def _repeats(tokens: list[str]) -> int:
    return len(tokens) - len(set(tokens))


def _examples(outputs: Sequence[str], references: References) -> list[tuple[str, list[str]]]:
    for given in outputs, references:
        if not is_list(given) or not isinstance(given, Sized):
            raise UserError(f"pass a list of outputs and a list of references, not {kind_of(given)}")
    if len(outputs) != len(references):
        raise UserError(f"cannot score {len(outputs):,} outputs against references for {len(references):,}")
    if len(outputs) == 0:
        raise UserError("there are no examples to score")
    examples = []
    for number, (output, targets) in enumerate(zip(outputs, references, strict=True), start=1):
        texts: list[Any] = list(targets) if is_list(targets) else [targets]
        if not texts:
            raise UserError(f"example {number:,} has no reference")
        for text in output, *texts:
            if not isinstance(text, str):
                raise UserError(f"example {number:,} has {reprlib.repr(text)} in place of a text")
        examples.append((output, texts))
    return examples


def _pooled_recall(limit: int, name: str, output: str, targets: Sequence[str]) -> float:
    """Matches in all the references over their total size. As in `ROUGE-1.5.5.pl -b LIMIT -f A`, they are cut too."""
    output, targets = _cut(output, limit), [_cut(target, limit) for target in targets]
    sizes = np.array([max(len(overlap.words(target)) - (name == "rouge2"), 0) for target in targets])
    return float(sizes @ [overlap.rouge(name, output, target).recall for target in targets] / max(sizes.sum(), 1))


def _cut(text: str, limit: int) -> str:
    return text.strip().encode(errors="replace")[:limit].decode(errors="ignore")
