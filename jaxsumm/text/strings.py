"""Arrays of strings, for rules that treat many lines at once.

A string is a number in a table, and a function of a string is worked out once for each number. After that, asking it
of a whole array is one NumPy look-up. Lines lie end to end in one array, and a blank ends each. So the first and the
last word of a line have neighbours too, and index -1 gives a blank.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count, islice, pairwise, repeat
from operator import itemgetter
from struct import pack
from threading import Lock
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

Flags = Bool[np.ndarray, " strings"]
Indices = Int[np.ndarray, " strings"]

_MOST_NEW_STRINGS = 1 << 18
_NOT_WORKED_OUT = -1


class StringTable:
    _strings: np.ndarray  # By number, with room to grow.
    _size: int
    _numbers: defaultdict[str, int]
    _repeats: int  # How many of the first strings have a number already.
    _columns: dict[Hashable, Any]

    def __init__(self, first: Sequence[str] = ("",)) -> None:
        """`first`, which starts with a blank, gets the numbers from 0."""
        self._first, self._lock = first, Lock()
        self._reset()

    @contextmanager
    def borrowed(self) -> Iterator["StringTable"]:
        """For one thread. Numbers hold only until the block ends, so an endless input needs no endless table."""
        with self._lock:
            if self._size > len(self._first) + _MOST_NEW_STRINGS:
                self._reset()
            yield self

    def of(self, strings: Sequence[str]) -> "Strings":
        # Printing spends most of its time here, and `np.fromiter(map(...))` would take twice as long.
        numbers = itemgetter(*strings)(self._numbers) if len(strings) > 1 else [self._numbers[one] for one in strings]
        size = len(self._numbers) + self._repeats
        if size > len(self._strings):
            self._strings = np.resize(self._strings, size * 3 // 2)
        self._strings[self._size : size] = [*islice(reversed(self._numbers), size - self._size)][::-1]
        self._size = size
        return Strings(self, np.frombuffer(bytearray(pack(f"{len(numbers)}n", *numbers)), np.intp))

    def of_lines(self, lines: Iterable[Iterable[str]]) -> "Strings":
        strings: list[str] = []
        for line in lines:
            strings += line
            strings.append("")
        return self.of(strings)

    def spelled(self, numbers: Indices) -> list[str]:
        return self._strings.take(numbers).tolist()

    def look_up(self, numbers: Indices, function: Callable[..., Any], arguments: tuple, gives: type) -> np.ndarray:
        """`function(string, *arguments)` for each number. A string that it gives becomes a number."""
        column = self._columns.get((function, arguments), ())
        if len(column) < self._size:
            known, column = column, np.full(len(self._strings), _NOT_WORKED_OUT, np.int8 if gives is bool else np.intp)
            column[: len(known)] = known
            self._columns[function, arguments] = column
        values = column.take(numbers)
        if len(missing := (values == _NOT_WORKED_OUT).nonzero()[0]):
            new = np.fromiter(set(numbers[missing].tolist()), np.intp)
            results = map(function, self.spelled(new), *map(repeat, arguments))
            column[new] = self.of(list(results)).numbers if gives is str else list(map(gives, results))
            values[missing] = column[numbers[missing]]
        return values

    def _reset(self) -> None:
        self._strings, self._size = np.array(self._first, object), len(self._first)
        self._numbers = defaultdict(count(self._size).__next__)
        self._numbers.update(zip(reversed(self._first), reversed(range(self._size)), strict=True))
        self._repeats = self._size - len(self._numbers)
        self._columns = {}


class Strings:
    """The table keeps results by function, so pass one that lasts: never a lambda made for the call."""

    __slots__ = ("numbers", "table")

    def __init__(self, table: StringTable, numbers: Indices) -> None:
        self.table, self.numbers = table, numbers

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[str]:
        return iter(self.table.spelled(self.numbers))

    def __getitem__(self, index: Indices | Flags | slice) -> "Strings":
        return Strings(self.table, self.numbers[index])

    def __setitem__(self, index: Indices | Flags, strings: "Strings") -> None:
        self.numbers[index] = strings.numbers

    def map(self, function: Callable[..., str], *arguments: Hashable) -> "Strings":
        return Strings(self.table, self.table.look_up(self.numbers, function, arguments, str))

    def test(self, function: Callable[..., object], *arguments: Hashable) -> Flags:
        return self.table.look_up(self.numbers, function, arguments, bool).view(bool)

    def count(self, function: Callable[..., int], *arguments: Hashable) -> Indices:
        """For a function that gives 0 or more."""
        return self.table.look_up(self.numbers, function, arguments, int)

    def among(self, members: frozenset[str]) -> Flags:
        return self.test(members.__contains__)

    def equal(self, other: "Strings | str") -> Flags:
        return self.numbers == (self.table.of([other]) if isinstance(other, str) else other).numbers

    def unless(self, condition: Flags, other: "Strings") -> "Strings":
        return Strings(self.table, np.where(condition, other.numbers, self.numbers))

    def only(self, condition: Flags) -> "Strings":
        """With blanks elsewhere."""
        return Strings(self.table, self.numbers * condition)

    def otherwise(self, other: "Strings") -> "Strings":
        """As `or` does."""
        return self.unless(self.is_blank, other)

    @property
    def is_blank(self) -> Flags:
        return self.numbers == 0

    def line_bounds(self) -> Int[np.ndarray, " bounds"]:
        """Line `i`, with its blank, is `self[bounds[i] : bounds[i + 1]]`."""
        return np.append(0, np.flatnonzero(self.is_blank) + 1)

    def line_numbers(self) -> Indices:
        lengths = np.diff(self.line_bounds())
        return np.arange(len(lengths)).repeat(lengths)

    def joined_lines(self) -> list[str]:
        text, ends = "".join(self.table.spelled(self.numbers)), self.count(len).cumsum()[self.is_blank]
        return [text[start:stop] for start, stop in pairwise([0, *ends.tolist()])]
