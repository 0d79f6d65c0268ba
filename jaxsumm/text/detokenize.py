"""A model's tokens to the headline that is printed: first each word's case, then punctuation, then capitals."""

import re
from collections.abc import Sequence
from itertools import count

from jaxsumm.interfaces import Source
from jaxsumm.text.capitals import with_capitals
from jaxsumm.text.cleaning import PENN_ESCAPES, fold_case, is_turkish, lower_case, straighten
from jaxsumm.text.memo import memoized
from jaxsumm.text.punctuation import punctuate
from jaxsumm.text.tokens import SENTENCE_OPENERS, has_capitals, is_in_capitals
from jaxsumm.text.vocabulary import HYPHEN, Vocabulary

# How tokenised corpora write brackets and quotes.
_ESCAPES = PENN_ESCAPES | {"``": '"', "''": '"', "`": "'", HYPHEN: "-"}
# Words that start a sentence without starting the name that follows them.
FUNCTION_WORDS = frozenset(
    """a about after although an and as at before but by despite during for from if in many most of on our several
    since some that the these this to two under unlike when while with""".split()  # noqa: SIM905
)
_PREPOSITIONS = frozenset("at by for from in of on since through to until with".split())  # noqa: SIM905
_AUXILIARIES = frozenset(
    "can could did does had has is may might must should was will wo would 's 'll".split()  # noqa: SIM905
)
_CLAUSE_OPENERS = frozenset("after as because but if said say says that when why".split())  # noqa: SIM905
_BEFORE_A_BARE_VERB = _AUXILIARIES - {"had", "has", "is", "was", "'s"} | {"to", "not", "n't", "also", "soon"}
_NOT_A_BARE_VERB = re.compile(r"([^su]s|..[^e]ed|....ing)$")
# Small words that a source may have as a name: IT, WHO, May, vitamin A, Portland, OR.
_PRONOUNS, _MODALS = frozenset({"it", "us", "who"}), frozenset({"can", "may", "will"})
_HOMOGRAPHS = _PRONOUNS | _MODALS | frozenset("a an and are as at be in is of on or the to".split())  # noqa: SIM905
_LONGEST_ACRONYM = 3
_COMMON_WORD_ENDING = re.compile(r".{3}(ed|ing|ly|ous|ive|able|ical|tions?|ments?|it(y|ies)|ness)$")


def detokenize(forms: Sequence[str], source: Source, vocabulary: Vocabulary) -> str:
    """One line, cased and spaced as its source is. A source that came tokenised gets a tokenised line."""
    context = _Context(source, vocabulary)
    words = list(map(vocabulary.read_as, forms))
    indices = context.align(words)
    texts = context.spellings(forms, words, indices)
    if source.tokenized:
        printed = [" " + text for text in texts]
    else:
        if None in indices:
            texts = _unescaped(texts, indices)
        printed = punctuate(texts, indices, [word == HYPHEN for word in words], context.forms)
    return "".join(context.with_capitals(printed)).lstrip(" ")


def recased(forms: Sequence[str], source: Source, vocabulary: Vocabulary) -> list[str]:
    """For a line in lower case that has its own spaces: the same forms, cased as `detokenize` would."""
    context = _Context(source, vocabulary)
    words = list(map(vocabulary.read_as, forms))
    texts = context.spellings(forms, words, context.align(words))
    return context.with_capitals([" " * form.startswith(" ") + text for form, text in zip(forms, texts, strict=True)])


def well_formed(forms: Sequence[str]) -> list[str]:
    """For a line that has its own spaces: the same forms, without unpaired marks and stray punctuation."""
    return punctuate([form.lstrip(" ") for form in forms], range(len(forms)), [form == "-" for form in forms], forms)


def looks_common(word: str) -> bool:
    """Whether a word is probably not a name: it is a function word, a plural, or has an ending such as -ing."""
    word = lower_case(word)
    is_small = any(word in words for words in (FUNCTION_WORDS, _AUXILIARIES, _CLAUSE_OPENERS, _HOMOGRAPHS))
    return is_small or bool(_COMMON_WORD_ENDING.search(word) or _NOT_A_BARE_VERB.search(word))


class _Context:
    """What a source and the vocabulary show about the case of a headline's words."""

    def __init__(self, source: Source, vocabulary: Vocabulary) -> None:
        self.vocabulary, self.forms, self._is_tokenized = vocabulary, source.forms, source.tokenized
        text = "".join(source.forms)
        if straighten(text) != text:  # Stores of 0.1.0 were not cleaned.
            self.forms = [straighten(form) or " " for form in source.forms]
        self.words = list(map(vocabulary.read_as, self.forms))

        self._is_turkish = is_turkish(text)
        self.is_cased = has_capitals(text)
        # In capitals or in Title Case, a capital does not mark a name.
        self.shows_names = any(map(_is_long_and_lower, self.forms)) or sum(map(_is_long, self.forms)) <= 2
        self.is_in_capitals = not self.shows_names and vocabulary.capitals is not None and is_in_capitals(text)
        if vocabulary.in_title_case and not self.is_cased:  # It gets a title too, but shows no names.
            self.is_cased, self.shows_names = True, False

    def align(self, words: Sequence[str]) -> list[int | None]:
        """For each word of a headline, its index in the source, if the source has it."""
        last_index = dict(zip(self.words, count(), strict=False))
        indices = list(map(last_index.get, words))
        for position, index in enumerate(indices):
            if index is not None and self.words.index(words[position]) != index:
                indices[position] = self._best_index(words, position)
        return indices

    def spellings(self, forms: Sequence[str], words: Sequence[str], indices: Sequence[int | None]) -> list[str]:
        texts = list(map(self._spelling, forms, words, indices))
        if self.is_cased:
            for position, (word, index) in enumerate(zip(words, indices, strict=True)):
                if word in _HOMOGRAPHS and (index is None or not self._shared_neighbours(words, position, index)):
                    texts[position] = self._homograph(words, position) or texts[position]
        return texts

    def with_capitals(self, forms: list[str]) -> list[str]:
        if not self.is_cased:
            return forms
        capitalized = with_capitals(forms, self.vocabulary.capitals)
        if self._is_turkish:
            pairs = zip(forms, capitalized, strict=True)
            return [new.replace("I", "İ", 1) if old.lstrip(" ")[:1] == "i" else new for old, new in pairs]
        return capitalized

    def _homograph(self, words: Sequence[str], position: int) -> str | None:
        """A word such as "it" or "may" that was not copied with a neighbour: its grammar says if it is a name."""
        before, word, after = ["", *words, ""][position : position + 3]
        spellings = {self._text(index): index for index in self._indices_of(word)}
        if word in _MODALS:
            has_verb = self._may_be_verb(after, is_in_doubt=any(map(has_capitals, spellings)))
            is_name = not before or before in _PREPOSITIONS or not has_verb
        elif word == "it":
            is_name = before in _PREPOSITIONS or not (before in _CLAUSE_OPENERS or after in _AUXILIARIES)
        elif word == "who":
            is_name = not before or before in _CLAUSE_OPENERS or not (after in _AUXILIARIES or after.endswith("ed"))
        elif word == "us":
            is_name = word not in spellings or before in _PREPOSITIONS or after not in ("", "to", "the", "a", "about")
        else:
            is_name = before in ("", HYPHEN) or not after.isalnum()
        if not is_name:
            return word
        if not self.shows_names:
            return None
        names = (text for text, index in spellings.items() if text != word and self._shows_case(index))
        return next(names, None) if word in _PRONOUNS | _MODALS else None

    def _may_be_verb(self, word: str, is_in_doubt: bool) -> bool:
        """Whether it could follow "may". If the source has "May" and this word, it must use the word as a bare verb."""
        if word in ("be", "have", "not"):
            return True
        if not word.isalpha() or word in FUNCTION_WORDS or _NOT_A_BARE_VERB.search(word):
            return False
        if is_in_doubt and (copies := self._indices_of(word)):
            return any(self.words[index - 1] in _BEFORE_A_BARE_VERB for index in copies)
        return not (is_in_doubt and has_capitals(self.vocabulary.usual_spelling(word)))

    def _spelling(self, form: str, word: str, index: int | None) -> str:
        """A word as the source has it at `index`, unless its capitals there say nothing about the word itself."""
        if index is None:
            usual = self.vocabulary.usual_spelling(word) or form.lstrip(" ")
            return usual if self.is_cased or not has_capitals(usual) else lower_case(usual)
        text = self.forms[index].lstrip(" ")
        if not self.shows_names:
            return self._usual(word, text) or (self._guessed(text) if self.is_in_capitals else text)
        if text[:1].isupper() and text == text.capitalize() and self._starts_sentence(index):
            return self._inside_a_sentence(index)
        return text

    def _best_index(self, words: Sequence[str], position: int) -> int:
        """Among the source's copies of a word, the one that shares the most neighbours with it."""
        usual, copies = self.vocabulary.usual_spelling(words[position]), self._indices_of(words[position])
        if self._is_tokenized and all(self._text(index) == words[position] for index in copies):
            return copies[0]  # They would all be printed alike.

        def merit(index: int) -> tuple[int, bool, bool]:
            shared = self._shared_neighbours(words, position, index)
            return shared, self._shows_case(index), self._text(index) == usual

        return max(copies, key=merit)

    def _shared_neighbours(self, words: Sequence[str], position: int, index: int) -> int:
        shared = 0
        for step in -1, 1:
            ours, theirs = position + step, index + step
            while 0 <= ours < len(words) and 0 <= theirs < len(self.words) and words[ours] == self.words[theirs]:
                ours, theirs, shared = ours + step, theirs + step, shared + 1
        return shared

    def _inside_a_sentence(self, index: int) -> str:
        """The first word of a sentence loses its capital if the source, or else the corpus, writes it without."""
        word, text = self.words[index], self._text(index)
        if text.lower() in FUNCTION_WORDS:
            return text.lower()
        if self._text(index + 1)[:1].isupper():  # The "General" of "General Motors".
            return text
        elsewhere = (self._text(other) for other in self._indices_of(word) if not self._starts_sentence(other))
        evidence = next(elsewhere, None) or self._usual(word, text)
        return evidence if evidence.islower() and fold_case(evidence) == fold_case(text) else text

    def _guessed(self, text: str) -> str:
        """An unknown word that came in capitals is an acronym if short, and a name unless its ending says otherwise."""
        word = lower_case(text)
        if word in FUNCTION_WORDS:
            return word
        if len(word) <= _LONGEST_ACRONYM or not (word.isalpha() and text.isupper()):
            return text
        if word.endswith("s") and (singular := self.vocabulary.usual_spelling(word[:-1])):
            return singular + "s"
        return word if _COMMON_WORD_ENDING.search(word) else text[0] + word[1:]

    def _usual(self, word: str, text: str) -> str:
        """Blank if the corpus's spelling has other letters than `text`, as when the vocabulary masks digits."""
        usual = self.vocabulary.usual_spelling(word)
        return usual if fold_case(usual) == fold_case(text) else ""

    def _indices_of(self, word: str) -> list[int]:
        indices = [-1]
        for _ in range(self.words.count(word)):
            indices.append(self.words.index(word, indices[-1] + 1))
        return indices[1:]

    def _text(self, index: int) -> str:
        return self.forms[index].lstrip(" ") if index < len(self.forms) else ""

    def _shows_case(self, index: int) -> bool:
        """Any word may have a capital at the start of a sentence, but not a second one, as "US" has."""
        return not self._starts_sentence(index) or has_capitals(self._text(index)[1:])

    def _starts_sentence(self, index: int) -> bool:
        return index == 0 or self.forms[index - 1].lstrip(" ") in SENTENCE_OPENERS


def _unescaped(texts: Sequence[str], indices: Sequence[int | None]) -> list[str]:
    """The source's own tokens stay as they are, and so does the inch mark of 65''."""
    unescaped = []
    for before, text, index in zip(["", *texts], texts, indices, strict=False):
        is_inch_mark = text == "''" and before[-1:].isdigit() and "``" not in texts
        unescaped.append(text if index is not None or is_inch_mark else _ESCAPES.get(text.lower(), text))
    return unescaped


@memoized
def _is_long(form: str) -> bool:
    text = form.lstrip(" ")
    return len(text) > 3 and text.isalpha()


@memoized
def _is_long_and_lower(form: str) -> bool:
    return _is_long(form) and not form.lstrip(" ")[0].isupper()
