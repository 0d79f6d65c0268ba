"""Find each word of a headline in its source, and spell it as the source and the corpus do."""

import re
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxsumm.interfaces import Source
from jaxsumm.text.cleaning import straighten
from jaxsumm.text.strings import Flags, Indices, Strings, StringTable
from jaxsumm.text.tokens import SENTENCE_OPENERS, has_capitals, is_in_capitals
from jaxsumm.text.vocabulary import Vocabulary

NOWHERE = -1  # The place of a word that its source lacks.

# Words that start a sentence without starting the name that follows them.
_FUNCTION_WORDS = frozenset(
    """a about after although an and as at before but by despite during for from if in many most of on our several
    since some that the these this to two under unlike when while with""".split()  # noqa: SIM905
)
_PAIRS_AT_ONCE = 1 << 16
_LONGEST_ACRONYM = 3
_NO_NAME = re.compile(r".{3}(ed|ing|ly|ous|ive|able|ical|tions?|ments?|it(y|ies)|ness)$")


class Reading:
    """What sources tell about the spelling of their words. A place is an index into `forms`, which has all of them."""

    def __init__(self, sources: Sequence[Source], vocabulary: Vocabulary, table: StringTable) -> None:
        self._vocabulary = vocabulary
        # A blank comes first, so that no word follows NOWHERE.
        self.forms = table.of_lines([(), *(source.forms for source in sources)]).map(_cleaned)
        bounds = self.forms.line_bounds()
        self.starts, self.lengths = bounds[1:-1], np.diff(bounds[1:]) - 1
        self._keys = self.forms.map(vocabulary.read_as)

        self.cased: Flags = np.logical_or.reduceat(self.forms.test(has_capitals), self.starts)
        # In capitals or Title Case, a capital does not mark a name.
        self._shows_names: Flags = np.logical_or.reduceat(self.forms.test(_is_long_and_small), self.starts)
        self._in_capitals = np.zeros(len(sources), bool)
        for line in np.flatnonzero(~self._shows_names).tolist():
            forms = list(self.source(line))
            self._shows_names[line] = sum(map(_is_long, forms)) <= 2
            self._in_capitals[line] = vocabulary.capitals is not None and is_in_capitals("".join(forms))
        if vocabulary.in_title_case:  # A source in lower case gets a title too, and shows no names either.
            self._shows_names &= self.cased
            self.cased[:] = True

    def source(self, line: int) -> Strings:
        return self.forms[self.starts[line] : self.starts[line] + self.lengths[line]]

    def spell(self, forms: Strings, line: Indices) -> tuple[Strings, Indices]:
        """Each form's spelling and place."""
        keys, words = forms.map(self._vocabulary.read_as), forms.map(str.lstrip, " ")
        usual_spelling = self._vocabulary.usual_spelling
        usual = keys.map(usual_spelling)
        place, first_inside = self._align(keys, line, usual)
        spelling = self._spellings(place)

        at = np.flatnonzero(~self._shows_names[line] & (place != NOWHERE))
        guess = spelling[at].unless(self._in_capitals[line[at]], spelling[at].map(_guessed, usual_spelling))
        spelling[at] = _of_the_same_word(usual[at], spelling[at]).otherwise(guess)

        at = np.flatnonzero(self._starts_sentence(place) & (place != NOWHERE))
        at = at[(self._shows_names & self.cased)[line[at]] & spelling[at].test(_is_capitalized)]
        opener, lower = spelling[at], spelling[at].map(str.lower)
        evidence = self._spellings(first_inside[at]).otherwise(_of_the_same_word(usual[at], opener))
        starts_name = self._spellings(place[at] + 1).test(_starts_with_capital)  # the "General" of "General Motors"
        spelling[at] = opener.unless(lower.among(_FUNCTION_WORDS) | (evidence.equal(lower) & ~starts_name), lower)

        at = np.flatnonzero(place == NOWHERE)
        known = usual[at].otherwise(words[at])
        spelling[at] = known.unless(~self.cased[line[at]] & known.test(has_capitals), known.map(str.lower))
        return spelling, place

    def _align(self, keys: Strings, line: Indices, usual: Strings) -> tuple[Indices, Indices]:
        """For each word, the place that shares the most neighbours with it, and its first place inside a sentence."""
        word, place = self._matches(keys, line)
        is_inside = ~self._starts_sentence(place)
        is_usual = self._spellings(place).equal(usual[word])
        merit = 4 * self._shared_neighbours(keys, word, place) + 2 * is_inside + is_usual
        best = np.zeros(len(keys), np.intp)
        np.maximum.at(best, word, merit)
        first_best, first_inside = np.full((2, len(keys)), len(self.forms))
        for first, chosen in (first_best, merit == best[word]), (first_inside, is_inside):
            np.minimum.at(first, word[chosen], place[chosen])
            first[first == len(self.forms)] = NOWHERE
        return first_best, first_inside

    def _matches(self, keys: Strings, line: Indices) -> tuple[Indices, Indices]:
        """Each word's index, beside each place of its own source that has it."""
        width = max(int(self.lengths.max()), 1)
        from_place = sliding_window_view(np.append(self._keys.numbers, [0] * width).astype(np.int32), width)
        starts, wanted, step = self.starts[line], keys.numbers.astype(np.int32)[:, None], _PAIRS_AT_ONCE // width + 1
        found = [
            np.flatnonzero(from_place[starts[first : first + step]] == wanted[first : first + step]) + first * width
            for first in range(0, len(keys), step)
        ]
        word, offset = np.divmod(np.concatenate(found), width)
        is_own = np.flatnonzero(offset < (self.lengths[line] * ~keys.is_blank)[word])
        return word[is_own], starts[word[is_own]] + offset[is_own]

    def _shared_neighbours(self, keys: Strings, word: Indices, place: Indices) -> Indices:
        shared = np.zeros(len(word), np.intp)
        has_choice = np.flatnonzero(np.bincount(word)[word] > 1)
        for step in -1, 1:
            going, distance = has_choice, step
            while len(going):
                neighbour = keys[word[going] + distance]
                going = going[neighbour.equal(self._keys[place[going] + distance]) & ~neighbour.is_blank]
                shared[going] += 1
                distance += step
        return shared

    def _spellings(self, place: Indices) -> Strings:
        return self.forms[place].map(str.lstrip, " ")

    def _starts_sentence(self, place: Indices) -> Flags:
        return self.forms[place - 1].test(_opens_sentence)


def _cleaned(form: str) -> str:
    """Stores of 0.1.0 were not cleaned."""
    return form and (straighten(form) or " ")


def _opens_sentence(form: str) -> bool:
    return not form or form.lstrip(" ") in SENTENCE_OPENERS


def _is_long(form: str) -> bool:
    return len(spelling := form.lstrip(" ")) > 3 and spelling.isalpha()


def _is_long_and_small(form: str) -> bool:
    return _is_long(form) and not form.lstrip(" ")[0].isupper()


def _is_capitalized(spelling: str) -> bool:
    return spelling == spelling.capitalize()


def _starts_with_capital(spelling: str) -> bool:
    return spelling[:1].isupper()


def _of_the_same_word(usual: Strings, spelling: Strings) -> Strings:
    """A blank where the usual spelling has other letters, as when the vocabulary masks digits."""
    return usual.only(usual.map(str.casefold).equal(spelling.map(str.casefold)))


def _guessed(capitals: str, usual_spelling: Callable[[str], str]) -> str:
    """An unknown word that came in capitals is an acronym if short, and a name unless its ending says otherwise."""
    word = capitals.lower()
    if word in _FUNCTION_WORDS:
        return word
    if len(word) <= _LONGEST_ACRONYM or not (word.isalpha() and capitals.isupper()):
        return capitals
    if word.endswith("s") and (singular := usual_spelling(word[:-1])):
        return singular + "s"
    return word if _NO_NAME.search(word) else word.capitalize()
