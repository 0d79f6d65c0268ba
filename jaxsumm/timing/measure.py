"""Time one case of `jaxsumm bench`. The command runs this module as a child process for each case."""

import contextlib
import json
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import cycle, islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from jaxsumm.config import Config, from_dict, load_config
from jaxsumm.config.schema import ADVERSARIAL_REWARD
from jaxsumm.data.batches import Examples
from jaxsumm.data.bucketing import FILLER
from jaxsumm.generators import build_generator, first_base, first_weights, origin_of, run_vocabulary
from jaxsumm.interfaces import Generator
from jaxsumm.process import tune_process
from jaxsumm.run.folder import software_versions
from jaxsumm.summarizer import Summarizer
from jaxsumm.text.pieces import whole_words
from jaxsumm.text.vocabulary import Vocabulary
from jaxsumm.timing.bench import PHASE_OF_WORK
from jaxsumm.timing.harness import StepTimer, with_fixed_lengths
from jaxsumm.training import devices
from jaxsumm.training.phases import PHASE_TYPES
from jaxsumm.training.stopwatch import compile_seconds, working_seconds

# Generated pairs, with the lengths of the papers' corpora.

_HEADLINE_MEAN, _HEADLINE_DEVIATION = 8.3, 2.6
LONG_HEADLINE = round(_HEADLINE_MEAN + 2.33 * _HEADLINE_DEVIATION)  # The 99th percentile.
_ARTICLE_TOKENS = 400
_COPIED_SHARE = 0.6
_TAG_COUNT = 45


@dataclass(frozen=True)
class Lengths:
    source_mean: float
    source_deviation: float
    target_mean: float


GIGAWORD_SENTENCES = Lengths(31.4, 8.3, _HEADLINE_MEAN)


def lengths_for(config: Config, source_length: int | None = None) -> Lengths:
    """Gigaword's first sentences, or whole articles for a model that reads 400 tokens or more."""
    if source_length:
        return Lengths(source_length, 0, _HEADLINE_MEAN)
    return Lengths(_ARTICLE_TOKENS, 0, 8.6) if config.data.max_source_tokens >= _ARTICLE_TOKENS else GIGAWORD_SENTENCES


def generate_texts(config: Config, lengths: Lengths, count: int) -> tuple[list[str], list[str]]:
    """Tokenised sources and targets. Words follow Zipf's law, a few lie outside the vocabulary, and many are copied."""
    random = np.random.default_rng(0)
    source_lengths = _normal_lengths(random, lengths.source_mean, lengths.source_deviation, count)
    target_lengths = _normal_lengths(random, lengths.target_mean, _HEADLINE_DEVIATION, count)
    words = np.array(_words(config, int(1.3 * config.data.vocab_size) + 1), object)

    def zipf(width: int) -> Int[np.ndarray, "count width"]:
        return (len(words) ** random.random((count, width))).astype(np.int32) - 1

    sources, fresh = zipf(source_lengths.max()), zipf(target_lengths.max())
    copied = np.take_along_axis(sources, random.integers(source_lengths[:, None], size=fresh.shape), axis=1)
    targets = np.where(random.random(fresh.shape) < _COPIED_SHARE, copied, fresh)

    def as_text(ids: Int[np.ndarray, "count width"], sizes: Int[np.ndarray, " count"]) -> list[str]:
        return [" ".join(words[row[:size]]) for row, size in zip(ids, sizes, strict=True)]

    return as_text(sources, source_lengths), as_text(targets, target_lengths)


def generate_examples(config: Config, lengths: Lengths, count: int) -> Examples:
    sources, targets = generate_texts(config, lengths, count)
    tag_names = [f"t{index}" for index in range(_TAG_COUNT)]
    words = _words(config, config.data.vocab_size)
    vocabulary = Vocabulary.from_words(words, dict.fromkeys(config.model.tags, tag_names))
    tags = {
        stream: [" ".join(tag_names[int(word[1:]) % _TAG_COUNT] for word in source.split()) for source in sources]
        for stream in config.model.tags
    }
    limits = config.data.max_source_tokens, config.data.max_target_tokens
    examples = Examples.from_texts(sources, targets, vocabulary, tags, *limits)
    examples.vocabulary = run_vocabulary(config, examples)
    return examples


def output_lengths(rows: int, hypotheses: int) -> Int[np.ndarray, "rows hypotheses"]:
    """How many words each hypothesis of a batch writes before its end token: evenly spaced quantiles, shuffled."""
    random = np.random.default_rng(0)
    drawn = np.sort(_normal_lengths(random, _HEADLINE_MEAN, _HEADLINE_DEVIATION, 1000 * rows))
    return np.stack([random.permutation(drawn[500::1000]) for _ in range(hypotheses)], axis=1)


def _words(config: Config, count: int) -> list[str]:
    """For T5, each word is a single piece, so that a text has as many tokens as words."""
    if origin := origin_of(config):
        return list(islice(cycle(whole_words(origin.pieces)), count))
    return [f"w{rank}" for rank in range(count)]


def _normal_lengths(
    random: np.random.Generator, mean: float, deviation: float, count: int
) -> Int[np.ndarray, " count"]:
    return np.rint(random.normal(mean, deviation, count)).clip(min=1).astype(np.int32)


# Rounds to time. Training takes the training loop's own steps, and decoding goes through a Summarizer.

BATCHES_IN_THE_CORPUS = 64


@dataclass
class Round:
    batches: int = 0
    examples: int = 0
    source_tokens: int = 0
    target_tokens: int = 0  # With end tokens, without padding.
    seconds: float = 0.0
    host_seconds: dict[str, float] = field(default_factory=dict)  # How long the device waited for the host, by cause.


def config_for(work: str, config: Config) -> Config:
    """`config`, with the settings that `work` needs."""
    beam_size = config.decode.beam_size or 1
    changes: dict[str, dict[str, Any]] = {
        "rl": {"rl.reward": "rouge-rp" if config.rl.reward == ADVERSARIAL_REWARD else config.rl.reward},
        "adversarial": {"rl.reward": ADVERSARIAL_REWARD, "discriminator.steps": 1},
        "greedy": {"decode.beam_size": 1},
        "beam": {"decode.beam_size": beam_size if beam_size > 1 else 5},
        "consensus": {"decode.beam_size": None, "decode.samples": config.decode.samples or 32},
    }
    common: dict[str, Any] = (
        {f"{PHASE_OF_WORK[work]}.steps": 10**6} if work in PHASE_OF_WORK else {"decode.batch_size": config.batch_size}
    )
    common["rl.learning_rate"] = 1e-12  # Otherwise the model would learn to end before its fixed lengths.
    return load_config(config, common | changes.get(work, {})).fitted_to(LONG_HEADLINE)


def hypotheses_of(work: str, config: Config) -> int:
    if work in PHASE_OF_WORK:
        return config.rl.sample_count + (config.rl.baseline == "greedy")
    return config.decode.beam_size or config.decode.samples


def prepare_work(work: str, config: Config, lengths: Lengths, batches: int) -> Callable[[], Round]:
    """A function that does one round of `batches` batches. Rounds have the same shapes, so only the first compiles."""
    if work in PHASE_OF_WORK:
        return _TrainingRounds(PHASE_OF_WORK[work], config, lengths, batches)
    return _DecodingRounds(config, lengths, batches)


class _TrainingRounds:
    def __init__(self, name: str, config: Config, lengths: Lengths, batches: int) -> None:
        examples = generate_examples(config, lengths, BATCHES_IN_THE_CORPUS * config.batch_size)
        self._waits: dict[str, float] = {}
        generator = build_generator(config, examples.vocabulary)
        self.phase = phase = PHASE_TYPES[name](config, examples, with_fixed_lengths(generator, output_lengths))
        phase.base = devices.replicate(first_base(config, examples.vocabulary))
        self.timer = StepTimer(phase, phase.initial_state({"generator": first_weights(config, examples.vocabulary)}))
        for method in "load", "rewards":
            if hasattr(phase, method):
                setattr(phase, method, self._count_wait(method)(getattr(phase, method)))
        # Choose batches at evenly spaced quantiles of width, so that a few of them represent the whole epoch.
        by_width = sorted(range(1, BATCHES_IN_THE_CORPUS + 1), key=lambda step: phase.batches.batch(step)[1])
        self._steps = sorted(by_width[int((index + 0.5) * len(by_width) / batches)] for index in range(batches))
        rows = np.concatenate([phase.batches.batch(step)[0] for step in self._steps])
        rows = rows[rows != FILLER]
        source_tokens, target_tokens = (int(lengths[rows].sum()) for lengths in phase.examples.lengths)
        self._size = Round(batches, len(rows), source_tokens, target_tokens)

    def __call__(self) -> Round:
        self._waits = {}
        seconds = self.timer.seconds_for(self._steps)
        return replace(self._size, seconds=seconds, host_seconds=dict(self._waits))

    @contextmanager
    def _count_wait(self, cause: str) -> Iterator[None]:
        """Host work counts as a wait if the device is idle by the end of it."""
        start = working_seconds()
        yield
        seconds = working_seconds() - start
        if jax.tree.leaves(self.timer.state)[0].is_ready():
            self._waits[cause] = self._waits.get(cause, 0.0) + seconds


class FixedLengthSummarizer(Summarizer):
    @cached_property
    def generator(self) -> Generator:
        generator = build_generator(self.config, self.vocabulary)
        return with_fixed_lengths(generator, output_lengths, beams=self.config.decode.beam_size is not None)


class _DecodingRounds:
    """From tokenised lines to printed headlines."""

    def __init__(self, config: Config, lengths: Lengths, batches: int) -> None:
        examples = generate_examples(config, lengths, batches * config.batch_size)
        params = first_base(config, examples.vocabulary) | first_weights(config, examples.vocabulary)
        self._summarizer = FixedLengthSummarizer(config, examples.vocabulary, jax.device_put(params))
        self._sources = [examples.source(index) for index in range(len(examples))]
        target_tokens = batches * int((output_lengths(config.batch_size, 1) + 1).sum())
        self._size = Round(batches, len(examples), int(examples.source_lengths.sum()), target_tokens)

    def __call__(self) -> Round:
        start = time.perf_counter()
        decoded = self._summarizer.decode(self._sources)
        decoded_at = time.perf_counter()
        self._summarizer.detokenize(decoded[:, 0], self._sources)
        end = time.perf_counter()
        return replace(self._size, seconds=end - start, host_seconds={"rendering": end - decoded_at})


# The matmul FLOPs that a step needs for its real tokens, and the rate at which this machine can do them.


def matmul_rate(precision: str, device_count: int = 1) -> float:
    """The best FLOP/s of a large square matmul in 20 tries, times the number of devices."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jax.random.normal(jax.random.key(0), (size, size), jnp.dtype(precision))
    matmul, seconds = jax.jit(jnp.matmul), []
    for _ in range(20):
        start = time.perf_counter()
        matmul(matrix, matrix).block_until_ready()
        seconds.append(time.perf_counter() - start)
    devices = 1 if jax.default_backend() == "cpu" else device_count  # CPU devices share the same cores.
    return devices * 2 * size**3 / min(seconds)


def example_flops(config: Config, work: str, source: float, target: float, hypotheses: int) -> float:
    """For one example of `source` tokens and `target` decoder steps. A backward pass costs twice the forward one."""
    members = config.model.members
    encoding, decoding = members * _encoder_flops(config) * source, members * _decoder_flops(config, source) * target
    if origin := origin_of(config):
        encoder_layers, layers, projection = origin.architecture.flops(source)
        encoding, decoding = encoder_layers * source, (layers + projection) * target
        if work == "ml" and config.model.lora_rank:  # Frozen matrices need only the gradient of their inputs.
            return 2 * (encoding + decoding)
        if work == "ml" and config.model.frozen_tables:
            return 3 * (encoding + decoding) - projection * target
    discriminating = _discriminator_flops(config)
    if work == "ml":
        return 3 * (encoding + decoding + members * _denoising_flops(config) * source)
    if work == "discriminator":
        return encoding + decoding + 3 * discriminating * (source + 2 * target)
    if work in ("rl", "adversarial"):
        scored = config.rl.sample_count + config.rl.mixes_likelihood
        passes = 2 if config.model.lora_rank else 3
        flops = (1 + passes) * encoding + (hypotheses + passes * scored) * decoding
        return flops + (work == "adversarial") * discriminating * (4 * source + (hypotheses + 6) * target)
    return encoding + hypotheses * decoding


def _lstm_flops(inputs: int, size: int) -> int:
    return 2 * (inputs + size) * 4 * size


def _encoder_flops(config: Config) -> int:
    model, streams = config.model, len(config.model.tags)
    syntax = 2 * streams * _lstm_flops(model.tag_embedding_size, model.tag_size)
    words = 2 * _lstm_flops(model.embedding_size + 2 * streams * model.tag_size, model.encoder_size)
    return syntax + words + 2 * _state_size(config) * model.decoder_size


def _state_size(config: Config) -> int:
    return 2 * config.model.encoder_size + config.model.word_shortcut * config.model.embedding_size


def _decoder_flops(config: Config, source: float) -> float:
    model, size = config.model, config.model.decoder_size
    output = model.output_size
    value = _state_size(config) if model.attention == "additive" else size
    weights = size * size + (size + value) * size + (model.output == "tied") * size * output
    lstm = _lstm_flops(model.embedding_size + model.input_feeding * output + model.trail * value, size)
    return lstm + 2 * (weights + source * (size + (1 + model.trail) * value) + output * config.data.vocab_size)


def _denoising_flops(config: Config) -> float:
    model = config.model
    prediction = 2 * model.output_size * (2 * model.encoder_size + config.data.vocab_size)
    return model.denoising * config.ml.word_dropout * prediction


def _discriminator_flops(config: Config) -> int:
    settings = config.discriminator
    return 2 * settings.embedding_size * settings.filters * sum(settings.filter_widths)


# The figures of one case.

GIGAWORD_PAIRS = 3_803_957
_ROUND_SECONDS = 0.7  # If all of a round's FLOPs ran at the peak matmul rate.


def measure(
    work: str, settings: dict[str, Any], source_length: int | None, rounds: int, trace: str | None
) -> dict[str, Any]:
    config = config_for(work, from_dict(settings))
    lengths, hypotheses = lengths_for(config, source_length), hypotheses_of(work, config)
    # Measuring the matmul rate would raise the peak memory, so it comes last, and a guess sizes the rounds.
    guessed_rate = 3e11 if jax.default_backend() == "cpu" else 1e14
    batch_flops = config.batch_size * example_flops(config, work, lengths.source_mean, lengths.target_mean, hypotheses)
    batches = min(max(round(_ROUND_SECONDS * guessed_rate / batch_flops), 2), BATCHES_IN_THE_CORPUS)

    compile_seconds()
    one_round = prepare_work(work, config, lengths, batches)
    one_round()
    compiling = compile_seconds()
    timed = [one_round() for _ in range(rounds)]
    memory = _peak_memory()
    if trace:
        with jax.profiler.trace(trace):
            one_round()

    # Training spreads over all devices; decoding uses the first.
    device_count = jax.device_count() if work in PHASE_OF_WORK else 1
    size, rate = timed[0], matmul_rate(config.precision, device_count)
    means = size.source_tokens / size.examples, size.target_tokens / size.examples
    flops = example_flops(config, work, *means, hypotheses)
    figures = summarize_rounds(timed)
    return figures | {
        "compile_seconds": compiling,
        "peak_memory_bytes": memory,
        "matrix_rate_flops": rate,
        "example_flops": flops,
        "lengths": asdict(lengths),
        "device": f"{device_count} x {jax.devices()[0].device_kind}",
        "versions": software_versions(),
    }


def summarize_rounds(rounds: list[Round]) -> dict[str, Any]:
    size, seconds = rounds[0], [timed.seconds for timed in rounds]
    median = statistics.median(seconds)
    waits = {
        cause: sum(timed.host_seconds.get(cause, 0.0) for timed in rounds) / sum(seconds)
        for cause in sorted({cause for timed in rounds for cause in timed.host_seconds})
    }
    return {
        "examples_per_second": size.examples / median,
        "tokens_per_second": (size.source_tokens + size.target_tokens) / median,
        "batch_ms": 1000 * median / size.batches,
        "batch_ms_range": [1000 * min(seconds) / size.batches, 1000 * max(seconds) / size.batches],
        "batches_per_round": size.batches,
        "host_share": sum(waits.values()),
        "host_shares": waits,
        "gigaword_epoch_seconds": GIGAWORD_PAIRS * median / size.examples,
    }


def _peak_memory() -> int:
    """The peak bytes in use on an accelerator or, on a CPU, in the whole process."""
    if on_device := jax.local_devices()[0].memory_stats():
        return on_device["peak_bytes_in_use"]
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


if __name__ == "__main__":
    tune_process()
    with contextlib.redirect_stdout(sys.stderr):
        result = measure(**json.load(sys.stdin))
    print(json.dumps(result))
