"""Texts to ids and back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from jaxtyping import Bool, Int

from jaxsumm.errors import UserError

if TYPE_CHECKING:  # Preparing and scoring use this module too, and never wait for JAX.
    from jaxtyping import ArrayLike


# Every tokenizer pads with this id, and gives it to no part of a text.
PAD = 0
# Word ids, as rewards and the discriminator read them, keep those below this for special tokens.
SPECIAL_COUNT = 4
# What `Tokenizer.word_boundaries` says of an id. An opening bracket both starts a word and joins the next token to it.
CONTINUES_WORD, STARTS_WORD, JOINS_WORDS = 0, 1, 2


class SpecialIds(NamedTuple):
    start: int  # What the decoder reads before the first token.
    end: int
    unprintable: tuple[int, ...]  # Searches never choose these: padding, the unknown token and the like.


@dataclass(frozen=True)
class Source:
    """A text, cleaned, split and cut. Joined, its `forms` give the text; `tags` has one tag a form for each stream."""

    forms: Sequence[str]
    tokenized: bool
    tags: Mapping[str, Sequence[str]] = field(default_factory=dict)


class Batch(NamedTuple):
    """Token ids, padded on the right. A target has its end token, unless it was cut."""

    source: Int[np.ndarray, "batch source"]
    tags: dict[str, Int[np.ndarray, "batch source"]]
    target: Int[np.ndarray, "batch target"]

    @property
    def source_mask(self) -> Bool[np.ndarray, "batch source"]:
        return self.source != PAD

    @property
    def target_mask(self) -> Bool[np.ndarray, "batch target"]:
        return self.target != PAD

    @property
    def real(self) -> Bool[np.ndarray, " batch"]:
        """False for the rows that only fill the batch up."""
        return self.source[..., 0] != PAD


def padded(
    sequences: Sequence[Sequence[int]], rows: int | None = None, width: int | None = None
) -> Int[np.ndarray, "rows width"]:
    """By default, just large enough. What is longer than `width` is cut."""
    width = width or max([1, *map(len, sequences)])
    matrix = np.full((rows or len(sequences), width), PAD, np.int32)
    for row, ids in enumerate(sequences):
        matrix[row, : len(ids)] = ids[:width]
    return matrix


class Tokenizer(Protocol):
    """Texts to ids and back, on the host. An id may depend on the source, as that of a copied word does."""

    @property
    def special(self) -> SpecialIds: ...

    @property
    def max_source_tokens(self) -> int: ...

    def is_cut(self, text: str, source: Source) -> bool:
        """Whether the model reads only the start of `text`, from which `source` was read."""

    def read(self, texts: Sequence[str]) -> list[Source]: ...

    def source_ids(self, source: Source) -> list[int]:
        """Empty for a blank source."""

    def tag_ids(self, source: Source) -> dict[str, list[int]]:
        """For each stream that the generator reads, one for each of `source_ids`."""

    def all_target_ids(self, headlines: Sequence[str], sources: Sequence[Source]) -> list[list[int]]:
        """For each headline, all of its ids, then the end token."""

    def texts(self, ids: Int[np.ndarray, "batch time"], sources: Sequence[Source]) -> list[str]:
        """For each row, the printed headline of its ids before the first end token."""

    def words(self, ids: Sequence[int], source: Source) -> list[str]:
        """One such headline, as case-folded words."""

    def tokens(self, ids: Sequence[int], source: Source) -> tuple[list[str], list[str]]:
        """To show attention: the source's tokens, which join to its text, and a case-folded one for each of `ids`."""

    def word_ids(
        self, ids: Int[np.ndarray, "batch hyp time"], sources: Sequence[Source]
    ) -> Int[np.ndarray, "batch hyp words"]:
        """Headlines as the words that rewards count and the discriminator reads, with the ids of `text.vocabulary`.

        Within one example, equal words outside the vocabulary get one id, from the vocabulary's size up.
        """

    def word_boundaries(self, source: Source) -> Int[np.ndarray, " ids"]:
        """For each id that an output may hold: STARTS_WORD, CONTINUES_WORD, or JOINS_WORDS as a hyphen does."""

    def encode(self, texts: Sequence[str], headlines: Sequence[str] | None = None) -> Batch:
        """One batch, as wide as its longest text and headline."""
        sources = self.read(texts)
        targets = [[] for _ in sources] if headlines is None else self.targets(headlines, sources)
        return self.batch(sources, [self.source_ids(source) for source in sources])._replace(target=padded(targets))

    def targets(self, headlines: Sequence[str], sources: Sequence[Source]) -> list[list[int]]:
        if len(sources) != len(headlines):
            raise UserError(f"{len(sources):,} texts came with {len(headlines):,} headlines")
        return self.all_target_ids(headlines, sources)

    def target_ids(self, headline: str, source: Source) -> list[int]:
        return self.all_target_ids([headline], [source])[0]

    def text(self, ids: Sequence[int], source: Source) -> str:
        return self.texts(padded([ids]), [source])[0]

    def decode(self, ids: Int[ArrayLike, "batch time"], texts: Sequence[str]) -> list[str]:
        """The headline that each row of ids spells, for its text."""
        rows, sources = np.asarray(ids), self.read(texts)
        if len(rows) != len(sources):
            raise UserError(f"{len(sources):,} texts came with {len(rows):,} rows of ids")
        return self.texts(rows, sources)

    def batch(
        self, sources: Sequence[Source], ids: Sequence[Sequence[int]], rows: int | None = None, width: int | None = None
    ) -> Batch:
        """Sources, with their `source_ids`, as a batch with no targets."""
        tags, source = [self.tag_ids(source) for source in sources], padded(ids, rows, width)
        streams = {name: padded([each[name] for each in tags], *source.shape) for name in (tags[0] if tags else ())}
        return Batch(source, streams, source[:, :0])
