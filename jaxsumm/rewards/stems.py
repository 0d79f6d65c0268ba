"""Word ids as the reported ROUGE reads a text: without punctuation, and with one id for all the words of a stem."""

from functools import lru_cache

import numpy as np
from jaxtyping import Int

from jaxsumm.interfaces import PAD, SPECIAL_COUNT
from jaxsumm.text.overlap import stems

_PUNCTUATION = -1


def stem_ids(ids: Int[np.ndarray, "pairs width"], known_words: tuple[str, ...]) -> Int[np.ndarray, "pairs width"]:
    """A word beyond `known_words`, which can only be copied, stays as it is."""
    table = _table(known_words)
    stemmed = np.where(ids < len(table), table.take(ids, mode="clip"), ids)
    words_first = np.argsort(stemmed == _PUNCTUATION, axis=1, kind="stable")
    return np.take_along_axis(stemmed, words_first, axis=1).clip(min=PAD)


@lru_cache(maxsize=2)
def _table(words: tuple[str, ...]) -> Int[np.ndarray, " ids"]:
    first_with: dict[tuple[str, ...], int] = {(): _PUNCTUATION}
    own = [first_with.setdefault(stems(word), number) for number, word in enumerate(words, SPECIAL_COUNT)]
    return np.array([*range(SPECIAL_COUNT), *own], np.int32)
