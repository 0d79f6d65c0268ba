"""Which words of a headline start with a capital. That follows from where each stands, and from its corpus's habits."""

import re
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np

from jaxsumm.text.strings import Flags, Indices, Strings

START, INSIDE, AFTER_COLON, AFTER_DASH = "start", "inside", "after_colon", "after_dash"
BEFORE_HYPHEN, AFTER_HYPHEN = "before_hyphen", "after_hyphen"  # "In" and "Context" of "for In-Context Learning"
POSITIONS = (None, START, INSIDE, AFTER_COLON, AFTER_DASH, BEFORE_HYPHEN, AFTER_HYPHEN)

_DASHES = ("-", "--", "---", "–", "—")
_LEADS_TO = {"": START, "?": START, "!": START, ":": AFTER_COLON} | dict.fromkeys(_DASHES, AFTER_DASH)
_GLUED_LEADS_TO = _LEADS_TO | {"-": AFTER_HYPHEN, "–": None}
_WORDS = re.compile(r"[\w-]+\.?")
_VERBATIM = re.compile(
    r"""
      \$[^$ ][^$]*(?<!\ )\$(?!\d)       # $O(n log n)$, but not $5 to US$6
    | \\\(.*?\\\) | \\[a-zA-Z]+(\{[^{}]*\})?
    | \b(https?://|www\.)\S+
    | (\b\w|(?<=\w))\(\S+ | \#\w+       # f(x), the end of model(s), #hashtag
    """,
    re.VERBOSE,
)
_VERBATIM_SIGN = re.compile(r"[$\\(#]|http|www")  # Every match has one.


@dataclass(frozen=True)
class Capitals:
    """The habits of a corpus. With none, words keep their spelling, but for the first."""

    raised: tuple[str, ...] = ()  # The positions at which a word in lower case gets a capital.
    small: dict[str, tuple[str, ...]] = field(default_factory=dict)  # For a position, the words that have none there.

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Capitals":
        return cls(tuple(record["raised"]), {name: tuple(words) for name, words in dict(record["small"]).items()})

    def applied(self, form: str, position: str) -> str:
        """A spelling with capitals of its own, such as "eBay" or "LLMs", stays."""
        spelling = form.lstrip(" ")
        words = compounded(spelling.capitalize() if position == START and spelling.islower() else spelling, position)
        return form.removesuffix(spelling) + "-".join(self._word(*each) for each in words)

    def _word(self, word: str, position: str | None) -> str:
        if position is None or not is_plain(word):
            return word
        if word.lower() in self.small.get(position, ()):
            return word.lower() if len(word) > 1 else word  # "Plan A"
        return word.capitalize() if position in self.raised else word


_NO_HABITS = Capitals()


def with_capitals(forms: Strings, capitals: Capitals | None) -> Strings:
    """Lines of forms, with the capitals of their corpus."""
    numbers, forms = positions(forms, spare_verbatim=capitals is not None), Strings(forms.table, forms.numbers.copy())
    habits = capitals or _NO_HABITS
    for position in (START,) if habits == _NO_HABITS else filter(None, POSITIONS):
        at = np.flatnonzero(numbers == POSITIONS.index(position))
        forms[at] = forms[at].map(habits.applied, position)
    return forms


def positions(forms: Strings, spare_verbatim: bool = True) -> Indices:
    """Where each form stands in its line, as an index into `POSITIONS`. LaTeX and links stand nowhere."""
    start, inside, before_hyphen = map(POSITIONS.index, (START, INSIDE, BEFORE_HYPHEN))
    leads_to, index = forms[np.arange(-1, len(forms) - 1)].count(_leads_to), np.arange(len(forms))

    def latest(counts: Flags) -> Indices:
        return leads_to[np.maximum.accumulate(index * counts)]

    # A line starts with its first word, whatever marks come before that.
    numbers = np.where(latest((leads_to == start) | (leads_to == inside)) == start, start, latest(leads_to > 0))
    numbers[:-1][(numbers[:-1] == inside) & forms[1:].equal("-")] = before_hyphen
    if spare_verbatim:
        numbers[_verbatim(forms)] = POSITIONS.index(None)
    return numbers


def compounded(spelling: str, position: str | None) -> list[tuple[str, str | None]]:
    """Each word of a token such as "GPT-4-based", with its position."""
    if position is None or not _WORDS.fullmatch(spelling) or spelling[0] == "-":
        return [(spelling, None)]
    first, *rest = spelling.split("-")
    return [
        (first, BEFORE_HYPHEN if rest and position == INSIDE else position),
        *((word, AFTER_HYPHEN) for word in rest),
    ]


def is_plain(word: str) -> bool:
    """Whether it is all letters, with no capital after the first. A Greek letter on its own is a symbol."""
    is_word = word.removesuffix(".").isalpha() and (len(word) > 1 or word.isascii())
    return is_word and word in (word.lower(), word.capitalize())


def _leads_to(form: str) -> int:
    """The position of the next word, if this form decides it."""
    spelling = form.lstrip(" ")
    if any(map(str.isalnum, spelling)):
        return POSITIONS.index(INSIDE)
    return POSITIONS.index((_LEADS_TO if spelling != form else _GLUED_LEADS_TO).get(spelling))


def _verbatim(forms: Strings) -> list[int]:
    bounds, found = forms.line_bounds(), list[int]()
    for line in np.flatnonzero(np.logical_or.reduceat(forms.test(_VERBATIM_SIGN.search), bounds[:-1])).tolist():
        first, own = bounds[line], list(forms[bounds[line] : bounds[line + 1]])
        for match in _VERBATIM.finditer("".join(own)):
            starts = [end - len(form.lstrip(" ")) for form, end in zip(own, accumulate(map(len, own)), strict=True)]
            found += range(first + bisect_left(starts, match.start()), first + bisect_left(starts, match.end()))
    return found
