"""A split's examples in a tokenizer's ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxsumm.data.batches import Examples
from jaxsumm.data.ragged import Ragged
from jaxsumm.interfaces import Batch, Source, Tokenizer
from jaxsumm.terminal import progress, say
from jaxsumm.text.words import WordTokenizer

Indices = Int[np.ndarray, " batch"]

_AT_ONCE = 2048


def say_cut_sources(examples: Examples, tokenizer: Tokenizer) -> None:
    """Say how many of a split's sources the model reads only in part."""
    indices = range(len(examples))
    count = sum(tokenizer.is_cut(examples.source_text(index), examples.source(index)) for index in indices)
    _say_cut("source", tokenizer.max_source_tokens, count, len(examples))


def _say_cut(side: str, limit: int, count: int, total: int) -> None:
    if count:
        say(f"{side.capitalize()}s cut to data.max_{side}_tokens={limit}: {count:,} of {total:,}.")


@dataclass(frozen=True)
class TokenizedExamples:
    """A store holds words already, so this class has nothing to convert."""

    words: Examples
    tokenizer: Tokenizer

    @staticmethod
    def of(words: Examples, tokenizer: Tokenizer) -> "TokenizedExamples":
        return (TokenizedExamples if isinstance(tokenizer, WordTokenizer) else _Retokenized)(words, tokenizer)

    @property
    def lengths(self) -> tuple[Int[np.ndarray, " examples"], Int[np.ndarray, " examples"]]:
        """Of the sources, and of the targets with their end tokens."""
        return self.words.source_lengths, self.words.target_lengths

    def batch(self, indices: Indices, source_width: int, target_width: int) -> Batch:
        """Index -1 gives a row of padding. What is longer than its width is cut."""
        return self.words.batch(indices, source_width, target_width)

    def sources(self, indices: Indices) -> Sequence[Source]:
        """Each is read only when it is asked for. Index -1 gives a blank."""
        return _Sources(self.words, indices)


class _Retokenized(TokenizedExamples):
    @property
    def lengths(self) -> tuple[Int[np.ndarray, " examples"], Int[np.ndarray, " examples"]]:
        return self._ids[0].lengths, self._ids[1].lengths

    def batch(self, indices: Indices, source_width: int, target_width: int) -> Batch:
        selections = self._ids[0].select(indices, source_width), self._ids[1].select(indices, target_width)
        source, target = (each.padded(ids.values[each.index]) for each, ids in zip(selections, self._ids, strict=True))
        return Batch(source, {}, target)

    @cached_property
    def _ids(self) -> tuple[Ragged, Ragged]:
        words, sources, targets = self.words, [], []
        cut_sources = cut_targets = 0
        with progress("Tokenising", len(words)) as advance:
            for start in range(0, len(words), _AT_ONCE):
                chunk = range(len(words))[start : start + _AT_ONCE]
                read = list(map(words.source, chunk))
                written = self.tokenizer.targets([words.references(index)[0] for index in chunk], read)
                sources += [np.array(self.tokenizer.source_ids(source), np.int32) for source in read]
                targets += [np.array(ids[: words.max_target_tokens + 1], np.int32) for ids in written]
                cut_sources += sum(map(self.tokenizer.is_cut, map(words.source_text, chunk), read))
                cut_targets += sum(len(ids) > words.max_target_tokens + 1 for ids in written)
                advance(len(chunk))
        _say_cut("source", self.tokenizer.max_source_tokens, cut_sources, len(words))
        _say_cut("target", words.max_target_tokens, cut_targets, len(words))
        source_ids, target_ids = (Ragged.from_lengths(np.concatenate(ids), map(len, ids)) for ids in (sources, targets))
        return source_ids, target_ids


@dataclass(frozen=True)
class _Sources(Sequence[Source]):
    examples: Examples
    indices: Indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, position: Any) -> Any:
        index = int(self.indices[position])
        return self.examples.source(index) if index >= 0 else Source((), tokenized=True)
