"""The pointer-generator behind the `Generator` interface: it runs the network, and mixes generating with copying."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxsumm import losses
from jaxsumm.interfaces import Batch, Generator, Params, Scored
from jaxsumm.model.decoder import LastWord, Prediction
from jaxsumm.model.generator import Encoded, Network
from jaxsumm.model.late_gradients import Matmul, scan_with_late_gradients
from jaxsumm.model.pointer import extended_distribution, log_copied, token_log_probs
from jaxsumm.model.softmax import mean_logit_gap, packed_log_probs
from jaxsumm.randomness import NO_NOISE, Noise, key_for
from jaxsumm.text.vocabulary import BOS, SPECIAL_IDS, UNK


@dataclass(frozen=True)
class PointerGenerator(Generator):
    network: Network
    coverage_weight: float
    keyword_weight: float
    denoising_weight: float
    special = SPECIAL_IDS

    @property
    def feature_size(self) -> int:
        return self.network.config.output_size

    @property
    def loss_weights(self) -> Mapping[str, float]:
        config, weights = self.network.config, {}
        if config.coverage:
            weights["coverage_loss"] = self.coverage_weight
        if config.keywords:
            weights["keyword_loss"] = self.keyword_weight
        if config.denoising:
            weights["denoising_loss"] = self.denoising_weight
        return weights

    def init(self, seed: ArrayLike) -> Params:
        ids = jnp.ones((1, 1), jnp.int32)
        tags = {stream: ids for stream, _ in self.network.tag_counts}
        noise = Noise(jnp.zeros(1, jnp.uint32), word_dropout_rate=0.5)  # Denoising has no weights without it.
        return self.network.init(key_for(seed, "generator"), ids, tags, ids, noise)["params"]

    def encode(self, params: Params, batch: Batch, noise: Noise | None = None) -> Encoded:
        source, tags = jax.tree.map(jnp.asarray, (batch.source, batch.tags))
        encoded: Encoded = self._apply(params, "encode", source, tags, noise or NO_NOISE)
        return encoded if noise else encoded._replace(keyword_logits=None)

    def start(self, params: Params, memory: Encoded, hypotheses: int, length: int) -> Any:
        return jax.tree.map(lambda part: jnp.repeat(part, hypotheses, axis=1), memory.first_state)

    def step(
        self, params: Params, memory: Encoded, state: Any, previous: Int[Array, "batch hyp"]
    ) -> tuple[Any, Float[Array, "batch hyp extended"]]:
        word = LastWord(previous, self._apply(params, "embed", previous))
        state, prediction = self._apply(params, "step", memory.memory, state, word)
        layer = self._apply(params, "output_layer")
        return state, extended_distribution(prediction, layer, memory.memory.words, live=previous != self.special.end)

    def score(
        self,
        params: Params,
        memory: Encoded,
        tokens: Int[ArrayLike, "batch hyp time"],
        mask: Bool[ArrayLike, "batch hyp time"],
        noise: Noise | None = None,
        capacity: int | None = None,
    ) -> Scored:
        tokens, noise = jnp.asarray(tokens), noise or NO_NOISE
        prediction = self._teacher_force(params, memory, tokens, noise)
        outputs = noise.dropout(prediction.output.swapaxes(1, 2), "output").swapaxes(1, 2)

        layer = self._apply(params, "output_layer")
        words = jnp.where(tokens < self.network.vocabulary_size, tokens, UNK)
        generated = packed_log_probs(layer, outputs, words, jnp.asarray(mask), capacity)
        copied = log_copied(prediction, tokens, memory.memory.words)
        log_probs = token_log_probs(prediction, generated, copied, tokens, self.network.vocabulary_size)
        return Scored(
            log_probs=log_probs,
            losses=self._auxiliary_losses(memory, tokens, prediction.attention),
            mean_log_probs=generated + mean_logit_gap(layer, outputs, words),
            features=prediction.output,
            extras={"attention": prediction.attention, "copied": jnp.exp(copied - log_probs)},
        )

    @jax.named_scope("teacher forcing")
    def _teacher_force(
        self, params: Params, encoded: Encoded, tokens: Int[Array, "batch hyp time"], noise: Noise
    ) -> Prediction:
        """The decoder's prediction at each position, when it is fed the given tokens before that position."""

        def step(matmul: Matmul, state: Any, word: LastWord) -> Any:
            network = self.network.clone(step_matmul=matmul)
            return network.apply({"params": params}, encoded.memory, state, word, method="step")

        previous = tokens[..., :-1]
        after_dropout = noise.drop_words(previous, UNK, "target words")
        previous, after_dropout = _after_start_token(previous), _after_start_token(after_dropout)
        # Dropout needs time before hypotheses, so that padding changes none of its draws.
        embedded = noise.dropout(self._apply(params, "embed", after_dropout).swapaxes(1, 2), "target embedding")
        words = LastWord(jnp.moveaxis(previous, 2, 0), embedded.swapaxes(0, 1))
        first_state = self.start(params, encoded, *tokens.shape[1:])
        _, predictions = scan_with_late_gradients(step, params, first_state, words)
        return jax.tree.map(lambda part: jnp.moveaxis(part, 0, 2), predictions)

    def _auxiliary_losses(
        self, encoded: Encoded, tokens: Int[Array, "batch hyp time"], attention: Float[Array, "batch hyp time source"]
    ) -> dict[str, Float[Array, "batch hyp time"]]:
        """The encoder's losses are summed over the source and charged to the first token.

        So each source word weighs as much as one token of the headline.
        """

        def at_first_token(values: Float[Array, "batch #hyp"]) -> Float[Array, "batch hyp time"]:
            return jnp.zeros(tokens.shape).at[..., 0].set(values)

        found = {}
        if self.network.config.coverage:
            found["coverage_loss"] = losses.coverage(attention)
        if encoded.keyword_logits is not None:
            keywords = jax.vmap(losses.keywords, in_axes=(None, None, 1), out_axes=1)
            found["keyword_loss"] = at_first_token(keywords(encoded.keyword_logits, encoded.memory.words, tokens))
        if encoded.guess_log_probs is not None:
            found["denoising_loss"] = at_first_token(-encoded.guess_log_probs.sum(1, keepdims=True))
        return found

    def _apply(self, params: Params, method: str, *arguments: Any) -> Any:
        return self.network.apply({"params": params}, *arguments, method=method)


def _after_start_token(ids: Int[Array, "batch hyp time"]) -> Int[Array, "batch hyp time+1"]:
    return jnp.pad(ids, ((0, 0), (0, 0), (1, 0)), constant_values=BOS)
