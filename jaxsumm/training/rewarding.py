"""A step's outputs on the host: from the generator's tokens to words, and from words to rewards."""

from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxsumm.data.batch_schedule import FILLER
from jaxsumm.data.tokenized import TokenizedExamples
from jaxsumm.interfaces import Batch, RewardBatch
from jaxsumm.rewards import Reward
from jaxsumm.text.vocabulary import word_of
from jaxsumm.training.updates import WordPairs


class Rollout:
    """`indices` has the example of each row of `batch`, whatever axes those rows lie along."""

    def __init__(
        self,
        examples: TokenizedExamples,
        indices: Int[np.ndarray, " examples"],
        batch: Batch,
        tokens: Int[np.ndarray, "*rows hyp time"],
    ) -> None:
        self._examples, self._indices, self._batch, self._tokens = examples, indices, batch, tokens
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
        """The reward and its parts. Rows that fill the batch up get 0."""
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

    def _texts(self) -> list[list[Any]]:
        """The six lists of a `RewardBatch`."""
        examples, tokenizer, entries = self._examples.words, self._examples.tokenizer, []
        indices = self._indices[self._indices != FILLER].tolist()
        tokens, sources = self._tokens[self._batch.real], list(map(examples.source, indices))
        repeated = [source for source in sources for _ in range(tokens.shape[1])]
        outputs = iter(tokenizer.texts(tokens.reshape(-1, tokens.shape[-1]), repeated))
        for index, source, hypotheses in zip(indices, sources, tokens.tolist(), strict=True):
            text, reference = examples.source_text(index), examples.references(index)[0]
            words, target = ([*map(word_of, forms)] for forms in (source.forms, examples.target_forms(index)))
            for ids in hypotheses:
                entries.append((text, next(outputs), reference, words, tokenizer.words(ids, source), target))
        return [[entry[column] for entry in entries] for column in range(6)]


def with_width(ids: Int[np.ndarray, "*rows time"], width: int) -> Int[np.ndarray, "*rows width"]:
    fitted = np.zeros((*ids.shape[:-1], width), np.int32)
    fitted[..., : ids.shape[-1]] = ids[..., :width]
    return fitted
