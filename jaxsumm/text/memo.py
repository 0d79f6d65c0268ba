"""A cache for what is asked of every word, where `functools.lru_cache` would spend half the time keeping order."""

from collections.abc import Callable
from typing import TypeVar

_MOST = 1 << 18

_Result = TypeVar("_Result")


def memoized(function: Callable[[str], _Result]) -> Callable[[str], _Result]:
    """It forgets everything when it is full."""

    class Results(dict[str, _Result]):
        def __missing__(self, word: str) -> _Result:
            if len(self) >= _MOST:
                self.clear()
            result = self[word] = function(word)
            return result

    return Results().__getitem__
