"""Learn where a corpus's headlines have capitals."""

from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from functools import lru_cache
from itertools import chain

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
from jaxsumm.text.tokens import has_capitals, is_in_capitals

_SAMPLE = 30_000
_TITLE_CASE, _SENTENCE_CASE, _ONE_CASE = "Title Case", "Sentence case", "one case"
_LONGEST_SMALL_WORD = 4
_CAPITALS_IN_A_TITLE = 0.7  # Of its long words that are no names.
# A word is small if it is seen without a capital this much more often than with one. The commonest start with that.
_LEAD = 2
_COMMONEST_SMALL = "a an and as at but by for in of on or the to".split()  # noqa: SIM905

Words = list[tuple[str, str]]
"""A headline's plain words, each with its position."""


def learn_capitals(pairs: EncodedPairs, lexicon: Lexicon, names: Set[str]) -> Capitals:
    """From the headlines in the commonest style alone, so that what is printed is even though the corpus is not.

    `names` has the words that sources write with a capital. Headlines all in one case have no habits to follow.
    """
    by_style: defaultdict[str | None, list[Words]] = defaultdict(list)
    sample = range(0, len(pairs.targets), len(pairs.targets) // _SAMPLE + 1)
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
    raised = _raised(by_style[style], names, style == _TITLE_CASE)
    return Capitals(raised, _small(by_style[style], raised))


@lru_cache(maxsize=1 << 14)
def _plain_words(form: str, position: str | None) -> Words:
    words = compounded(form.lstrip(" "), position)
    return [(word, position) for word, position in words if position and position != START and is_plain(word)]


def _style(words: Words, names: Set[str]) -> str | None:
    telling = [
        word[0].isupper()
        for word, position in words
        if position == INSIDE and len(word) > _LONGEST_SMALL_WORD and word.lower() not in names
    ]
    if not telling:
        return None
    return _TITLE_CASE if sum(telling) > _CAPITALS_IN_A_TITLE * len(telling) else _SENTENCE_CASE


def _raised(headlines: Sequence[Words], names: Set[str], is_title_case: bool) -> tuple[str, ...]:
    """Where most words that are neither small nor names have a capital. Without evidence, the style decides."""
    votes = Counter[str]()
    for words in headlines:
        for word, position in words:
            if word.lower() not in names and word.lower() not in _COMMONEST_SMALL:
                votes[position] += 1 if word[0].isupper() else -1
    others = [name for name in (AFTER_HYPHEN, AFTER_COLON, AFTER_DASH) if 2 * votes[name] + is_title_case > 0]
    return (*[INSIDE, BEFORE_HYPHEN] * is_title_case, *others)


def _small(headlines: Sequence[Words], raised: Sequence[str]) -> dict[str, tuple[str, ...]]:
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
