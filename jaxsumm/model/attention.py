"""Attention over the source: bilinear (Le) or additive (Xu), either with or without coverage.

All hypotheses of an example (beams, samples, the reference) read one copy of its memory.
"""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from jaxsumm.config import ModelConfig
from jaxsumm.interfaces import PAD
from jaxsumm.model.cpu_kernels import additive_energies, on_rows, softmax
from jaxsumm.model.late_gradients import Matmul, StepDense
from jaxsumm.platforms import unfused


class Memory(NamedTuple):
    words: Int[Array, "batch source"]
    keys: Float[Array, "batch source key"]
    values: Float[Array, "batch source value"]
    bias: Float[Array, "batch #hyp source"]  # It is added to the scores, and masks the padding.


class Attention(nn.Module):
    config: ModelConfig
    dtype: DTypeLike
    matmul: Matmul | None = None

    def setup(self) -> None:
        size, self.additive = self.config.decoder_size, self.config.attention == "additive"
        self.key = nn.Dense(size, use_bias=False, dtype=self.dtype)
        self.query = StepDense(size, self.matmul, self.dtype, use_bias=self.additive)
        if self.additive:
            self.score = self.param("score", nn.initializers.normal(size**-0.5), (size,))
        if self.config.coverage:
            self.coverage = self.param("coverage", nn.initializers.zeros, (size if self.additive else 1,))
        if self.config.keywords:
            self.keyword = nn.Dense(1)  # `Network.encode` adds its log-probabilities to the memory's bias.

    def remember(self, source: Int[Array, "batch source"], states: Float[Array, "batch source states"]) -> Memory:
        """Le's projected states serve as keys and values; Xu's values are the encoder's states themselves."""
        keys = on_rows(self.key, states)
        bias = jnp.where(source == PAD, jnp.float32(-1e30), 0)
        return Memory(source, keys, states.astype(self.dtype) if self.additive else keys, bias[:, None])

    def __call__(
        self, memory: Memory, hidden: Float[Array, "batch hyp size"], coverage: Float[Array, "batch hyp source"]
    ) -> tuple[Float[Array, "batch hyp source"], Float[Array, "batch hyp value"]]:
        """The attention weights (Xu eq. 2) and the context vector (Xu eq. 3)."""
        score = self.additive_scores if self.additive else self.bilinear_scores
        weights = softmax(unfused(score(memory.keys, self.query(hidden), coverage)) + unfused(memory.bias))
        return weights, self.read(memory, weights)

    def read(self, memory: Memory, weights: Float[Array, "batch hyp source"]) -> Float[Array, "batch hyp value"]:
        return jnp.einsum("bhs,bsv->bhv", weights.astype(self.dtype), memory.values).astype(jnp.float32)

    def bilinear_scores(
        self,
        keys: Float[Array, "batch source key"],
        query: Float[Array, "batch hyp key"],
        coverage: Float[Array, "batch hyp source"],
    ) -> Float[Array, "batch hyp source"]:
        scores = jnp.einsum("bsk,bhk->bhs", keys, query, preferred_element_type=jnp.float32)
        return scores + self.coverage[0] * coverage if self.config.coverage else scores

    def additive_scores(
        self,
        keys: Float[Array, "batch source key"],
        query: Float[Array, "batch hyp key"],
        coverage: Float[Array, "batch hyp source"],
    ) -> Float[Array, "batch hyp source"]:
        """Xu eq. 1: e = v · tanh(W_h h + W_s s + w_c c + b)."""
        w_c = self.coverage if self.config.coverage else jnp.zeros_like(self.score)
        return additive_energies(keys, query, coverage, self.score, w_c)
