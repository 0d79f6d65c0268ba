"""Stand-ins for what T5's pieces cannot spell. They look like text, so T5 copies them without having been taught to."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain

from jaxsumm.text.cleaning import fold_case, is_turkish, lower_case, straighten
from jaxsumm.text.vocabulary import Vocabulary, word_of

# The ASCII that T5 lacks, as marks that it has and that cleaned text has seldom or never.
SYMBOLS = {"<": "«", "{": "“", "}": "”", "`": "‘", "\\": "„", "^": "′", "~": "•"}
_SPARE_MARKS = "§|@*_#"  # For a source that has one of those marks itself.
_SHORTEST = 3  # Or an alpha would come back for every "a".
_OPERATOR = re.compile("([±×÷\u2190-\u22ff\u2a00-\u2aff])")
_LETTER = r"[^\W\d_]"


class Alphabet:
    """What T5 can spell, and which words and symbols of a corpus it cannot."""

    def __init__(self, can_spell: Callable[[str], bool], vocabulary: Vocabulary) -> None:
        from anyascii import anyascii

        self._letter = lru_cache(None)(
            lambda letter: letter if letter.isascii() or can_spell(letter) else anyascii(letter)
        )
        self.spare_marks = list(filter(can_spell, _SPARE_MARKS))
        spellings = {word: vocabulary.spellings.get(word, word) for word in vocabulary.words}
        self.corpus_characters = set(self.spelled("".join(spellings.values())))
        # A headline may hold a word of the corpus, such as "año", though its source does not.
        self.corpus_words: dict[str, str] = {}
        for word, spelling in spellings.items():
            stand_in = self.spelled(spelling)
            if stand_in != spelling and (fold_case(stand_in) == word or fold_case(stand_in) not in spellings):
                self.corpus_words.setdefault(fold_case(stand_in), spelling)

    def spelled(self, text: str) -> str:
        """Muñoz as Munoz."""
        text = text.replace("<unk>", "unk")
        return text if text.isascii() else "".join(map(self._letter, text))


class StandIns:
    """Those of one source. No stand-in is something that the source has itself, so each can be turned back."""

    def __init__(self, alphabet: Alphabet, forms: Sequence[str]) -> None:
        self._alphabet, self._forms, self._source = alphabet, forms, "".join(forms)
        spares = (mark for mark in alphabet.spare_marks if mark not in self._source)
        self._symbols = {
            symbol: next(spares, mark) if mark in self._source else mark for symbol, mark in SYMBOLS.items()
        }
        self._words: dict[str, tuple[str, str]] = {}  # For each case-folded word, its spelling and its stand-in.
        if alphabet.spelled(self._source) == self._source:
            return
        spellable = "".join(form if alphabet.spelled(form) == form else " " for form in _split_at_operators(forms))
        taken = set()
        for word in map(str.strip, _split_at_operators(forms)):
            if (stand_in := alphabet.spelled(word)) != word and fold_case(word) not in self._words:
                stand_in = stand_in.strip()
                stand_in = stand_in.ljust(_SHORTEST, "x") if stand_in.isalpha() or not stand_in else stand_in
                while stand_in.casefold() in taken or re.search(_whole(stand_in), spellable, re.IGNORECASE):
                    stand_in += "x"
                taken.add(stand_in.casefold())
                self._words[fold_case(word)] = word, stand_in

    def hidden(self, forms: Iterable[str]) -> str:
        """The forms of the source or of its headline, as T5 reads and writes them."""
        text = self._alphabet.spelled("".join(map(self._hidden, _split_at_operators(forms)) if self._words else forms))
        for symbol, mark in self._symbols.items():
            text = text.replace(symbol, mark)
        return text

    def restored(self, text: str) -> str:
        """What T5 wrote, with the source's own words and symbols."""
        for symbol, mark in self._symbols.items():
            if mark in text and self._stands_for(mark, symbol):
                text = text.replace(mark, symbol)
        if self._words:
            text = self._with_source_words(text)
        if is_turkish(self._source):  # The capital of the source's "i" was written without its dot.
            text = re.sub(r"\bI(?=(\w+))", lambda match: "İ" if f" i{match[1]}" in self._source else "I", text)
        return text

    def _with_source_words(self, text: str) -> str:
        longest_first = sorted(self._words.values(), key=lambda pair: -len(pair[1]))
        pattern = "|".join(f"({_whole(stand_in)})" for _, stand_in in longest_first)
        signs = []

        def original(match: re.Match[str]) -> str:
            word, stand_in = longest_first[(match.lastindex or 1) - 1]
            if _is_sign(word):
                signs.append(word)
            return _cased_like(word, match[0], stand_in)

        text = re.sub(pattern, original, text, flags=re.IGNORECASE)
        for sign in dict.fromkeys(signs):
            text = self._without_padding(text, sign)
        return text

    def with_corpus_words(self, forms: Sequence[str]) -> list[str]:
        """Turn back the stand-ins for words that the corpus has and the source lacks."""
        known = self._alphabet.corpus_words
        if not (found := known.keys() & map(word_of, forms)):
            return list(forms)
        restored = []
        found -= set(map(word_of, self._forms))
        for form in forms:
            if word_of(form) in found:
                word, written = known[word_of(form)], form.strip()
                form = form.replace(written, _cased_like(word, written, self._alphabet.spelled(word)))
            restored.append(form)
        return restored

    def _hidden(self, form: str) -> str:
        written = form.strip()
        if fold_case(written) not in self._words:
            return form
        word, stand_in = self._words[fold_case(written)]
        # The "TM" of "Acme™" must not run into its neighbour.
        return f" {stand_in} " if _is_sign(word) else form.replace(written, _cased_like(stand_in, written, word))

    def _stands_for(self, mark: str, symbol: str) -> bool:
        """T5 may also mean the mark itself: one that the source or the corpus has, or a curly quote."""
        if mark in self._source:
            return False
        corpus = self._alphabet.corpus_characters
        is_known = symbol in corpus or symbol in self._alphabet.spelled(self._source)
        return is_known or not (mark in corpus or straighten(mark) != mark)

    def _without_padding(self, text: str, sign: str) -> str:
        """Remove the spaces that `_hidden` put around a sign, unless the source has them too."""
        source_before, _, source_after = self._source.partition(sign)

        def space(neighbour: str, source_neighbour: str, always_glued: str) -> str:
            is_alike = neighbour == source_neighbour or (neighbour.isalnum() and source_neighbour.isalnum())
            return "" if is_alike or neighbour in always_glued else " "

        escaped = re.escape(sign)
        text = re.sub(rf"(\S) (?={escaped})", lambda match: match[1] + space(match[1], source_before[-1:], "(["), text)
        return re.sub(rf"(?<={escaped}) (?=(\S))", lambda match: space(match[1], source_after[:1], ",.:;!?)]"), text)


def _split_at_operators(forms: Iterable[str]) -> Iterator[str]:
    """The "≥" of "≥2" gets a stand-in of its own, so that a headline can use it with another number."""
    return chain.from_iterable(map(_OPERATOR.split, forms))


def _is_sign(word: str) -> bool:
    return not any(map(str.isalpha, word))


def _cased_like(text: str, written: str, expected: str) -> str:
    """`text`, with the case of its first letter changed if `written` differs from `expected` in that."""
    if written[:1].isupper() == expected[:1].isupper():
        return text
    return (text[:1].upper() if written[:1].isupper() else lower_case(text[:1])) + text[1:]


def _whole(stand_in: str) -> str:
    edges = [_LETTER if edge.isalpha() else r"\d" if edge.isdigit() else "(?!)" for edge in (stand_in[0], stand_in[-1])]
    return f"(?<!{edges[0]}){re.escape(stand_in)}(?!{edges[1]})"
