"""The one decoder step behind teacher forcing, sampling, greedy decoding and beam search."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from jaxsumm.config import ModelConfig
from jaxsumm.interfaces import PAD
from jaxsumm.model.attention import Attention, Memory
from jaxsumm.model.late_gradients import Matmul, StepDense
from jaxsumm.model.lstm import LSTMState, lstm_cell, open_forget_gate


class LastWord(NamedTuple):
    id: Int[Array, "*hypotheses"]
    embedding: Float[Array, "*hypotheses embedding"]


class DecoderState(NamedTuple):
    lstm: LSTMState
    output: Float[Array, "batch hyp output"]
    coverage: Float[Array, "batch hyp source"]


class Prediction(NamedTuple):
    """What a step says about the next word, before any projection onto the vocabulary."""

    output: Float[Array, "*positions output"]
    attention: Float[Array, "*positions source"]
    generate_logit: Float[Array, " *positions"]


class Decoder(nn.Module):
    config: ModelConfig
    dtype: DTypeLike
    matmul: Matmul | None = None  # See `StepDense`, which is an `nn.Dense` with a faster gradient inside a scan.

    def setup(self) -> None:
        size = self.config.decoder_size
        self.bridge_hidden = nn.Dense(size, use_bias=False, dtype=self.dtype)
        self.bridge_cell = nn.Dense(size, use_bias=False, dtype=self.dtype)
        self.lstm = StepDense(4 * size, self.matmul, self.dtype, bias_init=open_forget_gate)
        self.attention = Attention(self.config, self.dtype, self.matmul)
        self.combine = StepDense(size, self.matmul, self.dtype)
        self.to_embedding = StepDense(self.config.embedding_size, self.matmul, self.dtype, use_bias=False)
        self.gate = StepDense(1, self.matmul)

    def start(
        self, source: Int[Array, "batch source"], states: Float[Array, "batch source states"], summary: LSTMState
    ) -> tuple[Memory, DecoderState]:
        """The memory to attend to, and the state of one empty hypothesis for each example."""
        memory, real = self.attention.remember(source, states), (source != PAD)[..., None]
        hidden = self.bridge_hidden(summary.hidden[:, None]).astype(jnp.float32)
        cell = self.bridge_cell(summary.cell[:, None]).astype(jnp.float32)
        mean = jnp.where(real, memory.values, 0).sum(1, dtype=jnp.float32) / jnp.maximum(real.sum(1), 1)
        output = self.output_vector(hidden, mean[:, None])
        return memory, DecoderState(LSTMState(hidden, cell), output, coverage=jnp.zeros(source.shape)[:, None])

    def __call__(self, memory: Memory, state: DecoderState, word: LastWord) -> tuple[DecoderState, Prediction]:
        inputs = self.inputs(state, word)
        return self.predict(memory, self.advance(state.lstm, inputs), inputs, state.coverage)

    def inputs(self, state: DecoderState, word: LastWord) -> Float[Array, "batch hyp inputs"]:
        return join(word.embedding, state.output) if self.config.input_feeding else word.embedding

    def advance(self, lstm: LSTMState, inputs: Float[Array, "batch hyp inputs"]) -> LSTMState:
        return lstm_cell(self.lstm(join(inputs, lstm.hidden)), lstm.cell)

    def predict(
        self,
        memory: Memory,
        lstm: LSTMState,
        inputs: Float[Array, "batch hyp inputs"],
        coverage: Float[Array, "batch hyp source"],
    ) -> tuple[DecoderState, Prediction]:
        attention, context = self.attention(memory, lstm.hidden, coverage)  # Xu eq. 1 to 3
        output = self.output_vector(lstm.hidden, context)
        generate_logit = self.gate(join(context, lstm.hidden, inputs))[..., 0]  # Xu eq. 7
        state = DecoderState(lstm, output, coverage + attention)  # Xu eq. 4, for the next step
        return state, Prediction(output, attention, generate_logit)

    def output_vector(
        self, hidden: Float[Array, "*batch size"], context: Float[Array, "*batch value"]
    ) -> Float[Array, "*batch output"]:
        """Xu eq. 5. Le then applies tanh and projects to the embedding's width, so that the embedding can score it."""
        output = self.combine(join(hidden, context))
        if self.config.output == "tied":
            output = self.to_embedding(jnp.tanh(output))
        return output.astype(jnp.float32)


def join(*parts: Float[Array, "*batch _"]) -> Float[Array, "*batch joined"]:
    return jnp.concatenate(parts, axis=-1)
