"""Two ways to run the decoder over an encoded batch: along given tokens, or one free step at a time."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxsumm.interfaces import Batch
from jaxsumm.model.attention import Memory
from jaxsumm.model.decoder import DecoderState, LastWord, Prediction
from jaxsumm.model.denoising import Guesses, guess_log_probs
from jaxsumm.model.generator import Generator, Params
from jaxsumm.model.late_gradients import Multiply, dense_layers_using, scan_with_late_gradients
from jaxsumm.model.pointer import extended_distribution, log_copied, token_log_probs
from jaxsumm.model.softmax import OutputLayer, mean_logit_gap, word_log_probs
from jaxsumm.randomness import NO_NOISE, Noise
from jaxsumm.text.vocabulary import BOS, UNK

# The dense layers that a decoder step calls once each. One left out is still right, only slower.
_STEP_LAYERS = ("lstm", "query", "combine", "to_embedding")


class Scored(NamedTuple):
    log_probs: Float[Array, "batch hyp time"]
    mean_vocabulary_log_probs: Float[Array, "batch hyp time"]
    log_copied: Float[Array, "batch hyp time"]
    prediction: Prediction


@dataclass(frozen=True)
class Encoded:
    """A batch of sources as the generator has read them."""

    model: Generator
    params: Params
    source: Int[Array, "batch source"]
    memory: Memory
    first_state: DecoderState
    guesses: Guesses | None
    noise: Noise

    def start(self, hypotheses: int) -> DecoderState:
        return jax.tree.map(lambda part: jnp.repeat(part, hypotheses, axis=1), self.first_state)

    def step(
        self, state: DecoderState, previous: Int[Array, "batch hyp"]
    ) -> tuple[DecoderState, Float[Array, "batch hyp extended"]]:
        """The step function that `jaxsumm.decoding` searches and samples with."""
        state, prediction = self._advance(state, previous, self._apply("embed", previous))
        return state, extended_distribution(prediction, self._apply("output_layer"), self.source)

    def score(
        self, tokens: Int[Array, "batch hyp time"], mask: Bool[Array, "batch hyp time"], capacity: int | None = None
    ) -> Scored:
        """Teacher forcing. `capacity` is at least the number of positions in `mask`; only that many are projected."""
        previous, as_read = (
            jnp.pad(ids, ((0, 0), (0, 0), (1, 0)), constant_values=BOS)
            for ids in (tokens[..., :-1], self.noise.drop_words(tokens[..., :-1], UNK, "target words"))
        )
        embedded = self.noise.dropout(self._apply("embed", as_read).swapaxes(1, 2), "target embedding")
        steps = self._teacher_force(jnp.moveaxis(previous, 2, 0), embedded.swapaxes(0, 1))
        prediction = jax.tree.map(lambda part: jnp.moveaxis(part, 0, 2), steps)
        outputs = self.noise.dropout(steps.output.swapaxes(0, 1), "output").swapaxes(1, 2)
        layer, size = self._apply("output_layer"), self.model.vocabulary_size
        words = jnp.where(tokens < size, tokens, UNK)
        generated = _packed_log_probs(layer, outputs, words, mask, capacity or mask.size)
        copied = log_copied(prediction, tokens, self.source)
        return Scored(
            token_log_probs(prediction, generated, copied, tokens, size),
            generated + mean_logit_gap(layer, outputs, words),
            copied,
            prediction,
        )

    def score_guesses(self) -> Float[Array, "batch gaps"] | None:
        """log P of each source word that was hidden from the encoder, if it was asked to guess them."""
        return guess_log_probs(self._apply("output_layer"), self.guesses) if self.guesses else None

    def _advance(
        self, state: DecoderState, previous: Int[Array, "batch hyp"], embedded: Float[Array, "batch hyp embedding"]
    ) -> tuple[DecoderState, Prediction]:
        matches = (previous[..., None] == self.source[:, None]) & self.memory.mask[:, None]
        return self._apply("step", self.memory, state, LastWord(embedded, matches))

    def _teacher_force(
        self, previous: Int[Array, "time batch hyp"], embedded: Float[Array, "time batch hyp embedding"]
    ) -> Prediction:
        def step(multiply: Multiply, state: DecoderState, word: tuple[Array, Array]) -> tuple[DecoderState, Prediction]:
            with dense_layers_using(multiply, kernels):
                return self._advance(state, *word)

        layers = self.params["decoder"] | self.params["decoder"]["attention"]
        kernels = {name: layers[name]["kernel"].astype(self.model.dtype) for name in _STEP_LAYERS if name in layers}
        start = self.start(previous.shape[2])
        return scan_with_late_gradients(step, kernels, previous.shape[1:], start, (previous, embedded))[1]

    def _apply(self, method: str, *arguments: Any) -> Any:
        return self.model.apply({"params": self.params}, *arguments, method=method)


def encode(model: Generator, params: Params, batch: Batch, noise: Noise = NO_NOISE) -> Encoded:
    source = jnp.asarray(batch.source)
    encoded: Any = model.apply({"params": params}, source, batch.tags, noise, method="encode")
    return Encoded(model, params, source, encoded[0], encoded[1], encoded[2], noise)


def _packed_log_probs(
    layer: OutputLayer,
    outputs: Float[Array, "batch hyp time output"],
    words: Int[Array, "batch hyp time"],
    mask: Bool[Array, "batch hyp time"],
    capacity: int,
) -> Float[Array, "batch hyp time"]:
    """Leave padding out of the projection onto the vocabulary."""
    real_first = jnp.argsort(~mask.ravel(), stable=True)[:capacity]
    packed = word_log_probs(layer, outputs.reshape(mask.size, -1)[real_first], words.ravel()[real_first])
    return jnp.zeros(mask.size).at[real_first].set(packed, unique_indices=True).reshape(mask.shape)
