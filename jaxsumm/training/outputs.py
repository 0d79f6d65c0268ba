"""A step's outputs on the host: from the generator's tokens to words, and from words to rewards."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsumm.data.batches import TokenizedExamples
from jaxsumm.data.bucketing import FILLER
from jaxsumm.interfaces import Batch, RewardBatch, Source
from jaxsumm.rewards import Reward
from jaxsumm.text.vocabulary import word_of
from jaxsumm.training.steps import WordPairs


class Outputs:
    """`indices` has the example of each row of `batch`, whatever axes those rows lie along.

    An output was cut if it has no end token, or if `is_cut` says that a search forced one on it.
    """

    def __init__(
        self,
        examples: TokenizedExamples,
        indices: Int[np.ndarray, " examples"],
        batch: Batch,
        tokens: Int[np.ndarray, "*rows hyp time"],
        is_cut: Bool[np.ndarray, "*rows hyp"] | bool = False,
    ) -> None:
        self._examples, self._indices, self._batch, self._tokens = examples, indices, batch, tokens
        self._ended = (tokens == examples.tokenizer.special.end).any(-1) & ~np.asarray(is_cut)
        width = max(tokens.shape[-1], batch.target.shape[-1])
        both = np.concatenate([with_width(batch.target[..., None, :], width), with_width(tokens, width)], axis=-2)
        words = examples.tokenizer.word_ids(both.reshape(len(indices), -1, width), examples.sources(indices))
        self._words = with_width(words, width).reshape(both.shape)  # The reference, then the outputs.

    @property
    def word_pairs(self) -> WordPairs:
        return self._pairs(self._words[..., 1:, :])

    def with_reference(self) -> WordPairs:
        """Each reference beside the first sample, for the discriminator to learn from."""
        return self._pairs(self._words[..., :2, :])

    def rewards(
        self, reward: Reward, logits: Float[np.ndarray, "*rows hyp"] | None
    ) -> dict[str, Float[np.ndarray, "*rows hyp"]]:
        """The reward and its parts. Padding rows get 0."""
        shape, real = self._tokens.shape[:-1], self._batch.real
        words = self._words[real]
        outputs, references = words[:, 1:], words[:, 0].repeat(shape[-1], axis=0)
        outputs, logits = outputs.reshape(references.shape), None if logits is None else logits[real].ravel()
        batch = RewardBatch.from_ids(outputs, references, self._texts, logits, self._examples.words.vocabulary.words)
        rewards = {}
        for name, values in reward(batch).items():
            rewards[name] = np.zeros(shape, np.float32)
            rewards[name][real] = values.reshape(-1, shape[-1])
        return rewards

    @cached_property
    def _articles(self) -> Int[np.ndarray, "*rows source"]:
        shape = self._batch.source.shape
        return self._examples.words.batch(self._indices, shape[-1], 1).source.reshape(shape)

    def _pairs(self, headlines: Any) -> WordPairs:
        return WordPairs(self._articles, headlines)  # type: ignore[arg-type]

    @cached_property
    def _real_indices(self) -> list[int]:
        return self._indices[self._indices != FILLER].tolist()

    @cached_property
    def _sources(self) -> list[Source]:
        return list(map(self._examples.words.source, self._real_indices))

    def _texts(self, name: str) -> Any:
        """One of the six lists of a `RewardBatch`, or its `ended` or `columns`."""
        examples, tokenizer, indices = self._examples.words, self._examples.tokenizer, self._real_indices
        tokens = self._tokens[self._batch.real].reshape(-1, self._tokens.shape[-1])

        def repeated(for_each_example: Iterable[Any]) -> list[Any]:
            return [entry for entry in for_each_example for _ in range(self._tokens.shape[-2])]

        return {
            "sources": lambda: repeated(map(examples.source_text, indices)),
            "outputs": lambda: tokenizer.texts(tokens, repeated(self._sources)),
            "references": lambda: repeated(examples.references(index)[0] for index in indices),
            "source_tokens": lambda: repeated([*map(word_of, source.forms)] for source in self._sources),
            "output_tokens": lambda: [*map(tokenizer.words, tokens.tolist(), repeated(self._sources))],
            "reference_tokens": lambda: repeated([*map(word_of, examples.target_forms(index))] for index in indices),
            "ended": lambda: self._ended[self._batch.real].ravel().tolist(),
            "columns": lambda: examples.columns(repeated(indices)),
        }[name]()


def with_width(ids: Int[np.ndarray, "*rows time"], width: int) -> Int[np.ndarray, "*rows width"]:
    fitted = np.zeros((*ids.shape[:-1], width), np.int32)
    fitted[..., : ids.shape[-1]] = ids[..., :width]
    return fitted
