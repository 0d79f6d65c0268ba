"""What two texts share: the words that scores count, and ROUGE on them."""

import functools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from jaxsumm.text.cleaning import UNSPACED, fold_case
from jaxsumm.text.memo import memoized

_WORD = re.compile(rf"[{UNSPACED}]|\w[^ {UNSPACED}]*")
_ASCII_WORD = re.compile("[a-z0-9]+")
# After a word in lower case, so not after "Mr." or "U.S."; or standing free, as in tokenised text.
_SENTENCE_END = re.compile(r"""(\b[a-z0-9]{2,}+[.!?]["')]*+ (?=["'(]*[A-Z])| [.!?] |[。！？])""")


class Overlap(NamedTuple):
    precision: float
    recall: float

    @property
    def f1(self) -> float:
        return 2 * self.precision * self.recall / (self.precision + self.recall or 1)


def words(text: str) -> list[str]:
    """Case-folded runs of letters and digits, with their combining marks; in scripts without spaces, characters.

    On ASCII these are rouge-score's own tokens before stemming, so `<unk>` and `UNK` are both the one word `unk`.
    """
    if text.isascii():  # The same, and much faster.
        return _ASCII_WORD.findall(text.lower())
    return _WORD.findall("".join(map(_kept_or_space, fold_case(text))))


def sentences(text: str) -> list[str]:
    """A cleaned text's lines or, if it has only one, what its punctuation shows."""
    lines = text.strip() if "\n" in text.strip() else _SENTENCE_END.sub("\\1\n", text)
    return [line for line in lines.split("\n") if any(map(str.isalnum, line))]


def rouge(name: str, output: str, reference: str) -> Overlap:
    """rouge-score's value with stemming. Its own counting is slow, and its table for a common subsequence quadratic."""
    ours: Sequence[Any] = stems(output)
    theirs: Sequence[Any] = stems(reference)
    if name == "rouge2":
        ours, theirs = list(pairwise(ours)), list(pairwise(theirs))
    if name in ("rouge1", "rouge2"):
        hits = _shared(ours, theirs)
    elif name == "rougeL":
        hits = len(_common_subsequences(theirs, [ours]))
    else:
        parts = [stems(sentence) for sentence in sentences(output)]
        united = Counter(
            part[index] for part in map(stems, sentences(reference)) for index in _common_subsequences(part, parts)
        )
        hits = (united & Counter(ours)).total()
    return Overlap(hits / max(len(ours), 1), hits / max(len(theirs), 1))


def _shared(ours: Sequence[Hashable], theirs: Sequence[Hashable]) -> int:
    """Each counts as often as both have it. Most references repeat nothing, and then a set is enough."""
    distinct = set(theirs)
    return (
        len(distinct.intersection(ours)) if len(distinct) == len(theirs) else (Counter(ours) & Counter(theirs)).total()
    )


def _common_subsequences(reference: Sequence[str], outputs: Sequence[Sequence[str]]) -> set[int]:
    """The indices in `reference` of a longest common subsequence with each output, with rouge-score's ties.

    A row of the usual table is one integer, whose bits are 0 where the length grows.
    """
    matches: defaultdict[str, int] = defaultdict(int)
    for index, word in enumerate(reference):
        matches[word] |= 1 << index
    everywhere, indices = (1 << len(reference)) - 1, set()
    for output in outputs:
        row, rows = everywhere, []
        for word in output:
            match = matches.get(word, 0)
            row = ((row + (row & match)) | (row & ~match)) & everywhere
            rows.append((match, row))
        end = len(reference)
        for match, row in reversed(rows):
            end = ((match | ~row) & ((1 << end) - 1)).bit_length()
            if end and match >> (end - 1) & 1:
                end -= 1
                indices.add(end)
    return indices


@functools.cache
def _kept_or_space(character: str) -> str:
    return character if unicodedata.category(character)[0] in "LMN" else " "


@functools.lru_cache(maxsize=2**13)  # Each kind of ROUGE reads the same texts.
def stems(text: str) -> tuple[str, ...]:
    return tuple(map(_stem, words(text)))


@memoized  # Stemming is most of the time, and each validation meets the same words again.
def _stem(word: str) -> str:
    return _english().tokenize(word)[0] if word.isascii() else word


@functools.cache
def _english() -> Any:
    from rouge_score.tokenizers import DefaultTokenizer

    return DefaultTokenizer(use_stemmer=True)
