"""Text in, headlines out: tokenize, search, detokenize. Validation decodes through here too."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from numbers import Integral
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsumm import plugins
from jaxsumm.config import Config, override
from jaxsumm.config.loading import Overrides, parse_overrides
from jaxsumm.config.schema import DEFAULT_JUDGE, MAX_BEAM_SIZE, MAX_LENGTH
from jaxsumm.data.batches import Examples
from jaxsumm.data.bucketing import decoding_rows, shaped_batches
from jaxsumm.data.parallel import map_on_threads
from jaxsumm.errors import UserError
from jaxsumm.generators import base_is_judge, build_generator, build_tokenizer, judge_from_base
from jaxsumm.interfaces import PAD, Batch, Generator, Params, Scored, Source, Tokenizer, padded
from jaxsumm.judge import Judge, load_judge
from jaxsumm.model.discriminator import Discriminator, build_discriminator
from jaxsumm.randomness import row_seeds
from jaxsumm.run.base_weights import load_base
from jaxsumm.run.checkpoints import Checkpoints
from jaxsumm.run.folder import Location, Run, require_trusted_tagger
from jaxsumm.scores import LoadedMetric, MetricSpec, judge_of, load_metrics, require_no_references
from jaxsumm.searching import Outputs, Searcher
from jaxsumm.terminal import progress, say
from jaxsumm.text.cleaning import clean
from jaxsumm.text.grounding import is_grounded
from jaxsumm.text.tokens import as_texts
from jaxsumm.text.vocabulary import Vocabulary
from jaxsumm.text.words import WordTokenizer

_LINES_AT_ONCE, _BATCHES_AT_ONCE = 2048, 8
_SAMPLES_AT_ONCE = 32
_NUMBERS_SHOWN = 20
NEGATION_RESTORED, HEADLINE_CUT = "negation-restored", "headline-cut"
SOURCE_CUT, UNGROUNDED = "source-cut", "ungrounded"
_RECORD_KEYS = ("headline", "log_prob", "flags")
_LONGEST_FOR_A_LOSS = 30
KEYS_OF_A_TRAINED_RUN = (
    "decode.",
    "judge.model",
    "precision",
    "data.encoding",
    "data.source_column",
    "data.target_column",
    "data.tokenized",
    "data.max_source_tokens",
    "data.spacy_model",
    "model.encoder",
    "accept_code",
)


class Candidate(NamedTuple):
    text: str
    log_prob: float  # What `Summarizer.log_probs` gives for this text.
    flags: tuple[str, ...] = ()


@dataclass
class FlagReport:
    """Tells the user which headlines are not simply the model's own."""

    unit: str  # What the numbers count, such as "line".
    seen: int = 0
    cut: int = 0
    restored: list[int] = field(default_factory=list)

    def add(self, found: Iterable[Sequence[Candidate]]) -> None:
        for candidates in found:
            flags = {flag for candidate in candidates for flag in candidate.flags}
            self.seen += 1
            self.cut += HEADLINE_CUT in flags
            if NEGATION_RESTORED in flags:
                self.restored.append(self.seen)

    def say(self) -> None:
        if self.restored:
            numbers, more = ", ".join(map(str, self.restored[:_NUMBERS_SHOWN])), len(self.restored) - _NUMBERS_SHOWN
            say(
                f"The model dropped a negation, so the headline was rewritten from the source's words, in {self.unit}"
                f"{'s' * (len(self.restored) > 1)} {numbers}{f' and {more:,} more' * (more > 0)}."
            )
        if self.cut:
            say(f"A length limit cut the headline in {self.cut:,} of {self.seen:,} {self.unit}s.")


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
    is_judge_trusted: bool = True  # False if only the run's files name `judge.model`, so it must not be fetched.

    @cached_property
    def generator(self) -> Generator:
        return build_generator(self.config, self.vocabulary)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return build_tokenizer(self.config, self.vocabulary)

    @property
    def searcher(self) -> Searcher:
        return Searcher(self.config, self.vocabulary, self.tokenizer, self.generator, self.params, self._own_judge)

    @cached_property
    def _own_judge(self) -> Judge | None:
        """It only ranks this run's headlines. A metric does not trust the weights of the run that it scores."""
        if self.config.decode.judge_weight and base_is_judge(self.config, self.vocabulary):
            return judge_from_base(self.vocabulary, self.params)
        return None

    @property
    def lines_at_once(self) -> int:
        """Enough to fill most batches."""
        return max(_LINES_AT_ONCE, _BATCHES_AT_ONCE * decoding_rows(self.config.decode))

    def summarize(self, texts: Sequence[str]) -> list[str]:
        """One headline for each text; a blank text gets a blank."""
        return [best.text for found in self.stream(self._chunks(as_texts(texts))) for (best,) in found]

    def stream(
        self, chunks: Iterable[Sequence[Any]], n: int | None = None, read: Callable[[Any], list[Source]] | None = None
    ) -> Iterator[list[list[Candidate]]]:
        """For each chunk of texts, each text's headline, or its n best. Their `log_prob` is only the search's.

        Later chunks are tokenized on other threads while this one is searched.
        """
        threads = 1 if isinstance(chunks, list) and len(chunks) < 2 else 2
        for sources in map_on_threads(read or self.read, chunks, threads):
            yield self._as_candidates(self.search(sources, n), sources)

    def summarize_examples(self, examples: Examples, indices: Sequence[int]) -> list[str]:
        headlines, report = list[str](), FlagReport("example")
        with progress("Summarising", len(indices)) as advance:
            for found in self.stream(self._chunks(indices), read=lambda some: list(map(examples.source, some))):
                headlines += [best.text for (best,) in found]
                report.add(found)
                advance(len(found))
        if len(indices) == len(examples):  # The numbers of a sample would mean nothing.
            report.say()
        return headlines

    def summarize_records(self, texts: Sequence[str], metrics: Sequence[MetricSpec] = ()) -> list[dict[str, Any]]:
        """For each text, the `headline` that `summarize` gives, its `log_prob` and `flags`, and each metric's score."""
        loaded = self.load_metrics(metrics)
        require_no_references([metric.spec for metric in loaded])
        if taken := [metric.name for metric in loaded if metric.name in _RECORD_KEYS]:
            raise UserError(f"--metric: the results have a {taken[0]!r} already; give your metric another name")
        return [record for chunk in self._chunks(as_texts(texts)) for record in self._records(chunk, loaded)]

    def load_metrics(self, specs: Sequence[MetricSpec]) -> list[LoadedMetric]:
        """The metrics, with `judge.model` as their judge."""
        metrics = load_metrics(specs, self.config.judge.model)
        if not judge_of(metrics):
            return metrics
        if not self.is_judge_trusted:
            raise UserError(
                f"this run names the judge {self.config.judge.model}, and loading a run fetches no model unasked. "
                f"For entailment, name that one or another, as in judge.model={DEFAULT_JUDGE}"
            )
        load_judge(self.config.judge.model)  # Now, so that a missing one costs no decoding.
        return metrics

    def n_best(self, texts: Sequence[str], n: int) -> list[list[str]]:
        """For each text, the n best headlines of a beam search at least n wide, under `decode.keep_denials`."""
        _require_count("n", n, 1, MAX_BEAM_SIZE)
        chunks = self.stream(self._chunks(as_texts(texts)), n)
        return [[candidate.text for candidate in candidates] for found in chunks for candidates in found]

    def candidates(self, texts: Sequence[str], n: int) -> list[list[Candidate]]:
        """For each text, the model's own n best headlines from a beam search at least n wide, best first."""
        _require_count("n", n, 1, MAX_BEAM_SIZE)
        sources = self.read(texts)
        found = self._scored_as_printed(self.searcher.n_best(sources, n), sources)
        if self.config.decode.length_penalty:
            return found
        # Scoring a headline as it is printed can move it.
        return [
            sorted(own, key=lambda each: (not each.text, HEADLINE_CUT in each.flags, -each.log_prob)) for own in found
        ]

    def sample(self, texts: Sequence[str], n: int, temperature: float = 1, seed: int = 0) -> list[list[Candidate]]:
        """For each text, n independent draws, within the `decode.*` limits. They follow from the seed and its index."""
        _require_count("n", n, 1, 1_000_000)
        _require_count("seed", seed, 0, 2**32 - 1)
        settings = {"decode.samples": min(max(n, 2), _SAMPLES_AT_ONCE), "decode.temperature": temperature}
        config, sources = override(self.config, settings, KEYS_OF_A_TRAINED_RUN).decode, self.read(texts)
        rounds = [
            self.searcher.search(sources, config, 1, _seeds(np.uint32(seed), "sample", number, np.arange(len(sources))))
            for number in range(math.ceil(n / config.samples))
        ]
        drawn = Outputs(*(np.concatenate(parts, axis=1)[:, :n] for parts in zip(*rounds, strict=True)))
        return self._scored_as_printed(drawn, sources)

    def log_probs(self, texts: Sequence[str], headlines: Sequence[str]) -> list[float]:
        """log P(headline | text) for each pair, the end token included. It is -inf if the model cannot write it."""
        sources, headlines = self.read(texts), as_texts(headlines)
        targets = self.tokenizer.targets(headlines, sources)
        if any(len(ids) > MAX_LENGTH + 1 for ids in targets):
            raise UserError(f"a headline may have {MAX_LENGTH:,} tokens at most. Are texts and headlines swapped?")
        return self._log_probs(sources, targets)

    def discriminate(self, articles: Sequence[str], headlines: Sequence[str]) -> list[float]:
        """The discriminator's probability that each headline is its article's real one."""
        if self.discriminator_params is None:
            raise UserError("this run has no discriminator; train one with discriminator.steps or discriminator.epochs")
        words, model = WordTokenizer(self.config, self.vocabulary), build_discriminator(self.config, self.vocabulary)
        sources, probabilities = self.read(articles), dict[int, float]()
        targets = [ids[: model.headline_limit + 1] for ids in words.targets(as_texts(headlines), sources)]
        for indices, batch in shaped_batches(self.config, words, sources, targets):
            found = _discriminate(model, self.discriminator_params, batch.source, batch.target[:, None])
            probabilities.update(zip(indices, np.asarray(found)[:, 0].tolist(), strict=False))
        return [probabilities[index] for index in range(len(sources))]

    def read(self, texts: Sequence[str]) -> list[Source]:
        return self.tokenizer.read(texts)

    def headlines(self, sources: Sequence[Source]) -> list[str]:
        return self.detokenize(self.decode(sources)[:, 0], sources)

    def search(self, sources: Sequence[Source], n: int | None = None) -> Outputs:
        """The tokens of each source's headline as it will be printed, or of its n best."""
        searcher = self.searcher
        found = searcher.judged_n_best(sources, n) if n else searcher.best(sources)
        return searcher.with_negations(found, sources)

    def decode(self, sources: Sequence[Source]) -> Int[np.ndarray, "sources 1 time"]:
        return self.search(sources).tokens

    def detokenize(self, decoded: Int[np.ndarray, "sources time"], sources: Sequence[Source]) -> list[str]:
        return self.tokenizer.texts(decoded, sources)

    def explain(self, sources: Sequence[Source]) -> list[Explanation]:
        end, explanations = self.tokenizer.special.end, []
        outputs: list[list[int]] = [
            ids[: ids.index(end)] if end in ids else [] for ids in self.decode(sources)[:, 0].tolist()
        ]
        headlines, scores = self.detokenize(padded(outputs), sources), self._score(sources, outputs)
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

    def _chunks(self, inputs: Sequence[Any]) -> list[Sequence[Any]]:
        return [inputs[start : start + self.lines_at_once] for start in range(0, len(inputs), self.lines_at_once)]

    def _records(self, texts: Sequence[str], metrics: list[LoadedMetric]) -> list[dict[str, Any]]:
        sources, records = self.read(texts), list[dict[str, Any]]()
        found = [best for (best,) in self._scored_as_printed(self.search(sources), sources)]
        headlines, cleaned = [clean(best.text) for best in found], list(map(clean, texts))  # As `score` reads them.
        for index, best in enumerate(found):
            flags = [SOURCE_CUT] * self.tokenizer.is_cut(texts[index], sources[index]) + list(best.flags)
            flags += [UNGROUNDED] * (not is_grounded(headlines[index], cleaned[index]))
            records.append({"headline": best.text, "log_prob": best.log_prob, "flags": flags})
        rows = [index for index, text in enumerate(cleaned) if text.strip()]  # A blank text has no score.
        for metric in metrics:
            scores = np.full(len(texts), np.nan)
            if rows:
                scores[rows] = metric([headlines[row] for row in rows], None, [cleaned[row] for row in rows])
            for record, score in zip(records, scores.tolist(), strict=True):
                record[metric.name] = score
        return records

    def _as_candidates(self, found: Outputs, sources: Sequence[Source]) -> list[list[Candidate]]:
        _, n, width = found.tokens.shape
        texts = self.tokenizer.texts(found.tokens.reshape(-1, width), [source for source in sources for _ in range(n)])
        candidates = []
        for text, log_prob, is_cut, is_restored in zip(
            texts, *(part.ravel().tolist() for part in found[1:]), strict=True
        ):
            flags = (HEADLINE_CUT,) * is_cut + (NEGATION_RESTORED,) * is_restored
            candidates.append(Candidate(text, log_prob, flags))
        return [candidates[start : start + n] for start in range(0, len(candidates), n)]

    def _scored_as_printed(self, found: Outputs, sources: Sequence[Source]) -> list[list[Candidate]]:
        """Score again each headline that was restored or cut, or that is read back as other tokens than were chosen."""
        candidates = self._as_candidates(found, sources)
        slots = [(row, rank) for row, own in enumerate(candidates) for rank in range(len(own))]
        texts = [candidates[row][rank].text for row, rank in slots]
        changed = {}
        for slot, ids in zip(slots, self.tokenizer.targets(texts, [sources[row] for row, _ in slots]), strict=True):
            if found.is_restored[slot] or found.is_cut[slot] or ids != np.trim_zeros(found.tokens[slot], "b").tolist():
                changed[slot] = ids
        log_probs = self._log_probs([sources[row] for row, _ in changed], list(changed.values()))
        for (row, rank), log_prob in zip(changed, log_probs, strict=True):
            candidates[row][rank] = candidates[row][rank]._replace(log_prob=log_prob)
        return candidates

    def _log_probs(self, sources: Sequence[Source], targets: Sequence[list[int]]) -> list[float]:
        totals = []
        for source, ids, scored in zip(sources, targets, self._score(sources, targets), strict=True):
            if not source.forms:  # A blank text always gets a blank.
                totals.append(0.0 if len(ids) == 1 else -math.inf)
            elif set(ids).isdisjoint(self.tokenizer.special.unprintable):
                totals.append(float(scored.log_probs.sum()))
            else:  # The unknown token's probability is that of all unknown words, and no search writes it.
                totals.append(-math.inf)
        return totals

    def _score(self, sources: Sequence[Source], targets: Sequence[list[int]]) -> list[Scored]:
        """Each pair's own, cut to its tokens."""
        found = {}
        for indices, batch in shaped_batches(self.config, self.tokenizer, sources, targets):
            scored = jax.device_get(_teacher_force(self.generator, self.params, batch))
            for row, index in enumerate(indices):
                own = row, 0, slice(len(targets[index]))
                found[index] = jax.tree.map(lambda part, own=own: part[own].copy(), scored)
        return [found[index] for index in range(len(sources))]


def load(location: Location, overrides: Overrides = (), checkpoint: str = "best") -> Summarizer:
    """A run's summariser. `checkpoint` is best, last, PHASE or PHASE-STEP; `overrides` can change how it decodes."""
    run, changes = Run(location), parse_overrides(overrides)
    config = config_for_loading(run, changes)
    selected = Checkpoints(run).select(checkpoint)
    if selected is None:
        raise UserError(f"{run.path} has no checkpoint yet")
    if changes.get("decode.keep_denials") and run.vocabulary.drops_denials:
        say("decode.keep_denials has no effect: this run's corpus leaves most negations out, or is not in English.")
    parts, phase, step = jax.device_put(selected.parts), selected.phase, selected.step
    config = config.fitted_to(run.vocabulary.long_headline)
    params = jax.device_put(load_base(run)) | parts["generator"]
    is_judge_trusted = _is_judge_trusted(config, changes)
    return Summarizer(config, run.vocabulary, params, parts.get("discriminator"), phase, step, is_judge_trusted)


def config_for_loading(run: Run, changes: dict[str, Any]) -> Config:
    """A run's settings with `changes`, if all the code that they name may be loaded."""
    plugins.require_trusted("model.encoder", run.config.model.encoder, changes.get("model.encoder"))
    config = override(run.config, changes, KEYS_OF_A_TRAINED_RUN)
    if plugins.is_outside(config.model.encoder, "model.encoder"):
        now = {"encoder": plugins.version(config.model.encoder, "model.encoder")}
        plugins.require_same_code(run.path, run.record.versions, now, config.accept_code)
    if "data.spacy_model" not in changes:
        require_trusted_tagger(run)
    fetches_judge = config.decode.judge_weight and not base_is_judge(config, run.vocabulary)
    if fetches_judge and not _is_judge_trusted(config, changes):
        raise UserError(
            f"{run.path} names the judge {config.judge.model}, and loading a run fetches no model unasked. "
            "Name a judge with judge.model=NAME, or do without one with decode.judge_weight=0"
        )
    return config


def _is_judge_trusted(config: Config, changes: dict[str, Any]) -> bool:
    return config.judge.model == DEFAULT_JUDGE or "judge.model" in changes


def _require_count(name: str, value: object, least: int, most: int) -> None:
    if not (isinstance(value, Integral) and least <= int(value) <= most):
        raise UserError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")


_seeds = jax.jit(row_seeds, static_argnames="phase")


@partial(jax.jit, static_argnames="model")
def _discriminate(
    model: Discriminator, params: Params, articles: Int[Array, "batch source"], headlines: Int[Array, "batch 1 time"]
) -> Float[Array, "batch 1"]:
    return jax.nn.sigmoid(model.logits(params, articles, headlines))


@partial(jax.jit, static_argnames="generator")
def _teacher_force(generator: Generator, params: Params, batch: Batch) -> Scored:
    tokens: Any = batch.target[:, None]
    scored = generator.score(params, generator.encode(params, batch), tokens, tokens != PAD)
    return scored._replace(features=None, losses={})  # type: ignore[arg-type]
