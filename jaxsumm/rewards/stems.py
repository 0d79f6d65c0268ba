"""Word ids as the reported ROUGE reads a text: without punctuation, and with one id for all the words of a stem."""

from functools import lru_cache, partial

import numpy as np
from jaxtyping import Int

from jaxsumm.interfaces import PAD, SPECIAL_COUNT, RewardBatch
from jaxsumm.text.overlap import stems

_PUNCTUATION = -1


def stemmed(batch: RewardBatch) -> RewardBatch:
    """Only its ids change."""
    outputs, references = (_stem_ids(ids, batch.known_words) for ids in (batch.output_ids, batch.reference_ids))
    return RewardBatch.from_ids(outputs, references, partial(getattr, batch))


def _stem_ids(ids: Int[np.ndarray, "pairs width"], known_words: tuple[str, ...]) -> Int[np.ndarray, "pairs width"]:
    """A word beyond `known_words`, which can only be copied, stays as it is."""
    table = _table(known_words)
    own = np.where(ids < len(table), table.take(ids, mode="clip"), ids)
    kept, closed_up = own != _PUNCTUATION, np.full_like(own, PAD)
    closed_up[np.arange(own.shape[1]) < kept.sum(axis=1, keepdims=True)] = own[kept]
    return closed_up


@lru_cache(maxsize=2)
def _table(words: tuple[str, ...]) -> Int[np.ndarray, " ids"]:
    first_with: dict[tuple[str, ...], int] = {(): _PUNCTUATION}
    own = [first_with.setdefault(stems(word), number) for number, word in enumerate(words, SPECIAL_COUNT)]
    return np.array([*range(SPECIAL_COUNT), *own], np.int32)
