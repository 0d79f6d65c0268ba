"""Stand-ins for what T5's pieces cannot spell. They look like text, so T5 copies them without having been taught to."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from jaxsumm.text.vocabulary import Vocabulary

# The ASCII that T5 lacks, as marks that it has and that cleaned text has seldom or never.
SYMBOLS = {"<": "«", "{": "“", "}": "”", "`": "‘", "\\": "„", "^": "′", "~": "•"}
_HIDE_SYMBOLS = str.maketrans(SYMBOLS)
_SHORTEST = 3  # Or an alpha would come back for every "a".
_LETTER = r"[^\W\d_]"


class Alphabet:
    def __init__(self, can_spell: Callable[[str], bool], vocabulary: Vocabulary) -> None:
        """A headline may hold the words of `vocabulary` though its source does not."""
        from anyascii import anyascii

        self._letter = lru_cache(None)(
            lambda letter: letter if letter.isascii() or can_spell(letter) else anyascii(letter)
        )
        self.known_symbols = set("".join([*vocabulary.words, *vocabulary.spellings.values()])) & SYMBOLS.keys()
        plain = set(vocabulary.words)
        spelled = ((self.spelled(word).casefold(), word) for word in reversed(vocabulary.words) if not word.isascii())
        self.known_words = {stand_in: word for stand_in, word in spelled if stand_in not in plain}

    def spelled(self, text: str) -> str:
        """Muñoz as Munoz."""
        return text if text.isascii() else "".join(map(self._letter, text))


class StandIns:
    """Those of one source. Each of its words gets one that no other of them has."""

    def __init__(self, alphabet: Alphabet, forms: Sequence[str]) -> None:
        self._alphabet, self._source = alphabet, "".join(forms)
        self._words: dict[str, str] = {}  # Each case-folded word's stand-in.
        if self._source.isascii():
            return
        taken = {form.strip().casefold() for form in forms}
        for word in map(str.strip, forms):
            if (stand_in := alphabet.spelled(word)) != word and word.casefold() not in self._words:
                stand_in = stand_in.strip()
                stand_in = stand_in.ljust(_SHORTEST, "x") if stand_in.isalpha() or not stand_in else stand_in
                while stand_in.casefold() in taken:
                    stand_in += "x"
                taken.add(stand_in.casefold())
                self._words[word.casefold()] = stand_in

    def hidden(self, forms: Iterable[str]) -> str:
        """The forms of the source or of its headline, as T5 reads and writes them."""
        text = "".join(map(self._hidden, forms) if self._words else forms)
        return self._alphabet.spelled(text).replace("<unk>", "unk").translate(_HIDE_SYMBOLS)

    def restored(self, text: str) -> str:
        for symbol, stand_in in SYMBOLS.items():
            is_possible = stand_in in text and (symbol in self._source or symbol in self._alphabet.known_symbols)
            if is_possible and stand_in not in self._source:
                text = text.replace(stand_in, symbol)
        if not self._words:
            return text
        longest_first = sorted(self._words.items(), key=lambda pair: -len(pair[1]))
        pattern = "|".join(f"({_whole(stand_in)})" for _, stand_in in longest_first)
        return re.sub(pattern, lambda found: longest_first[(found.lastindex or 1) - 1][0], text, flags=re.IGNORECASE)

    def _hidden(self, form: str) -> str:
        word = form.strip()
        stand_in = self._words.get(word.casefold())
        if stand_in is None:
            return form
        # The "TM" of "Acme™" must not run into its neighbour.
        return form.replace(word, stand_in) if any(map(str.isalpha, word)) else f" {stand_in} "


def _whole(stand_in: str) -> str:
    edges = [_LETTER if edge.isalpha() else r"\d" if edge.isdigit() else "(?!)" for edge in (stand_in[0], stand_in[-1])]
    return f"(?<!{edges[0]}){re.escape(stand_in)}(?!{edges[1]})"
