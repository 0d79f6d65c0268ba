"""The pointer-generator's `Tokenizer`: a token is a word, of the vocabulary or of the example's own source."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from threading import Lock

import numpy as np
from jaxtyping import Int

from jaxsumm.config import Config
from jaxsumm.config.schema import MAX_LENGTH
from jaxsumm.errors import UserError
from jaxsumm.interfaces import CONTINUES_WORD, SPECIAL_COUNT, STARTS_WORD, Source, Tokenizer
from jaxsumm.terminal import say
from jaxsumm.text.cleaning import straighten
from jaxsumm.text.detokenize import detokenize
from jaxsumm.text.memo import memoized
from jaxsumm.text.punctuation import boundary
from jaxsumm.text.tags import Tagger
from jaxsumm.text.tokens import UNSPACED_CHARACTER, as_texts, extended_ids, has_more_words, tokenize, tokenize_source
from jaxsumm.text.vocabulary import EOS, SPECIAL_IDS, Vocabulary, word_of

_TAGGER_LOCK = Lock()  # A spaCy pipeline serves one thread at a time.


@dataclass(frozen=True, eq=False)
class WordTokenizer(Tokenizer):
    config: Config
    vocabulary: Vocabulary
    special = SPECIAL_IDS

    @property
    def max_source_tokens(self) -> int:
        return self.config.data.max_source_tokens

    def is_cut(self, text: str, source: Source) -> bool:
        return has_more_words(text, source, self.max_source_tokens)

    def read(self, texts: Sequence[str]) -> list[Source]:
        """Tokenise and, if the model takes tags, tag."""
        sources = [tokenize_source(text, self.config.data, self.vocabulary) for text in as_texts(texts)]
        if not self.config.model.tags:
            return sources
        with _TAGGER_LOCK:
            return self._tagger.tag(sources)

    def source_ids(self, source: Source) -> list[int]:
        return extended_ids(source.forms, source, self.vocabulary)

    def tag_ids(self, source: Source) -> dict[str, list[int]]:
        return {stream: self.vocabulary.tag_ids(stream, source.tags[stream]) for stream in self.vocabulary.tags}

    def all_target_ids(self, headlines: Sequence[str], sources: Sequence[Source]) -> list[list[int]]:
        targets = []
        for headline, source in zip(headlines, sources, strict=True):
            forms = tokenize(headline, source.tokenized, MAX_LENGTH + 1, self.vocabulary.by_character)
            targets.append([*extended_ids(forms, source, self.vocabulary), EOS])
        return targets

    def texts(self, ids: Int[np.ndarray, "batch time"], sources: Sequence[Source]) -> list[str]:
        lines = []
        for row, source in zip(ids.tolist(), sources, strict=True):
            forms = [*filter(None, map(_as_form, self.words(row, source)))]
            lines.append(detokenize(forms, source, self.vocabulary))
        return lines

    def words(self, ids: Sequence[int], source: Source) -> list[str]:
        """Special tokens give no word."""
        ids, known, size = list(ids), self.vocabulary.words, len(self.vocabulary)
        if EOS in ids:
            del ids[ids.index(EOS) :]
        if max(ids, default=0) >= size + len(source.forms):
            raise UserError("an id lies beyond the vocabulary and the words of its text. Do the rows match the texts?")
        return [
            known[token - SPECIAL_COUNT] if token < size else word_of(source.forms[token - size])
            for token in ids
            if token >= SPECIAL_COUNT
        ]

    def tokens(self, ids: Sequence[int], source: Source) -> tuple[list[str], list[str]]:
        return list(source.forms), self.words(ids, source)

    def word_ids(
        self, ids: Int[np.ndarray, "batch hyp time"], sources: Sequence[Source]
    ) -> Int[np.ndarray, "batch hyp time"]:
        return ids

    def word_boundaries(self, source: Source) -> Int[np.ndarray, " ids"]:
        copied = np.fromiter(map(boundary, map(word_of, source.forms)), np.int8)
        boundaries = np.concatenate([self._known_boundaries, copied])
        if source.tokenized:  # Every token is printed between spaces.
            boundaries[SPECIAL_COUNT:] = STARTS_WORD
        return boundaries

    def printed_widths(self, source: Source) -> Int[np.ndarray, " ids"]:
        known = self._known_widths[source.tokenized]
        return np.concatenate([known, _widths(source.forms, source.tokenized)])

    @cached_property
    def _known_widths(self) -> dict[bool, Int[np.ndarray, " vocabulary"]]:
        words = [*[""] * SPECIAL_COUNT, *self.vocabulary.words]
        return {tokenized: _widths(words, tokenized) for tokenized in (False, True)}

    @cached_property
    def _known_boundaries(self) -> Int[np.ndarray, " vocabulary"]:
        return np.array([*[CONTINUES_WORD] * SPECIAL_COUNT, *map(boundary, self.vocabulary.words)], np.int8)

    @cached_property
    def _tagger(self) -> Tagger:
        tagger = Tagger(self.config.data.spacy_model, self.config.model.tags)
        say_if_tagger_changed(self.vocabulary, tagger.name)
        return tagger


def _widths(words: Sequence[str], tokenized: bool) -> Int[np.ndarray, " words"]:
    """A search counts a space before every word, but raw text in a script such as Chinese is printed without one."""
    words = [word.lstrip(" ") for word in words]
    return np.array([len(word) - bool(not tokenized and UNSPACED_CHARACTER.match(word)) for word in words], np.int32)


@memoized
def _as_form(word: str) -> str:
    """Vocabularies of 0.1.0 were not cleaned."""
    return straighten(word) and " " + straighten(word)


def say_if_tagger_changed(vocabulary: Vocabulary, tagger: str) -> None:
    if tagger != vocabulary.tagger:
        say(f"Tags are from {tagger}, but the run was trained on those of {vocabulary.tagger}; headlines may differ.")
