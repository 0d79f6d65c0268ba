"""The host's side of decoding: sources into batches, batches to the device, and the choice among what comes back."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from threading import Semaphore
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from jaxsumm.config import Config, DecodeConfig
from jaxsumm.config.schema import MAX_LENGTH
from jaxsumm.data.shapes import shaped_batches
from jaxsumm.data.threads import map_on_threads, usable_cores
from jaxsumm.decoding.rollout import Hypotheses
from jaxsumm.errors import UserError
from jaxsumm.interfaces import Batch, Source, Tokenizer, padded
from jaxsumm.platforms import tuning
from jaxsumm.rewards.consensus import consensus_scores
from jaxsumm.text.denials import denials, denying_openings
from jaxsumm.text.tokens import tokenize
from jaxsumm.text.vocabulary import Vocabulary

# One search is too fine-grained to keep two cores busy.
_CPU_SEARCHES = min(usable_cores(), 2)
_CPU_TURNS = Semaphore(_CPU_SEARCHES)

Tokens = Int[np.ndarray, "sources time"]


@dataclass(frozen=True)
class Searcher:
    """`dispatch` is `decoding.search.search`, with its generator and weights given."""

    config: Config
    vocabulary: Vocabulary
    tokenizer: Tokenizer
    dispatch: Callable[..., Hypotheses]

    def decode(self, sources: Sequence[Source]) -> Tokens:
        """One output for each source, by the settings' own method."""
        config = self.config.decode
        tokens = np.array([found.tokens[0] for found in self._chosen(sources)], np.int32)
        tokens = tokens.reshape(len(sources), config.max_length + 1)
        self._restore_denials(tokens[:, None], sources, self._chosen)
        return tokens

    def widened(self, sources: Sequence[Source], n: int, openings: Sequence[list[int]] = ()) -> list[Any]:
        """The n best of a beam search at least n wide."""
        config = self.config.decode
        return self.search(sources, replace(config, beam_size=max(n, config.beam_size or 1)), n, openings=openings)

    def n_best(self, sources: Sequence[Source], n: int) -> Int[np.ndarray, "sources n time"]:
        tokens = np.array([found.tokens for found in self.widened(sources, n)], np.int32)
        self._restore_denials(tokens, sources, lambda some, openings: self.widened(some, n, openings))
        return tokens

    def spell(self, tokens: Tokens, sources: Sequence[Source]) -> list[str]:
        texts, most = self.tokenizer.texts(tokens, sources), self.config.decode.max_words
        # Spacing can add a word that the search did not count.
        return [" ".join(text.split(" ")[:most]) for text in texts] if most else texts

    def search(
        self,
        sources: Sequence[Source],
        config: DecodeConfig,
        best: int,
        seeds: Any = None,
        least_risky: bool = False,
        openings: Sequence[list[int]] = (),
    ) -> list[Any]:
        """For each source, its `Hypotheses`. With `least_risky`, only the one that agrees most with the others."""
        known = len(self.vocabulary.words)
        if config.block_ngrams and max(config.min_length, config.min_words or 0) > known:
            raise UserError(f"with decode.block_ngrams, decode.min_length cannot pass the run's {known:,} words")
        on_cpu = tuning().shares_cores

        def start(shaped: tuple[list[int], Batch]) -> tuple[list[int], Hypotheses]:
            places, batch = shaped
            (rows, width), boundaries = batch.source.shape, None
            if config.min_words or config.max_words:
                each: list[Any] = [self.tokenizer.word_boundaries(sources[place]) for place in places]
                boundaries = padded(each, rows, len(self.tokenizer.word_boundaries(Source((), False))) + width)
            own_seeds = np.zeros(rows, np.uint32) if seeds is None else np.resize(np.asarray(seeds)[places], rows)
            given = padded([openings[place] for place in places] if openings else [], rows, config.max_length + 1)
            with _CPU_TURNS if on_cpu else nullcontext():
                result = self.dispatch(config, best, batch, own_seeds, boundaries, given)
                return places, jax.block_until_ready(result) if on_cpu else result

        # An accelerator gets all the batches at once, and works through them while this thread waits.
        threads = _CPU_SEARCHES if on_cpu and len(sources) > 1 else 1
        searches = list(map_on_threads(start, shaped_batches(self.config, self.tokenizer, sources), threads))
        found: dict[int, Hypotheses] = {}
        for places, result in searches:
            tokens, log_probs = (np.asarray(part)[: len(places)] for part in result)
            if least_risky and tokens.shape[1] > 1:
                gains = consensus_scores(self.tokenizer.word_ids(tokens, [sources[place] for place in places]))
                chosen = np.arange(len(places)), gains.argmax(1), None
                tokens, log_probs = tokens[chosen], log_probs[chosen]
            found.update(zip(places, map(Hypotheses, tokens, log_probs), strict=True))
        return [found[place] for place in range(len(sources))]

    def _chosen(self, sources: Sequence[Source], openings: Sequence[list[int]] = ()) -> list[Any]:
        """Minimum Bayes risk gives every line the same draws, so its place does not matter."""
        config = self.config.decode
        best = config.beam_size if config.beam_size and config.mbr_over_beam else 1
        return self.search(sources, config, best, least_risky=True, openings=openings)

    def _restore_denials(
        self, tokens: Int[np.ndarray, "sources n time"], sources: Sequence[Source], search: Callable[..., list[Any]]
    ) -> None:
        """Search again from each opening that would mend a headline.

        A source's headlines are then those that had kept its denial, the likeliest mended ones, and only then the rest.
        """
        if not self.config.decode.keep_denials or self.vocabulary.drops_denials:
            return
        ranked, tries = {}, []
        for place, source in enumerate(sources):
            if any(denials(source.forms)):
                headlines = self.spell(tokens[place], [source] * len(tokens[place]))
                openings = [self._reopenings(headline, source) for headline in headlines]
                ranked[place] = [ids for ids, own in zip(tokens[place], openings, strict=True) if not own]
                tries += [(place, ids) for ids in next(filter(None, openings), [])]
        again, mended = search([sources[place] for place, _ in tries], [ids for _, ids in tries]), []
        for (place, _), found in zip(tries, again, strict=True):
            mended += [(place, ids, log_prob) for ids, log_prob in zip(*found, strict=True)]
        for place, ids, _ in sorted(mended, key=lambda each: -each[2]):
            ranked[place].append(ids)
        for place, rows in ranked.items():
            # A search that `decode.block_ngrams` has left no way to go on gives nothing but padding.
            best = [*dict.fromkeys(tuple(ids) for ids in (*rows, *tokens[place]) if ids.any())][: tokens.shape[1]]
            tokens[place, : len(best)] = np.reshape(best, (-1, tokens.shape[2]))

    def _reopenings(self, headline: str, source: Source) -> list[list[int]]:
        """If this headline has lost its source's denial, ways to begin it again that a search may write."""
        config, spell = self.config.decode, lambda text: self.tokenizer.target_ids(text, source)[:-1]

        def fits(text: str) -> bool:
            ids, words = spell(text), len(text.split())
            is_printable = {*ids}.isdisjoint(self.tokenizer.special.unprintable)
            return is_printable and len(ids) <= config.max_length and words <= (config.max_words or math.inf)

        return [*map(spell, denying_openings(source.forms, tokenize(headline, source.tokenized, MAX_LENGTH), fits))]
