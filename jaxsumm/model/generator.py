"""The papers' pointer-generator: embedding, tag encoders, word encoder, decoder and output layer."""

from collections.abc import Callable
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from jaxsumm.config import ModelConfig
from jaxsumm.interfaces import PAD
from jaxsumm.model.attention import Memory
from jaxsumm.model.decoder import Decoder, LastWord, Prediction, join
from jaxsumm.model.encoders.bilstm import BiLSTMEncoder
from jaxsumm.model.lstm import LSTMState
from jaxsumm.model.softmax import OutputLayer
from jaxsumm.model.syntax import TagEncoder
from jaxsumm.text.vocabulary import UNK

Tags = dict[str, Int[Array, "batch source"]]


class Generator(nn.Module):
    config: ModelConfig
    vocabulary_size: int
    tag_counts: tuple[tuple[str, int], ...] = ()
    dtype: DTypeLike = jnp.float32
    encoder_type: Callable[[ModelConfig, DTypeLike], nn.Module] = BiLSTMEncoder
    decoder_type: ClassVar[type[Decoder]] = Decoder

    def setup(self) -> None:
        config = self.config
        self.embedding = self._word_table("embedding", config.embedding_size)
        self.tags = {stream: TagEncoder(config, count, self.dtype) for stream, count in self.tag_counts}
        self.encoder = self.encoder_type(config, self.dtype)
        self.decoder = self.decoder_type(config, self.dtype)
        if config.output == "linear":
            self.output_table = self._word_table("output_table", config.decoder_size)
            self.output_bias = self.param("output_bias", nn.initializers.zeros, (self.vocabulary_size,))

    def __call__(self, source: Int[Array, "batch source"], tags: Tags, previous: Int[Array, "batch 1"]) -> Prediction:
        """Read a source, and predict the first word of its headline."""
        memory, state = self.encode(source, tags)
        return self.step(memory, state, LastWord(previous, self.embed(previous)))[1]

    def embed(self, ids: Int[Array, "*positions"]) -> Float[Array, "*positions embedding"]:
        """A word that can only be copied is read as the unknown token."""
        return self.embedding[jnp.where(ids < self.vocabulary_size, ids, UNK)]

    def encode(self, source: Int[Array, "batch source"], tags: Tags) -> tuple[Memory, Any]:
        """The decoder's memory and first state."""
        return self.decoder.start(source, *self.read(source, self.embed(source), tags))

    def read(
        self, source: Int[Array, "batch source"], words: Float[Array, "batch source embedding"], tags: Tags
    ) -> tuple[Float[Array, "batch source states"], LSTMState]:
        """Le's Figure 1: the states of each tag stream join the word's embedding, under the word encoder."""
        mask = source != PAD
        syntax = [self.tags[stream](tags[stream], mask) for stream, _ in self.tag_counts]
        match self.encoder(join(words, *syntax), mask):
            case states, (hidden, cell) if states.shape[:-1] == mask.shape and hidden.ndim == cell.ndim == 2:
                return states, LSTMState(hidden, cell)
        raise TypeError("return states of shape (batch, source, width), and a pair of summaries of (batch, width)")

    def step(self, memory: Memory, state: Any, word: LastWord) -> tuple[Any, Prediction]:
        return self.decoder(memory, state, word)

    def output_layer(self) -> OutputLayer:
        if self.config.output == "tied":
            return OutputLayer(self.embedding.astype(self.dtype), None)
        return OutputLayer(self.output_table.astype(self.dtype), self.output_bias)

    @nn.nowrap
    def _word_table(self, name: str, width: int) -> Float[Array, "vocabulary width"]:
        return self.param(name, nn.initializers.normal(width**-0.5), (self.vocabulary_size, width))
