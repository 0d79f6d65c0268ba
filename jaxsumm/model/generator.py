"""The pointer-generator: embedding, tag encoders, word encoder, decoder and output layer."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, Int

from jaxsumm.config import Config, ModelConfig
from jaxsumm.errors import UserError
from jaxsumm.model.attention import Memory
from jaxsumm.model.decoder import Decoder, DecoderState, LastWord, Prediction
from jaxsumm.model.denoising import Guesses, draw_gaps
from jaxsumm.model.encoders import ENCODERS
from jaxsumm.model.softmax import OutputLayer
from jaxsumm.model.syntax import TagEncoder
from jaxsumm.model.word_counts import COUNT_CLASSES, count_classes
from jaxsumm.randomness import NO_NOISE, Noise, key_for
from jaxsumm.text.vocabulary import PAD, UNK, Vocabulary

Params = dict[str, Any]


class Generator(nn.Module):
    config: ModelConfig
    vocabulary_size: int
    tag_counts: tuple[tuple[str, int], ...] = ()
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        config = self.config
        self.embedding = self._word_table("embedding", config.embedding_size)
        self.counts = nn.Embed(COUNT_CLASSES, config.embedding_size)
        self.tags = {stream: TagEncoder(config, count, self.dtype) for stream, count in self.tag_counts}
        self.encoder = ENCODERS[config.encoder](config, self.dtype)
        self.decoder = Decoder(config, self.dtype)
        self.guess = nn.Dense(config.output_size, dtype=self.dtype)
        if config.output == "linear":
            self.output_table = self._word_table("output_table", config.decoder_size)
            self.output_bias = self.param("output_bias", nn.initializers.zeros, (self.vocabulary_size,))

    @nn.nowrap
    def _word_table(self, name: str, width: int) -> Float[Array, "vocabulary width"]:
        return self.param(name, nn.initializers.normal(width**-0.5), (self.vocabulary_size, width))

    def embed(self, ids: Int[Array, "*positions"]) -> Float[Array, "*positions embedding"]:
        """A word that can only be copied is read as the unknown token."""
        return self.embedding[jnp.where(ids < self.vocabulary_size, ids, UNK)]

    def encode(
        self, source: Int[Array, "batch source"], tags: dict[str, Int[Array, "batch source"]], noise: Noise = NO_NOISE
    ) -> tuple[Memory, DecoderState, Guesses | None]:
        mask, rows, gaps = source != PAD, jnp.arange(len(source))[:, None], None
        if self.config.denoising and noise.seeds is not None and noise.word_dropout_rate:
            gaps = draw_gaps(noise.seeds, noise.word_dropout_rate, source.shape[1])
            words = self.embed(source.at[rows, gaps].set(UNK, mode="drop"))
        else:
            words = self.embed(noise.drop_words(source, UNK, "source words"))
        if self.config.word_counts:
            words += self.counts(count_classes(source))  # A hidden word keeps its count, as an unknown one does.
        words = noise.dropout(words, "source embedding")
        syntax = [self.tags[stream](tags[stream], mask) for stream, _ in self.tag_counts]
        states, summary = self.encoder(jnp.concatenate([words, *syntax], axis=-1), mask)
        guesses = None
        if gaps is not None:
            hidden_words = source.at[rows, gaps].get(mode="fill", fill_value=PAD)
            guesses = Guesses(self.guess(states.at[rows, gaps].get(mode="clip")), hidden_words)
        if self.config.word_shortcut:
            states = jnp.concatenate([states, words], axis=-1)
        return *self.decoder.start(noise.dropout(states, "encoder states"), summary, mask), guesses

    def step(self, memory: Memory, state: DecoderState, word: LastWord) -> tuple[DecoderState, Prediction]:
        return self.decoder(memory, state, word)

    def output_layer(self) -> OutputLayer:
        if self.config.output == "tied":
            return OutputLayer(self.embedding.astype(self.dtype), None)
        return OutputLayer(self.output_table.astype(self.dtype), self.output_bias)

    @nn.nowrap
    def initial_params(self, seed: ArrayLike) -> Params:
        def touch_every_weight(model: Generator) -> None:
            ids = jnp.ones((1, 1), jnp.int32)
            noise = Noise(jnp.zeros(1, jnp.uint32), word_dropout_rate=0.5)
            memory, state, _ = model.encode(ids, {stream: ids for stream, _ in self.tag_counts}, noise)
            model.step(memory, state, LastWord(model.embed(ids), memory.mask[:, None]))

        def of_one_member(key: Array) -> Params:
            return self.init(key, method=touch_every_weight)["params"]

        key, members = key_for(seed, "generator"), self.config.members
        return of_one_member(key) if members == 1 else jax.lax.map(of_one_member, jax.random.split(key, members))

    @nn.nowrap
    def param_shapes(self) -> Params:
        return jax.eval_shape(self.initial_params, 0)


def build_generator(config: Config, vocabulary: Vocabulary) -> Generator:
    return sized_generator(config, len(vocabulary), {stream: len(tags) for stream, tags in vocabulary.tags.items()})


def sized_generator(config: Config, vocabulary_size: int, tag_counts: dict[str, int]) -> Generator:
    require_encoder(config.model)
    streams = tuple((stream, tag_counts[stream]) for stream in sorted(config.model.tags))
    return Generator(config.model, vocabulary_size, streams, jnp.dtype(config.precision))


def require_encoder(config: ModelConfig) -> None:
    if config.encoder not in ENCODERS:
        raise UserError(f"model.encoder must be one of {', '.join(ENCODERS)}, not {config.encoder!r}")


def count_parameters(params: Params) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(params))
