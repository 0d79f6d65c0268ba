"""Generated pairs with the lengths of the papers' corpora, and a generator whose outputs have such lengths too."""

from dataclasses import dataclass
from itertools import cycle, islice
from typing import cast

import numpy as np
from jaxtyping import Int

from jaxsumm.config import Config
from jaxsumm.data.batches import Examples
from jaxsumm.generators import origin_of, run_vocabulary
from jaxsumm.interfaces import Generator
from jaxsumm.text.pieces import whole_words
from jaxsumm.text.vocabulary import Vocabulary
from jaxsumm.timing.harness import Paced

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


def paced(generator: Generator, beams: bool = False) -> Generator:
    """Does all of a generator's work, but ends each output at `output_lengths`. Untrained, it would never end one.

    With `beams`, the hypotheses of an example end together.
    """
    return cast(Generator, Paced(generator, output_lengths, beams))


def _words(config: Config, count: int) -> list[str]:
    """For T5, each is one piece, so that lengths are the same in its tokens."""
    if origin := origin_of(config):
        return list(islice(cycle(whole_words(origin.pieces)), count))
    return [f"w{rank}" for rank in range(count)]


def _normal_lengths(
    random: np.random.Generator, mean: float, deviation: float, count: int
) -> Int[np.ndarray, " count"]:
    return np.rint(random.normal(mean, deviation, count)).clip(min=1).astype(np.int32)
