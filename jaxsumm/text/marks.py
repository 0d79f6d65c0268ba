"""Quotes and brackets: those inside a token, what each does in its source, and which make pairs in a headline."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jaxsumm.text.clitics import CLITICS
from jaxsumm.text.memo import memoized

NO_ROLE, OPENS, CLOSES, STANDS_ALONE = range(4)
OPENER_OF = {")": "(", "]": "[", "}": "{", "»": "«", '"': '"', "'": "'"}
MARKS = frozenset({*OPENER_OF, *OPENER_OF.values()})
QUOTES = frozenset("\"'")

# spaCy leaves some marks inside a token, as in `said:"no`. An apostrophe between letters is no mark.
_MARK = re.compile(r"""([()\[\]{}«»"]|(?<![\w.])'|'(?!\w))""")
_DECADE = re.compile(r"\d\ds?")


class Mark(NamedTuple):
    position: int  # Among the headline's tokens.
    text: str
    source_role: int  # Of a quote that is still beside the word that it is glued to in the source.
    may_possess: bool  # It stands as in "banks' deal".


def parts(text: str) -> list[str]:
    return [text] if text.isalnum() or text.lower() in CLITICS else [*filter(None, _MARK.split(text))]


def quote_roles(forms: Iterable[str]) -> dict[tuple[int, int], tuple[int, bool]]:
    """By the place and part of each quote in a source: its role, and whether it is glued to the word on its right."""
    tokens = [(place, *part) for place, form in enumerate(forms) for part in _spaced_parts(form)]
    _, _, words, spaced = zip(*tokens, strict=True)
    roles, is_open = {}, dict.fromkeys(QUOTES, False)
    for index, (place, part, word, is_spaced) in enumerate(tokens):
        if word in QUOTES:
            role = _quote_role(words, spaced, index, is_open[word])
            roles[place, part] = role, role == OPENS or (role == STANDS_ALONE and is_spaced)
            is_open[word] = is_open[word] if role == STANDS_ALONE else role == OPENS
    return roles


def paired(marks: Sequence[Mark]) -> list[int]:
    """The roles of one headline's marks. One with no partner has none: to close a quote would be to guess its end."""
    roles = [NO_ROLE] * len(marks)
    opened: list[int] = []
    for index, (position, text, role, may_possess) in enumerate(marks):
        partners = [depth for depth, other in enumerate(opened) if marks[other].text == OPENER_OF.get(text)]
        if text not in QUOTES:
            role = CLOSES if text in OPENER_OF else OPENS
        elif role == NO_ROLE:
            is_possessive = text == "'" and may_possess and sum(other.text == "'" for other in marks[index:]) % 2
            role = CLOSES if partners else STANDS_ALONE if is_possessive else OPENS
        if role == STANDS_ALONE:
            roles[index] = role
        elif role == OPENS:
            opened = [other for depth, other in enumerate(opened) if depth not in partners] + [index]
        elif partners:
            opener, opened = opened[partners[-1]], opened[: partners[-1]]
            if position - marks[opener].position > index - opener:  # There is more than marks between them.
                roles[opener], roles[index] = OPENS, CLOSES
    return roles


@memoized
def _spaced_parts(form: str) -> list[tuple[int, str, bool]]:
    return [(part, text.lower(), not part and form[0] == " ") for part, text in enumerate(parts(form.lstrip(" ")))]


def _quote_role(words: Sequence[str], spaced: Sequence[bool], index: int, is_open: bool) -> int:
    before, is_single = words[index - 1], words[index] == "'"
    follows_word = not spaced[index] and (before[-1].isalnum() or before[-1] in ".,!?%)…")
    if follows_word and is_open:
        return CLOSES
    if follows_word:  # banks' or 12"
        return STANDS_ALONE if before[-1].isdigit() or (is_single and before[0].isalpha()) else CLOSES
    if index + 1 == len(words) or spaced[index + 1]:
        return CLOSES if is_open else OPENS
    is_decade = is_single and _DECADE.fullmatch(words[index + 1]) and "'" not in words[index + 1 :]
    return STANDS_ALONE if is_decade else OPENS
