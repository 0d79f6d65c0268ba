"""Judge a phase's weights on held-out pairs: the generator by free decoding, the discriminator by its accuracy."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import jax
import numpy as np
from jaxtyping import Int

from jaxsumm.data.batch_schedule import FILLER
from jaxsumm.data.ladder import Shape, round_up
from jaxsumm.data.tokenized import TokenizedExamples
from jaxsumm.interfaces import Source
from jaxsumm.scores import load_metric, score
from jaxsumm.summarizer import Summarizer
from jaxsumm.training import cluster, devices, memory
from jaxsumm.training.phases import Phase, PolicyPhase, load_shards
from jaxsumm.training.rewarding import Rollout
from jaxsumm.training.state import Weights

_REWARD = "reward"


class Validation:
    """One fixed sample of the validation split, the same for every seed. `metric` picks the best checkpoint."""

    def __init__(self, phase: Phase, examples: TokenizedExamples) -> None:
        config, settings = phase.config, phase.config.validation
        self._config = replace(config, decode=replace(config.decode, beam_size=1)) if settings.greedy else config
        self._phase, self._examples = phase, examples
        shuffled = np.random.default_rng(config.data.split_seed).permutation(len(examples.words))
        self._indices = np.sort(shuffled[: settings.examples])
        self._totals = devices.parallel_read(phase.discriminator_update.totals)
        self._logits = jax.jit(phase.discriminator.logits)
        self._metrics = []
        if phase.name == "discriminator":
            self.metric = "discriminator_accuracy"
        elif settings.metric == _REWARD:
            self.metric = _REWARD if phase.name == "rl" else "rougeL"  # Likelihood has no reward.
        else:
            self._metrics.append(load_metric(settings.metric, settings.metric_args, "validation.metric"))
            self.metric = self._metrics[0].name

    def __call__(self, weights: Weights) -> dict[str, float]:
        scores = {} if self._phase.name == "discriminator" else self._scores(devices.on_one_device(weights))
        return scores | (self._accuracy(weights) if "discriminator" in weights else {})

    def _scores(self, weights: Weights) -> dict[str, float]:
        """Each process decodes its share. The leader scores the whole, so all come to the same decision."""
        examples, indices, count = self._examples.words, self._indices.tolist(), jax.process_count()
        summarizer, own = Summarizer(self._config, examples.vocabulary, weights["generator"]), self._own_indices
        with cluster.together(), memory.advice(memory.FOR_DECODING):
            sources: list[Source] = list(self._examples.sources(own))
            decoded = summarizer.decode(sources)
            reward = self._total_reward(weights, decoded) if self.metric == _REWARD else 0.0
        shares, rewards = zip(*cluster.gather([summarizer.spell(decoded[:, 0], sources), reward]), strict=True)
        headlines = [shares[place % count][place // count] for place in range(len(indices))]
        references, texts = zip(
            *((examples.references(index), examples.source_text(index)) for index in indices), strict=True
        )
        scoring = partial(score, headlines, references, metrics=self._metrics, sources=texts)
        scores = dict(cluster.from_leader(lambda: list(map(list, scoring().items()))))  # A dict would be sorted.
        return scores | ({_REWARD: sum(rewards) / len(indices)} if self.metric == _REWARD else {})

    def _total_reward(self, weights: Weights, decoded: Int[np.ndarray, "own 1 time"]) -> float:
        assert isinstance(self._phase, PolicyPhase)
        rows, shape, total = self._config.batch_size, self._widest, 0.0
        decoded = np.pad(decoded, ((0, -len(decoded) % rows), (0, 0), (0, 0)))
        for number, indices in enumerate(self._in_batches(self._own_indices, rows)):
            batch, tokens = self._examples.batch(indices, *shape[:2]), decoded[number * rows :][:rows]
            outputs, logits = Rollout(self._examples, indices, batch, tokens), None
            if self._config.adversarial:
                logits = np.asarray(self._logits(weights["discriminator"], *outputs.word_pairs))
            total += float(outputs.rewards(self._phase.reward, logits)[_REWARD].sum(dtype=np.float64))
        return total

    def _accuracy(self, weights: Weights) -> dict[str, float]:
        config, sums = self._config, Counter[str]()
        rows = round_up(config.batch_size, devices.shard_count(config.micro_batches))
        for number, indices in enumerate(self._in_batches(self._indices, rows)):
            own, shards = load_shards(config, self._examples, indices, self._widest)
            sampled = Rollout(
                self._examples, own, shards.batch, self._phase.sample(weights, number, shards, "validation")[0]
            )
            judged = shards._replace(judged=sampled.with_reference())
            sums.update(jax.device_get(self._totals(weights["discriminator"], None, judged)[1]))
        scores = {f"discriminator_{name}": float(value) / len(self._indices) for name, value in sums.items()}
        mean = (scores["discriminator_real_accuracy"] + scores["discriminator_sample_accuracy"]) / 2
        return scores | {"discriminator_accuracy": mean}

    def _in_batches(self, indices: Int[np.ndarray, " examples"], rows: int) -> Iterator[Int[np.ndarray, " rows"]]:
        for start in range(0, len(indices), self._config.batch_size):
            chosen = indices[start : start + self._config.batch_size]
            yield np.pad(chosen, (0, rows - len(chosen)), constant_values=FILLER)

    @property
    def _own_indices(self) -> Int[np.ndarray, " own"]:
        return self._indices[jax.process_index() :: jax.process_count()]

    @property
    def _widest(self) -> Shape:
        source_lengths, target_lengths = self._examples.lengths
        return Shape(int(source_lengths.max()), int(target_lengths.max()), 0)
