"""The pointer-generator's network: embedding, tag encoders, word encoder, decoder and output layer.

The papers' presets switch off `word_counts`, `word_shortcut`, `keywords`, `denoising` and `trail`, which
`docs/recipe.md` explains.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from jaxsumm.config import ModelConfig
from jaxsumm.interfaces import PAD
from jaxsumm.model import denoising
from jaxsumm.model.attention import Memory
from jaxsumm.model.decoder import Decoder, LastWord, Prediction, join
from jaxsumm.model.encoders import keyed_dropout
from jaxsumm.model.encoders.bilstm import BiLSTMEncoder
from jaxsumm.model.late_gradients import Matmul
from jaxsumm.model.lstm import LSTMState
from jaxsumm.model.softmax import OutputLayer
from jaxsumm.model.syntax import TagEncoder
from jaxsumm.model.trail import TrailDecoder
from jaxsumm.model.word_counts import COUNT_CLASSES, count_classes
from jaxsumm.randomness import Noise
from jaxsumm.text.vocabulary import UNK

Tags = dict[str, Int[Array, "batch source"]]


class Encoded(NamedTuple):
    memory: Memory
    first_state: Any
    # For the losses of `model.keywords` and `model.denoising`, which apply only in likelihood training.
    keyword_logits: Float[Array, "batch source"] | None
    guess_log_probs: Float[Array, "batch gaps"] | None


class Network(nn.Module):
    config: ModelConfig
    vocabulary_size: int
    tag_counts: tuple[tuple[str, int], ...] = ()
    dtype: DTypeLike = jnp.float32
    encoder_type: Callable[[ModelConfig, DTypeLike], nn.Module] = BiLSTMEncoder
    step_matmul: Matmul | None = None  # Teacher forcing passes this to the decoder, for a faster gradient.

    def setup(self) -> None:
        config = self.config
        self.embedding = self._word_table("embedding", config.embedding_size)
        self.tags = {stream: TagEncoder(config, count, self.dtype) for stream, count in self.tag_counts}
        self.encoder = self.encoder_type(config, self.dtype)
        self.decoder = (TrailDecoder if config.trail else Decoder)(config, self.dtype, self.step_matmul)
        if config.output == "linear":
            self.output_table = self._word_table("output_table", config.decoder_size)
            self.output_bias = self.param("output_bias", nn.initializers.zeros, (self.vocabulary_size,))
        if config.word_counts:
            self.counts = nn.Embed(COUNT_CLASSES, config.embedding_size)
        if config.denoising:
            self.guess = nn.Dense(config.output_size, dtype=self.dtype)

    def __call__(
        self, source: Int[Array, "batch source"], tags: Tags, previous: Int[Array, "batch 1"], noise: Noise
    ) -> Prediction:
        """Encode a source, and predict the first word of its headline."""
        encoded = self.encode(source, tags, noise)
        return self.step(encoded.memory, encoded.first_state, LastWord(previous, self.embed(previous)))[1]

    def embed(self, ids: Int[Array, "*positions"]) -> Float[Array, "*positions embedding"]:
        """A word that can only be copied is read as the unknown token."""
        return self.embedding[jnp.where(ids < self.vocabulary_size, ids, UNK)]

    def encode(self, source: Int[Array, "batch source"], tags: Tags, noise: Noise) -> Encoded:
        """Embed the source, run the encoder over it, and make the decoder's memory and first state."""
        config = self.config
        visible, gaps = denoising.drop_source_words(source, noise, config.denoising)
        words = self.embed(visible)
        if config.word_counts:
            words += self.counts(count_classes(source))  # A dropped word keeps its count, as an unknown one does.
        words = noise.dropout(words, "source embedding")
        with keyed_dropout(noise):
            states, summary = self.read(source, words, tags)

        guess_log_probs = None
        if gaps is not None:
            outputs = self.guess(denoising.states_at(states, gaps))
            guess_log_probs = denoising.guess_log_probs(self.output_layer(), outputs, source, gaps)

        if config.word_shortcut:
            states = join(states, words)
        states = noise.dropout(states, "encoder states")
        memory, first_state = self.decoder.start(source, states, summary)

        keyword_logits = None
        if config.keywords:  # Attention favours the words that the encoder expects in the headline.
            keyword_logits = self.decoder.attention.keyword(states)[..., 0]
            memory = memory._replace(bias=memory.bias + jax.nn.log_sigmoid(keyword_logits)[:, None])
        return Encoded(memory, first_state, keyword_logits, guess_log_probs)

    def read(
        self, source: Int[Array, "batch source"], words: Float[Array, "batch source embedding"], tags: Tags
    ) -> tuple[Float[Array, "batch source states"], LSTMState]:
        """Le's Figure 1: the word encoder reads each word's embedding, joined with the states of each tag encoder."""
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
