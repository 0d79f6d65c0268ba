"""`model.trail`: a decoder that tracks where in the source its last word is, and which source words it has written.

Attention says where the next word may come from. Once the word is chosen, its position in the source is known too,
even if the decoder reads the word as the unknown token.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxsumm.interfaces import PAD
from jaxsumm.model.attention import Memory
from jaxsumm.model.decoder import Decoder, DecoderState, LastWord, Prediction, join
from jaxsumm.model.late_gradients import StepDense
from jaxsumm.model.lstm import LSTMState

_OFFSETS = (0, 1, 2, 3)
_LANDMARK_COUNT = len(_OFFSETS) + 2
_MIN_ATTENTION = 1e-6


class TrailState(NamedTuple):
    decoder: DecoderState
    attention: Float[Array, "batch hyp source"]  # The attention of the step that chose the last word.
    written: Bool[Array, "batch hyp source"]  # The source positions whose word is in the output already.


class TrailDecoder(Decoder):
    """Feeds the LSTM the memory at the last word's position, and biases attention relative to that position."""

    def setup(self) -> None:
        super().setup()
        self.pulls = StepDense(_LANDMARK_COUNT, self.matmul, kernel_init=nn.initializers.zeros)

    def start(
        self, source: Int[Array, "batch source"], states: Float[Array, "batch source states"], summary: LSTMState
    ) -> tuple[Memory, Any]:
        memory, state = super().start(source, states, summary)
        zeros = jnp.zeros_like(state.coverage)
        return memory, TrailState(state, attention=zeros, written=zeros > 0)

    def __call__(self, memory: Memory, state: Any, word: LastWord) -> tuple[Any, Prediction]:
        matches = (word.id[..., None] == memory.words[:, None]) & (memory.words != PAD)[:, None]
        position = last_place(state.attention, matches)
        written = state.written | matches
        inputs = join(self.inputs(state.decoder, word), self.attention.read(memory, position))
        lstm = self.advance(state.decoder.lstm, inputs)
        biased = memory._replace(bias=memory.bias + pull_of_landmarks(self.pulls(lstm.hidden), position, written))
        decoder, prediction = self.predict(biased, lstm, inputs, state.decoder.coverage)
        return TrailState(decoder, prediction.attention, written), prediction


def last_place(
    attention: Float[Array, "batch hyp source"], matches: Bool[Array, "batch hyp source"]
) -> Float[Array, "batch hyp source"]:
    """Where the last word is: attention, renormalised over the positions that hold it. It is all 0 if none does."""
    weights = jnp.where(matches, attention + _MIN_ATTENTION, 0)
    return weights / jnp.where(matches.any(-1), weights.sum(-1), 1)[..., None]


def pull_of_landmarks(
    pulls: Float[Array, "batch hyp landmarks"],
    position: Float[Array, "batch hyp source"],
    written: Bool[Array, "batch hyp source"],
) -> Float[Array, "batch hyp source"]:
    """A bias for attention's scores: a sum of features of each source word (landmarks), weighted by `pulls`.

    The features say whether it has been written, whether it comes after `position`, and whether it comes exactly
    0, 1, 2 or 3 words after.
    """
    shifted = [jnp.pad(position, ((0, 0), (0, 0), (offset, 0)))[..., : position.shape[-1]] for offset in _OFFSETS]
    landmarks = [written, jnp.cumsum(position, axis=-1) - position, *shifted]
    weighted = (pulls[..., index, None] * landmark for index, landmark in enumerate(landmarks))
    return sum(weighted, jnp.zeros_like(position))
