"""Rows of unequal length in one flat array, in memory or mapped from disk."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from jaxtyping import Int
from numpy.typing import DTypeLike

from jaxsumm.errors import UserError


@dataclass(frozen=True)
class Ragged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: Int[np.ndarray, " values"]
    offsets: Int[np.ndarray, " boundaries"]

    @classmethod
    def from_lengths(cls, values: Int[np.ndarray, " values"], lengths: Iterable[int]) -> "Ragged":
        return cls(values, np.fromiter(chain([0], lengths), np.int64).cumsum())

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[int]]) -> "Ragged":
        return cls.from_lengths(np.fromiter(chain.from_iterable(rows), np.int32), map(len, rows))

    @classmethod
    def open(cls, path: Path, dtype: DTypeLike, rows: int) -> "Ragged":
        """Map what `append_to(path)` wrote."""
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
    """Map a file of `length` bare numbers."""
    try:
        return np.asarray(np.memmap(path, dtype, "r", shape=length))
    except (FileNotFoundError, ValueError) as error:
        raise UserError(f"{path} is missing or cut short. Delete its store and prepare it again.") from error
