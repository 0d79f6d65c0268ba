"""Padded batches of extended ids.

A source word outside the vocabulary has the id `len(vocabulary) + position`, where it first stands in that source.
A target word outside the vocabulary has the same id if its own source has the word, and UNK if not.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxsumm.data.lexicon import EncodedPairs, Lexicon, encode_pairs, numbering
from jaxsumm.data.ragged import Ragged
from jaxsumm.interfaces import Batch, Source
from jaxsumm.text.vocabulary import EOS, UNK, Vocabulary


class TagColumn(NamedTuple):
    """One stream's tags for all the source tokens of a split, as indices into `names`."""

    names: Sequence[str]
    values: Int[np.ndarray, " tokens"]


class Examples:
    """One split, as one vocabulary sees it."""

    def __init__(
        self,
        pairs: EncodedPairs,
        lexicon: Lexicon,
        vocabulary: Vocabulary,
        tags: Mapping[str, TagColumn],
        tokenized: bool,
        max_target_tokens: int,
    ) -> None:
        self.vocabulary = vocabulary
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
        """The end token counts, where there is one."""
        return np.minimum(self._pairs.targets.lengths, self.max_target_tokens) + 1

    def batch(self, indices: Int[np.ndarray, " batch"], source_width: int, target_width: int) -> Batch:
        """Index -1 gives a row of padding. What is longer than its width is cut."""
        indices = np.asarray(indices)
        sources = self._pairs.sources.select(indices, source_width)
        targets = self._pairs.targets.select(indices, target_width)
        source_words = self._lexicon.form_words[self._pairs.sources.values[sources.index]]
        target_words = self._lexicon.form_words[self._pairs.targets.values[targets.index]]
        source_ids, target_ids = self._word_ids[source_words], self._word_ids[target_words]

        # One key for each row and word lets a single sort find every unknown word's first place in its own source.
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
        return Source(self._lexicon.spell(sources[index]), self._tokenized, tags)

    def target_forms(self, index: int) -> tuple[str, ...]:
        return self._lexicon.spell(self._pairs.targets[index])

    def source_text(self, index: int) -> str:
        return self._pairs.original(index)[0]

    def references(self, index: int) -> tuple[str, ...]:
        return self._pairs.original(index)[1:]
