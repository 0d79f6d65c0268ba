"""Unwrap newswire text and find its first sentence, for Reuters and plain Gigaword."""

import html
import re

_ENTITY = re.compile(r"&#?\w{1,8};")
_FULL_STOP = re.compile(r"""[.!?]["'’”)\]]*+(?= ["'`‘“(]*+([A-Z][a-z]*))""")
_ABBREVIATION = re.compile(
    r"""(?<![\w'])(?: [a-z] | mr|mrs|ms|messrs|dr|prof|rev|sen|rep|gov|gen|col|lt|maj|capt|sgt|adm|st|mt|ft|jr|sr|vs
    | chas|geo|wm|inc|corp|co|cos|ltd|plc|bros|cie|pty|dept|no | jan|feb|aug|sept|oct|nov|dec
    | ala|ariz|ark|calif|colo|conn|del|fla|ga|ill|ind|kan|ky|la|md|mass|mich|minn|mo|neb|nev|okla|ore|pa|tenn|tex|va|wis
    )\.\Z""",
    re.IGNORECASE | re.VERBOSE,
)
_OPENING_NAME = re.compile(r"(?:[A-Z][\w.]{,6} )?[A-Z]\w{,5}\.")  # "Alex." in "Alex. Brown Inc said"
# Reuters capitalises any word after "U.S.", so "It" or "That" proves nothing after an initial.
_OPENERS_AFTER_AN_INITIAL = ("The", "He", "She", "They", "We")
_OPENERS = (*_OPENERS_AFTER_AN_INITIAL, "It", "But", "In", "This", "That", "There")


def unwrap(text: str) -> str:
    """Join the text into one line, and replace entities such as `&amp;` with their characters."""
    return " ".join(_ENTITY.sub(lambda match: html.unescape(match[0]), text).split())


def first_sentence(paragraph: str) -> str:
    """The first sentence of an unwrapped paragraph. "Mr." or "U.S." ends one only before a word such as "The"."""
    for stop in _FULL_STOP.finditer(paragraph):
        abbreviated = _ABBREVIATION.search(paragraph, max(0, stop.start() - 6), stop.start() + 1)
        openers = _OPENERS_AFTER_AN_INITIAL if abbreviated and len(abbreviated[0]) == 2 else _OPENERS
        if not (abbreviated or _OPENING_NAME.fullmatch(paragraph, 0, stop.end())) or stop[1] in openers:
            return paragraph[: stop.end()]
    return paragraph
