"""Text in, headlines out. Validation decodes through here too."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsumm import plugins
from jaxsumm.config import Config, DecodeConfig, override
from jaxsumm.config.loading import Overrides, parse_overrides
from jaxsumm.config.schema import MAX_BEAM_SIZE, MAX_LENGTH
from jaxsumm.data.batches import Examples
from jaxsumm.data.shapes import shaped_batches
from jaxsumm.data.threads import map_on_threads
from jaxsumm.decoding.rollout import Hypotheses
from jaxsumm.decoding.search import search
from jaxsumm.errors import UserError
from jaxsumm.generators import build_generator, build_tokenizer
from jaxsumm.interfaces import PAD, Batch, Generator, Params, Scored, Source, Tokenizer, padded
from jaxsumm.model.discriminator import Discriminator, build_discriminator
from jaxsumm.randomness import row_seeds
from jaxsumm.run.checkpoints import Checkpoints
from jaxsumm.run.folder import Location, Run
from jaxsumm.run.tagger import require_trusted_tagger
from jaxsumm.searching import Searcher
from jaxsumm.terminal import progress, say
from jaxsumm.text.tokens import as_texts
from jaxsumm.text.vocabulary import Vocabulary
from jaxsumm.text.words import WordTokenizer

_LINES_AT_ONCE, _BATCHES_AT_ONCE = 2048, 8
_SAMPLES_AT_ONCE = 32
_LONGEST_FOR_A_LOSS = 30
KEYS_OF_A_TRAINED_RUN = (
    "decode.",
    "precision",
    "data.encoding",
    "data.source_column",
    "data.target_column",
    "data.tokenized",
    "data.max_source_tokens",
    "data.spacy_model",
    "model.encoder",
)


class Candidate(NamedTuple):
    text: str
    log_prob: float  # The model's own, of its tokens and the end token.


class Explanation(NamedTuple):
    """A headline, and for each of its tokens where the model looked and how likely it is that it copied the token."""

    headline: str
    ids: Int[np.ndarray, " time"]
    attention: Float[np.ndarray, "time source"]
    copy_probabilities: Float[np.ndarray, " time"] | None
    source_tokens: list[str]
    tokens: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class Summarizer:
    config: Config
    vocabulary: Vocabulary
    params: Params
    discriminator_params: Params | None = None
    phase: str | None = None
    step: int | None = None

    @cached_property
    def generator(self) -> Generator:
        return build_generator(self.config, self.vocabulary)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return build_tokenizer(self.config, self.vocabulary)

    @property
    def lines_at_once(self) -> int:
        """Enough to fill most batches. One thread reads or prints as many while the device searches another's."""
        return max(_LINES_AT_ONCE, _BATCHES_AT_ONCE * self.config.decode.batch_size)

    def summarize(self, texts: Sequence[str]) -> list[str]:
        """One headline for each text; a blank text gets a blank."""
        return [line for lines in self._in_chunks(self.read, as_texts(texts)) for line in lines]

    def summarize_examples(self, examples: Examples, indices: Sequence[int]) -> list[str]:
        headlines: list[str] = []
        with progress("Summarising", len(indices)) as advance:
            for lines in self._in_chunks(lambda some: list(map(examples.source, some)), indices):
                headlines += lines
                advance(len(lines))
        return headlines

    def candidates(self, texts: Sequence[str], n: int) -> list[list[Candidate]]:
        """For each text, the n best headlines of a beam search at least n wide, best first."""
        _require_count("n", n, 1, MAX_BEAM_SIZE)
        sources = self.read(texts)
        return self._as_candidates(self._searcher.widened(sources, n), sources)

    def n_best(self, texts: Sequence[str], n: int) -> list[list[str]]:
        """The texts of `candidates`, with `decode.keep_denials` applied to each."""
        _require_count("n", n, 1, MAX_BEAM_SIZE)
        sources = self.read(texts)
        rows = np.array([ids for own in self._searcher.n_best(sources, n) for ids in own])
        spelt = self.spell(rows, [source for source in sources for _ in range(n)])
        return [spelt[start : start + n] for start in range(0, len(spelt), n)]

    def sample(self, texts: Sequence[str], n: int, temperature: float = 1, seed: int = 0) -> list[list[Candidate]]:
        """For each text, n independent draws, within the `decode.*` limits. They follow from the seed and its place."""
        _require_count("n", n, 1, 1_000_000)
        _require_count("seed", seed, 0, 2**32 - 1)
        settings = {"decode.samples": min(max(n, 2), _SAMPLES_AT_ONCE), "decode.temperature": temperature}
        config, sources = override(self.config, settings, KEYS_OF_A_TRAINED_RUN).decode, self.read(texts)
        rounds = [
            self._searcher.search(
                sources, config, 1, _seeds(np.uint32(seed), "sample", number, np.arange(len(sources)))
            )
            for number in range(math.ceil(n / config.samples))
        ]
        drawn = zip(*(self._as_candidates(found, sources) for found in rounds), strict=True)
        return [[candidate for some in own for candidate in some][:n] for own in drawn]

    def log_probs(self, texts: Sequence[str], headlines: Sequence[str]) -> list[float]:
        """log P(headline | text) for each pair: one sum over its tokens, the end token included."""
        sources, headlines = self.read(texts), as_texts(headlines)
        targets = self.tokenizer.targets(headlines, sources)
        if any(len(ids) > MAX_LENGTH + 1 for ids in targets):
            raise UserError(f"a headline may have {MAX_LENGTH:,} tokens at most. Are texts and headlines swapped?")
        sums = [float(scored.log_probs.sum()) for scored in self._score(sources, targets)]
        # A blank text always gets a blank.
        return [
            total if source.forms else -math.inf if headline.strip() else 0.0
            for total, source, headline in zip(sums, sources, headlines, strict=True)
        ]

    def discriminate(self, articles: Sequence[str], headlines: Sequence[str]) -> list[float]:
        """The discriminator's probability that each headline is its article's real one."""
        if self.discriminator_params is None:
            raise UserError("this run has no discriminator; train one with discriminator.steps or discriminator.epochs")
        words, model = WordTokenizer(self.config, self.vocabulary), build_discriminator(self.config, self.vocabulary)
        sources, probabilities = self.read(articles), dict[int, float]()
        targets = [ids[: model.headline_limit + 1] for ids in words.targets(as_texts(headlines), sources)]
        for places, batch in shaped_batches(self.config, words, sources, targets):
            judged = _judge(model, self.discriminator_params, batch.source, batch.target[:, None])
            probabilities.update(zip(places, np.asarray(judged)[:, 0].tolist(), strict=False))
        return [probabilities[place] for place in range(len(sources))]

    def read(self, texts: Sequence[str]) -> list[Source]:
        return self.tokenizer.read(texts)

    def headlines(self, sources: Sequence[Source]) -> list[str]:
        return self.spell(self.decode(sources)[:, 0], sources)

    def spell(self, decoded: Int[np.ndarray, "sources time"], sources: Sequence[Source]) -> list[str]:
        return self._searcher.spell(decoded, sources)

    def decode(self, sources: Sequence[Source]) -> Int[np.ndarray, "sources 1 time"]:
        return self._searcher.decode(sources)[:, None]

    def explain(self, sources: Sequence[Source]) -> list[Explanation]:
        end, explanations = self.tokenizer.special.end, []
        outputs: list[list[int]] = [
            ids[: ids.index(end)] if end in ids else [] for ids in self.decode(sources)[:, 0].tolist()
        ]
        headlines, scores = self.spell(padded(outputs), sources), self._score(sources, outputs)
        for source, ids, headline, scored in zip(sources, outputs, headlines, scores, strict=True):
            source_tokens, tokens = self.tokenizer.tokens(ids, source)
            attention, copied = scored.extras["attention"][:, : len(source_tokens)], scored.extras.get("copied")
            shown: Any = np.array(ids, np.int32), attention, copied, source_tokens, tokens
            explanations.append(Explanation(headline, *shown))
        return explanations

    def loss(self, sources: Sequence[Source], headlines: Sequence[str]) -> float:
        """The mean of -log P over the headlines' first 30 tokens. It is a steadier guide than ROUGE."""
        if not headlines:
            raise UserError("there are no headlines to take a loss on")
        limit = min(self.config.data.max_target_tokens, _LONGEST_FOR_A_LOSS)
        targets = [ids[: limit + 1] for ids in self.tokenizer.targets(headlines, sources)]
        return -float(np.concatenate([scored.log_probs for scored in self._score(sources, targets)]).mean())

    def _in_chunks(self, read: Callable[[Any], list[Source]], inputs: Sequence[Any]) -> Iterator[list[str]]:
        chunks = [inputs[start : start + self.lines_at_once] for start in range(0, len(inputs), self.lines_at_once)]
        return map_on_threads(lambda chunk: self.headlines(read(chunk)), chunks, 2 if len(chunks) > 1 else 1)

    @property
    def _searcher(self) -> Searcher:
        return Searcher(self.config, self.vocabulary, self.tokenizer, self._dispatch_search)

    def _dispatch_search(self, config: DecodeConfig, best: int, *rows: Any) -> Hypotheses:
        return search(self.generator, config, best, self.params, *rows)

    def _score(self, sources: Sequence[Source], targets: Sequence[list[int]]) -> list[Scored]:
        """Each pair's own, cut to its tokens."""
        found = {}
        for places, batch in shaped_batches(self.config, self.tokenizer, sources, targets):
            scored = jax.device_get(_teacher_force(self.generator, self.params, batch))
            for row, place in enumerate(places):
                own = row, 0, slice(len(targets[place]))
                found[place] = jax.tree.map(lambda part, own=own: part[own].copy(), scored)
        return [found[place] for place in range(len(sources))]

    def _as_candidates(self, found: Sequence[Hypotheses], sources: Sequence[Source]) -> list[list[Candidate]]:
        pairs = list(zip(found, sources, strict=True))
        rows = np.array([ids for each in found for ids in each.tokens])
        texts = iter(self.spell(rows, [source for each, source in pairs for _ in each.tokens]))
        return [
            [Candidate(next(texts), log_prob if source.forms else 0.0) for log_prob in each.log_probs.tolist()]
            for each, source in pairs
        ]


def load(location: Location, overrides: Overrides = (), checkpoint: str = "best") -> Summarizer:
    """A run's summariser. `checkpoint` is best, last, PHASE or PHASE-STEP; `overrides` can change how it decodes."""
    run, changes = Run(location), parse_overrides(overrides)
    config = config_for_loading(run, changes)
    selected = Checkpoints(run).select(checkpoint)
    if selected is None:
        raise UserError(f"{run.path} has no checkpoint yet")
    if changes.get("decode.keep_denials") and run.vocabulary.drops_denials:
        say("decode.keep_denials has no effect: this run's corpus leaves most denials out, or is not in English.")
    parts, phase, step = jax.device_put(selected.parts), selected.phase, selected.step
    config = config.fitted_to(run.vocabulary.long_headline)
    return Summarizer(config, run.vocabulary, parts["generator"], parts.get("discriminator"), phase, step)


def config_for_loading(run: Run, changes: dict[str, Any]) -> Config:
    """A run's settings with `changes`, if all the code that they name may be loaded."""
    plugins.require_trusted("model.encoder", run.config.model.encoder, changes.get("model.encoder"))
    config = override(run.config, changes, KEYS_OF_A_TRAINED_RUN)
    if "data.spacy_model" not in changes:
        require_trusted_tagger(run)
    return config


def _require_count(name: str, value: object, least: int, most: int) -> None:
    if not (isinstance(value, Integral) and least <= int(value) <= most):
        raise UserError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")


_seeds = jax.jit(row_seeds, static_argnames="phase")


@partial(jax.jit, static_argnames="model")
def _judge(
    model: Discriminator, params: Params, articles: Int[Array, "batch source"], headlines: Int[Array, "batch 1 time"]
) -> Float[Array, "batch 1"]:
    return jax.nn.sigmoid(model.logits(params, articles, headlines))


@partial(jax.jit, static_argnames="generator")
def _teacher_force(generator: Generator, params: Params, batch: Batch) -> Scored:
    tokens: Any = batch.target[:, None]
    scored = generator.score(params, generator.encode(params, batch), tokens, tokens != PAD)
    return scored._replace(features=None, losses={})  # type: ignore[arg-type]
