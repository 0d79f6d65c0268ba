"""Evaluate a phase's weights on held-out pairs: the generator by decoding, the discriminator by its accuracy."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsumm import platforms
from jaxsumm.config import DecodeConfig
from jaxsumm.data.batches import TokenizedExamples
from jaxsumm.data.bucketing import FILLER, Shape, decoding_rows, round_up
from jaxsumm.decoding.rollout import Hypotheses
from jaxsumm.decoding.search import search
from jaxsumm.errors import UserError
from jaxsumm.interfaces import Batch, Generator, Params, Source, Tokenizer
from jaxsumm.model.discriminator import Discriminator
from jaxsumm.scores import load_metric, mean_scores
from jaxsumm.searching import Searcher
from jaxsumm.summarizer import Summarizer
from jaxsumm.training import cluster, devices, memory
from jaxsumm.training.optimizers import Weights
from jaxsumm.training.outputs import Outputs
from jaxsumm.training.phases import Phase, PolicyPhase, load_batch
from jaxsumm.training.steps import Shard, discriminator_terms

_REWARD = "reward"
_MOST_HYPOTHESES = 1024  # On one accelerator at once.
_SHARE_OF_A_STEP = 0.1  # Of the memory that training on the same rows holds: no gradient needs values kept.
_SHARE_OF_A_DEVICE = 0.25


class Result(NamedTuple):
    scores: dict[str, float]
    examples: list[dict[str, str]]  # The same few each time: source, reference and output.


class Validation:
    """One fixed sample of the validation split, the same for every seed. `metric` picks the best checkpoint."""

    def __init__(self, phase: Phase, examples: TokenizedExamples, most_batches: int | None = None) -> None:
        config, settings = phase.config, phase.config.validation
        self._phase, self._examples = phase, examples
        decode = replace(config.decode, beam_size=1) if settings.greedy else config.decode
        self._rows = rows_for_a_device(decode, phase.generator, self._widest.source)
        self._config = replace(config, decode=replace(decode, batch_size=self._rows * jax.local_device_count()))
        if most_batches:  # For timing.
            settings = replace(
                settings, examples=min(settings.examples, most_batches * self._rows * jax.device_count())
            )
        shuffled = np.random.default_rng(config.data.split_seed).permutation(len(examples.words))
        self._indices = np.sort(shuffled[: settings.examples])
        self._shown = np.searchsorted(self._indices, shuffled[: min(config.log.examples, settings.examples)]).tolist()
        self._totals = devices.parallel_forward(partial(_discriminator_totals, phase.discriminator))
        self._logits = jax.jit(phase.discriminator.logits)
        self._metrics = []
        self._by_reward = settings.metric == _REWARD and phase.name == "rl"  # A metric may be named "reward" too.
        if phase.name == "discriminator":
            self.metric = "discriminator_accuracy"
        elif settings.metric == _REWARD:
            self.metric = _REWARD if phase.name == "rl" else "rougeL"  # Likelihood has no reward.
        else:
            self._metrics.append(
                load_metric(settings.metric, settings.metric_args, "validation.metric", config.judge.model)
            )
            self.metric = self._metrics[0].name

    def __len__(self) -> int:
        return len(self._indices)

    def __call__(self, weights: Weights) -> Result:
        trains_generator = self._phase.name != "discriminator"
        scores, examples = self._decoded(weights) if trains_generator else ({}, [])
        return Result(scores | (self._accuracy(weights) if "discriminator" in weights else {}), examples)

    def _decoded(self, weights: Weights) -> Result:
        """Each process decodes its share. The leader scores the whole, so all come to the same decision."""
        examples, indices, count = self._examples.words, self._indices.tolist(), jax.process_count()
        model: dict[str, Any] = {"generator": self._phase.generator, "tokenizer": self._examples.tokenizer}
        params = self._phase.base | weights["generator"]
        summarizer = _ParallelSummarizer(self._config, examples.vocabulary, params, **model)
        with cluster.together(), memory.advice(memory.FOR_DECODING):
            sources: list[Source] = list(self._examples.sources(self._own_indices))
            decoded, _, is_cut, _ = summarizer.search(sources)
            reward = self._total_reward(devices.on_one_device(weights), decoded, is_cut) if self._by_reward else 0.0
            nll = self._total_nll(summarizer.generator, params)
        own_results = [summarizer.detokenize(decoded[:, 0], sources), reward, nll]
        shares, rewards, nlls = zip(*cluster.gather(own_results), strict=True)
        headlines = [shares[index % count][index // count] for index in range(len(indices))]
        references, texts = zip(
            *((examples.references(index), examples.source_text(index)) for index in indices), strict=True
        )
        scoring = partial(mean_scores, headlines, references, metrics=self._metrics, sources=texts)
        scores = dict(cluster.from_leader(scoring))
        if self._by_reward:
            scores[_REWARD] = sum(rewards) / len(indices)
        if math.isnan(scores[self.metric]):  # No later score could beat it.
            raise UserError(
                f"validation.metric={self.metric} cannot pick a checkpoint: the judge can read none of the validation "
                "examples, since they are too long or in another script. Choose another metric"
            )
        scores.setdefault("loss", sum(nlls) / int(self._examples.lengths[1][self._indices].sum()))
        shown = [{"source": texts[at], "reference": references[at][0], "output": headlines[at]} for at in self._shown]
        return Result(scores, shown)

    def _total_nll(self, generator: Generator, params: Params) -> float:
        """Σ -log P of the references' tokens, without noise or smoothing, in batches of one shape."""
        rows, own = self._rows * jax.local_device_count(), self._own_indices
        sources, targets = (lengths[self._indices] for lengths in self._examples.lengths)
        capacity, sums = round_up(int(np.sort(targets)[-self._rows :].sum()), 8), []
        for indices in np.pad(own, (0, -len(own) % rows), constant_values=FILLER).reshape(-1, rows):
            batch = self._examples.batch(indices, int(sources.max()), int(targets.max()))
            sums.append(devices.split_rows(_batch_nll, (generator, capacity), params, batch))
        return float(np.sum(jax.device_get(sums), dtype=np.float64))

    def _total_reward(
        self, weights: Weights, decoded: Int[np.ndarray, "own 1 time"], is_cut: Bool[np.ndarray, "own 1"]
    ) -> float:
        assert isinstance(self._phase, PolicyPhase)
        rows, shape, total = self._config.batch_size, self._widest, 0.0
        decoded = np.pad(decoded, ((0, -len(decoded) % rows), (0, 0), (0, 0)))
        is_cut = np.pad(is_cut, ((0, -len(is_cut) % rows), (0, 0)))
        for number, indices in enumerate(self._in_batches(self._own_indices, rows)):
            batch, own = self._examples.batch(indices, *shape[:2]), slice(number * rows, (number + 1) * rows)
            outputs, logits = Outputs(self._examples, indices, batch, decoded[own], is_cut[own]), None
            if self._config.adversarial:
                logits = np.asarray(self._logits(weights["discriminator"], *outputs.word_pairs))
            total += float(outputs.rewards(self._phase.reward, logits)[_REWARD].sum(dtype=np.float64))
        return total

    def _accuracy(self, weights: Weights) -> dict[str, float]:
        config, sums = self._config, Counter[str]()
        rows = round_up(config.batch_size, devices.shard_count(config.micro_batches))
        for number, indices in enumerate(self._in_batches(self._indices, rows)):
            own, _, shards = load_batch(config, self._examples, indices, self._widest)
            tokens, _ = self._phase.sample(weights, number, shards, "validation")
            shards = shards._replace(pairs=Outputs(self._examples, own, shards.batch, tokens).with_reference())
            sums.update(jax.device_get(self._totals(weights["discriminator"], None, shards)[1]))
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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _ParallelSummarizer(Summarizer):
    """Decodes on all of this host's devices, with a phase's own generator and tokenizer and its replicated weights."""

    generator: Generator = field()
    tokenizer: Tokenizer = field()

    @property
    def searcher(self) -> Searcher:
        return _ParallelSearcher(self.config, self.vocabulary, self.tokenizer, self.generator, self.params)


class _ParallelSearcher(Searcher):
    def _run(self, config: DecodeConfig, n: int, *rows: Any) -> Hypotheses:
        return devices.split_rows(search, (self.generator, config, n), self.params, *rows)


def rows_for_a_device(config: DecodeConfig, generator: Generator, source_width: int) -> int:
    """An accelerator takes about as long for many rows as for few. A `decode.batch_size` that is set is kept."""
    rows, hypotheses = decoding_rows(config), config.beam_size or config.samples or 1
    if config.batch_size or not platforms.tuning().batches:
        return rows
    features, positions = generator.feature_size * generator.members, hypotheses * (config.max_length + 1)
    row_bytes = _SHARE_OF_A_STEP * memory.step_bytes(features, source_width, positions)
    while 2 * rows <= min(_MOST_HYPOTHESES / hypotheses, _SHARE_OF_A_DEVICE * memory.device_bytes() / row_bytes):
        rows *= 2
    return rows


def _discriminator_totals(discriminator: Discriminator, params: Params, _: None, shards: Shard) -> tuple[None, Any]:
    """Its loss and accuracies, summed over the pairs."""
    terms = devices.for_each_shard(partial(discriminator_terms, discriminator, params), shards)
    return None, devices.total({name: term.numerator for name, term in terms.items()})


@partial(jax.jit, static_argnames=("generator", "capacity"))
def _batch_nll(generator: Generator, capacity: int, params: Params, batch: Batch) -> Float[Array, " 1"]:
    tokens: Any = batch.target[:, None]
    mask: Any = batch.target_mask[:, None]
    scored = generator.score(params, generator.encode(params, batch), tokens, mask, None, capacity)
    return -jnp.where(mask, scored.log_probs, 0).sum()[None]
