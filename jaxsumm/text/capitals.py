"""Which words of a headline start with a capital. That follows from where each stands, and from its corpus's habits."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

START, INSIDE, AFTER_COLON, AFTER_DASH = "start", "inside", "after_colon", "after_dash"
BEFORE_HYPHEN, AFTER_HYPHEN = "before_hyphen", "after_hyphen"  # "In" and "Context" of "for In-Context Learning"

_LEADS_TO = {"?": START, "!": START, ":": AFTER_COLON} | dict.fromkeys(("-", "--", "---", "–", "—"), AFTER_DASH)
_GLUED_LEADS_TO = _LEADS_TO | {"-": AFTER_HYPHEN, "–": INSIDE}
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


@dataclass(frozen=True)
class Capitals:
    """The habits of a corpus. With none, words keep their spelling, but for the first."""

    raised: tuple[str, ...] = ()  # The positions at which a word in lower case gets a capital.
    small: dict[str, tuple[str, ...]] = field(default_factory=dict)  # For a position, the words that have none there.

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Capitals":
        return cls(tuple(record["raised"]), {name: tuple(words) for name, words in dict(record["small"]).items()})

    def applied(self, spelling: str, position: str | None) -> str:
        """A spelling with capitals of its own, such as "eBay" or "LLMs", stays."""
        if position == START and spelling.islower():
            spelling = spelling.capitalize()
        return "-".join(self._word(*each) for each in compounded(spelling, position))

    def _word(self, word: str, position: str | None) -> str:
        if position is None or not is_plain(word):
            return word
        if word.lower() in self.small.get(position, ()):
            return word.lower() if len(word) > 1 else word  # "Plan A"
        return word.capitalize() if position in self.raised else word


def positions(forms: Sequence[str], spare_verbatim: bool = True) -> Iterator[str | None]:
    """Where each form of a line stands. LaTeX and links stand nowhere, so that they stay as they are."""
    spans = [found.span() for found in _VERBATIM.finditer("".join(forms))] if spare_verbatim else []
    position = START
    for form, after, end in zip(forms, [*forms[1:], ""], accumulate(map(len, forms)), strict=False):
        spelling = form.lstrip(" ")
        position = BEFORE_HYPHEN if position == INSIDE and after == "-" else position
        yield None if any(start <= end - len(spelling) < stop for start, stop in spans) else position
        leads_to = _LEADS_TO if spelling != form else _GLUED_LEADS_TO
        if any(map(str.isalnum, spelling)):
            position = INSIDE
        elif position != START:
            position = leads_to.get(spelling, INSIDE if position == BEFORE_HYPHEN else position)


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
