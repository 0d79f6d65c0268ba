"""The scores that we report, on text: rouge-score's ROUGE with stemming, and both papers' measures of repetition."""

import functools
import re
import reprlib
import unicodedata
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsumm.errors import UserError

ROUGE_NAMES = ("rouge1", "rouge2", "rougeL")
# For each output, its one reference or several.
References = Sequence[Sequence[str] | str]

_WORD = re.compile(r"\w\S*")


def score(outputs: Sequence[str], references: References, recall_bytes: int | None = None) -> dict[str, float]:
    """The means of `score_each`, and `repetition_rate`: Xu's eq. 11, pooled over tokens. All run from 0 to 100."""
    means = {name: float(values.mean()) for name, values in score_each(outputs, references, recall_bytes).items()}
    tokens = [words(output) for output in outputs]
    return means | {"repetition_rate": 100 * sum(map(_repeats, tokens)) / max(sum(map(len, tokens)), 1)}


def score_each(
    outputs: Sequence[str], references: References, recall_bytes: int | None = None
) -> dict[str, Float[np.ndarray, " examples"]]:
    """Each example's `rouge1`, `rouge2` and `rougeL`: F1 against its best reference, from 0 to 100.

    `recall_bytes` (75 for DUC-2004) adds `rouge1_recall`, `rouge2_recall` and `rougeL_recall`.
    """
    examples = _examples(outputs, references)
    best = [_scorer().score_multi(targets, output) for output, targets in examples]
    scores = {name: [example[name].fmeasure for example in best] for name in ROUGE_NAMES}
    if recall_bytes is not None:
        recalls = [_pooled_recall(output, targets, recall_bytes) for output, targets in examples]
        scores |= {f"{name}_recall": [example[name] for example in recalls] for name in ROUGE_NAMES}
    return {name: 100 * np.array(values, np.float64) for name, values in scores.items()}


def repetition_ratio(outputs: Sequence[str], references: References) -> float:
    """Le's eq. 8: the mean of (1 + the output's repeats) / (1 + the reference's). 1 is as repetitive as the references.

    With several references, an example's ratio is the mean over them.
    """
    ratios = [
        np.mean([(1 + _repeats(words(output))) / (1 + _repeats(words(target))) for target in targets])
        for output, targets in _examples(outputs, references)
    ]
    return float(np.mean(ratios))


def words(text: str) -> list[str]:
    """Case-folded runs of letters and digits in any script, with their combining marks.

    On ASCII these are rouge-score's own tokens before stemming, so `<unk>` and `UNK` are both the one word `unk`.
    """
    return _WORD.findall("".join(map(_kept_or_space, unicodedata.normalize("NFC", text.casefold()))))


@functools.cache
def _kept_or_space(character: str) -> str:
    return character if unicodedata.category(character)[0] in "LMN" else " "


def _repeats(tokens: list[str]) -> int:
    return len(tokens) - len(set(tokens))


def _examples(outputs: Sequence[str], references: References) -> list[tuple[str, list[str]]]:
    if isinstance(outputs, str) or isinstance(references, str):
        raise UserError("pass a list of outputs and a list of references, not one string")
    if len(outputs) != len(references):
        raise UserError(f"cannot score {len(outputs):,} outputs against references for {len(references):,}")
    if len(outputs) == 0:
        raise UserError("there are no examples to score")
    examples = []
    for number, (output, targets) in enumerate(zip(outputs, references, strict=True), start=1):
        texts = list(targets) if isinstance(targets, Iterable) and not isinstance(targets, str) else [targets]
        if not texts:
            raise UserError(f"example {number:,} has no reference")
        for text in output, *texts:
            if not isinstance(text, str):
                raise UserError(f"example {number:,} has {reprlib.repr(text)} in place of a text")
        examples.append((output, texts))
    return examples


def _pooled_recall(output: str, targets: Sequence[str], limit: int) -> dict[str, float]:
    """Matches in all the references over their total size. As in `ROUGE-1.5.5.pl -b LIMIT -f A`, they are cut too."""
    output, targets = _cut(output, limit), [_cut(target, limit) for target in targets]
    recalls = [_scorer().score(target, output) for target in targets]
    unigrams = np.array([len(words(target)) for target in targets])
    sizes = {"rouge1": unigrams, "rouge2": np.maximum(unigrams - 1, 0), "rougeL": unigrams}
    return {name: size @ [each[name].recall for each in recalls] / max(size.sum(), 1) for name, size in sizes.items()}


def _cut(text: str, limit: int) -> str:
    return text.strip().encode(errors="replace")[:limit].decode(errors="ignore")


@functools.cache
def _scorer() -> Any:
    from rouge_score import rouge_scorer, tokenizers

    english = tokenizers.DefaultTokenizer(use_stemmer=True)

    # Stemming is most of rouge-score's time, and each validation meets the same words again.
    @functools.lru_cache(maxsize=2**17)
    def stem(word: str) -> str:
        return english.tokenize(word)[0] if word.isascii() else word

    tokenizer = SimpleNamespace(tokenize=lambda text: [stem(word) for word in words(text)])
    return rouge_scorer.RougeScorer(ROUGE_NAMES, tokenizer=tokenizer)
