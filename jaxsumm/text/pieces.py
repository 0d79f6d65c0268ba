"""T5's `Tokenizer`: a token is a SentencePiece.

T5 reads a source as it stands, and learns to write a headline as `detokenize` prints it. So a corpus's capitals cost no
pieces, and a name has the same ones on both sides.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile

import numpy as np
from jaxtyping import Int

from jaxsumm.config import DataConfig
from jaxsumm.interfaces import CONTINUES_WORD, PAD, STARTS_WORD, Source, SpecialIds, Tokenizer
from jaxsumm.text.detokenize import detokenize
from jaxsumm.text.stand_ins import Alphabet, StandIns
from jaxsumm.text.tokens import as_texts, is_in_capitals, tokenize, tokenize_source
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

    def read(self, texts: Sequence[str]) -> list[Source]:
        return [tokenize_source(text, self._config, self._vocabulary) for text in as_texts(texts)]

    def source_ids(self, source: Source) -> list[int]:
        if not source.forms:
            return []
        forms = _without_capitals(source.forms)
        return [*self._encode(forms, forms)[: max(self._config.max_source_tokens - 1, 1)], END]

    def tag_ids(self, source: Source) -> dict[str, list[int]]:
        return {}

    def all_target_ids(self, headlines: Sequence[str], sources: Sequence[Source]) -> list[list[int]]:
        sources = [replace(source, forms=_without_capitals(source.forms)) for source in sources]
        forms = list(map(_without_capitals, map(_all_forms, headlines, sources)))
        printed = [detokenize(own, source, self._vocabulary) for own, source in zip(forms, sources, strict=True)]
        pairs = zip(printed, sources, strict=True)
        return [[*self._encode(_all_forms(text, source), source.forms), END] for text, source in pairs]

    def texts(self, ids: Int[np.ndarray, "batch time"], sources: Sequence[Source]) -> list[str]:
        rows = zip(ids.tolist(), sources, strict=True)
        return [detokenize(self._forms(row, source), source, self._vocabulary) for row, source in rows]

    def words(self, ids: Sequence[int], source: Source) -> list[str]:
        return list(map(word_of, self._forms(ids, source)))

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
        return np.array([STARTS_WORD if piece[:1] == " " else CONTINUES_WORD for piece in self._spellings], np.int8)

    def _encode(self, forms: Sequence[str], source_forms: Sequence[str]) -> list[int]:
        return self._pieces.encode(StandIns(self._alphabet, source_forms).hidden(forms))

    def _forms(self, ids: Sequence[int], source: Source) -> list[str]:
        text = "".join(map(self._spellings.__getitem__, takewhile(END.__ne__, map(int, ids))))
        text = StandIns(self._alphabet, _without_capitals(source.forms)).restored(text)
        forms = _all_forms(text, source)
        if known := self._alphabet.known_words:  # The corpus's "año", which the source does not have.
            known = {word: known[word] for word in (known.keys() & map(word_of, forms)) - {*map(word_of, source.forms)}}
            return [form.replace(form.strip(), known.get(word_of(form), form.strip())) for form in forms]
        return forms


def _all_forms(text: str, source: Source) -> list[str]:
    return tokenize(text, source.tokenized, len(text))


def _without_capitals(forms: Sequence[str]) -> Sequence[str]:
    """A text in capitals, in lower case. Any other stays as it is."""
    return [form.lower() for form in forms] if is_in_capitals("".join(forms)) else forms
