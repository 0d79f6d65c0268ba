"""The training steps: pure functions of one device's shards.

Each loss is a share of a global mean. Its denominator is summed over all devices first, so the shares simply add up.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt32

from jaxsumm import losses
from jaxsumm.config import Config, PhaseConfig
from jaxsumm.decoding.rollout import policy_samples
from jaxsumm.interfaces import Batch
from jaxsumm.model.discriminator import Discriminator
from jaxsumm.model.ensemble import encode_by_all, member_gradients
from jaxsumm.model.generator import Generator, Params
from jaxsumm.model.passes import Encoded, Scored, encode
from jaxsumm.randomness import Noise, row_seeds, uniform
from jaxsumm.text.vocabulary import EOS, PAD
from jaxsumm.training import devices
from jaxsumm.training.devices import Metrics
from jaxsumm.training.state import TrainState

Weights = dict[str, Params]


class Moment(NamedTuple):
    """A step's scalars. They are arguments, so that every seed and schedule shares one compiled program."""

    seed: ArrayLike
    step: ArrayLike
    learning_rate: ArrayLike
    alpha: ArrayLike


class Shard(NamedTuple):
    batch: Batch
    rows: Int[Array, "*shards batch"]  # Places in the global batch, which key the random draws.

    @property
    def real(self) -> Bool[Array, "*shards batch"]:
        return jnp.asarray(self.batch.source)[..., 0] != PAD


class Rollout(NamedTuple):
    tokens: Int[Array, "*shards batch hyp time"]  # The samples, then the greedy output if it is the baseline.
    discriminator_logits: Float[Array, "*shards batch hyp"] | None


class Rewarded(NamedTuple):
    shard: Shard
    samples: Int[Array, "*shards batch samples time"]
    rewards: dict[str, Float[Array, "*shards batch hyp"]]


@dataclass(frozen=True)
class Steps:
    config: Config
    generator: Generator
    discriminator: Discriminator

    def likelihood_update(
        self, state: TrainState, moment: Moment, shards: Shard, capacity: int
    ) -> tuple[TrainState, Metrics]:
        ml = self.config.ml
        weight_sum = devices.total(self._token_weights(shards.batch.target != PAD))

        def loss(params: Params, noise: Noise, shard: Shard) -> tuple[Array, Metrics]:
            target = jnp.asarray(shard.batch.target)[:, None]
            weights = self._token_weights(target != PAD) / weight_sum
            encoded = encode(self.generator, params, shard.batch, noise)
            metrics = self._likelihood(encoded.score(target, target != PAD, capacity), weights, ml.label_smoothing)
            metrics = self._with_encoder_losses(metrics, encoded, target[:, 0], weights[:, 0, 0])
            return metrics["loss"], metrics

        def share(params: Params, shard: Shard) -> tuple[Params, Metrics]:
            noise = Noise(_seeds(moment, "ml", shard), ml.dropout, ml.word_dropout)
            return member_gradients(partial(loss, shard=shard), self.generator, params, noise)

        gradients, metrics = devices.summed_gradients(share, state.weights["generator"], shards)
        state, metrics["gradient_norm"] = state.updated("generator", gradients, ml, moment.learning_rate)
        return state, metrics

    def rollout(self, weights: Weights, moment: Moment, shards: Shard) -> tuple[Rollout, tuple[Array, Array]]:
        """Outputs for the host to reward; and the longest sample and most sampled tokens of any shard, for shapes."""
        rl = self.config.rl

        def decode(shard: Shard) -> Rollout:
            tokens = self._sample(weights, _seeds(moment, "rl", shard), shard, rl.sample_count, rl.baseline == "greedy")
            if not self.config.adversarial:
                return Rollout(tokens, None)
            return Rollout(tokens, self.discriminator.logits(weights["discriminator"], shard.batch.source, tokens))

        rollouts = devices.for_each_shard(decode, shards)
        lengths = _sampled_positions(rollouts.tokens[:, :, : rl.sample_count], shards.real).sum(-1)
        return rollouts, (devices.largest(lengths), devices.largest(lengths.sum((1, 2))))

    def policy_update(
        self, state: TrainState, moment: Moment, shards: Rewarded, capacity: int
    ) -> tuple[TrainState, Metrics]:
        rl, count = self.config.rl, self.config.rl.sample_count
        masks = _sampled_positions(shards.samples, shards.shard.real), shards.shard.batch.target != PAD
        sample_sum, target_sum = devices.total([self._token_weights(mask) for mask in masks])

        def loss(weights: Weights, rewarded: Rewarded) -> tuple[Array, Metrics]:
            batch, tokens = rewarded.shard.batch, rewarded.samples
            mask = _sampled_positions(tokens, rewarded.shard.real)
            if rl.mixes_likelihood:  # The reference joins the samples as one more hypothesis, in the same scan.
                tokens = jnp.concatenate([tokens, batch.target[:, None]], axis=1)
                mask = jnp.concatenate([mask, tokens[:, count:] != PAD], axis=1)
            scored = encode_by_all(self.generator, weights["generator"], batch).score(tokens, mask, capacity)
            token_weights = self._token_weights(mask)
            sampled = jax.tree.map(lambda part: part[:, :count], scored)
            metrics = self._policy(weights, sampled, rewarded.rewards["reward"], token_weights[:, :count] / sample_sum)
            metrics["loss"] = metrics["rl_loss"]
            if rl.mixes_likelihood:
                reference = jax.tree.map(lambda part: part[:, count:], scored)
                metrics["ml_loss"] = self._likelihood(reference, token_weights[:, count:] / target_sum)["loss"]
                metrics["loss"] = losses.mixed(metrics["ml_loss"], metrics["rl_loss"], jnp.asarray(moment.alpha))
            return metrics["loss"] + metrics.get("baseline_loss", 0), metrics

        trained = {name: weights for name, weights in state.weights.items() if name != "discriminator"}
        gradients, metrics = devices.summed_gradients(jax.grad(loss, has_aux=True), trained, shards)
        state, metrics["gradient_norm"] = state.updated("generator", gradients["generator"], rl, moment.learning_rate)
        if rl.baseline == "learned":
            plain_adam = PhaseConfig(clip_norm=rl.clip_norm)
            state, _ = state.updated("baseline", gradients["baseline"], plain_adam, rl.baseline_learning_rate)
        if "discriminator" in state.optimizers:
            rate = self.config.discriminator.learning_rate
            state, judged = self._train_discriminator(state, shards.shard, shards.samples[:, :, 0], rate)
            metrics |= {f"discriminator_{name}": value for name, value in judged.items()}
        return state, metrics | self._mean_rewards(shards)

    def discriminator_update(
        self, state: TrainState, moment: Moment, shards: Shard, capacity: int
    ) -> tuple[TrainState, Metrics]:
        samples = self._one_sample_each(state.weights, moment, "discriminator", shards)
        return self._train_discriminator(state, shards, samples, moment.learning_rate)

    def discriminator_sums(self, weights: Weights, moment: Moment, shards: Shard) -> tuple[None, Metrics]:
        """The discriminator's loss and accuracies, summed over held-out pairs."""
        pairs = shards, self._one_sample_each(weights, moment, "validation", shards)
        return None, devices.total(
            devices.for_each_shard(lambda pair: self._judge(weights["discriminator"], *pair), pairs)
        )

    def _likelihood(self, scored: Scored, weights: Float[Array, "batch 1 time"], smoothing: float = 0.0) -> Metrics:
        """Xu eq. 9; without coverage, Le's XENT."""
        loss = (weights * losses.likelihood(scored.log_probs, scored.mean_vocabulary_log_probs, smoothing)).sum()
        if not self.config.model.coverage:
            return {"loss": loss}
        coverage = (weights * losses.coverage(scored.prediction.attention)).sum()
        return {"loss": loss + self.config.loss.coverage_weight * coverage, "coverage_loss": coverage}

    def _with_encoder_losses(
        self, metrics: Metrics, encoded: Encoded, target: Int[Array, "batch time"], weights: Float[Array, " batch"]
    ) -> Metrics:
        """Each of their terms weighs as much as one token of the same example's headline."""
        config, metrics = self.config.loss, dict(metrics)
        if (logits := encoded.memory.keyword_logits) is not None:
            metrics["keyword_loss"] = (weights * losses.keywords(logits, encoded.source, target)).sum()
            metrics["loss"] += config.keyword_weight * metrics["keyword_loss"]
        if (log_probs := encoded.score_guesses()) is not None:
            metrics["denoising_loss"] = -(weights[:, None] * log_probs).sum()
            metrics["loss"] += config.denoising_weight * metrics["denoising_loss"]
        return metrics

    def _policy(
        self,
        weights: Weights,
        sampled: Scored,
        all_rewards: Float[Array, "batch hyp"],
        token_weights: Float[Array, "batch samples time"],
    ) -> Metrics:
        rewards, greedy_rewards = jnp.split(all_rewards, [self.config.rl.sample_count], axis=1)
        terms = {"entropy": -sampled.log_probs}  # The surprise of the model's own samples estimates its entropy.
        if self.config.rl.baseline == "greedy":
            baseline = greedy_rewards[..., None]
        elif self.config.rl.baseline == "leave-one-out":
            baseline = losses.leave_one_out(rewards)[..., None]
        else:
            baseline = losses.learned_baseline(weights["baseline"], sampled.prediction.output)
            terms["baseline_loss"] = losses.baseline_error(baseline, rewards)
        terms["advantage"] = rewards[..., None] - baseline
        terms["rl_loss"] = losses.policy_gradient(sampled.log_probs, terms["advantage"])
        return {name: (token_weights * term).sum() for name, term in terms.items()}

    def _mean_rewards(self, shards: Rewarded) -> Metrics:
        count = self.config.rl.sample_count
        parts = {name: values[..., :count].mean(-1) for name, values in shards.rewards.items()}
        if self.config.rl.baseline == "greedy":
            parts["greedy_reward"] = shards.rewards["reward"][..., count]
        sums, examples = devices.total((parts, shards.shard.real))
        return {name: value / examples for name, value in sums.items()}

    def _train_discriminator(
        self, state: TrainState, shards: Shard, samples: Int[Array, "shards batch time"], learning_rate: ArrayLike
    ) -> tuple[TrainState, Metrics]:
        examples = devices.total(shards.real)

        def loss(params: Params, pair: tuple[Shard, Array]) -> tuple[Array, Metrics]:
            metrics = {name: value / examples for name, value in self._judge(params, *pair).items()}
            return metrics["loss"], metrics

        share = jax.grad(loss, has_aux=True)
        gradients, metrics = devices.summed_gradients(share, state.weights["discriminator"], (shards, samples))
        return state.updated("discriminator", gradients, self.config.discriminator, learning_rate)[0], metrics

    def _judge(self, params: Params, shard: Shard, samples: Int[Array, "batch time"]) -> Metrics:
        both = [jnp.asarray(shard.batch.target), samples]
        width = max(headlines.shape[1] for headlines in both)
        headlines = jnp.stack([jnp.pad(ids, ((0, 0), (0, width - ids.shape[1]))) for ids in both], axis=1)
        real, sampled = self.discriminator.logits(params, shard.batch.source, headlines).T
        terms = {
            "loss": losses.discriminator(real, sampled),
            "real_accuracy": real > 0,
            "sample_accuracy": sampled <= 0,
        }
        return {name: jnp.where(shard.real, term, 0.0).sum() for name, term in terms.items()}

    def _one_sample_each(
        self, weights: Weights, moment: Moment, phase: str, shards: Shard
    ) -> Int[Array, "shards batch time"]:
        return devices.for_each_shard(
            lambda shard: self._sample(weights, _seeds(moment, phase, shard), shard, 1, False)[:, 0], shards
        )

    def _sample(
        self, weights: Weights, seeds: UInt32[Array, " batch"], shard: Shard, count: int, with_greedy: bool
    ) -> Int[Array, "batch hyp time"]:
        encoded = encode_by_all(self.generator, weights["generator"], shard.batch)
        uniforms = uniform(seeds, "samples", (self.config.decode.max_length + 1, count, 2))
        return policy_samples(encoded.step, encoded.start(count + with_greedy), shard.real, uniforms).tokens

    def _token_weights(self, mask: Bool[ArrayLike, "*rows time"]) -> Float[Array, "*rows time"]:
        return losses.token_weights(jnp.asarray(mask), self.config.loss.average)


def _seeds(moment: Moment, phase: str, shard: Shard) -> UInt32[Array, " batch"]:
    return row_seeds(moment.seed, phase, moment.step, shard.rows)


def _sampled_positions(
    samples: Int[Array, "*rows samples time"], real: Bool[Array, " *rows"]
) -> Bool[Array, "*rows samples time"]:
    """Every token that was drawn: the end token is one of them, and what follows it is not."""
    ends = samples == EOS
    return (jnp.cumsum(ends, axis=-1) - ends == 0) & real[..., None, None]
