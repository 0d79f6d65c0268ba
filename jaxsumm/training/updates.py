"""What a step does on a device: pure functions of its shards, for any generator and any objective.

Each term is a global mean. Its weights are summed over all devices first, so the shards' shares simply add up.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxsumm import losses
from jaxsumm.config import Config, PhaseConfig
from jaxsumm.decoding.rollout import policy_samples
from jaxsumm.decoding.search import begin
from jaxsumm.interfaces import Batch, Generator, Headlines, Needs, Objective, ObjectiveBatch, Params, Terms
from jaxsumm.model.discriminator import Discriminator
from jaxsumm.objectives.discriminator import discriminator_objective
from jaxsumm.objectives.terms import TermSums, share_of_loss
from jaxsumm.randomness import Noise, row_seeds, uniform
from jaxsumm.training import devices
from jaxsumm.training.devices import Metrics
from jaxsumm.training.optimizers import build_optimizer
from jaxsumm.training.state import OBJECTIVE_WEIGHTS, START_WEIGHTS, TrainState, Weights


class StepScalars(NamedTuple):
    """They are arguments, so that every seed and schedule shares one compiled program."""

    seed: ArrayLike
    step: ArrayLike
    learning_rate: ArrayLike
    alpha: ArrayLike


class WordPairs(NamedTuple):
    """What the discriminator reads."""

    articles: Int[Array, "*shards batch source"]
    headlines: Int[Array, "*shards batch hyp time"]


class Shard(NamedTuple):
    batch: Batch
    rows: Int[Array, "*shards batch"]  # Places in the global batch, which key the random draws.
    samples: Int[Array, "*shards batch samples time"] | None = None
    rewards: dict[str, Float[Array, "*shards batch hyp"]] | None = None  # Of the samples, then of any greedy output.
    judged: WordPairs | None = None  # The reference and one sample, if the discriminator learns in this step.


def rollout(
    generator: Generator,
    purpose: str,
    samples: int,
    with_greedy: bool,
    length: int,
    params: Params,
    scalars: StepScalars,
    shards: Shard,
) -> tuple[Int[Array, "shards batch hyp time"], tuple[Array, Array]]:
    """The samples, then any greedy output; and the longest sample and most sampled tokens of any shard, for shapes."""

    def decode(shard: Shard) -> Array:
        uniforms = uniform(row_seeds(scalars.seed, purpose, scalars.step, shard.rows), "samples", (length, samples, 2))
        step, state = begin(generator, params, shard.batch, samples + with_greedy, length)
        return policy_samples(step, state, jnp.asarray(shard.batch.real), generator.special, uniforms).tokens

    tokens = devices.for_each_shard(decode, shards)
    lengths = drawn_positions(tokens[:, :, :samples], shards.batch.real, generator.special.end).sum(-1)
    return tokens, (devices.largest(lengths), devices.largest(lengths.sum((1, 2))))


@dataclass(frozen=True)
class GeneratorUpdate:
    config: Config
    phase: str
    generator: Generator
    objective: Objective

    def __call__(
        self, state: TrainState, scalars: StepScalars, shards: Shard, capacity: int
    ) -> tuple[TrainState, Metrics]:
        config, settings = self.config, self.config.phase(self.phase)
        sums = jax.jit(partial(self._term_sums, capacity=capacity), static_argnums=0, inline=True)

        def for_each_learner(function: Callable[..., Any], weights: Weights, shard: Shard) -> Any:
            """From references, each member learns alone, under noise. Samples are scored as they were drawn."""
            if self.objective.needs.samples:
                return function(self.generator, weights, None)
            seeds = row_seeds(scalars.seed, self.phase, scalars.step, shard.rows)
            noise = Noise(seeds, config.ml.dropout, config.ml.word_dropout)
            return self.generator.map_members(function, weights, noise)

        def own_weights(shard: Shard) -> Metrics:
            def of_one(generator: Generator, weights: Weights, noise: Noise | None) -> Metrics:
                return {name: term.weights for name, term in sums(generator, weights, noise, scalars, shard).items()}

            return jax.tree.map(jnp.mean, for_each_learner(of_one, read, shard))

        def share(weights: Weights, shard: Shard) -> tuple[Weights, Metrics]:
            def loss(generator: Generator, weights: Weights, noise: Noise | None) -> tuple[Array, Metrics]:
                return share_of_loss(sums(generator, weights | start, noise, scalars, shard), global_weights)

            gradients, metrics = for_each_learner(jax.grad(loss, argnums=1, has_aux=True), weights, shard)
            return gradients, jax.tree.map(jnp.mean, metrics)

        trained = {name: state.weights[name] for name in ("generator", OBJECTIVE_WEIGHTS) if name in state.weights}
        start = {name: params for name, params in state.weights.items() if name == START_WEIGHTS}
        read = trained | start
        # The compiler drops the generator from this pass, unless an objective's weights depend on its scores.
        global_weights = devices.total(devices.for_each_shard(own_weights, shards))
        gradients, metrics = devices.summed_gradients(share, trained, shards)

        apart = config.clip_each_member and self.generator.members > 1
        state = state.updated(
            "generator", gradients["generator"], build_optimizer(settings, scalars.learning_rate, apart)
        )
        if OBJECTIVE_WEIGHTS in trained:
            plain_adam = build_optimizer(PhaseConfig(clip_norm=settings.clip_norm), config.rl.baseline_learning_rate)
            state = state.updated(OBJECTIVE_WEIGHTS, gradients[OBJECTIVE_WEIGHTS], plain_adam)
        rewards = mean_rewards(shards.rewards, shards.batch.real, self.objective.needs) if shards.rewards else {}
        return state, metrics | {"gradient_norm": optax.tree.norm(gradients["generator"])} | rewards

    def _term_sums(
        self,
        generator: Generator,
        weights: Weights,
        noise: Noise | None,
        scalars: StepScalars,
        shard: Shard,
        capacity: int,
    ) -> dict[str, TermSums]:
        batch, needs = shard.batch, self.objective.needs
        # The reference joins the samples as one more hypothesis, in the same scan.
        parts: list[Any] = [(batch.target[:, None], batch.target_mask[:, None])] * needs.reference
        if shard.samples is not None:
            parts.insert(0, (shard.samples, drawn_positions(shard.samples, batch.real, generator.special.end)))
        tokens, mask = jax.tree.map(lambda *each: jnp.concatenate(each, axis=1), *parts)

        def score(params: Params) -> Headlines:
            scored = generator.score(params, generator.encode(params, batch, noise), tokens, mask, noise, capacity)
            weights = losses.token_weights(mask, self.config.loss.average)
            return Headlines(tokens, mask, weights, jnp.where(mask, scored.log_probs, 0), *scored[1:])

        scored, count = score(weights["generator"]), needs.samples
        rewards = (shard.rewards or {}).get("reward")
        given: dict[str, Any] = dict.fromkeys(ObjectiveBatch._fields) | {
            "real": batch.real,
            "params": weights.get(OBJECTIVE_WEIGHTS),
            "alpha": scalars.alpha,
            "loss_weights": generator.loss_weights,
        }
        if rewards is not None:
            given |= {"samples": jax.tree.map(lambda part: part[:, :count], scored), "rewards": rewards[:, :count]}
            given["greedy_rewards"] = rewards[:, count] if needs.greedy else None
        if needs.reference:
            given["reference"] = jax.tree.map(lambda part: part[:, count:], scored)
        if needs.start_policy:
            given["start_log_probs"] = score(weights[START_WEIGHTS]).log_probs[:, :count]
        with jax.named_scope("objective"):
            return _sums(self.objective(ObjectiveBatch(**given)))


def mean_rewards(
    rewards: dict[str, Float[Array, "shards batch hyp"]], real: Bool[ArrayLike, "shards batch"], needs: Needs
) -> Metrics:
    """Over the global batch. The spread is the root of the mean variance among the samples of one example."""
    parts = {name: values[..., : needs.samples].mean(-1) for name, values in rewards.items()}
    if needs.greedy:
        parts["greedy_reward"] = rewards["reward"][..., needs.samples]
    if needs.samples > 1:
        sampled = rewards["reward"][..., : needs.samples]
        parts["reward_spread"] = (sampled - sampled[..., :1]).var(-1, ddof=1)  # Exactly 0 for equal rewards.
    sums, examples = devices.total((parts, real))
    means = {name: value / examples for name, value in sums.items()}
    return {name: jnp.sqrt(mean) if name == "reward_spread" else mean for name, mean in means.items()}


@dataclass(frozen=True)
class DiscriminatorUpdate:
    config: PhaseConfig
    discriminator: Discriminator

    def __call__(self, state: TrainState, learning_rate: ArrayLike, shards: Shard) -> tuple[TrainState, Metrics]:
        examples = devices.total(shards.batch.real)

        def loss(params: Params, shard: Shard) -> tuple[Array, Metrics]:
            sums = self._term_sums(params, shard)
            return share_of_loss(sums, dict.fromkeys(sums, examples))

        share = jax.grad(loss, has_aux=True)
        gradients, metrics = devices.summed_gradients(share, state.weights["discriminator"], shards)
        return state.updated("discriminator", gradients, build_optimizer(self.config, learning_rate)), metrics

    def totals(self, params: Params, _: None, shards: Shard) -> tuple[None, Metrics]:
        """Its loss and accuracies, summed over held-out pairs."""
        sums = devices.for_each_shard(partial(self._term_sums, params), shards)
        return None, devices.total({name: term.values for name, term in sums.items()})

    def logits(self, params: Params, _: None, pairs: WordPairs) -> tuple[Float[Array, "shards batch hyp"], None]:
        return devices.for_each_shard(lambda each: self.discriminator.logits(params, *each), pairs), None

    def _term_sums(self, params: Params, shard: Shard) -> dict[str, TermSums]:
        assert shard.judged
        logits = self.discriminator.logits(params, *shard.judged)
        return _sums(discriminator_objective(logits, jnp.asarray(shard.batch.real)))


def _sums(terms: Terms) -> dict[str, TermSums]:
    return {name: TermSums.of(term) for name, term in terms.items()}


def drawn_positions(
    samples: Int[Array, "*rows samples time"], real: Bool[ArrayLike, " *rows"], end: int
) -> Bool[Array, "*rows samples time"]:
    """Every token that was drawn: the end token is one of them, and what follows it is not."""
    ends = samples == end
    return (jnp.cumsum(ends, axis=-1) - ends == 0) & jnp.asarray(real)[..., None, None]
