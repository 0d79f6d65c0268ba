"""How each phase makes one step: `prepare_step` gathers what the update reads, and `update` runs it on the devices."""

import math
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from jaxsumm.config import PHASES, Config
from jaxsumm.data.batches import Examples, TokenizedExamples
from jaxsumm.data.bucketing import BatchSchedule, Shape, shapes_for_samples, smallest_shape
from jaxsumm.data.store import Store
from jaxsumm.generators import build_generator, build_tokenizer, split_shapes
from jaxsumm.interfaces import Generator, Params
from jaxsumm.model.discriminator import build_discriminator
from jaxsumm.objectives.likelihood import Likelihood
from jaxsumm.objectives.policy import PolicyObjective
from jaxsumm.rewards import Reward
from jaxsumm.text.vocabulary import Vocabulary
from jaxsumm.training import cluster, devices, length_control, schedules, steps
from jaxsumm.training.devices import Metrics
from jaxsumm.training.optimizers import OBJECTIVE_PARAMS, START_WEIGHTS, TrainState, Weights
from jaxsumm.training.outputs import Outputs, with_width
from jaxsumm.training.steps import Shard, StepScalars, Task, WordPairs

LENGTH_CONTROLLER = "length_controller"  # Its name among the weights, which checkpoints store.


class StepBatch(NamedTuple):
    """This process's share of a global batch."""

    indices: Int[np.ndarray, " rows"]  # Of its examples in the corpus.
    shape: Shape  # The bucket that it is padded to. Each shape is compiled once.
    shards: Shard  # Its arrays have the axes "devices micro_batches rows".


class Phase:
    """The steps of a phase are numbered from 1. A step's batch and draws depend only on the seed and that number."""

    name: ClassVar[str]

    def __init__(
        self, config: Config, examples: Examples | TokenizedExamples, generator: Generator | None = None
    ) -> None:
        self.config = config
        self.examples = tokenized(config, examples) if isinstance(examples, Examples) else examples
        self.generator = generator or build_generator(config, self.examples.words.vocabulary)
        self.discriminator = build_discriminator(config, self.examples.words.vocabulary)
        # A step that samples gains less from a tight source width, and takes longer to compile.
        draws_samples = self.name != "ml"
        buckets = math.ceil(config.length_buckets / 2) if draws_samples else config.length_buckets
        order, shards = (config.seed, PHASES.index(self.name)), devices.shard_count(config.micro_batches)
        self.batches = BatchSchedule(*self.examples.lengths, config.batch_size, buckets, order, shards, draws_samples)
        self.total_steps = schedules.total_steps(config, self.name, self.batches.steps_per_epoch)
        self.validate_every = schedules.steps_between_validations(config, self.name, self.batches.steps_per_epoch)
        self._compiled_update = self.compile_update(self.device_step)
        self._sampler = cache(self._compile_sampler)

    @cached_property
    def base(self) -> Params:
        """The frozen weights under any adapters, which all phases and seeds share. Until they are set, their shapes."""
        return split_shapes(self.generator)[0] if self.config.model.lora_rank else {}

    def initial_state(self, weights: Weights) -> TrainState:
        """From the weights that the last phase ended with, and with fresh optimisers."""
        raise NotImplementedError

    def prepare_step(self, state: TrainState, step: int) -> StepBatch:
        """All that comes before the update: the examples and, if the phase samples, their samples and rewards."""
        raise NotImplementedError

    def device_step(self, state: TrainState, scalars: StepScalars, shards: Shard, max_tokens: int) -> Any:
        """The update as one device sees it. It gives the next state and the metrics."""
        raise NotImplementedError

    def update(self, state: TrainState, step: int, batch: StepBatch) -> tuple[TrainState, Metrics]:
        """It reuses the memory of `state`. The devices may still be working when it returns."""
        return self._compiled_update(state, self.scalars(step), batch.shards, batch.shape.tokens)

    def load(self, step: int) -> StepBatch:
        return load_batch(self.config, self.examples, *self.batches.batch(step))

    def sample(
        self, weights: Weights, step: int, shards: Shard, purpose: str, count: int = 1, greedy: bool = False
    ) -> tuple[Int[np.ndarray, "*shards rows hyp time"], tuple[np.ndarray, np.ndarray]]:
        """Run `steps.sample_step`, and wait for it."""
        return jax.device_get(self._sampler(purpose, count, greedy)(weights["generator"], self.scalars(step), shards))

    def schedule(self, step: int) -> dict[str, float]:
        return {"learning_rate": schedules.learning_rate(self.config.phase(self.name), step, self.total_steps)}

    def scalars(self, step: int) -> StepScalars:
        schedule = self.schedule(step)
        rate, alpha = np.float32(schedule["learning_rate"]), np.float32(schedule.get("alpha", 0))
        return StepScalars(np.uint32(self.config.seed), np.int32(step), rate, alpha, self.base)

    def is_validated(self, step: int) -> bool:
        return step % self.validate_every == 0 or step == self.total_steps

    def is_logged(self, step: int, every: int | None = None) -> bool:
        return step == 1 or step % (every or self.config.log.every) == 0 or self.is_validated(step)

    def compile_update(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return devices.parallel_update(function)

    def compile_forward(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return devices.parallel_forward(function)

    def _compile_sampler(self, purpose: str, count: int, greedy: bool) -> Callable[..., Any]:
        length = self.config.decode.max_length + 1
        return self.compile_forward(partial(steps.sample_step, self.generator, purpose, count, greedy, length))

    def _unfrozen(self, params: Params) -> Params:
        return {name: part for name, part in params.items() if name not in self.generator.frozen}

    def _new_discriminator(self) -> Params:
        return jax.jit(self.discriminator.initial_params)(np.uint32(self.config.seed))


class LikelihoodPhase(Phase):
    """The generator learns the references."""

    name = "ml"

    def initial_state(self, weights: Weights) -> TrainState:
        generator = weights["generator"]
        return TrainState.fresh({"generator": generator}, trained={"generator": self._unfrozen(generator)})

    def prepare_step(self, state: TrainState, step: int) -> StepBatch:
        return self.load(step)

    def device_step(self, state: TrainState, scalars: StepScalars, shards: Shard, max_tokens: int) -> Any:
        task = Task(self.config, self.name, self.generator, Likelihood(self.config.ml.label_smoothing))
        return steps.train_step(task, state, scalars, shards, max_tokens)


class DiscriminatorPhase(Phase):
    """The discriminator learns to tell the references from the generator's samples."""

    name = "discriminator"

    def initial_state(self, weights: Weights) -> TrainState:
        trained = {"discriminator": self._new_discriminator()}
        return TrainState.fresh({"generator": weights["generator"]} | trained, trained)

    def prepare_step(self, state: TrainState, step: int) -> StepBatch:
        indices, shape, shards = self.load(step)
        tokens, _ = self.sample(state.weights, step, shards, self.name)
        pairs = Outputs(self.examples, indices, shards.batch, tokens).with_reference()
        return StepBatch(indices, shape._replace(tokens=0), shards._replace(pairs=pairs))

    def device_step(self, state: TrainState, scalars: StepScalars, shards: Shard, max_tokens: int) -> Any:
        settings = self.config.discriminator
        return steps.discriminator_step(self.discriminator, settings, state, scalars.learning_rate, shards)


class PolicyPhase(Phase):
    """The generator learns from rewards: the devices sample, the host rewards the samples, and the devices update."""

    name = "rl"

    def __init__(
        self, config: Config, examples: Examples | TokenizedExamples, generator: Generator | None = None
    ) -> None:
        super().__init__(config, examples, generator)
        self.objective, self.reward = PolicyObjective(config.rl), Reward(config.rl, config.judge.model)
        self._discriminator_logits = self.compile_forward(partial(steps.discriminator_logits, self.discriminator))
        needs, rows, length = self.objective.needs, self.batches.shard_rows, config.decode.max_length + 1
        self.update_shapes = shapes_for_samples(self.batches.shapes, rows, needs.samples, needs.reference, length)

    def initial_state(self, weights: Weights) -> TrainState:
        generator = weights["generator"]
        trained = {"generator": self._unfrozen(generator)}
        # The KL penalty and the logged KL read the first weights. These are a copy, as an update overwrites its input.
        held = {"generator": generator, START_WEIGHTS: jax.tree.map(lambda weight: weight.copy(), generator)}
        if objective_weights := self.objective.init(self.generator.feature_size):
            trained[OBJECTIVE_PARAMS] = objective_weights
        if self.config.rl.hold_length:
            held[LENGTH_CONTROLLER] = length_control.initial_controller()
        if self.config.adversarial:
            discriminator = weights.get("discriminator") or self._new_discriminator()
            (held if self.config.discriminator.frozen else trained)["discriminator"] = discriminator
        return TrainState.fresh(trained | held, trained)

    def prepare_step(self, state: TrainState, step: int) -> StepBatch:
        indices, shape, shards = self.load(step)
        needs = self.objective.needs

        # The devices sample.
        tokens, sizes = self.sample(state.weights, step, shards, self.name, needs.samples, needs.greedy)
        samples: Any = tokens[..., : needs.samples, :]

        # The host computes the rewards.
        outputs = Outputs(self.examples, indices, shards.batch, tokens)
        shards = shards._replace(samples=samples, rewards=self.rewards(state.weights, outputs))
        if state.trains("discriminator"):
            shards = shards._replace(pairs=outputs.with_reference())

        shape = self._update_shape(shape, *sizes)
        return StepBatch(indices, shape, _padded(shards, shape))

    def rewards(self, weights: Weights, outputs: Outputs) -> dict[str, Any]:
        """The reward of each output, and the reward's named parts."""
        logits = None
        if self.config.adversarial:
            logits = np.asarray(self._discriminator_logits(weights["discriminator"], None, outputs.word_pairs)[0])
        if not self.reward.has_outside_code:
            return outputs.rewards(self.reward, logits)
        # A user's reward may fail, or name other parts, in one process alone. All must go on to the same update.
        with cluster.together():
            rewards = outputs.rewards(self.reward, logits)
        zeros = np.zeros_like(rewards["reward"])
        return {name: rewards.get(name, zeros) for names in cluster.gather(list(rewards)) for name in names}

    def device_step(self, state: TrainState, scalars: StepScalars, shards: Shard, max_tokens: int) -> Any:
        task = Task(self.config, self.name, self.generator, self.objective)
        state, shards, unpriced = self._hold_length(state, shards)
        state, metrics = steps.train_step(task, state, scalars, shards, max_tokens)
        metrics |= unpriced
        if shards.pairs:
            settings = self.config.discriminator
            state, more = steps.discriminator_step(self.discriminator, settings, state, settings.learning_rate, shards)
            metrics |= {f"discriminator_{name}": value for name, value in more.items()}
        return state, metrics

    def schedule(self, step: int) -> dict[str, float]:
        return super().schedule(step) | {"alpha": schedules.alpha(self.config.rl, step * self.config.batch_size)}

    def _hold_length(self, state: TrainState, shards: Shard) -> tuple[TrainState, Shard, Metrics]:
        """The objective sees the rewards less the price of their words. The log shows them as they were."""
        if not self.config.rl.hold_length:
            return state, shards, {}
        assert shards.rewards
        real, needs, controller = shards.batch.real, self.objective.needs, state.weights[LENGTH_CONTROLLER]
        controller, price, rewards = length_control.price_words(controller, shards.rewards, real, needs.samples)
        state = state._replace(weights=state.weights | {LENGTH_CONTROLLER: controller})
        metrics = steps.mean_rewards(shards.rewards, real, needs) | {"word_price": price}
        return state, shards._replace(rewards=rewards), metrics

    def _update_shape(self, loaded: Shape, longest_sample: np.ndarray, sampled_tokens: np.ndarray) -> Shape:
        """The smallest of the update's shapes that holds the samples, and the references if they are scored."""
        tokens = int(sampled_tokens.max()) + (loaded.tokens if self.objective.needs.reference else 0)
        needed = Shape(loaded.source, max(loaded.target, int(longest_sample.max())), tokens)
        return smallest_shape(self.update_shapes, needed)


PHASE_TYPES: dict[str, type[Phase]] = {
    phase.name: phase for phase in (LikelihoodPhase, DiscriminatorPhase, PolicyPhase)
}


def tokenized(config: Config, examples: Examples) -> TokenizedExamples:
    return TokenizedExamples.of(examples, build_tokenizer(config, examples.vocabulary))


def tokenized_splits(config: Config, store: Store, vocabulary: Vocabulary) -> tuple[TokenizedExamples, ...]:
    """For training and for validation, with one tokenizer. All the phases of a run share them."""
    examples = tokenized(config, store.examples("train", vocabulary))
    return examples, TokenizedExamples.of(store.examples("valid", vocabulary), examples.tokenizer)


def load_batch(
    config: Config, examples: TokenizedExamples, indices: Int[np.ndarray, " rows"], shape: Shape
) -> StepBatch:
    """This process's share of the global batch `indices`."""
    rows: Any = devices.local_rows(len(indices) // devices.shard_count(config.micro_batches), config.micro_batches)
    own = indices[rows.ravel()]
    batch = examples.batch(own, shape.source, shape.target)
    return StepBatch(own, shape, Shard(jax.tree.map(lambda array: array.reshape(*rows.shape, -1), batch), rows))


def _padded(shards: Shard, shape: Shape) -> Shard:
    like_source: Any = partial(with_width, width=shape.source)
    like_target: Any = partial(with_width, width=shape.target)
    batch = jax.tree.map(like_source, shards.batch)._replace(target=like_target(shards.batch.target))
    pairs = shards.pairs and WordPairs(like_source(shards.pairs.articles), like_target(shards.pairs.headlines))
    return Shard(batch, shards.rows, like_target(shards.samples), shards.rewards, pairs)
