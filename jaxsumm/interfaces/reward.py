"""How good a sampled output is."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt
from jaxtyping import Float, Int

from jaxsumm.interfaces.tokenizer import PAD, SPECIAL_COUNT


@dataclass(frozen=True)
class RewardBatch:
    """What a reward is given: each list, and each array's first axis, has one entry for each output to score."""

    sources: list[str]
    outputs: list[str]
    references: list[str]
    source_tokens: list[list[str]]
    output_tokens: list[list[str]]
    reference_tokens: list[list[str]]
    # The discriminator's verdict on each output, where there is one.
    discriminator_logits: Float[np.ndarray, " outputs"] | None = field(default=None, repr=False, compare=False)

    @classmethod
    def from_ids(
        cls,
        output_ids: Int[np.ndarray, "outputs time"],
        reference_ids: Int[np.ndarray, "outputs target"],
        texts: Callable[[str], list[Any]],
        discriminator_logits: Float[np.ndarray, " outputs"] | None = None,
        known_words: tuple[str, ...] = (),
    ) -> RewardBatch:
        """Built-in rewards read only ids, and others few of the lists. So `texts(name)` makes each when it is read."""
        batch = object.__new__(cls)
        ids = output_ids, reference_ids, known_words
        vars(batch).update(_ids=ids, _texts=texts, discriminator_logits=discriminator_logits)
        return batch

    @property
    def output_ids(self) -> Int[np.ndarray, "outputs time"]:
        """Word ids, as `Tokenizer.word_ids` gives them. An output and its reference give one word the same id."""
        return self._ids[0]

    @property
    def reference_ids(self) -> Int[np.ndarray, "outputs target"]:
        return self._ids[1]

    @property
    def known_words(self) -> tuple[str, ...]:
        """Word `i` has the id `SPECIAL_COUNT + i`. Higher ids are words outside the vocabulary."""
        return self._ids[2]

    def copy(self) -> RewardBatch:
        """For a function that may change what it is given."""
        logits = None if self.discriminator_logits is None else self.discriminator_logits.copy()

        def texts(name: str) -> list[Any]:
            return [entry[:] for entry in getattr(self, name)]

        return self.from_ids(self.output_ids.copy(), self.reference_ids.copy(), texts, logits, self.known_words)

    @cached_property
    def _ids(self) -> tuple[Int[np.ndarray, "outputs time"], Int[np.ndarray, "outputs time"], tuple[str, ...]]:
        rows, count = [*self.output_tokens, *self.reference_tokens], len(self.output_tokens)
        ids, numbers = np.full((len(rows), max(map(len, rows), default=0)), PAD, np.int32), dict[str, int]()
        for row, words in zip(ids, rows, strict=True):
            row[: len(words)] = [numbers.setdefault(word, SPECIAL_COUNT + len(numbers)) for word in words]
        return ids[:count], ids[count:], tuple(numbers)

    def __getattr__(self, name: str) -> Any:
        if name not in _REWARD_LISTS:
            raise AttributeError(f"a RewardBatch has no {name!r}; it has {', '.join(_REWARD_LISTS)}")
        return vars(self).setdefault(name, self._texts(name))

    def __reduce__(self) -> tuple[Any, ...]:
        """A reward may send its batch to other processes."""
        lists = [getattr(self, name) for name in _REWARD_LISTS]
        return RewardBatch, (*lists, self.discriminator_logits), {"_ids": self._ids}


_REWARD_LISTS = ("sources", "outputs", "references", "source_tokens", "output_tokens", "reference_tokens")


class Reward(Protocol):
    """How good each output is, on the host. Higher is better."""

    def __call__(self, batch: RewardBatch, /) -> npt.ArrayLike | Mapping[str, npt.ArrayLike]:
        """A number for each output, or named parts: the reward is then the part "reward", or else their sum."""
