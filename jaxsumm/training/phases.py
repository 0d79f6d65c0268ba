"""The host's side of each phase: which weights it trains, and how it feeds one step."""

import math
from functools import cached_property
from typing import Any, ClassVar

import jax
import numpy as np
from jaxtyping import Int

from jaxsumm.config import PHASES, Config
from jaxsumm.data.batch_schedule import FILLER, BatchSchedule, Shape, round_up
from jaxsumm.data.batches import Examples
from jaxsumm.model.discriminator import build_discriminator
from jaxsumm.model.generator import build_generator
from jaxsumm.rewards import Reward, RewardBatch
from jaxsumm.text.render import render, words_of
from jaxsumm.text.vocabulary import word_of
from jaxsumm.training import devices, schedules
from jaxsumm.training.devices import Metrics
from jaxsumm.training.state import TrainState
from jaxsumm.training.steps import Moment, Rewarded, Shard, Steps, Weights

# Sampled lengths are known only after the rollout. These few multiples of a bucket's size keep compiling rare.
_SAMPLE_WIDTHS = (1.35,)
_SAMPLE_TOKENS = (1.12, 1.75)


class Phase:
    name: ClassVar[str]

    def __init__(self, config: Config, examples: Examples) -> None:
        self.config, self.examples = config, examples
        vocabulary = examples.vocabulary
        self.steps = Steps(config, build_generator(config, vocabulary), build_discriminator(config, vocabulary))
        # A step that samples gains less from a tight source width, and takes longer to compile.
        buckets = config.length_buckets if self.name == "ml" else math.ceil(config.length_buckets / 2)
        seed, shards = (config.seed, PHASES.index(self.name)), devices.shard_count(config.micro_batches)
        self.plan = BatchSchedule(
            examples.source_lengths, examples.target_lengths, config.batch_size, buckets, seed, shards
        )
        self.total_steps = schedules.total_steps(config, self.name, self.plan.steps_per_epoch)

    def start(self, weights: Weights) -> TrainState:
        """This phase's weights, from those before it or new, with fresh optimisers."""
        raise NotImplementedError

    def step(self, state: TrainState, step: int) -> tuple[TrainState, Metrics]:
        """Dispatch one step. It may still be running on return, while the host prepares the next."""
        _, shape, shards = self.load(step)
        return self.update(state, self.moment(step), shards, shape.tokens)

    def load(self, step: int) -> tuple[Int[np.ndarray, " rows"], Shape, Any]:
        indices, shape = self.plan.batch(step)
        return indices, shape, load_shards(self.config, self.examples, indices, shape)

    @cached_property
    def update(self) -> Any:
        raise NotImplementedError

    def schedule(self, step: int) -> dict[str, float]:
        return {"learning_rate": schedules.learning_rate(self.config.phase(self.name), step, self.total_steps)}

    def moment(self, step: int) -> Moment:
        schedule = self.schedule(step)
        rate, alpha = np.float32(schedule["learning_rate"]), np.float32(schedule.get("alpha", 0))
        return Moment(np.uint32(self.config.seed), np.int32(step), rate, alpha)

    def _generator(self, weights: Weights) -> Weights:
        return {"generator": weights.get("generator") or self._new(self.steps.generator)}

    def _new(self, model: Any) -> Any:
        return jax.jit(model.initial_params)(np.uint32(self.config.seed))


class LikelihoodPhase(Phase):
    name = "ml"

    def start(self, weights: Weights) -> TrainState:
        return TrainState.fresh(self._generator(weights), trained=("generator",))

    @cached_property
    def update(self) -> Any:
        return devices.parallel_update(self.steps.likelihood_update)


class DiscriminatorPhase(Phase):
    name = "discriminator"

    def start(self, weights: Weights) -> TrainState:
        weights = self._generator(weights) | {"discriminator": self._new(self.steps.discriminator)}
        return TrainState.fresh(weights, trained=("discriminator",))

    @cached_property
    def update(self) -> Any:
        return devices.parallel_update(self.steps.discriminator_update)


class PolicyPhase(Phase):
    """Two compiled functions, with the host's rewards between them."""

    name = "rl"

    def __init__(self, config: Config, examples: Examples) -> None:
        super().__init__(config, examples)
        self.reward = Reward(config.rl)

    @cached_property
    def rollout(self) -> Any:
        return devices.parallel_read(self.steps.rollout)

    def start(self, weights: Weights) -> TrainState:
        own, trained = self._generator(weights), ["generator"]
        if self.config.rl.baseline == "learned":
            width = self.config.model.output_size
            own["baseline"] = {"kernel": np.zeros(width, np.float32), "bias": np.zeros((), np.float32)}
            trained.append("baseline")
        if self.config.adversarial:
            own["discriminator"] = weights.get("discriminator") or self._new(self.steps.discriminator)
            if not self.config.discriminator.frozen:
                trained.append("discriminator")
        return TrainState.fresh(own, tuple(trained))

    @cached_property
    def update(self) -> Any:
        return devices.parallel_update(self.steps.policy_update)

    def schedule(self, step: int) -> dict[str, float]:
        return super().schedule(step) | {"alpha": schedules.alpha(self.config.rl, step * self.config.batch_size)}

    def step(self, state: TrainState, step: int) -> tuple[TrainState, Metrics]:
        moment, (indices, shape, shards) = self.moment(step), self.load(step)
        rollout, (longest, sampled_tokens) = jax.device_get(self.rollout(state.weights, moment, shards))
        rewards = self.rewards(indices[shards.rows.ravel()], shards.batch.target, *rollout)
        width, capacity = self._update_shape(shape, int(longest), int(sampled_tokens))
        shards = shards._replace(batch=shards.batch._replace(target=_with_width(shards.batch.target, width)))
        samples = _with_width(rollout.tokens[..., : self.config.rl.sample_count, :], width)
        return self.update(state, moment, Rewarded(shards, samples, rewards), capacity)  # type: ignore[arg-type]

    def rewards(
        self, indices: Int[np.ndarray, " local"], targets: np.ndarray, tokens: np.ndarray, logits: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        """Score all of this process's outputs at once."""
        outputs = tokens.reshape(len(indices), *tokens.shape[-2:])
        logits = None if logits is None else logits.reshape(outputs.shape[:2])
        references, real = targets.reshape(len(indices), -1), indices != FILLER
        batch = RewardBatch.from_ids(
            outputs[real].reshape(-1, outputs.shape[-1]),
            references[real].repeat(outputs.shape[1], axis=0),
            lambda: self._as_text(indices[real], outputs[real]),
            None if logits is None else logits[real].ravel(),
        )
        filled = {}
        for name, values in self.reward(batch).items():
            filled[name] = np.zeros(tokens.shape[:-1], np.float32)
            filled[name].reshape(outputs.shape[:2])[real] = values.reshape(-1, outputs.shape[1])
        return filled

    def _as_text(self, indices: Int[np.ndarray, " real"], outputs: Int[np.ndarray, "real hyp time"]) -> list[Any]:
        examples, texts = self.examples, RewardBatch([], [], [], [], [], [])
        for index, hypotheses in zip(indices.tolist(), outputs, strict=True):
            source = examples.source(index)
            for ids in hypotheses:
                texts.sources.append(examples.source_text(index))
                texts.outputs.append(render(ids, source, examples.vocabulary))
                texts.references.append(examples.references(index)[0])
                texts.source_tokens.append([word_of(form) for form in source.forms])
                texts.output_tokens.append(words_of(ids, source, examples.vocabulary))
                texts.reference_tokens.append([word_of(form) for form in examples.target_forms(index)])
        return list(vars(texts).values())[:6]

    def _update_shape(self, shape: Shape, longest: int, sampled_tokens: int) -> tuple[int, int]:
        """The width of the update's scan, and how many positions it projects onto the vocabulary."""
        count, mixes = self.config.rl.sample_count, self.config.rl.mixes_likelihood
        widest = max(self.config.decode.max_length + 1, shape.target)
        width = _first_that_fits(longest, [math.ceil(ratio * shape.target) for ratio in _SAMPLE_WIDTHS], widest)
        sizes = [round_up(ratio * count * shape.tokens, 8) for ratio in _SAMPLE_TOKENS]
        for_samples = _first_that_fits(sampled_tokens, sizes, self.plan.shard_rows * count * width)
        return width, for_samples + mixes * shape.tokens


PHASE_TYPES: dict[str, type[Phase]] = {
    phase.name: phase for phase in (LikelihoodPhase, DiscriminatorPhase, PolicyPhase)
}


def load_shards(config: Config, examples: Examples, indices: Int[np.ndarray, " rows"], shape: Shape) -> Any:
    """This process's share of a global batch, as a `Shard` of host arrays with the axes "devices micro rows"."""
    rows: Any = devices.local_rows(len(indices) // devices.shard_count(config.micro_batches), config.micro_batches)
    batch = examples.batch(indices[rows.ravel()], shape.source, shape.target)
    return Shard(jax.tree.map(lambda array: array.reshape(*rows.shape, -1), batch), rows)


def _first_that_fits(needed: int, sizes: list[int], largest: int) -> int:
    return next((size for size in sizes if needed <= size < largest), largest)


def _with_width(ids: Int[np.ndarray, "*rows time"], width: int) -> Int[np.ndarray, "*rows width"]:
    return np.pad(ids[..., :width], [(0, 0)] * (ids.ndim - 1) + [(0, max(width - ids.shape[-1], 0))])
