"""The host's side of each phase: which weights it trains, and how it feeds one step."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import replace
from functools import cache, partial
from typing import Any, ClassVar, NamedTuple, Self, cast

import jax
import numpy as np
from jaxtyping import Int

from jaxsumm.config import PHASES, Config
from jaxsumm.data.batch_schedule import BatchSchedule
from jaxsumm.data.batches import Examples
from jaxsumm.data.ladder import Shape, ladder_for_samples, lowest_rung
from jaxsumm.data.store import Store
from jaxsumm.data.tokenized import TokenizedExamples
from jaxsumm.generators import build_generator, build_tokenizer, count_parameters, param_shapes
from jaxsumm.interfaces import Generator
from jaxsumm.model.discriminator import build_discriminator
from jaxsumm.objectives.likelihood import Likelihood
from jaxsumm.objectives.policy import PolicyObjective
from jaxsumm.rewards import Reward
from jaxsumm.text.vocabulary import Vocabulary
from jaxsumm.training import cluster, devices, memory, schedules
from jaxsumm.training.devices import Metrics
from jaxsumm.training.rewarding import Rollout, with_width
from jaxsumm.training.seeds import Seeds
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
    """`watch(cause)` surrounds the host's own work, and `generator` replaces the settings' own: both for timing.

    With `seeds`, its steps train those side by side. `start` is always for the settings' seed alone.
    """

    name: ClassVar[str]

    def __init__(
        self,
        config: Config,
        examples: Examples | TokenizedExamples,
        generator: Generator | None = None,
        watch: Callable[[str], AbstractContextManager[Any]] = nullcontext,
        seeds: Sequence[int] = (),
    ) -> None:
        self.config, self._watch, self.seeds = config, watch, Seeds(seeds or [config.seed])
        self.examples = tokenized(config, examples) if isinstance(examples, Examples) else examples
        self.generator = generator or build_generator(config, self.examples.words.vocabulary)
        self.discriminator = build_discriminator(config, self.examples.words.vocabulary)
        # A step that samples gains less from a tight source width, and takes longer to compile.
        samples = self.name != "ml"
        buckets = math.ceil(config.length_buckets / 2) if samples else config.length_buckets
        seed, shards = self._order(config.seed), devices.shard_count(config.micro_batches)
        self.batches = BatchSchedule(*self.examples.lengths, config.batch_size, buckets, seed, shards, samples)
        self.schedules = [self.batches.with_seed(self._order(seed)) for seed in self.seeds.numbers]
        self.total_steps = schedules.total_steps(config, self.name, self.batches.steps_per_epoch)
        self.discriminator_update = DiscriminatorUpdate(config.discriminator, self.discriminator)
        self._sampler = cache(self._compile_sampler)
        self.update = devices.parallel_update(self.seeds.mapped(self._update))

    def with_seed(self, seed: int) -> Self:
        """A phase of one seed, for another. The two share their compiled programs."""
        other = copy(self)
        other.config, other.seeds = replace(self.config, seed=seed), Seeds([seed])
        other.batches = self.batches.with_seed(self._order(seed))
        other.schedules = [other.batches]
        return other

    def parallel_read(self, step: Callable[..., Any]) -> Callable[..., Any]:
        return devices.parallel_read(self.seeds.mapped(step))

    def start(self, weights: Weights) -> TrainState:
        """This phase's weights, from the generator's and any discriminator's before it, with fresh optimisers."""
        raise NotImplementedError

    def step(self, state: TrainState, step: int) -> tuple[TrainState, Metrics]:
        """Dispatch one step. It may still be running on return, while the host prepares the next."""
        raise NotImplementedError

    def check(self) -> None:
        """Refuse, before any phase is trained, what would stop this one."""
        if self.guessed_bytes() > (available := memory.device_bytes()):
            held = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(self._state_shapes()))
            remedy = memory.FOR_WEIGHTS if 2 * held > available else self._memory_remedy
            memory.require_room(held if held > available else self.peak_bytes(), f"a step of {self.name}", remedy)

    def guessed_bytes(self) -> float:
        """Of one seed's widest step. It errs on the high side, to save compiling where memory is plenty."""
        (shape, hypotheses), generator = self._widest, self.generator
        features = self.batches.shard_rows * generator.feature_size * generator.members
        parameters = count_parameters(param_shapes(generator))
        return memory.step_bytes(features, shape.source, hypotheses * shape.target) + memory.state_bytes(parameters)

    def peak_bytes(self) -> int:
        """What the compiler says that one seed's widest update needs on a device."""
        return memory.needed_by(self._lowered_update().compile())

    def load(self, step: int) -> tuple[Indices, Shape, Shard]:
        """This process's examples, and their shards."""
        with self._watch("load"):
            each, shapes = zip(*(batches.batch(step) for batches in self.schedules), strict=True)
            own, shards = load_shards(self.config, self.examples, self.seeds.batch(each), max(shapes))
        return own, max(shapes), shards

    def schedule(self, step: int) -> dict[str, float]:
        return {"learning_rate": schedules.learning_rate(self.config.phase(self.name), step, self.total_steps)}

    def scalars(self, step: int) -> StepScalars:
        schedule = self.schedule(step)
        rate, alpha = np.float32(schedule["learning_rate"]), np.float32(schedule.get("alpha", 0))
        return StepScalars(self.seeds.scalar, np.int32(step), rate, alpha)

    def sample(
        self, weights: Weights, step: int, shards: Shard, purpose: str, count: int = 1, greedy: bool = False
    ) -> tuple[Int[np.ndarray, "*shards rows hyp time"], tuple[np.ndarray, np.ndarray]]:
        """Wait for `updates.rollout`."""
        return jax.device_get(self._sampler(purpose, count, greedy)(weights["generator"], self.scalars(step), shards))

    def _update(self, state: TrainState, scalars: StepScalars, shards: Shard, capacity: int) -> Any:
        raise NotImplementedError

    def _compile_sampler(self, purpose: str, count: int, greedy: bool) -> Callable[..., Any]:
        length = self.config.decode.max_length + 1
        return self.parallel_read(partial(rollout, self.generator, purpose, count, greedy, length))

    def _order(self, seed: int) -> tuple[int, int]:
        return seed, PHASES.index(self.name)

    @property
    def _widest(self) -> tuple[Shape, int]:
        """The largest update's shape, and its hypotheses for each example."""
        return self.batches.shapes[-1], 1

    @property
    def _memory_remedy(self) -> str:
        return f"Raise micro_batches ({self.config.micro_batches}), or lower batch_size ({self.config.batch_size:,})"

    def _state_shapes(self) -> TrainState:
        return jax.eval_shape(self.start, {"generator": param_shapes(self.generator)})

    def _lowered_update(self) -> Any:
        state, shape, judged = self._state_shapes(), self._widest[0], None
        shards = load_shards(self.config, self.examples, self.batches.batch(1)[0], shape)[1]
        if "discriminator" in state.moments:
            headlines: Any = np.zeros((*shards.rows.shape, 2, self.config.decode.max_length + 1), np.int32)
            judged = WordPairs(cast(Any, shards.batch.source), headlines)
        own = jax.tree.map(lambda array: array[0], self._with_outputs(shards, judged))
        update = partial(self._update, capacity=shape.tokens)
        return devices.lower_alone(update, state, self.scalars(1), own, donate=True)

    def _with_outputs(self, shards: Shard, judged: WordPairs | None) -> Shard:
        """With blanks for what a rollout would add."""
        return shards._replace(judged=judged)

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
        self._logits = self.parallel_read(self.discriminator_update.logits)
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
        shape = self._update_shape(shape, *(int(size.max()) for size in sizes))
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
        super().check()
        if self.objective.is_outside:
            self._lowered_update()

    @property
    def _widest(self) -> tuple[Shape, int]:
        """One long sample brings it about."""
        return self.update_shapes[-1], self.objective.needs.samples + self.objective.needs.reference

    @property
    def _memory_remedy(self) -> str:
        config = self.config
        return (
            f"Lower rl.samples ({self.objective.needs.samples}) or decode.max_length ({config.decode.max_length:,}), "
            f"or raise micro_batches ({config.micro_batches})"
        )

    def _with_outputs(self, shards: Shard, judged: WordPairs | None) -> Shard:
        needs = self.objective.needs
        tokens = np.zeros((*shards.rows.shape, needs.samples + needs.greedy, 1), np.int32)
        return self._rewarded(shards, tokens, {"reward": np.float32(tokens[..., 0])}, judged, self._widest[0])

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


def tokenized_splits(config: Config, store: Store, vocabulary: Vocabulary) -> tuple[TokenizedExamples, ...]:
    """For training and for validation, with one tokenizer. All the phases of a run share them."""
    examples = tokenized(config, store.examples("train", vocabulary))
    return examples, TokenizedExamples.of(store.examples("valid", vocabulary), examples.tokenizer)


def load_shards(
    config: Config, examples: TokenizedExamples, indices: Int[np.ndarray, "*seeds rows"], shape: Shape
) -> tuple[Indices, Shard]:
    """This process's share of a global batch: its examples, and arrays with the axes "devices *seeds micro rows"."""
    *seeds, count = indices.shape
    local = devices.local_rows(count // devices.shard_count(config.micro_batches), config.micro_batches)
    rows: Any = np.moveaxis(np.broadcast_to(local, (*seeds, *local.shape)), -3, 0)
    own = np.moveaxis(indices[..., local], -3, 0).ravel()
    batch = examples.batch(own, shape.source, shape.target)
    return own, Shard(jax.tree.map(lambda array: array.reshape(*rows.shape, -1), batch), rows)
