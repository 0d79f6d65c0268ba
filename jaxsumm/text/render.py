"""Extended ids to the text that a person would print."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile

from jaxsumm.interfaces import Source
from jaxsumm.text.tokens import NEGATIONS, PENN_ESCAPES, SENTENCE_OPENERS, extended_ids, has_capitals
from jaxsumm.text.vocabulary import EOS, HYPHEN, SPECIAL_COUNT, Vocabulary, word_of

# Words that start a sentence without starting the name that follows them.
_FUNCTION_WORDS = frozenset(
    """a about after although an and as at before but by despite during for from if in many most of on our several
    since some that the these this to two under unlike when while with""".split()  # noqa: SIM905
)
_RAW_SPELLINGS = PENN_ESCAPES | {"``": '"', "''": '"', "`": "'"}
_CLITICS = NEGATIONS | {mark + ending for mark in "'’" for ending in ("s", "re", "ve", "ll", "d", "m")}
_GLUED_TO_LEFT = _CLITICS | {*",.;:!?%)]}>”’»…/", "...", HYPHEN}
_GLUED_TO_RIGHT = {*"([{<“‘«¿¡/", HYPHEN}


def words_of(ids: Iterable[int], source: Source, vocabulary: Vocabulary) -> list[str]:
    """The case-folded words before the first EOS. Special tokens give none."""
    return [
        vocabulary.word(token) if token < len(vocabulary) else word_of(source.forms[token - len(vocabulary)])
        for token in _printed(ids)
    ]


def render(ids: Iterable[int], source: Source, vocabulary: Vocabulary) -> str:
    """One line, cased and spaced as its source is. A source that came tokenised gets a tokenised line."""
    tokens = _printed(ids)
    reading = _Reading(source, vocabulary)
    places = reading.align(tokens)
    spellings = [reading.spell(token, place) for token, place in zip(tokens, places, strict=True)]
    if reading.cased:
        _capitalize_first_words(spellings)
    if source.tokenized:
        return " ".join(spellings)
    spellings = [
        _RAW_SPELLINGS.get(spelling.lower(), spelling) if place is None else spelling
        for spelling, place in zip(spellings, places, strict=True)
    ]
    return _join(spellings, words_of(tokens, source, vocabulary), places, source)


def _printed(ids: Iterable[int]) -> list[int]:
    return [int(token) for token in takewhile(lambda token: token != EOS, ids) if token >= SPECIAL_COUNT]


class _Reading:
    """What a source tells about the spelling of its words."""

    def __init__(self, source: Source, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.ids = extended_ids(source.forms, source, vocabulary)
        self.spellings = [form.lstrip(" ") for form in source.forms]
        self.places: defaultdict[int, list[int]] = defaultdict(list)
        for place, token in enumerate(self.ids):
            self.places[token].append(place)
        self.cased = has_capitals("".join(source.forms))
        # In capitals or Title Case, a capital does not mark a name.
        long_words = [spelling for spelling in self.spellings if len(spelling) > 3 and spelling.isalpha()]
        self.all_capitalized = len(long_words) > 2 and all(word[0].isupper() for word in long_words)

    def align(self, tokens: Sequence[int]) -> list[int | None]:
        """For each token, the place in the source that shares the most neighbours with it, if there is one."""

        def shared(index: int, place: int, step: int) -> int:
            length = 0
            while 0 <= index < len(tokens) and 0 <= place < len(self.ids) and tokens[index] == self.ids[place]:
                index, place, length = index + step, place + step, length + 1
            return length

        def best_place(index: int, token: int) -> int | None:
            def merit(place: int) -> tuple[int, bool, bool]:
                neighbours = shared(index, place, -1) + shared(index, place, 1)
                return neighbours, not self._starts_sentence(place), self.spellings[place] == self._usual(token)

            return max(self.places[token], key=merit, default=None)

        return [best_place(index, token) for index, token in enumerate(tokens)]

    def spell(self, token: int, place: int | None) -> str:
        usual = self._usual(token)
        if place is None:
            spelling = usual or self.spellings[token - len(self.vocabulary)]
            return spelling if self.cased or not has_capitals(spelling) else spelling.lower()
        spelling = self.spellings[place]
        if usual and usual.casefold() != spelling.casefold():  # digits that the vocabulary masks
            usual = None
        if self.all_capitalized:
            return usual or spelling
        if not (self._starts_sentence(place) and spelling == spelling.capitalize() and self.cased):
            return spelling
        if spelling.lower() in _FUNCTION_WORDS:
            return spelling.lower()
        if self._is_capitalized(place + 1):  # the "General" of "General Motors"
            return spelling
        inside = (self.spellings[other] for other in self.places[token] if not self._starts_sentence(other))
        evidence = next(inside, usual or spelling)
        return evidence if evidence == spelling.lower() else spelling

    def _usual(self, token: int) -> str | None:
        return self.vocabulary.spelling(token) if token < len(self.vocabulary) else None

    def _starts_sentence(self, place: int) -> bool:
        return place == 0 or self.spellings[place - 1] in SENTENCE_OPENERS

    def _is_capitalized(self, place: int) -> bool:
        return place < len(self.spellings) and self.spellings[place][0].isupper()


def _capitalize_first_words(spellings: list[str]) -> None:
    is_first = True
    for index, spelling in enumerate(spellings):
        if is_first and spelling.islower():  # "eBay" stays
            spellings[index] = spelling.capitalize()
        is_first = spelling in ("?", "!") or (is_first and not any(map(str.isalnum, spelling)))


def _join(spellings: Sequence[str], words: Sequence[str], places: Sequence[int | None], source: Source) -> str:
    """Space neighbours from the source as it does, and the rest by the rules of English."""
    opening, closing = _pair_quotes(spellings)
    text = list(spellings[:1])
    for right in range(1, len(spellings)):
        left, place = right - 1, places[right]
        if left in opening or right in closing:
            spaced = False
        elif place is not None and places[left] == place - 1 and not (left in closing or right in opening):
            spaced = source.forms[place].startswith(" ")
        else:
            spaced = _spaced(*(HYPHEN if words[i] == HYPHEN else spellings[i].lower() for i in (left, right)))
        text.append(" " * spaced + spellings[right])
    return "".join(text)


def _spaced(left: str, right: str) -> bool:
    is_price = unicodedata.category(left[-1]) == "Sc" and right[0].isdigit()
    is_possessive = right == "'" and left.endswith("s")
    return not (is_price or is_possessive or left in _GLUED_TO_RIGHT or right in _GLUED_TO_LEFT)


def _pair_quotes(spellings: Sequence[str]) -> tuple[set[int], set[int]]:
    """Where straight quotes open and close. An apostrophe after an "s" opens nothing, unless only one mark follows."""
    opening, closing = set(), set()
    for mark in "\"'":
        marks = [index for index, spelling in enumerate(spellings) if spelling == mark]
        while len(marks) > 1:
            first = marks.pop(0)
            if mark == "'" and first and spellings[first - 1][-1] in "sS" and len(marks) % 2 == 0:
                continue
            opening.add(first)
            closing.add(marks.pop(0))
    return opening, closing
