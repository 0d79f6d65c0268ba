"""Turn a split's examples into padded batches of extended ids.

A source word outside the vocabulary has the id `len(vocabulary) + position`, at its first position in that source.
A target word outside the vocabulary has the same id if its own source has the word, and UNK if not.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxsumm.data.lexicon import EncodedPairs, Lexicon, Ragged, encode_pairs, numbering
from jaxsumm.interfaces import Batch, Source, Tokenizer
from jaxsumm.terminal import progress, say
from jaxsumm.text.vocabulary import EOS, UNK, Vocabulary
from jaxsumm.text.words import WordTokenizer

Indices = Int[np.ndarray, " batch"]

_CHUNK_EXAMPLES = 2048


class TagColumn(NamedTuple):
    """One stream's tags for all the source tokens of a split, as indices into `names`."""

    names: Sequence[str]
    values: Int[np.ndarray, " tokens"]


class OtherColumns(NamedTuple):
    """What a split's rows have besides their texts: for each, the bytes of a JSON object with some of `names`."""

    names: Sequence[str]
    rows: Ragged


class Examples:
    """One split of a store, in the ids of one vocabulary."""

    def __init__(
        self,
        pairs: EncodedPairs,
        lexicon: Lexicon,
        vocabulary: Vocabulary,
        tags: Mapping[str, TagColumn],
        tokenized: bool,
        max_target_tokens: int,
        columns: OtherColumns | None = None,
    ) -> None:
        self.vocabulary, self._columns = vocabulary, columns
        self._pairs, self._lexicon, self._tags = pairs, lexicon, tags
        self._tokenized, self.max_target_tokens = tokenized, max_target_tokens
        self._word_ids = np.fromiter(map(vocabulary.id_of, lexicon.words), np.int32)
        self._tag_ids = {stream: np.array(vocabulary.tag_ids(stream, tags[stream].names)) for stream in tags}

    @classmethod
    def from_texts(
        cls,
        sources: Sequence[str],
        targets: Sequence[str],
        vocabulary: Vocabulary,
        tags: Mapping[str, Sequence[str]] | None = None,
        max_source_tokens: int = 10_000,
        max_target_tokens: int = 10_000,
    ) -> "Examples":
        """Split texts on whitespace, in memory. `tags` has, for each stream, a line of tags for each source."""
        texts = list(zip(sources, targets, strict=True))
        pairs, forms, _ = encode_pairs(texts, True, max_source_tokens, max_target_tokens)
        columns = {}
        for stream in vocabulary.tags:
            names = numbering()
            lines = (tags or {})[stream]
            rows = Ragged.from_rows([[names[tag] for tag in line.split()[:max_source_tokens]] for line in lines])
            if not np.array_equal(rows.offsets, pairs.sources.offsets):
                raise ValueError(f"tags[{stream!r}] must have one tag for each source token")
            columns[stream] = TagColumn(list(names), rows.values)
        return cls(pairs, Lexicon.from_forms(forms), vocabulary, columns, True, max_target_tokens)

    def __len__(self) -> int:
        return len(self._pairs.sources)

    @cached_property
    def source_lengths(self) -> Int[np.ndarray, " examples"]:
        return self._pairs.sources.lengths

    @cached_property
    def target_lengths(self) -> Int[np.ndarray, " examples"]:
        """Including the end token, or the word that replaces it in a target that was cut."""
        return np.minimum(self._pairs.targets.lengths, self.max_target_tokens) + 1

    def batch(self, indices: Int[np.ndarray, " batch"], source_width: int, target_width: int) -> Batch:
        """Index -1 gives a row of padding. What is longer than its width is cut."""
        indices = np.asarray(indices)
        sources = self._pairs.sources.select(indices, source_width)
        targets = self._pairs.targets.select(indices, target_width)
        source_words = self._lexicon.form_words[self._pairs.sources.values[sources.index]]
        target_words = self._lexicon.form_words[self._pairs.targets.values[targets.index]]
        source_ids, target_ids = self._word_ids[source_words], self._word_ids[target_words]

        # With one key for each row and word, a single sort finds each unknown word's first position in its source.
        unknown, wanted = np.flatnonzero(source_ids == UNK), np.flatnonzero(target_ids == UNK)
        if len(unknown):
            source_keys = sources.row[unknown] * len(self._word_ids) + source_words[unknown]
            target_keys = targets.row[wanted] * len(self._word_ids) + target_words[wanted]
            keys, first, inverse = np.unique(source_keys, return_index=True, return_inverse=True)
            copy_ids = len(self.vocabulary) + sources.column[unknown[first]]
            source_ids[unknown] = copy_ids[inverse]
            found = np.searchsorted(keys, target_keys).clip(max=len(keys) - 1)
            target_ids[wanted] = np.where(keys[found] == target_keys, copy_ids[found], UNK)

        target = targets.padded(target_ids)
        ended = np.flatnonzero((indices >= 0) & (targets.lengths < min(target_width, self.max_target_tokens + 1)))
        target[ended, targets.lengths[ended]] = EOS
        tags = {
            stream: sources.padded(self._tag_ids[stream][column.values[sources.index]])
            for stream, column in self._tags.items()
        }
        return Batch(sources.padded(source_ids), tags, target)

    def source(self, index: int) -> Source:
        sources = self._pairs.sources
        tags = {
            stream: tuple(column.names[tag] for tag in Ragged(column.values, sources.offsets)[index].tolist())
            for stream, column in self._tags.items()
        }
        return Source(self._lexicon.forms_of(sources[index]), self._tokenized, tags)

    def target_forms(self, index: int) -> tuple[str, ...]:
        return self._lexicon.forms_of(self._pairs.targets[index])

    def source_text(self, index: int) -> str:
        return self._pairs.original(index)[0]

    def references(self, index: int) -> tuple[str, ...]:
        return self._pairs.original(index)[1:]

    def columns(self, indices: Sequence[int]) -> dict[str, list[Any]]:
        """Each other column's values in these rows, with None where a row has none."""
        if self._columns is None:
            return {}
        rows = [json.loads(self._columns.rows[index].tobytes()) for index in indices]
        return {name: [row.get(name) for row in rows] for name in self._columns.names}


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
    """Examples in the ids of a model's tokenizer. A store already holds words, so this class converts nothing."""

    words: Examples
    tokenizer: Tokenizer

    @staticmethod
    def of(words: Examples, tokenizer: Tokenizer) -> "TokenizedExamples":
        return (TokenizedExamples if isinstance(tokenizer, WordTokenizer) else _Retokenized)(words, tokenizer)

    @property
    def lengths(self) -> tuple[Int[np.ndarray, " examples"], Int[np.ndarray, " examples"]]:
        """The lengths of the sources, and of the targets with their end tokens."""
        return self.words.source_lengths, self.words.target_lengths

    def batch(self, indices: Indices, source_width: int, target_width: int) -> Batch:
        """Index -1 gives a row of padding. What is longer than its width is cut."""
        return self.words.batch(indices, source_width, target_width)

    def sources(self, indices: Indices) -> Sequence[Source]:
        """The sources at `indices`, each read only when it is used. Index -1 gives an empty source."""
        return _LazySources(self.words, indices)


class _Retokenized(TokenizedExamples):
    """Examples for a model with a tokenizer of its own, such as T5. They are all tokenised on first use."""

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
            for start in range(0, len(words), _CHUNK_EXAMPLES):
                chunk = range(len(words))[start : start + _CHUNK_EXAMPLES]
                chunk_sources = list(map(words.source, chunk))
                chunk_targets = self.tokenizer.targets([words.references(index)[0] for index in chunk], chunk_sources)
                sources += [np.array(self.tokenizer.source_ids(source), np.int32) for source in chunk_sources]
                targets += [np.array(ids[: words.max_target_tokens + 1], np.int32) for ids in chunk_targets]
                cut_sources += sum(map(self.tokenizer.is_cut, map(words.source_text, chunk), chunk_sources))
                cut_targets += sum(len(ids) > words.max_target_tokens + 1 for ids in chunk_targets)
                advance(len(chunk))
        _say_cut("source", self.tokenizer.max_source_tokens, cut_sources, len(words))
        _say_cut("target", words.max_target_tokens, cut_targets, len(words))
        source_ids, target_ids = (Ragged.from_lengths(np.concatenate(ids), map(len, ids)) for ids in (sources, targets))
        return source_ids, target_ids


@dataclass(frozen=True)
class _LazySources(Sequence[Source]):
    examples: Examples
    indices: Indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, position: Any) -> Any:
        index = int(self.indices[position])
        return self.examples.source(index) if index >= 0 else Source((), tokenized=True)
