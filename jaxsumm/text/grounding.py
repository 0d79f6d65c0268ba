"""Whether a headline's numbers and names are all in its source."""

import re
from decimal import Decimal
from functools import lru_cache

from jaxsumm.text.cleaning import fold_case
from jaxsumm.text.detokenize import FUNCTION_WORDS, looks_common
from jaxsumm.text.tokens import is_in_capitals

_UNITS = "one two three four five six seven eight nine"
_TEENS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth"
_VALUES = {
    **dict(zip(f"zero {_UNITS} {_TEENS}".split(), range(20), strict=True)),
    **dict(zip(_TENS.split(), range(20, 100, 10), strict=True)),
    **dict(zip(_ORDINALS.split(), range(1, 11), strict=True)),
}
_SCALES = {
    "hundred": 10**2,
    **dict.fromkeys(["thousand", "k"], 10**3),
    **dict.fromkeys(["million", "mln", "m"], 10**6),
    **dict.fromkeys(["billion", "bln", "bn", "b"], 10**9),
    "trillion": 10**12,
}
_NUMBER = re.compile(
    rf"""
    (?: (?P<digits> \d+ (?:,\d\d\d(?!\d))* (?:\.\d+)? )
      | \b (?P<words> (?:{_TENS.replace(" ", "|")}) [ -] (?:{_UNITS.replace(" ", "|")}) | {"|".join(_VALUES)} ) \b
    ) (?: [ -]? (?P<scale> {"|".join(_SCALES)} ) \b )?
    """,
    re.VERBOSE,
)
_WORD = re.compile(r"(?:[^\W\d_]\.){2,}|[^\W\d_]+")  # "U.S." is one word.
_LOWER_CASE, _INITIAL_CAPITAL, _MORE_CAPITALS = range(3)
_CLAUSE_END = re.compile(r"[:?!] ")
_SHORTEST_ABBREVIATION = 3
_SHORTEST_ROOT = 4  # "Ford" is not a form of "for".
_ENDING = 3  # The most letters that an ending adds, as in "Japanese".


def is_grounded(headline: str, source: str) -> bool:
    """Whether every number and every name of the headline is in the source.

    Numbers are compared by value. A name is a word with more capitals than the headline's style gives every word. So
    "Acme" is one in sentence case, only the likes of "BERT" are in Title Case, and a headline that is all in capitals
    or all in lower case shows no names. A first word has a capital anyway, so it is a name unless it looks common.
    """
    numbers, words = _read_source(source)
    has_numbers = all(_has_number(numbers, *number) for number in _numbers(headline))
    return has_numbers and all(_has_name(words, name) for name in _names(headline))


@lru_cache(maxsize=1)  # In RL, the samples of a source come one after another.
def _read_source(source: str) -> tuple[set[tuple[Decimal, int]], list[str]]:
    return _numbers(source), _words(fold_case(source))


def _numbers(text: str) -> set[tuple[Decimal, int]]:
    """Each number's value and scale: "1.2 million" is (1.2, 1000000)."""
    numbers = set()
    for digits, words, scale in _NUMBER.findall(fold_case(text)):
        value = digits.replace(",", "") or sum(_VALUES[word] for word in re.split("[ -]", words))
        numbers.add((Decimal(value), _SCALES.get(scale, 1)))
    return numbers


def _has_number(numbers: set[tuple[Decimal, int]], value: Decimal, scale: int) -> bool:
    """Either side may leave the scale unsaid, as "5 to 6 million" does for 5."""
    return any(
        value * scale == other * other_scale or (value == other and 1 in (scale, other_scale))
        for other, other_scale in numbers
    )


def _words(text: str) -> list[str]:
    return [word.replace(".", "") for word in _WORD.findall(text)]


def _capitals(word: str) -> int:
    if any(map(str.isupper, word[1:])):
        return _MORE_CAPITALS
    return _INITIAL_CAPITAL if word[0].isupper() else _LOWER_CASE


def _names(headline: str) -> list[str]:
    style = _style(headline)
    return [
        word
        for clause in _CLAUSE_END.split(headline)
        for index, word in enumerate(_words(clause))
        if len(word) > 1 and fold_case(word) not in _VALUES
        if _capitals(word) > (max(style, _INITIAL_CAPITAL) if index == 0 and looks_common(word) else style)
    ]


def _style(headline: str) -> int:
    """The capitals that four in five of its words have, apart from those that even Title Case leaves in lower case."""
    if is_in_capitals(headline):
        return _MORE_CAPITALS
    words = [words[0] for words in map(_words, headline.split()[1:]) if words]  # Not the "up" of "Start-up".
    found = sorted(_capitals(word) for word in words if len(word) > 2 and word not in FUNCTION_WORDS)
    return min(found[len(found) // 5], _INITIAL_CAPITAL) if found else _LOWER_CASE


def _has_name(words: list[str], name: str) -> bool:
    """With or without an ending, shortened as in "Feb", or spelt out in words that the name is the initials of."""
    folded = fold_case(name)
    roots = {folded[:length] for length in range(max(len(folded) - _ENDING, _SHORTEST_ROOT), len(folded))}
    if not {folded, fold_case(name.removesuffix("s")), *roots}.isdisjoint(words):
        return True
    if len(folded) >= _SHORTEST_ABBREVIATION and any(word.startswith(folded) for word in words):
        return True
    initials = name.removesuffix("s")
    return initials.isupper() and fold_case(initials) in "".join(word[0] for word in words)
