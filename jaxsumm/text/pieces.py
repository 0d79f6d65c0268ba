"""T5's `Tokenizer`: a token is a SentencePiece.

T5 reads a source as it stands, learns a headline as it is given, and is printed as it writes. Only text all in one case
is cased anew, so that headlines in capitals cost no more pieces, and a name has the same ones on both sides.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile

import numpy as np
from jaxtyping import Int

from jaxsumm.config import DataConfig
from jaxsumm.interfaces import CONTINUES_WORD, INSIDE_WORD, PAD, STARTS_WORD, Source, SpecialIds, Tokenizer
from jaxsumm.text.cleaning import lower_case
from jaxsumm.text.detokenize import detokenize, recased, well_formed
from jaxsumm.text.stand_ins import Alphabet, StandIns
from jaxsumm.text.tokens import (
    UNSPACED_CHARACTER,
    as_texts,
    has_capitals,
    has_more_words,
    is_in_capitals,
    tokenize,
    tokenize_source,
)
from jaxsumm.text.vocabulary import EOS, UNK, Vocabulary, word_of

END, UNKNOWN = 1, 2
_SPACE = "▁"


def special_ids(pieces: int, rows: int) -> SpecialIds:
    """The rows of a word table beyond the pieces served pretraining, and spell nothing."""
    return SpecialIds(PAD, END, (PAD, UNKNOWN, *range(pieces, rows)))


def whole_words(pieces: bytes) -> list[str]:
    """The words in lower case that a SentencePiece model spells with one piece."""
    from sentencepiece import SentencePieceProcessor

    model = SentencePieceProcessor(model_proto=pieces)
    every = model.id_to_piece([*range(len(model))])
    return [piece[1:] for piece in every if piece[0] == _SPACE and piece[1:].isalpha() and piece.islower()]


class PieceTokenizer(Tokenizer):
    def __init__(self, config: DataConfig, vocabulary: Vocabulary, pieces: bytes, rows: int) -> None:
        """`pieces` is a SentencePiece model, and `rows` the size of the generator's word table."""
        from sentencepiece import SentencePieceProcessor

        self._config, self._vocabulary, self._rows = config, vocabulary, rows
        self._pieces = SentencePieceProcessor(model_proto=pieces)
        self._spellings = [
            piece.replace(_SPACE, " ") for piece in self._pieces.id_to_piece([*range(len(self._pieces))])
        ]
        self._spellings[: UNKNOWN + 1] = [""] * (UNKNOWN + 1)
        self._spellings += [""] * (rows - len(self._spellings))
        self._alphabet = Alphabet(frozenset(self._spellings).__contains__, vocabulary)

    @cached_property
    def special(self) -> SpecialIds:
        return special_ids(len(self._pieces), self._rows)

    @property
    def max_source_tokens(self) -> int:
        return self._config.max_source_tokens

    def is_cut(self, text: str, source: Source) -> bool:
        limit = self.max_source_tokens  # The end token counts too.
        return has_more_words(text, source, limit) or len(self._source_pieces(source)) > max(limit - 1, 1)

    def read(self, texts: Sequence[str]) -> list[Source]:
        return [tokenize_source(text, self._config, self._vocabulary) for text in as_texts(texts)]

    def source_ids(self, source: Source) -> list[int]:
        if not source.forms:
            return []
        return [*self._source_pieces(source)[: max(self._config.max_source_tokens - 1, 1)], END]

    def _source_pieces(self, source: Source) -> list[int]:
        """All of them, before they are cut to the limit."""
        forms = _as_read(source)
        return self._encode(forms, forms)

    def tag_ids(self, source: Source) -> dict[str, list[int]]:
        return {}

    def all_target_ids(self, headlines: Sequence[str], sources: Sequence[Source]) -> list[list[int]]:
        targets = []
        for headline, source in zip(headlines, sources, strict=True):
            source, forms = replace(source, forms=_as_read(source)), _all_forms(headline, source)
            if is_in_capitals("".join(forms)):
                forms = _all_forms(detokenize(_without_capitals(forms), source, self._vocabulary), source)
            targets.append([*self._encode(self._cased(forms, source), source.forms), END])
        return targets

    def texts(self, ids: Int[np.ndarray, "batch time"], sources: Sequence[Source]) -> list[str]:
        lines = []
        for row, source in zip(ids.tolist(), sources, strict=True):
            forms = self._forms(row, source)
            cased = self._cased(forms if source.tokenized else well_formed(forms), source)
            lines.append("".join(cased).lstrip(" "))
        return lines

    def words(self, ids: Sequence[int], source: Source) -> list[str]:
        text = "".join(self._forms(ids, source))
        return list(map(word_of, tokenize(text, source.tokenized, len(text), self._vocabulary.by_character)))

    def tokens(self, ids: Sequence[int], source: Source) -> tuple[list[str], list[str]]:
        read = [self._spellings[token] for token in self.source_ids(source)]
        return read, [self._spellings[token].strip().casefold() for token in ids]

    def word_ids(
        self, ids: Int[np.ndarray, "batch hyp time"], sources: Sequence[Source]
    ) -> Int[np.ndarray, "batch hyp time"]:
        """A word of the source has the id that the pointer would copy it by."""
        numbered, vocabulary = np.full(ids.shape, PAD, np.int32), self._vocabulary
        for rows, hypotheses, source in zip(numbered, ids.tolist(), sources, strict=True):
            unknown = [word_of(form) for form in source.forms]
            for row, hypothesis in zip(rows, hypotheses, strict=True):
                numbers = []
                for word in self.words(hypothesis, source):
                    if (number := vocabulary.id_of(word)) == UNK:
                        unknown += [word] * (word not in unknown)
                        number = len(vocabulary) + unknown.index(word)
                    numbers.append(number)
                numbers = [*numbers, *[EOS] * (END in hypothesis)][: len(row)]
                row[: len(numbers)] = numbers
        return numbered

    def word_boundaries(self, source: Source) -> Int[np.ndarray, " ids"]:
        return self._boundaries

    @cached_property
    def _boundaries(self) -> Int[np.ndarray, " ids"]:
        """A piece carries its own space, so none joins the next one to it."""

        def boundary(piece: str) -> int:
            return STARTS_WORD if piece[:1] == " " else INSIDE_WORD if piece[:1].isalnum() else CONTINUES_WORD

        return np.array(list(map(boundary, self._spellings)), np.int8)

    def printed_widths(self, source: Source) -> Int[np.ndarray, " ids"]:
        return self._widths

    @cached_property
    def _widths(self) -> Int[np.ndarray, " ids"]:
        return np.array([len(piece.removeprefix(" ")) for piece in self._spellings], np.int32)

    def _encode(self, forms: Sequence[str], source_forms: Sequence[str]) -> list[int]:
        return self._pieces.encode(StandIns(self._alphabet, source_forms).hidden(forms))

    def _forms(self, ids: Sequence[int], source: Source) -> list[str]:
        text = "".join(map(self._spellings.__getitem__, takewhile(END.__ne__, map(int, ids))))
        stand_ins = StandIns(self._alphabet, _as_read(source))
        return stand_ins.with_corpus_words(_all_forms(stand_ins.restored(text), source))

    def _cased(self, forms: Sequence[str], source: Source) -> Sequence[str]:
        """A line with any capital has a case of its own."""
        return forms if has_capitals("".join(forms)) else recased(forms, source, self._vocabulary)


def _all_forms(text: str, source: Source) -> list[str]:
    """A name in Chinese stays whole, and so gets one stand-in."""
    return tokenize(text, source.tokenized, len(text), by_character=False)


def _as_read(source: Source) -> Sequence[str]:
    text = "".join(source.forms)
    return _without_capitals(_all_forms(text, source) if UNSPACED_CHARACTER.search(text) else source.forms)


def _without_capitals(forms: Sequence[str]) -> Sequence[str]:
    """A text in capitals, in lower case. Any other stays as it is."""
    return list(map(lower_case, forms)) if is_in_capitals("".join(forms)) else forms
