"""Pairs as arrays of ids, in memory or mapped from disk.

A form is a token as it was written, with its case and the space before it, such as " Bank". Its word is what the
model reads, "bank". The ids stand for forms, and the lexicon has all of them, so they do not depend on a vocabulary.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

import numpy as np
from jaxtyping import Int
from numpy.typing import DTypeLike

from jaxsumm.errors import UserError
from jaxsumm.text.tokens import split_on_spaces, tokenize
from jaxsumm.text.vocabulary import word_of

_TEXT_SEPARATOR = b"\xff"  # This byte never occurs in UTF-8.

Texts = tuple[str, ...]
"""A source, then its references."""


@dataclass(frozen=True)
class Ragged:
    """Rows of unequal length in one flat array: row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: Int[np.ndarray, " values"]
    offsets: Int[np.ndarray, " boundaries"]

    @classmethod
    def from_lengths(cls, values: Int[np.ndarray, " values"], lengths: Iterable[int]) -> "Ragged":
        return cls(values, np.fromiter(chain([0], lengths), np.int64).cumsum())

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[int]]) -> "Ragged":
        return cls.from_lengths(np.fromiter(chain.from_iterable(rows), np.int32), map(len, rows))

    @classmethod
    def from_bytes(cls, rows: Sequence[bytes]) -> "Ragged":
        return cls.from_lengths(np.frombuffer(b"".join(rows), np.uint8), map(len, rows))

    @classmethod
    def open(cls, path: Path, dtype: DTypeLike, rows: int) -> "Ragged":
        """Memory-map the files that `append_to(path)` wrote."""
        offsets = map_array(path.with_suffix(".offsets"), np.int64, rows + 1)
        return cls(map_array(path.with_suffix(".values"), dtype, int(offsets[-1])), offsets)

    def append_to(self, path: Path) -> None:
        with path.with_suffix(".values").open("ab") as values, path.with_suffix(".offsets").open("ab") as offsets:
            start = values.tell() // self.values.itemsize
            offsets.write((self.offsets[1 if offsets.tell() else 0 :] + start).tobytes())
            values.write(self.values.tobytes())

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Int[np.ndarray, " length"]:
        row = range(len(self))[row]
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> Int[np.ndarray, " rows"]:
        return np.diff(self.offsets).astype(np.int32)

    def select(self, rows: Int[np.ndarray, " batch"], width: int) -> "Selection":
        """Find the first `width` values of each of `rows`. Row -1 is empty."""
        starts = self.offsets[rows]
        lengths = np.where(rows < 0, 0, np.minimum(self.offsets[rows + 1] - starts, width))
        row = np.repeat(np.arange(len(rows)), lengths)
        column = np.arange(len(row)) - (lengths.cumsum() - lengths)[row]
        return Selection(starts[row] + column, row, column, lengths, width)


@dataclass(frozen=True)
class Selection:
    """For each selected value: its `index` in the flat array, and its `row` and `column` in a padded matrix."""

    index: Int[np.ndarray, " selected"]
    row: Int[np.ndarray, " selected"]
    column: Int[np.ndarray, " selected"]
    lengths: Int[np.ndarray, " batch"]
    width: int

    def padded(self, values: Int[np.ndarray, " selected"]) -> Int[np.ndarray, "batch width"]:
        matrix = np.zeros(len(self.lengths) * self.width, np.int32)
        matrix[self.row * self.width + self.column] = values
        return matrix.reshape(len(self.lengths), self.width)


def map_array(path: Path, dtype: DTypeLike, length: int) -> Int[np.ndarray, " length"]:
    """Memory-map a file of `length` numbers with no header."""
    try:
        return np.asarray(np.memmap(path, dtype, "r", shape=length))
    except (FileNotFoundError, ValueError) as error:
        raise UserError(f"{path} is missing or cut short. Delete its store and prepare it again.") from error


@dataclass(frozen=True)
class Lexicon:
    """Form `i` is `forms[i]`, and its word is `words[form_words[i]]`."""

    forms: Sequence[str]
    words: Sequence[str]
    form_words: Int[np.ndarray, " forms"]

    @classmethod
    def from_forms(cls, forms: Sequence[str]) -> "Lexicon":
        words = numbering()
        form_words = np.fromiter((words[word_of(form)] for form in forms), np.int32)
        return cls(forms, list(words), form_words)

    def forms_of(self, form_ids: Int[np.ndarray, " length"]) -> tuple[str, ...]:
        return tuple(self.forms[form] for form in form_ids.tolist())


@dataclass(frozen=True)
class EncodedPairs:
    """The form ids of each source and of its first reference, and the UTF-8 bytes of all its original texts."""

    sources: Ragged
    targets: Ragged
    texts: Ragged

    @classmethod
    def open(cls, folder: Path, size: int) -> "EncodedPairs":
        return cls(
            Ragged.open(folder / "sources", np.int32, size),
            Ragged.open(folder / "targets", np.int32, size),
            Ragged.open(folder / "texts", np.uint8, size),
        )

    def append_to(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for name, rows in vars(self).items():
            rows.append_to(folder / name)

    def renumbered(self, form_ids: Int[np.ndarray, " forms"]) -> "EncodedPairs":
        sources, targets = (Ragged(form_ids[rows.values], rows.offsets) for rows in (self.sources, self.targets))
        return EncodedPairs(sources, targets, self.texts)

    def original(self, index: int) -> Texts:
        return tuple(text.decode() for text in self.texts[index].tobytes().split(_TEXT_SEPARATOR))


def numbering() -> defaultdict[str, int]:
    """A dictionary that gives each new key the next number."""
    return defaultdict(count().__next__)


def encode_pairs(
    pairs: Sequence[Texts], tokenized: bool, max_source_tokens: int, max_target_tokens: int
) -> tuple[EncodedPairs, list[str], int]:
    """Return the encoded pairs, the forms that their ids stand for, and the number of sources that were cut.

    A target that is too long keeps one extra token, so that it ends with a word instead of the end token.
    """
    forms = numbering()

    def encode(texts: Iterable[str], limit: int) -> tuple[Ragged, int]:
        ids: list[int] = []
        lengths, cut = [], 0
        for text in texts:
            tokens = split_on_spaces(text, limit + 1) if tokenized else tokenize(text, False, limit + 1)
            if len(tokens) > limit:
                tokens.pop()
                cut += 1
            ids += map(forms.__getitem__, tokens)
            lengths.append(len(tokens))
        return Ragged.from_lengths(np.fromiter(ids, np.int32, len(ids)), lengths), cut

    sources, cut_sources = encode((pair[0] for pair in pairs), max_source_tokens)
    targets, _ = encode((pair[1] for pair in pairs), max_target_tokens + 1)
    texts = Ragged.from_bytes([_TEXT_SEPARATOR.join(map(str.encode, pair)) for pair in pairs])
    # In tokenised text, a space precedes every token. Adding it to each form is cheaper than adding it to each token.
    return EncodedPairs(sources, targets, texts), [" " * tokenized + form for form in forms], cut_sources
