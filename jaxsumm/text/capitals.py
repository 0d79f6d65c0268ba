"""Which words of a headline start with a capital. That follows from where each stands, and from its corpus's habits."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

from jaxsumm.text.memo import memoized

START, INSIDE, AFTER_COLON, AFTER_DASH = "start", "inside", "after_colon", "after_dash"
BEFORE_HYPHEN, AFTER_HYPHEN = "before_hyphen", "after_hyphen"  # "In" and "Context" of "for In-Context Learning"

_DASHES = ("-", "--", "---", "–", "—")
_LEADS_TO = {"?": START, "!": START, ":": AFTER_COLON} | dict.fromkeys(_DASHES, AFTER_DASH)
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
    small: dict[str, tuple[str, ...]] = field(default_factory=dict)  # For such a position, the words that get none.

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Capitals":
        return cls(tuple(record["raised"]), {name: tuple(words) for name, words in dict(record["small"]).items()})

    def __getstate__(self) -> dict[str, object]:
        return {"raised": self.raised, "small": self.small}  # Without the cache.

    @cached_property
    def applied(self) -> Callable[[str, str | None], str]:
        """A form, with the capitals that it has at a position."""
        return lru_cache(maxsize=1 << 17)(self._applied)

    def _applied(self, form: str, position: str | None) -> str:
        """A spelling with capitals of its own, such as "eBay" or "LLMs", stays."""
        spelling = form.lstrip(" ")
        words = compounded(spelling.capitalize() if position == START and spelling.islower() else spelling, position)
        return form.removesuffix(spelling) + "-".join(self._word(*each) for each in words)

    def _word(self, word: str, position: str | None) -> str:
        if position not in self.raised or not is_plain(word):
            return word
        if word.lower() in self.small.get(str(position), ()):
            return word.lower() if len(word) > 1 else word  # "Plan A"
        return word if word[0].isupper() else word.capitalize()


_NO_HABITS = Capitals()


def with_capitals(forms: Sequence[str], capitals: Capitals | None) -> list[str]:
    """A line's forms, with the capitals of its corpus."""
    habits = capitals or _NO_HABITS
    if not habits.raised and len(forms) > 1 and forms[0][1:].isalnum() and forms[1][0] == " ":
        return [habits.applied(forms[0], START), *forms[1:]]  # The same, and much faster.
    return list(map(habits.applied, forms, positions(forms, spare_verbatim=capitals is not None)))


def positions(forms: Sequence[str], spare_verbatim: bool = True) -> list[str | None]:
    """Where each form stands in its line. LaTeX and links stand nowhere, so that they stay as they are."""
    found: list[str | None] = []
    position = START
    for form in forms:
        if form == "-" and found[-1:] == [INSIDE]:
            found[-1] = BEFORE_HYPHEN
        found.append(position)
        following = _position_after(form)
        # A line starts with its first word, whatever marks come before that.
        if following == INSIDE or (following and position != START):
            position = following
    line = "".join(forms)
    if spare_verbatim and _VERBATIM_SIGN.search(line):
        for match in _VERBATIM.finditer(line):
            for index, end in enumerate(accumulate(map(len, forms))):
                if match.start() <= end - len(forms[index].lstrip(" ")) < match.end():
                    found[index] = None
    return found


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


@memoized
def _position_after(form: str) -> str | None:
    """The position of the next word, if this form decides it."""
    spelling = form.lstrip(" ")
    if any(map(str.isalnum, spelling)):
        return INSIDE
    return (_LEADS_TO if spelling != form else _GLUED_LEADS_TO).get(spelling)
