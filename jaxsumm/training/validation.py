"""Judge a phase's weights on held-out pairs: the generator by free decoding, the discriminator by its accuracy."""

from collections import Counter
from dataclasses import replace

import jax
import numpy as np

from jaxsumm.config import Config
from jaxsumm.data.batch_schedule import FILLER, Shape, round_up
from jaxsumm.data.batches import Examples
from jaxsumm.scores import score
from jaxsumm.summarizer import Summarizer
from jaxsumm.training import cluster, devices, memory
from jaxsumm.training.phases import Phase, load_shards
from jaxsumm.training.steps import Weights


class Validation:
    """One fixed sample of the validation split, the same for every seed."""

    def __init__(self, config: Config, examples: Examples, phase: Phase) -> None:
        if config.validation.greedy:
            config = replace(config, decode=replace(config.decode, beam_size=1))
        self._config, self._examples, self._phase = config, examples, phase
        shuffled = np.random.default_rng(config.data.split_seed).permutation(len(examples))
        self._indices = np.sort(shuffled[: config.validation.examples])
        self._discriminator_sums = devices.parallel_read(phase.steps.discriminator_sums)

    @property
    def metric(self) -> str:
        """The score that picks the phase's best checkpoint."""
        return "discriminator_accuracy" if self._phase.name == "discriminator" else self._config.validation.metric

    def __call__(self, weights: Weights) -> dict[str, float]:
        scores = {} if self._phase.name == "discriminator" else self._rouge(weights)
        return scores | (self._accuracy(weights) if "discriminator" in weights else {})

    def _rouge(self, weights: Weights) -> dict[str, float]:
        """Each process decodes its share; all score the whole, so all come to the same decision."""
        examples, indices, count = self._examples, self._indices.tolist(), jax.process_count()
        summarizer = Summarizer(self._config, examples.vocabulary, devices.on_one_device(weights["generator"]))
        with cluster.together(), memory.advice(memory.FOR_DECODING):
            own = summarizer.headlines([examples.source(index) for index in indices[jax.process_index() :: count]])
        shares = cluster.gather(own)
        headlines = [shares[place % count][place // count] for place in range(len(indices))]
        return score(headlines, [examples.references(index) for index in indices])

    def _accuracy(self, weights: Weights) -> dict[str, float]:
        config, examples, count = self._config, self._examples, len(self._indices)
        rows = round_up(config.batch_size, devices.shard_count(config.micro_batches))
        shape = Shape(int(examples.source_lengths.max()), int(examples.target_lengths.max()), 0)
        sums: Counter[str] = Counter()
        for number, start in enumerate(range(0, count, config.batch_size)):
            indices = self._indices[start : start + config.batch_size]
            indices = np.pad(indices, (0, rows - len(indices)), constant_values=FILLER)
            shards = load_shards(config, examples, indices, shape)
            sums.update(jax.device_get(self._discriminator_sums(weights, self._phase.moment(number), shards)[1]))
        scores = {f"discriminator_{name}": float(value) / count for name, value in sums.items()}
        mean = (scores["discriminator_real_accuracy"] + scores["discriminator_sample_accuracy"]) / 2
        return scores | {"discriminator_accuracy": mean}
