"""Learn from a training split how each word is usually written, and where headlines have capitals."""

from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from functools import lru_cache
from itertools import chain
from operator import add

import numpy as np
from jaxtyping import Int

from jaxsumm.data.lexicon import EncodedPairs, Lexicon
from jaxsumm.text.capitals import (
    AFTER_COLON,
    AFTER_DASH,
    AFTER_HYPHEN,
    BEFORE_HYPHEN,
    INSIDE,
    START,
    Capitals,
    compounded,
    is_plain,
    positions,
)
from jaxsumm.text.cleaning import lower_case
from jaxsumm.text.tokens import SENTENCE_OPENERS, has_capitals, is_in_capitals

_HEADLINESE_RATIO = 4
_SAMPLED_HEADLINES = 30_000
_TITLE_CASE, _SENTENCE_CASE, _ONE_CASE = "Title Case", "Sentence case", "one case"
_LONGEST_SMALL_WORD = 4
_CAPITALS_IN_A_TITLE = 0.7  # The share of a headline's long words, other than names, that makes it Title Case.
# Title Case leaves small words, such as "of", in lower case. A word is small if it is seen without a capital this
# many more times than with one. The commonest small words start with that lead.
_LEAD = 2
_COMMONEST_SMALL = "a an and as at but by for in of on or the to".split()  # noqa: SIM905

Words = list[tuple[str, str]]
"""A headline's plain words, each with its position."""


def count_forms(pairs: EncodedPairs, forms: Sequence[str]) -> Int[np.ndarray, "forms 3"]:
    """How often each form occurs inside a source's sentence, at the start of one, and in a target."""
    sources = pairs.sources
    opens_sentence = np.array([form.lstrip(" ") in SENTENCE_OPENERS for form in forms])
    starts = np.append(True, opens_sentence[sources.values])
    starts[sources.offsets] = True
    groups = sources.values[~starts[:-1]], sources.values[starts[:-1]], pairs.targets.values
    return np.stack([np.bincount(ids, minlength=len(forms)) for ids in groups], axis=1)


def rank_words(lexicon: Lexicon, counts: Int[np.ndarray, "forms 3"]) -> list[tuple[str, int, str]]:
    """Each word that occurs, with its count and its usual spelling. The most frequent come first, then by alphabet."""
    by_word: defaultdict[int, dict[str, tuple[int, ...]]] = defaultdict(dict)
    for form, word, form_counts in zip(lexicon.forms, lexicon.form_words.tolist(), counts.tolist(), strict=True):
        spelling = form.lstrip(" ")
        earlier = by_word[word].get(spelling, (0, 0, 0))
        by_word[word][spelling] = tuple(map(add, earlier, form_counts))
    ranked = [
        (lexicon.words[word], total, _usual_spelling(spellings, total))
        for word, spellings in by_word.items()
        if (total := sum(map(sum, spellings.values())))
    ]
    return sorted(ranked, key=lambda entry: (-entry[1], entry[0]))


def _usual_spelling(spellings: dict[str, tuple[int, ...]], total: int) -> str:
    """The spelling that is commonest inside the sources' sentences, or else at their starts, or else in headlines."""
    (inside, at_start, _), usual = max((counts, spelling) for spelling, counts in spellings.items())
    # Headlines have a letter case of their own, so only an unusual spelling such as "eBay" is taken from them.
    if not inside and not at_start and (usual.isupper() or usual.istitle()):
        usual = usual.title() if "." in usual else lower_case(usual)  # "S.AFRICA" becomes "S.Africa".
    # "Sells" is not a name, despite "Haskins and Sells", if sources also have "sells" and headlines use it far more.
    in_headlines = sum(counts[2] for counts in spellings.values())
    is_often_lower = inside < _HEADLINESE_RATIO * spellings.get(lower_case(usual), (0,))[0]
    if usual.istitle() and is_often_lower and in_headlines > _HEADLINESE_RATIO * (total - in_headlines):
        return lower_case(usual)
    return usual


def learn_capitals(pairs: EncodedPairs, lexicon: Lexicon, names: Set[str]) -> Capitals:
    """Learn the capitals of the commonest style of headline, so that output is consistent even if the corpus is not.

    `names` has the words that sources write with a capital. Nothing is learnt from headlines that are all in one case.
    """
    by_style: defaultdict[str | None, list[Words]] = defaultdict(list)
    sample = range(0, len(pairs.targets), len(pairs.targets) // _SAMPLED_HEADLINES + 1)
    for index in sample:
        forms = lexicon.forms_of(pairs.targets[index])
        if is_in_capitals(text := "".join(forms)) or not has_capitals(text):
            by_style[_ONE_CASE].append([])
        else:
            words = list(chain.from_iterable(map(_plain_words, forms, positions(forms))))
            by_style[_style(words, names)].append(words)
    style = max((_ONE_CASE, _SENTENCE_CASE, _TITLE_CASE), key=lambda style: len(by_style[style]))
    if style == _ONE_CASE:
        return Capitals()
    raised = _capitalised_positions(by_style[style], names, style == _TITLE_CASE)
    return Capitals(raised, _small_words(by_style[style], raised))


@lru_cache(maxsize=1 << 14)
def _plain_words(form: str, position: str | None) -> Words:
    words = compounded(form.lstrip(" "), position)
    return [(word, position) for word, position in words if position and position != START and is_plain(word)]


def _style(words: Words, names: Set[str]) -> str | None:
    capitalised = [
        word[0].isupper()
        for word, position in words
        if position == INSIDE and len(word) > _LONGEST_SMALL_WORD and word.lower() not in names
    ]
    if not capitalised:
        return None
    return _TITLE_CASE if sum(capitalised) > _CAPITALS_IN_A_TITLE * len(capitalised) else _SENTENCE_CASE


def _capitalised_positions(headlines: Sequence[Words], names: Set[str], is_title_case: bool) -> tuple[str, ...]:
    """The positions where most ordinary words have a capital. Without evidence, the style decides."""
    votes = Counter[str]()
    for words in headlines:
        for word, position in words:
            if word.lower() not in names and word.lower() not in _COMMONEST_SMALL:
                votes[position] += 1 if word[0].isupper() else -1
    others = [name for name in (AFTER_HYPHEN, AFTER_COLON, AFTER_DASH) if 2 * votes[name] + is_title_case > 0]
    return (*[INSIDE, BEFORE_HYPHEN] * is_title_case, *others)


def _small_words(headlines: Sequence[Words], raised: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """The words that headlines write without the capital that their position would give."""
    leads = {position: Counter[str]() for position in raised}
    for position in leads.keys() & {INSIDE, AFTER_HYPHEN}:
        leads[position].update(dict.fromkeys(_COMMONEST_SMALL, _LEAD))
    for word, position in chain.from_iterable(headlines):
        # After a colon or a dash, chance would decide word by word.
        if position in raised and (position not in (AFTER_COLON, AFTER_DASH) or word.lower() in _COMMONEST_SMALL):
            leads[position][word.lower()] += -1 if word[0].isupper() else 1
    small = {name: tuple(sorted(word for word in lead if lead[word] >= _LEAD)) for name, lead in leads.items()}
    return {name: words for name, words in small.items() if words}
