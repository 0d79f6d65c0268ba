"""Learn where a corpus's headlines have capitals."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence, Set
from functools import lru_cache
from itertools import chain, pairwise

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
from jaxsumm.text.tokens import SENTENCE_OPENERS, has_capitals, is_in_capitals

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
    by_style: defaultdict[str | None, dict[int, Words]] = defaultdict(dict)
    sample = range(0, len(pairs.targets), len(pairs.targets) // _SAMPLE + 1)
    for index in sample:
        forms = lexicon.spell(pairs.targets[index])
        if is_in_capitals(text := "".join(forms)) or not has_capitals(text):
            by_style[_ONE_CASE][index] = []
        else:
            words = list(chain.from_iterable(map(_plain_words, forms, positions(forms))))
            by_style[_style(words, names)][index] = words
    style = max((_ONE_CASE, _SENTENCE_CASE, _TITLE_CASE), key=lambda style: len(by_style[style]))
    if style == _ONE_CASE:
        return Capitals()
    raised = _raised(by_style[style], names, style == _TITLE_CASE)
    return Capitals(raised, _small(by_style[style], raised, lambda index: lexicon.spell(pairs.sources[index])))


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


def _raised(headlines: dict[int, Words], names: Set[str], is_title_case: bool) -> tuple[str, ...]:
    """Where most words that are neither small nor names have a capital. Without evidence, the style decides."""
    votes = Counter[str]()
    for words in headlines.values():
        for word, position in words:
            if word.lower() not in names and word.lower() not in _COMMONEST_SMALL:
                votes[position] += 1 if word[0].isupper() else -1
    others = [name for name in (AFTER_HYPHEN, AFTER_COLON, AFTER_DASH) if 2 * votes[name] + is_title_case > 0]
    return (*[INSIDE, BEFORE_HYPHEN] * is_title_case, *others)


def _small(
    headlines: dict[int, Words], raised: Sequence[str], source_of: Callable[[int], Sequence[str]]
) -> dict[str, tuple[str, ...]]:
    """The words that headlines write without the capital that their position, or else their source, would give."""
    leads = defaultdict[str, Counter[str]](Counter)
    for name in filter(raised.__contains__, (INSIDE, AFTER_HYPHEN)):
        leads[name].update(dict.fromkeys(_COMMONEST_SMALL, _LEAD))
    for index, words in headlines.items():
        capitalized = _capitalized(source_of(index)) if any(name not in raised for _, name in words) else set()
        for word, position in words:
            if position in (AFTER_COLON, AFTER_DASH) and word.lower() not in _COMMONEST_SMALL:
                continue  # There, chance would decide word by word.
            if position in raised or word.capitalize() in capitalized:
                leads[position][word.lower()] += -1 if word[0].isupper() else 1
    small = {name: tuple(sorted(word for word in lead if lead[word] >= _LEAD)) for name, lead in leads.items()}
    return {name: words for name, words in small.items() if words}


def _capitalized(forms: Sequence[str]) -> set[str]:
    """The words that a source has with a capital inside a sentence, and never without."""
    spellings = [form.lstrip(" ") for form in forms]
    inside = {word for before, word in pairwise(spellings) if word[:1].isupper() and before not in SENTENCE_OPENERS}
    return {word for word in inside if word.lower() not in spellings}
