"""The host's side of each phase: which weights it trains, and how it feeds one step."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from jaxsumm.config import PHASES, Config
from jaxsumm.data.batch_schedule import BatchSchedule
from jaxsumm.data.batches import Examples
from jaxsumm.data.ladder import Shape, ladder_for_samples, lowest_rung
from jaxsumm.data.tokenized import TokenizedExamples
from jaxsumm.generators import build_generator, build_tokenizer
from jaxsumm.interfaces import Generator
from jaxsumm.model.discriminator import build_discriminator
from jaxsumm.objectives.likelihood import Likelihood
from jaxsumm.objectives.policy import PolicyObjective
from jaxsumm.rewards import Reward
from jaxsumm.training import cluster, devices, memory, schedules
from jaxsumm.training.devices import Metrics
from jaxsumm.training.rewarding import Rollout, with_width
from jaxsumm.training.state import OBJECTIVE_WEIGHTS, START_WEIGHTS, TrainState, Weights
from jaxsumm.training.updates import DiscriminatorUpdate, GeneratorUpdate, Shard, StepScalars, WordPairs, rollout

Indices = Int[np.ndarray, " rows"]


class Drawn(NamedTuple):
    """A policy step's examples and samples, before the update."""

    indices: Indices
    loaded: Shard
    rewarded: Shard
    capacity: int


class Phase:
    """`watch(cause)` surrounds the host's own work, and `generator` replaces the settings' own: both for `bench`."""

    name: ClassVar[str]

    def __init__(
        self,
        config: Config,
        examples: Examples | TokenizedExamples,
        generator: Generator | None = None,
        watch: Callable[[str], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        self.config, self._watch = config, watch
        self.examples = tokenized(config, examples) if isinstance(examples, Examples) else examples
        self.generator = generator or build_generator(config, self.examples.words.vocabulary)
        self.discriminator = build_discriminator(config, self.examples.words.vocabulary)
        # A step that samples gains less from a tight source width, and takes longer to compile.
        samples = self.name != "ml"
        buckets = math.ceil(config.length_buckets / 2) if samples else config.length_buckets
        seed, shards = (config.seed, PHASES.index(self.name)), devices.shard_count(config.micro_batches)
        self.batches = BatchSchedule(*self.examples.lengths, config.batch_size, buckets, seed, shards, samples)
        self.total_steps = schedules.total_steps(config, self.name, self.batches.steps_per_epoch)
        self.discriminator_update = DiscriminatorUpdate(config.discriminator, self.discriminator)
        self._sampler = cache(self._compile_sampler)
        self.update = devices.parallel_update(self._update)

    def start(self, weights: Weights) -> TrainState:
        """This phase's weights, from the generator's and any discriminator's before it, with fresh optimisers."""
        raise NotImplementedError

    def step(self, state: TrainState, step: int) -> tuple[TrainState, Metrics]:
        """Dispatch one step. It may still be running on return, while the host prepares the next."""
        raise NotImplementedError

    def check(self) -> None:
        """Refuse, before any phase is trained, what would stop this one."""

    def load(self, step: int) -> tuple[Indices, Shape, Shard]:
        """This process's examples, and their shards."""
        with self._watch("load"):
            indices, shape = self.batches.batch(step)
            own, shards = load_shards(self.config, self.examples, indices, shape)
        return own, shape, shards

    def schedule(self, step: int) -> dict[str, float]:
        return {"learning_rate": schedules.learning_rate(self.config.phase(self.name), step, self.total_steps)}

    def scalars(self, step: int) -> StepScalars:
        schedule = self.schedule(step)
        rate, alpha = np.float32(schedule["learning_rate"]), np.float32(schedule.get("alpha", 0))
        return StepScalars(np.uint32(self.config.seed), np.int32(step), rate, alpha)

    def sample(
        self, weights: Weights, step: int, shards: Shard, purpose: str, count: int = 1, greedy: bool = False
    ) -> tuple[Int[np.ndarray, "devices micro rows hyp time"], tuple[int, int]]:
        """Wait for `updates.rollout`."""
        return jax.device_get(self._sampler(purpose, count, greedy)(weights["generator"], self.scalars(step), shards))

    def _update(self, state: TrainState, scalars: StepScalars, shards: Shard, capacity: int) -> Any:
        raise NotImplementedError

    def _compile_sampler(self, purpose: str, count: int, greedy: bool) -> Callable[..., Any]:
        length = self.config.decode.max_length + 1
        return devices.parallel_read(partial(rollout, self.generator, purpose, count, greedy, length))

    def _trained_generator(self, weights: Weights) -> Weights:
        frozen = self.generator.frozen
        return {"generator": {name: part for name, part in weights["generator"].items() if name not in frozen}}

    def _new_discriminator(self) -> Any:
        return jax.jit(self.discriminator.initial_params)(np.uint32(self.config.seed))


class LikelihoodPhase(Phase):
    name = "ml"

    def start(self, weights: Weights) -> TrainState:
        return TrainState.fresh({"generator": weights["generator"]}, self._trained_generator(weights))

    def step(self, state: TrainState, step: int) -> tuple[TrainState, Metrics]:
        _, shape, shards = self.load(step)
        return self.update(state, self.scalars(step), shards, shape.tokens)

    def _update(self, state: TrainState, scalars: StepScalars, shards: Shard, capacity: int) -> Any:
        objective = Likelihood(self.config.ml.label_smoothing)
        return GeneratorUpdate(self.config, self.name, self.generator, objective)(state, scalars, shards, capacity)


class DiscriminatorPhase(Phase):
    name = "discriminator"

    def start(self, weights: Weights) -> TrainState:
        trained = {"discriminator": self._new_discriminator()}
        return TrainState.fresh({"generator": weights["generator"]} | trained, trained)

    def step(self, state: TrainState, step: int) -> tuple[TrainState, Metrics]:
        indices, _, shards = self.load(step)
        sampled = Rollout(self.examples, indices, shards.batch, self.sample(state.weights, step, shards, self.name)[0])
        return self.update(state, self.scalars(step), shards._replace(judged=sampled.with_reference()), 0)

    def _update(self, state: TrainState, scalars: StepScalars, shards: Shard, capacity: int) -> Any:
        return self.discriminator_update(state, scalars.learning_rate, shards)


class PolicyPhase(Phase):
    """Two compiled functions, with the host's rewards between them."""

    name = "rl"

    def __init__(self, config: Config, *arguments: Any, **options: Any) -> None:
        super().__init__(config, *arguments, **options)
        self.objective, self.reward = PolicyObjective(config.rl), Reward(config.rl)
        self._logits = devices.parallel_read(self.discriminator_update.logits)
        needs, length = self.objective.needs, config.decode.max_length + 1
        rows = self.batches.shard_rows
        self.update_shapes = ladder_for_samples(self.batches.shapes, rows, needs.samples, needs.reference, length)

    def start(self, weights: Weights) -> TrainState:
        trained, read = self._trained_generator(weights), {"generator": weights["generator"]}
        if own := self.objective.init(self.generator.feature_size):
            trained[OBJECTIVE_WEIGHTS] = own
        # For KL, which is always logged. A copy, since a step reuses the memory of what it is given.
        read[START_WEIGHTS] = jax.tree.map(lambda weight: weight.copy(), weights["generator"])
        if self.config.adversarial:
            judge = weights.get("discriminator") or self._new_discriminator()
            (read if self.config.discriminator.frozen else trained)["discriminator"] = judge
        return TrainState.fresh(trained | read, trained)

    def schedule(self, step: int) -> dict[str, float]:
        return super().schedule(step) | {"alpha": schedules.alpha(self.config.rl, step * self.config.batch_size)}

    def step(
        self, state: TrainState, step: int, inspect: Callable[[Drawn], None] = lambda _: None
    ) -> tuple[TrainState, Metrics]:
        (indices, shape, shards), needs = self.load(step), self.objective.needs
        tokens, sizes = self.sample(state.weights, step, shards, self.name, needs.samples, needs.greedy)
        sampled, rewards = self.rewarded_rollout(state.weights, indices, shards, tokens)
        shape = self._update_shape(shape, *map(int, sizes))
        judged = sampled.with_reference() if "discriminator" in state.moments else None
        rewarded = self._rewarded(shards, tokens, rewards, judged, shape)
        inspect(Drawn(indices, shards, rewarded, shape.tokens))
        return self.update(state, self.scalars(step), rewarded, shape.tokens)

    def rewarded_rollout(
        self, weights: Weights, indices: Indices, shards: Shard, tokens: np.ndarray
    ) -> tuple[Rollout, dict[str, np.ndarray]]:
        sampled, logits = Rollout(self.examples, indices, shards.batch, tokens), None
        if self.config.adversarial:
            logits = np.asarray(self._logits(weights["discriminator"], None, sampled.word_pairs)[0])
        with self._watch("rewards"):
            return sampled, self._rewards(sampled, logits)

    def check(self) -> None:
        """Try a user's objective, and the memory of the widest update, which one long sample brings about."""
        config, needs, shape = self.config, self.objective.needs, self.update_shapes[-1]
        positions = self.batches.shard_rows * (needs.samples + needs.reference) * shape.target
        is_large = memory.might_not_fit(positions * self.generator.feature_size * self.generator.members)
        if not (is_large or self.objective.is_outside):
            return
        shards = self.load(1)[2]
        tokens = np.zeros((*shards.rows.shape, needs.samples + needs.greedy, 1), np.int32)
        shards = self._rewarded(shards, tokens, {"reward": np.float32(tokens[..., 0])}, None, shape)
        state = jax.eval_shape(lambda: self.start({"generator": self.generator.init(0)}))
        remedy = (
            f"Lower rl.samples ({needs.samples}) or decode.max_length ({config.decode.max_length:,}), "
            f"or raise micro_batches ({config.micro_batches})"
        )
        lowered = self.update.lower(state, self.scalars(1), shards, shape.tokens)
        if is_large:
            memory.require_room(lowered, "an rl step", remedy)

    def _update(self, state: TrainState, scalars: StepScalars, shards: Shard, capacity: int) -> Any:
        update = GeneratorUpdate(self.config, self.name, self.generator, self.objective)
        state, metrics = update(state, scalars, shards, capacity)
        if shards.judged:
            state, judged = self.discriminator_update(state, self.config.discriminator.learning_rate, shards)
            metrics |= {f"discriminator_{name}": value for name, value in judged.items()}
        return state, metrics

    def _rewards(self, sampled: Rollout, logits: np.ndarray | None) -> dict[str, np.ndarray]:
        if not self.reward.has_outside_code:
            return sampled.rewards(self.reward, logits)
        # A user's reward may fail, or name other parts, in one process alone. All must go on to the same update.
        with cluster.together():
            rewards = sampled.rewards(self.reward, logits)
        zeros = np.zeros_like(rewards["reward"])
        return {name: rewards.get(name, zeros) for names in cluster.gather(list(rewards)) for name in names}

    def _rewarded(self, shards: Shard, tokens: np.ndarray, rewards: Any, judged: Any, shape: Shape) -> Shard:
        """What the update reads, padded to `shape`."""
        like_source, like_target = (partial(with_width, width=width) for width in (shape.source, shape.target))
        batch = jax.tree.map(like_source, shards.batch)._replace(target=like_target(shards.batch.target))
        samples: Any = like_target(tokens[..., : self.objective.needs.samples, :])
        pairs: Any = judged and (like_source(judged.articles), like_target(judged.headlines))
        return Shard(batch, shards.rows, samples, rewards, pairs and WordPairs(*pairs))

    def _update_shape(self, batch: Shape, longest: int, sampled_tokens: int) -> Shape:
        """Its target is the width of the update's scan, and its tokens are those projected onto the vocabulary."""
        tokens = sampled_tokens + self.objective.needs.reference * batch.tokens
        return lowest_rung(self.update_shapes, Shape(batch.source, max(batch.target, longest), tokens))


PHASE_TYPES: dict[str, type[Phase]] = {
    phase.name: phase for phase in (LikelihoodPhase, DiscriminatorPhase, PolicyPhase)
}


def tokenized(config: Config, examples: Examples) -> TokenizedExamples:
    return TokenizedExamples.of(examples, build_tokenizer(config, examples.vocabulary))


def load_shards(config: Config, examples: TokenizedExamples, indices: Indices, shape: Shape) -> tuple[Indices, Shard]:
    """This process's share of a global batch: its examples, and host arrays with the axes "devices micro rows"."""
    rows: Any = devices.local_rows(len(indices) // devices.shard_count(config.micro_batches), config.micro_batches)
    own = indices[rows.ravel()]
    batch = examples.batch(own, shape.source, shape.target)
    return own, Shard(jax.tree.map(lambda array: array.reshape(*rows.shape, -1), batch), rows)
