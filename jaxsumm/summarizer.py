"""Text in, headlines out. Validation decodes through here too."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsumm.config import Config, override
from jaxsumm.config.loading import Overrides, parse_overrides
from jaxsumm.config.schema import MAX_BEAM_SIZE
from jaxsumm.data.batches import encode_headline, encode_sources
from jaxsumm.decoding.search import search, uses_consensus
from jaxsumm.errors import UserError
from jaxsumm.interfaces import Batch, Source
from jaxsumm.model.discriminator import Discriminator, build_discriminator
from jaxsumm.model.ensemble import encode_by_all
from jaxsumm.model.generator import Generator, Params, build_generator
from jaxsumm.rewards.consensus import consensus_scores
from jaxsumm.run.checkpoints import Checkpoints
from jaxsumm.run.folder import Location, Run
from jaxsumm.run.tagger import require_trusted_tagger
from jaxsumm.terminal import say
from jaxsumm.text.render import render
from jaxsumm.text.tags import Tagger
from jaxsumm.text.tokens import as_texts, tokenize_source
from jaxsumm.text.vocabulary import EOS, PAD, Vocabulary

_NARROWEST = 32
_LONGEST_FOR_A_LOSS = 30  # Every headline is padded to it.
_KEYS_OF_A_TRAINED_RUN = (
    "decode.",
    "precision",
    "data.encoding",
    "data.source_column",
    "data.target_column",
    "data.tokenized",
    "data.max_source_tokens",
    "data.spacy_model",
)


class Explanation(NamedTuple):
    """A headline, and for each of its tokens where the model looked and how likely it is that it copied the token."""

    headline: str
    ids: Int[np.ndarray, " time"]
    attention: Float[np.ndarray, "time source"]
    copy_probabilities: Float[np.ndarray, " time"]


@dataclass(frozen=True, eq=False, repr=False)
class Summarizer:
    config: Config
    vocabulary: Vocabulary
    params: Params
    discriminator_params: Params | None = None
    phase: str | None = None
    step: int | None = None

    def summarize(self, texts: Sequence[str]) -> list[str]:
        """One headline for each text; a blank text gets a blank."""
        return self.headlines(self.read(texts))

    def n_best(self, texts: Sequence[str], n: int) -> list[list[str]]:
        """The n best headlines of a beam search at least n wide, best first."""
        if not 1 <= n <= MAX_BEAM_SIZE:
            raise UserError(f"n must be from 1 to {MAX_BEAM_SIZE}, not {n}")
        beam = max(n, self.config.decode.beam_size or 1)
        searcher = replace(self, config=override(self.config, {"decode.beam_size": beam}, _KEYS_OF_A_TRAINED_RUN))
        sources = self.read(texts)
        return [
            [render(ids, source, self.vocabulary) for ids in candidates]
            for source, candidates in zip(sources, searcher.decode(sources, n), strict=True)
        ]

    def discriminate(self, articles: Sequence[str], headlines: Sequence[str]) -> list[float]:
        """The discriminator's probability that each headline is its article's real one."""
        if self.discriminator_params is None:
            raise UserError("this run has no discriminator; train one with discriminator.steps or discriminator.epochs")
        sources, headlines = self.read(articles), as_texts(headlines)
        model, probabilities = build_discriminator(self.config, self.vocabulary), np.zeros(len(sources))
        for places, batch, tokens in self._batches_with(sources, headlines, model.headline_limit):
            judged = _judge(model, self.discriminator_params, batch.source, tokens)
            probabilities[places] = np.asarray(judged)[: len(places), 0]
        return probabilities.tolist()

    def read(self, texts: Sequence[str]) -> list[Source]:
        """Tokenise and, if the model takes tags, tag."""
        sources = [tokenize_source(text, self.config.data, self.vocabulary) for text in as_texts(texts)]
        return self._tagger.tag(sources) if self.config.model.tags else sources

    def headlines(self, sources: Sequence[Source]) -> list[str]:
        return self.spell(self.decode(sources)[:, 0], sources)

    def spell(self, decoded: Int[np.ndarray, "sources time"], sources: Sequence[Source]) -> list[str]:
        return [render(ids, source, self.vocabulary) for ids, source in zip(decoded, sources, strict=True)]

    def decode(self, sources: Sequence[Source], best: int = 1) -> Int[np.ndarray, "sources best time"]:
        config, known = self.config.decode, len(self.vocabulary.words)
        if config.block_ngrams and config.min_length > known:
            raise UserError(f"with decode.block_ngrams, decode.min_length cannot pass the run's {known:,} words")
        decoded = np.full((len(sources), best, config.max_length + 1), PAD, np.int32)
        # Dispatch is asynchronous: the device searches one batch while the host builds the next.
        searches = [
            (places, search(self.model, config, best, self.params, batch)) for places, batch in self._batches(sources)
        ]
        for places, result in searches:
            candidates = np.asarray(result)[: len(places)]
            if uses_consensus(config):
                candidates = candidates[np.arange(len(places)), consensus_scores(candidates).argmax(1), None]
            decoded[places] = candidates
        return decoded

    def explain(self, sources: Sequence[Source]) -> list[Explanation]:
        decoded, explanations = self.decode(sources), {}
        for places, batch in self._batches(sources):
            tokens = np.pad(decoded[places], ((0, len(batch.source) - len(places)), (0, 0), (0, 0)))
            attention, copied, _ = jax.device_get(_look_back(self.model, self.params, batch, tokens))
            for row, place in enumerate(places):
                source, length = sources[place], int(np.argmax(tokens[row, 0] == EOS))
                ids, headline = tokens[row, 0, :length], render(tokens[row, 0], source, self.vocabulary)
                looked_at = attention[row, 0, :length, : len(source.forms)]
                explanations[place] = Explanation(headline, ids, looked_at, copied[row, 0, :length])
        return [explanations[place] for place in range(len(sources))]

    def loss(self, sources: Sequence[Source], headlines: Sequence[str]) -> float:
        """The mean of -log P over the headlines' first 30 tokens. It is a steadier guide than ROUGE."""
        if not headlines:
            raise UserError("there are no headlines to take a loss on")
        limit = min(self.config.data.max_target_tokens, _LONGEST_FOR_A_LOSS)
        log_probs = [
            np.asarray(_look_back(self.model, self.params, batch, tokens)[2])[tokens != PAD]
            for _, batch, tokens in self._batches_with(sources, headlines, limit)
        ]
        return -float(np.concatenate(log_probs).mean())

    def _batches_with(
        self, sources: Sequence[Source], headlines: Sequence[str], limit: int
    ) -> Iterator[tuple[list[int], Batch, Int[np.ndarray, "batch 1 time"]]]:
        if len(sources) != len(headlines):
            raise UserError(f"{len(sources):,} articles came with {len(headlines):,} headlines")
        for places, batch in self._batches(sources):
            tokens = np.full((len(batch.source), 1, limit + 1), PAD, np.int32)
            for row, place in enumerate(places):
                ids = encode_headline(headlines[place], sources[place], self.vocabulary, limit)
                tokens[row, 0, : len(ids)] = ids
            yield places, batch, tokens

    def _batches(self, sources: Sequence[Source]) -> Iterator[tuple[list[int], Batch]]:
        """A source's shape follows from its own length, so not even rounding depends on the rest of its batch."""
        rows, by_width = self.config.decode.batch_size, defaultdict(list)
        for place, source in enumerate(sources):
            by_width[_padded_width(len(source.forms), self.config.data.max_source_tokens)].append(place)
        for width, places in by_width.items():
            for start in range(0, len(places), rows):
                chosen = places[start : start + rows]
                yield chosen, encode_sources([sources[place] for place in chosen], self.vocabulary, rows, width)

    @cached_property
    def model(self) -> Generator:
        return build_generator(self.config, self.vocabulary)

    @cached_property
    def _tagger(self) -> Tagger:
        tagger = Tagger(self.config.data.spacy_model)
        say_if_tagger_changed(self.vocabulary, tagger.name)
        return tagger


def load(location: Location, overrides: Overrides = (), checkpoint: str = "best") -> Summarizer:
    """A run's summariser. `checkpoint` is best, last, PHASE or PHASE-STEP; `overrides` can change how it decodes."""
    run, changes = Run(location), parse_overrides(overrides)
    config = override(run.config, changes, _KEYS_OF_A_TRAINED_RUN)
    if "data.spacy_model" not in changes:
        require_trusted_tagger(run)
    selected = Checkpoints(run).select(checkpoint)
    if selected is None:
        raise UserError(f"{run.path} has no checkpoint yet")
    parts, phase, step = jax.device_put(selected.parts), selected.phase, selected.step
    config = config.fitted_to(run.vocabulary.long_headline)
    return Summarizer(config, run.vocabulary, parts["generator"], parts.get("discriminator"), phase, step)


def say_if_tagger_changed(vocabulary: Vocabulary, tagger: str) -> None:
    if tagger != vocabulary.tagger:
        say(f"Tags are from {tagger}, but the run was trained on those of {vocabulary.tagger}; headlines may differ.")


def _padded_width(length: int, limit: int) -> int:
    """32, 48, 64, 96, 128 and so on: few shapes to compile, and a third of padding at most."""
    power = max(_NARROWEST, 1 << (length - 1).bit_length())
    width = power * 3 // 4 if _NARROWEST < length <= power * 3 // 4 else power
    return max(length, min(width, limit))


@partial(jax.jit, static_argnames="model")
def _judge(
    model: Discriminator, params: Params, articles: Int[Array, "batch source"], headlines: Int[Array, "batch 1 time"]
) -> Float[Array, "batch 1"]:
    return jax.nn.sigmoid(model.logits(params, articles, headlines))


@partial(jax.jit, static_argnames="model")
def _look_back(
    model: Generator, params: Params, batch: Batch, tokens: Int[Array, "batch 1 time"]
) -> tuple[Float[Array, "batch 1 time source"], Float[Array, "batch 1 time"], Float[Array, "batch 1 time"]]:
    scored = encode_by_all(model, params, batch).score(tokens, tokens != PAD)
    return scored.prediction.attention, jnp.exp(scored.log_copied - scored.log_probs), scored.log_probs
