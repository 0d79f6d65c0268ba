"""The pointer-generator as a `Generator`: its Flax modules, run along given tokens or one free step at a time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxsumm import interfaces
from jaxsumm.interfaces import Batch, Params, Scored
from jaxsumm.model.attention import Memory
from jaxsumm.model.decoder import LastWord, Prediction
from jaxsumm.model.denoising import guess_log_probs
from jaxsumm.model.dropout import dropout_layers_using
from jaxsumm.model.generator import Generator
from jaxsumm.model.late_gradients import Multiply, dense_layers_using, scan_with_late_gradients
from jaxsumm.model.live_rows import LiveRows
from jaxsumm.model.pointer import extended_distribution, log_copied, token_log_probs
from jaxsumm.model.recipe import FOR_LOSSES, RecipeGenerator, has_recipe_parts
from jaxsumm.model.softmax import mean_logit_gap, packed_log_probs
from jaxsumm.randomness import NO_NOISE, Noise, key_for
from jaxsumm.text.vocabulary import BOS, SPECIAL_IDS, UNK


class Encoded(NamedTuple):
    memory: Memory
    first_state: Any
    # The last two exist only in likelihood training, with `model.keywords` and `model.denoising`.
    keyword_logits: Float[Array, "batch source"] | None
    guess_log_probs: Float[Array, "batch gaps"] | None


class OwnLoss(NamedTuple):
    """`function(encoded, tokens, attention)` gives a value for each token, or None where it does not apply."""

    name: str
    weight: float
    function: Callable[[Encoded, Array, Array], Array | None]


@dataclass(frozen=True)
class PointerGenerator(interfaces.Generator):
    network: Generator
    own_losses: tuple[OwnLoss, ...] = ()
    special = SPECIAL_IDS

    @property
    def feature_size(self) -> int:
        return self.network.config.output_size

    @property
    def loss_weights(self) -> Mapping[str, float]:
        return {loss.name: loss.weight for loss in self.own_losses}

    def init(self, seed: ArrayLike) -> Params:
        ids, noise = jnp.ones((1, 1), jnp.int32), Noise(jnp.zeros(1, jnp.uint32), word_dropout_rate=0.5)
        tags = {stream: ids for stream, _ in self.network.tag_counts}
        with dropout_layers_using(NO_NOISE):  # The noise is there to make denoising's weights.
            return self._network(noise).init(key_for(seed, "generator"), ids, tags, ids)["params"]

    def encode(self, params: Params, batch: Batch, noise: Noise | None = None) -> Encoded:
        source, tags = jax.tree.map(jnp.asarray, (batch.source, batch.tags))
        with dropout_layers_using(noise or NO_NOISE):
            encoded, sown = self._network(noise).apply(
                {"params": params}, source, tags, method="encode", mutable=[FOR_LOSSES] if noise else []
            )
        found: dict[str, Any] = {path[-1]: values[0] for path, values in flatten_dict(sown).items()}
        guesses = found.get("guesses") and guess_log_probs(self._apply(params, "output_layer"), found["guesses"])
        return Encoded(encoded[0], encoded[1], found.get("keyword_logits"), guesses)

    def start(self, params: Params, memory: Encoded, hypotheses: int, length: int) -> Any:
        return jax.tree.map(lambda part: jnp.repeat(part, hypotheses, axis=1), memory.first_state)

    def step(
        self, params: Params, memory: Encoded, state: Any, previous: Int[Array, "batch hyp"]
    ) -> tuple[Any, Float[Array, "batch hyp extended"]]:
        word = LastWord(previous, self._apply(params, "embed", previous))
        state, prediction = self._apply(params, "step", memory.memory, state, word)
        layer, live = self._apply(params, "output_layer"), LiveRows.of(previous != self.special.end)
        return state, extended_distribution(prediction, layer, memory.memory.words, live)

    def score(
        self,
        params: Params,
        memory: Encoded,
        tokens: Int[ArrayLike, "batch hyp time"],
        mask: Bool[ArrayLike, "batch hyp time"],
        noise: Noise | None = None,
        capacity: int | None = None,
    ) -> Scored:
        tokens, noise, size = jnp.asarray(tokens), noise or NO_NOISE, self.network.vocabulary_size
        prediction = self._teacher_force(params, memory, tokens, noise)
        outputs = noise.dropout(prediction.output.swapaxes(1, 2), "output").swapaxes(1, 2)
        layer, words = self._apply(params, "output_layer"), jnp.where(tokens < size, tokens, UNK)
        generated = packed_log_probs(layer, outputs, words, jnp.asarray(mask), capacity)
        copied = log_copied(prediction, tokens, memory.memory.words)
        log_probs = token_log_probs(prediction, generated, copied, tokens, size)
        losses = {loss.name: loss.function(memory, tokens, prediction.attention) for loss in self.own_losses}
        return Scored(
            log_probs,
            generated + mean_logit_gap(layer, outputs, words),
            prediction.output,
            {name: values for name, values in losses.items() if values is not None},
            {"attention": prediction.attention, "copied": jnp.exp(copied - log_probs)},
        )

    @jax.named_scope("teacher forcing")
    def _teacher_force(
        self, params: Params, encoded: Encoded, tokens: Int[Array, "batch hyp time"], noise: Noise
    ) -> Prediction:
        def step(multiply: Multiply, state: Any, word: LastWord) -> tuple[Any, Prediction]:
            with dense_layers_using(multiply):
                return self._apply(params, "step", encoded.memory, state, word)

        previous, as_read = (
            jnp.pad(ids, ((0, 0), (0, 0), (1, 0)), constant_values=BOS)
            for ids in (tokens[..., :-1], noise.drop_words(tokens[..., :-1], UNK, "target words"))
        )
        # Time comes before the hypotheses in dropout, so that padding moves none of its draws.
        embedded = noise.dropout(self._apply(params, "embed", as_read).swapaxes(1, 2), "target embedding")
        words = LastWord(jnp.moveaxis(previous, 2, 0), embedded.swapaxes(0, 1))
        steps = scan_with_late_gradients(step, params, self.start(params, encoded, *tokens.shape[1:]), words)[1]
        return jax.tree.map(lambda part: jnp.moveaxis(part, 0, 2), steps)

    def _network(self, noise: Noise | None = None) -> Generator:
        """The papers' network itself, unless it has to carry dropout or a part of the recipe."""
        if not (has_recipe_parts(self.network.config) or (noise and (noise.dropout_rate or noise.word_dropout_rate))):
            return self.network
        own = {field.name: getattr(self.network, field.name) for field in fields(self.network)}
        return RecipeGenerator(**own, noise=noise or NO_NOISE)

    def _apply(self, params: Params, method: str, *arguments: Any) -> Any:
        return self._network().apply({"params": params}, *arguments, method=method)
