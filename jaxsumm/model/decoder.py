"""The one decoder step behind teacher forcing, sampling, greedy decoding and beam search."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jaxsumm.config import ModelConfig
from jaxsumm.model.attention import Attention, Memory
from jaxsumm.model.lstm import LSTMState, lstm_cell, open_forget_gate
from jaxsumm.model.trail import LANDMARK_COUNT, Trail, last_place, pull_of_landmarks


class LastWord(NamedTuple):
    embedding: Float[Array, "batch hyp embedding"]
    matches: Bool[Array, "batch hyp source"]  # The positions of the source that hold it.


class DecoderState(NamedTuple):
    hidden: Float[Array, "batch hyp size"]
    cell: Float[Array, "batch hyp size"]
    output: Float[Array, "batch hyp output"]
    coverage: Float[Array, "batch hyp source"]
    trail: Trail | None


class Prediction(NamedTuple):
    """What a step says about the next word, before any projection onto the vocabulary."""

    output: Float[Array, "*positions output"]
    attention: Float[Array, "*positions source"]
    generate_logit: Float[Array, " *positions"]


class Decoder(nn.Module):
    config: ModelConfig
    dtype: DTypeLike

    def setup(self) -> None:
        size = self.config.decoder_size
        self.bridge_hidden = nn.Dense(size, use_bias=False, dtype=self.dtype)
        self.bridge_cell = nn.Dense(size, use_bias=False, dtype=self.dtype)
        self.lstm = nn.Dense(4 * size, bias_init=open_forget_gate, dtype=self.dtype)
        self.attention = Attention(self.config, self.dtype)
        self.combine = nn.Dense(size, dtype=self.dtype)
        self.to_embedding = nn.Dense(self.config.embedding_size, use_bias=False, dtype=self.dtype)
        self.gate = nn.Dense(1)
        self.pulls = nn.Dense(LANDMARK_COUNT, kernel_init=nn.initializers.zeros)

    def start(
        self, states: Float[Array, "batch source states"], summary: LSTMState, mask: Bool[Array, "batch source"]
    ) -> tuple[Memory, DecoderState]:
        """The memory to attend to, and the state of one empty hypothesis for each example."""
        memory = self.attention.remember(states, mask)
        hidden = self.bridge_hidden(summary.hidden).astype(jnp.float32)
        cell = self.bridge_cell(summary.cell).astype(jnp.float32)
        total = jnp.where(mask[..., None], memory.values, 0).sum(1, dtype=jnp.float32)
        output = self.output_vector(hidden, total / jnp.maximum(mask.sum(1, keepdims=True), 1))
        nowhere = jnp.zeros(mask.shape)[:, None]
        trail = Trail(nowhere, nowhere > 0) if self.config.trail else None
        return memory, DecoderState(hidden[:, None], cell[:, None], output[:, None], nowhere, trail)

    def __call__(self, memory: Memory, state: DecoderState, word: LastWord) -> tuple[DecoderState, Prediction]:
        inputs = _join(word.embedding, state.output) if self.config.input_feeding else word.embedding
        if state.trail:
            place, said = last_place(state.trail.attention, word.matches), state.trail.said | word.matches
            inputs = _join(inputs, self.attention.read(memory, place))
        hidden, cell = lstm_cell(self.lstm(_join(inputs, state.hidden)), state.cell)
        pull = pull_of_landmarks(self.pulls(hidden), place, said) if state.trail else None
        attention, context = self.attention(memory, hidden, state.coverage, pull)
        output = self.output_vector(hidden, context)
        generate_logit = self.gate(_join(context, hidden, inputs))[..., 0]  # Xu eq. 7
        coverage = state.coverage + attention  # Xu eq. 4, for the next step
        trail = Trail(attention, said) if state.trail else None
        return DecoderState(hidden, cell, output, coverage, trail), Prediction(output, attention, generate_logit)

    def output_vector(
        self, hidden: Float[Array, "*batch size"], context: Float[Array, "*batch value"]
    ) -> Float[Array, "*batch output"]:
        """Xu eq. 5. Le's goes on through tanh to the embedding's width, so that the embedding can score it."""
        output = self.combine(_join(hidden, context))
        if self.config.output == "tied":
            output = self.to_embedding(jnp.tanh(output))
        return output.astype(jnp.float32)


def _join(*parts: Float[Array, "*batch _"]) -> Float[Array, "*batch joined"]:
    return jnp.concatenate(parts, axis=-1)
