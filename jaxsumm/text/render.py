"""Extended ids to the text that a person would print."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from jaxsumm.interfaces import Source
from jaxsumm.text.capitals import Capitals, positions
from jaxsumm.text.cleaning import PENN_ESCAPES, straighten
from jaxsumm.text.punctuation import Token, punctuate
from jaxsumm.text.tokens import SENTENCE_OPENERS, has_capitals, is_in_capitals
from jaxsumm.text.vocabulary import EOS, HYPHEN, SPECIAL_COUNT, UNK, Vocabulary, word_of

# Words that start a sentence without starting the name that follows them.
_FUNCTION_WORDS = frozenset(
    """a about after although an and as at before but by despite during for from if in many most of on our several
    since some that the these this to two under unlike when while with""".split()  # noqa: SIM905
)
_RAW_SPELLINGS = PENN_ESCAPES | {"``": '"', "''": '"', "`": "'", HYPHEN: "-"}
_NO_VOCABULARY = Vocabulary(())
_LONGEST_ACRONYM = 3
_NO_NAME = re.compile(r".{3}(ed|ing|ly|ous|ive|able|ical|tions?|ments?|it(y|ies)|ness)$")


def words_of(ids: Iterable[int], source: Source, vocabulary: Vocabulary) -> list[str]:
    """The case-folded words before the first EOS. Special tokens give none."""
    return [
        vocabulary.word(token) if token < len(vocabulary) else word_of(source.forms[token - len(vocabulary)])
        for token in _printed(ids)
    ]


def render(ids: Iterable[int], source: Source, vocabulary: Vocabulary) -> str:
    """One line, cased and spaced as its source is. A source that came tokenised gets a tokenised line."""
    return render_words(words_of(ids, source, vocabulary), source, vocabulary)


def render_words(words: Iterable[str], source: Source, vocabulary: Vocabulary = _NO_VOCABULARY) -> str:
    """`render` for words, or for the forms that `tokenize` gives. A word that is new to both keeps its spelling."""
    words = [word for word in map(straighten, words) if word.strip()]
    # A form that starts with no space is glued, but only a list that has spaces at all can say so.
    are_forms = any(word.startswith(" ") for word in words)
    reading = _Reading(source, vocabulary)
    keys = [vocabulary.read_as(word if are_forms else " " + word) for word in words]
    places = reading.align(keys)
    spellings = [reading.spell(*each) for each in zip(words, keys, places, strict=True)]
    if not source.tokenized:
        tokens = [
            Token(_RAW_SPELLINGS.get(spelling.lower(), spelling) if place is None else spelling, place, key == HYPHEN)
            for spelling, key, place in zip(spellings, keys, places, strict=True)
        ]
        spellings = punctuate(tokens, reading.forms)
    else:
        spellings = [" " + spelling for spelling in spellings]
    return "".join(_with_capitals(spellings, vocabulary.capitals) if reading.cased else spellings).lstrip(" ")


def _printed(ids: Iterable[int]) -> list[int]:
    return [int(token) for token in takewhile(lambda token: token != EOS, ids) if token >= SPECIAL_COUNT]


class _Reading:
    """What a source tells about the spelling of its words."""

    def __init__(self, source: Source, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        text = "".join(source.forms)  # Stores of 0.1.0 were not cleaned.
        self.forms = source.forms if straighten(text) == text else [straighten(form) or " " for form in source.forms]
        self.keys = list(map(vocabulary.read_as, self.forms))
        self.spellings = [form.lstrip(" ") for form in self.forms]
        self.places: defaultdict[str, list[int]] = defaultdict(list)
        for place, key in enumerate(self.keys):
            self.places[key].append(place)
        self.cased = has_capitals(text)
        # In capitals or Title Case, a capital does not mark a name.
        long_words = [spelling for spelling in self.spellings if len(spelling) > 3 and spelling.isalpha()]
        self.all_capitalized = len(long_words) > 2 and all(word[0].isupper() for word in long_words)
        self.in_capitals = self.all_capitalized and vocabulary.capitals is not None and is_in_capitals(text)
        if vocabulary.in_title_case and not self.cased:  # Its small letters tell as little.
            self.cased = self.all_capitalized = True

    def align(self, keys: Sequence[str]) -> list[int | None]:
        """For each word, the place in the source that shares the most neighbours with it, if there is one."""

        def shared(index: int, place: int, step: int) -> int:
            length = 0
            while 0 <= index < len(keys) and 0 <= place < len(self.keys) and keys[index] == self.keys[place]:
                index, place, length = index + step, place + step, length + 1
            return length

        def best_place(index: int, key: str) -> int | None:
            def merit(place: int) -> tuple[int, bool, bool]:
                neighbours = shared(index, place, -1) + shared(index, place, 1)
                return neighbours, not self._starts_sentence(place), self.spellings[place] == self._usual(key)

            places = self.places[key]
            return places[0] if len(places) == 1 else max(places, key=merit, default=None)

        return [best_place(index, key) for index, key in enumerate(keys)]

    def spell(self, word: str, key: str, place: int | None) -> str:
        word = word.lstrip(" ")
        usual = self._usual(key) or (word if self.vocabulary is _NO_VOCABULARY else None)
        if place is None:
            spelling = usual or word
            return spelling if self.cased or not has_capitals(spelling) else spelling.lower()
        spelling = self.spellings[place]
        if usual and usual.casefold() != spelling.casefold():  # digits that the vocabulary masks
            usual = None
        if self.all_capitalized:
            return usual or (_guessed(spelling, self.vocabulary) if self.in_capitals else spelling)
        if not (self._starts_sentence(place) and spelling == spelling.capitalize() and self.cased):
            return spelling
        if spelling.lower() in _FUNCTION_WORDS:
            return spelling.lower()
        if self._is_capitalized(place + 1):  # the "General" of "General Motors"
            return spelling
        inside = (self.spellings[other] for other in self.places[key] if not self._starts_sentence(other))
        evidence = next(inside, usual or spelling)
        return evidence if evidence == spelling.lower() else spelling

    def _usual(self, key: str) -> str | None:
        known = self.vocabulary.id_of(key)
        return None if known == UNK else straighten(self.vocabulary.spelling(known))

    def _starts_sentence(self, place: int) -> bool:
        return place == 0 or self.spellings[place - 1] in SENTENCE_OPENERS

    def _is_capitalized(self, place: int) -> bool:
        return place < len(self.spellings) and self.spellings[place][:1].isupper()


def _guessed(capitals: str, vocabulary: Vocabulary) -> str:
    """An unknown word that came in capitals is an acronym if short, and a name unless its ending says otherwise."""
    word = capitals.lower()
    if word in _FUNCTION_WORDS:
        return word
    if len(word) <= _LONGEST_ACRONYM or not (word.isalpha() and capitals.isupper()):
        return capitals
    singular = vocabulary.id_of(word[:-1]) if word.endswith("s") else UNK
    if singular != UNK:
        return vocabulary.spelling(singular) + "s"
    return word if _NO_NAME.search(word) else word.capitalize()


def _with_capitals(forms: Sequence[str], capitals: Capitals | None) -> Iterator[str]:
    for form, position in zip(forms, positions(forms, capitals is not None), strict=True):
        spelling = form.lstrip(" ")
        yield form.replace(spelling, (capitals or Capitals()).applied(spelling, position))
