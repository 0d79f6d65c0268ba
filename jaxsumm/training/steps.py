"""What a training step does on a device: the loss, its gradient and the update, for any generator and objective.

The global batch is cut into shards, one for each micro-batch of each device. The loss is a sum of terms, each a
weighted mean over the global batch. Their denominators are summed over all shards first, so that the shards' gradients
simply add up.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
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
from jaxsumm.interfaces import Batch, Generator, Headlines, Needs, Objective, ObjectiveBatch, Params
from jaxsumm.model.discriminator import Discriminator
from jaxsumm.objectives.likelihood import discriminator_objective
from jaxsumm.objectives.terms import TermSums, share_of_loss
from jaxsumm.randomness import Noise, row_seeds, uniform
from jaxsumm.training import devices
from jaxsumm.training.devices import Metrics
from jaxsumm.training.optimizers import OBJECTIVE_PARAMS, START_WEIGHTS, TrainState, Weights, build_optimizer


@dataclass(frozen=True, eq=False)
class Task:
    """What is fixed when a step is compiled."""

    config: Config
    phase: str
    generator: Generator
    objective: Objective
    max_tokens: int | None = None  # No shard has more real tokens than this to score.


class StepScalars(NamedTuple):
    """They are arguments, so that every seed and schedule shares one compiled program."""

    seed: ArrayLike
    step: ArrayLike
    learning_rate: ArrayLike
    alpha: ArrayLike
    base: Params  # The frozen weights under any adapters. A step neither differentiates nor overwrites them.


class Constants(NamedTuple):
    """What the loss reads, and does not train."""

    alpha: ArrayLike  # The policy gradient's share of the loss, beside likelihood's.
    start_params: Params | None  # The generator's as the phase began, for KL.
    base: Params


class WordPairs(NamedTuple):
    """What the discriminator reads."""

    articles: Int[Array, "*shards batch source"]
    headlines: Int[Array, "*shards batch hyp time"]


class Shard(NamedTuple):
    batch: Batch
    rows: Int[Array, "*shards batch"]  # Indices in the global batch, which key the random draws.
    samples: Int[Array, "*shards batch samples time"] | None = None
    rewards: dict[str, Float[Array, "*shards batch hyp"]] | None = None  # Of the samples, then of any greedy output.
    pairs: WordPairs | None = None  # The reference and one sample, if the discriminator learns in this step.


def train_step(
    task: Task, state: TrainState, scalars: StepScalars, shards: Shard, max_tokens: int
) -> tuple[TrainState, Metrics]:
    """One update of the generator: by likelihood, or by policy gradient if the shards hold samples and rewards."""
    task = replace(task, max_tokens=max_tokens)
    params = {name: state.weights[name] for name in ("generator", OBJECTIVE_PARAMS) if name in state.weights}
    constants = Constants(scalars.alpha, state.weights.get(START_WEIGHTS), scalars.base)
    # These are global token counts. They normally need only the masks, so the compiler removes their forward pass.
    denominators = _denominators(task, params, constants, scalars, shards)

    def shard_gradients(shard: Shard) -> tuple[Weights, Metrics]:
        def gradients_of(generator: Generator, params: Weights, noise: Noise | None) -> Any:
            return jax.grad(loss_fn, has_aux=True)(params, generator, noise, task, shard, constants, denominators)

        return _for_each_learner(gradients_of, task, params, _dropout_noise(task, scalars, shard))

    gradients, metrics = devices.sum_over_shards(shard_gradients, shards)
    state = _apply_gradients(task, state, gradients, scalars.learning_rate)

    metrics = _mean_over_learners(metrics) | {"gradient_norm": optax.tree.norm(gradients["generator"])}
    if shards.rewards:
        metrics |= mean_rewards(shards.rewards, shards.batch.real, task.objective.needs)
    return state, metrics


def loss_fn(
    params: Weights,
    generator: Generator,
    noise: Noise | None,
    task: Task,
    shard: Shard,
    constants: Constants,
    denominators: Metrics,
) -> tuple[Float[Array, ""], Metrics]:
    """One shard's share of the loss, Σ scale × numerator / denominator over the terms, and of each term for the log."""
    return share_of_loss(objective_terms(generator, params, noise, task, shard, constants), denominators)


@partial(jax.jit, static_argnames=("generator", "task"), inline=True)  # So that its two callers share one trace.
def objective_terms(
    generator: Generator, params: Weights, noise: Noise | None, task: Task, shard: Shard, constants: Constants
) -> dict[str, TermSums]:
    """The forward pass: score the samples and the reference, and give the scores to the objective."""
    needs = task.objective.needs
    rewards: Any = shard.rewards and shard.rewards["reward"]
    samples, reference = _score(generator, constants.base | params["generator"], noise, task, shard)
    start = needs.start_policy and constants.start_params and constants.base | constants.start_params
    given: dict[str, Any] = {  # What the objective does not need is None.
        "real": shard.batch.real,
        "samples": samples,
        "reference": reference,
        "rewards": None if rewards is None else rewards[:, : needs.samples],
        "greedy_rewards": rewards[:, -1] if needs.greedy else None,
        "start_log_probs": _score(generator, start, noise, task, shard)[0].log_probs if start else None,
        "params": params.get(OBJECTIVE_PARAMS),
        "alpha": constants.alpha,
        "loss_weights": generator.loss_weights,
    }
    with jax.named_scope("objective"):
        terms = task.objective(ObjectiveBatch(**given))
        return {name: TermSums.of(term) for name, term in terms.items()}


def _score(generator: Generator, params: Params, noise: Noise | None, task: Task, shard: Shard) -> tuple[Any, Any]:
    """The samples and the reference as `Headlines`, or None. One pass of teacher forcing scores them all."""
    batch, needs = shard.batch, task.objective.needs
    hypotheses: list[Any] = []
    if shard.samples is not None:
        hypotheses.append((shard.samples, sampled_positions(shard.samples, batch.real, generator.special.end)))
    if needs.reference:
        hypotheses.append((batch.target[:, None], batch.target_mask[:, None]))
    tokens, mask = jax.tree.map(lambda *each: jnp.concatenate(each, axis=1), *hypotheses)

    scored = generator.score(params, generator.encode(params, batch, noise), tokens, mask, noise, task.max_tokens)
    scored = scored._replace(log_probs=jnp.where(mask, scored.log_probs, 0))
    headlines = Headlines(tokens, mask, losses.token_weights(mask, task.config.loss.average), **scored._asdict())
    samples = jax.tree.map(lambda part: part[:, : needs.samples], headlines) if needs.samples else None
    reference = jax.tree.map(lambda part: part[:, needs.samples :], headlines) if needs.reference else None
    return samples, reference


def _denominators(task: Task, params: Weights, constants: Constants, scalars: StepScalars, shards: Shard) -> Metrics:
    """Each term's denominator, summed over the global batch."""

    def of_shard(shard: Shard) -> Metrics:
        terms_of = partial(objective_terms, task=task, shard=shard, constants=constants)
        terms = _for_each_learner(terms_of, task, params, _dropout_noise(task, scalars, shard))
        return _mean_over_learners({name: term.denominator for name, term in terms.items()})

    return devices.total(devices.for_each_shard(of_shard, shards))


def _dropout_noise(task: Task, scalars: StepScalars, shard: Shard) -> Noise | None:
    """RL has none: its samples must be scored as they were drawn."""
    if task.objective.needs.samples:
        return None
    seeds = row_seeds(scalars.seed, task.phase, scalars.step, shard.rows)
    return Noise(seeds, task.config.ml.dropout, task.config.ml.word_dropout)


def _for_each_learner(function: Callable[..., Any], task: Task, params: Weights, noise: Noise | None) -> Any:
    """Normally one call of `function(generator, params, noise)`. By likelihood, an ensemble's members learn alone."""
    if task.objective.needs.samples:
        return function(task.generator, params, noise)
    return task.generator.map_members(function, params, noise)


def _mean_over_learners(values: Metrics) -> Metrics:
    return jax.tree.map(jnp.mean, values)


def _apply_gradients(task: Task, state: TrainState, gradients: Weights, learning_rate: ArrayLike) -> TrainState:
    config, settings = task.config, task.config.phase(task.phase)
    clip_each_member = config.clip_each_member and task.generator.members > 1
    optimizer = build_optimizer(settings, learning_rate, clip_each_member)
    state = state.apply_gradients("generator", gradients["generator"], optimizer)
    if OBJECTIVE_PARAMS in gradients:
        adam = PhaseConfig(optimizer="adam", clip_norm=settings.clip_norm)
        optimizer = build_optimizer(adam, config.rl.baseline_learning_rate)
        state = state.apply_gradients(OBJECTIVE_PARAMS, gradients[OBJECTIVE_PARAMS], optimizer)
    return state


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


def sample_step(
    generator: Generator,
    purpose: str,
    samples: int,
    with_greedy: bool,
    length: int,
    params: Params,
    scalars: StepScalars,
    shards: Shard,
) -> tuple[Int[Array, "shards batch hyp time"], tuple[Array, Array]]:
    """Each example's samples, then its greedy output if asked for.

    Also the longest sample and the most sampled tokens in any shard, from which the update's shape is chosen.
    """

    def decode(shard: Shard) -> Array:
        uniforms = uniform(row_seeds(scalars.seed, purpose, scalars.step, shard.rows), "samples", (length, samples, 2))
        step, state = begin(generator, scalars.base | params, shard.batch, samples + with_greedy, length)
        return policy_samples(step, state, jnp.asarray(shard.batch.real), generator.special, uniforms).tokens

    tokens = devices.for_each_shard(decode, shards)
    lengths = sampled_positions(tokens[:, :, :samples], shards.batch.real, generator.special.end).sum(-1)
    return tokens, (devices.largest(lengths), devices.largest(lengths.sum((1, 2))))


def sampled_positions(
    samples: Int[Array, "*rows samples time"], real: Bool[ArrayLike, " *rows"], end: int
) -> Bool[Array, "*rows samples time"]:
    """Every token that was drawn: the end token is one of them, and what follows it is not."""
    ends = samples == end
    return (jnp.cumsum(ends, axis=-1) - ends == 0) & jnp.asarray(real)[..., None, None]


def discriminator_step(
    discriminator: Discriminator, settings: PhaseConfig, state: TrainState, learning_rate: ArrayLike, shards: Shard
) -> tuple[TrainState, Metrics]:
    """One update of the discriminator, which learns to tell references from samples."""
    examples = devices.total(shards.batch.real)

    def loss(params: Params, shard: Shard) -> tuple[Array, Metrics]:
        terms = discriminator_terms(discriminator, params, shard)
        return share_of_loss(terms, dict.fromkeys(terms, examples))

    shard_gradients = partial(jax.grad(loss, has_aux=True), state.weights["discriminator"])
    gradients, metrics = devices.sum_over_shards(shard_gradients, shards)
    return state.apply_gradients("discriminator", gradients, build_optimizer(settings, learning_rate)), metrics


def discriminator_terms(discriminator: Discriminator, params: Params, shard: Shard) -> dict[str, TermSums]:
    assert shard.pairs
    terms = discriminator_objective(discriminator.logits(params, *shard.pairs), jnp.asarray(shard.batch.real))
    return {name: TermSums.of(term) for name, term in terms.items()}


def discriminator_logits(
    discriminator: Discriminator, params: Params, _: None, pairs: WordPairs
) -> tuple[Float[Array, "shards batch hyp"], None]:
    """For the adversarial reward."""
    return devices.for_each_shard(lambda each: discriminator.logits(params, *each), pairs), None
