"""Our recipe's parts, attached to the papers' modules. `docs/recipe.md` says what each is for."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxsumm.config import ModelConfig
from jaxsumm.interfaces import PAD
from jaxsumm.model.attention import Attention, Memory
from jaxsumm.model.decoder import Decoder, DecoderState, LastWord, Prediction, join
from jaxsumm.model.denoising import Guesses, draw_gaps
from jaxsumm.model.generator import Generator, Tags
from jaxsumm.model.lstm import LSTMState
from jaxsumm.model.trail import LANDMARK_COUNT, last_place, pull_of_landmarks
from jaxsumm.model.word_counts import COUNT_CLASSES, count_classes
from jaxsumm.randomness import NO_NOISE, Noise
from jaxsumm.text.vocabulary import UNK

# The Flax collection in which the encoder leaves what its own losses need.
FOR_LOSSES = "for_losses"


def has_recipe_parts(config: ModelConfig) -> bool:
    return any((config.word_counts, config.word_shortcut, config.keywords, config.trail, config.denoising))


class KeywordAttention(Attention):
    """Leans to the words that the encoder expects in the headline."""

    def setup(self) -> None:
        super().setup()
        self.keyword = nn.Dense(1)

    def remember(self, source: Int[Array, "batch source"], states: Float[Array, "batch source states"]) -> Memory:
        memory = super().remember(source, states)
        if not self.config.keywords:
            return memory
        logits = self.keyword(states)[..., 0]
        self.sow(FOR_LOSSES, "keyword_logits", logits)
        return memory._replace(bias=memory.bias + jax.nn.log_sigmoid(logits)[:, None])


class TrailState(NamedTuple):
    decoder: DecoderState
    attention: Float[Array, "batch hyp source"]  # Of the step that chose the last word.
    said: Bool[Array, "batch hyp source"]


class TrailDecoder(Decoder):
    """Reads the memory where its last word stands, and draws attention to what follows that."""

    attention_type = KeywordAttention

    def setup(self) -> None:
        super().setup()
        self.pulls = nn.Dense(LANDMARK_COUNT, kernel_init=nn.initializers.zeros)

    def start(
        self, source: Int[Array, "batch source"], states: Float[Array, "batch source states"], summary: LSTMState
    ) -> tuple[Memory, Any]:
        memory, state = super().start(source, states, summary)
        nowhere = jnp.zeros_like(state.coverage)
        return memory, TrailState(state, nowhere, nowhere > 0) if self.config.trail else state

    def __call__(self, memory: Memory, state: Any, word: LastWord) -> tuple[Any, Prediction]:
        if not self.config.trail:
            return super().__call__(memory, state, word)
        matches = (word.id[..., None] == memory.words[:, None]) & (memory.words != PAD)[:, None]
        place, said = last_place(state.attention, matches), state.said | matches
        inputs = join(self.inputs(state.decoder, word), self.attention.read(memory, place))
        lstm = self.advance(state.decoder.lstm, inputs)
        pulled = memory._replace(bias=memory.bias + pull_of_landmarks(self.pulls(lstm.hidden), place, said))
        decoder, prediction = self.predict(pulled, lstm, inputs, state.decoder.coverage)
        return TrailState(decoder, prediction.attention, said), prediction


class RecipeGenerator(Generator):
    """Encodes under noise, with word counts, the shortcut and denoising."""

    noise: Noise = NO_NOISE
    decoder_type = TrailDecoder

    def setup(self) -> None:
        super().setup()
        self.counts = nn.Embed(COUNT_CLASSES, self.config.embedding_size)
        self.guess = nn.Dense(self.config.output_size, dtype=self.dtype)

    def encode(self, source: Int[Array, "batch source"], tags: Tags) -> tuple[Memory, Any]:
        noise, rows, gaps = self.noise, jnp.arange(len(source))[:, None], None
        if self.config.denoising and noise.seeds is not None and noise.word_dropout_rate:
            gaps = draw_gaps(noise.seeds, noise.word_dropout_rate, source.shape[1])
            words = self.embed(source.at[rows, gaps].set(UNK, mode="drop"))
        else:
            words = self.embed(noise.drop_words(source, UNK, "source words"))
        if self.config.word_counts:
            words += self.counts(count_classes(source))  # A hidden word keeps its count, as an unknown one does.
        words = noise.dropout(words, "source embedding")
        states, summary = self.read(source, words, tags)
        if gaps is not None:
            outputs = states.at[rows, gaps].get(mode="clip")
            hidden = source.at[rows, gaps].get(mode="fill", fill_value=PAD)
            self.sow(FOR_LOSSES, "guesses", Guesses(self.guess(outputs), hidden))
        if self.config.word_shortcut:
            states = join(states, words)
        return self.decoder.start(source, noise.dropout(states, "encoder states"), summary)
