"""The host's side of a search: sources into batches, batches to the device, and the choice among what comes back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, UInt32

from jaxsumm.config import Config, DecodeConfig
from jaxsumm.config.schema import MAX_LENGTH
from jaxsumm.data.bucketing import decoding_rows, shaped_batches
from jaxsumm.data.parallel import map_on_threads, usable_cores
from jaxsumm.decoding.rollout import Hypotheses
from jaxsumm.decoding.search import draws_samples, search
from jaxsumm.errors import UserError
from jaxsumm.interfaces import PAD, Batch, Generator, Params, Source, Tokenizer, padded
from jaxsumm.judge import Judge, load_judge
from jaxsumm.length_limits import fits, within_limits
from jaxsumm.platforms import tuning
from jaxsumm.rewards.rouge import consensus_scores
from jaxsumm.text.negation import Negation, has_lost, main_negation, restored_headlines
from jaxsumm.text.tokens import tokenize
from jaxsumm.text.vocabulary import Vocabulary

_CPU_SEARCHES = min(usable_cores(), 2)  # One search is too fine-grained to keep two cores busy.
_BEAM_FOR_A_JUDGE = 6  # Where the settings give it no outputs to choose among.
_CONVINCING_LOG_ODDS = 3.0  # Chosen on validation data: see BENCHMARKS.md.


class Outputs(NamedTuple):
    """For each source, n outputs. A slot that the search could not fill holds only padding."""

    tokens: Int[np.ndarray, "sources n time"]
    log_probs: Float[np.ndarray, "sources n"]  # NaN for a restored output, which the model has not scored.
    is_cut: Bool[np.ndarray, "sources n"]
    is_restored: Bool[np.ndarray, "sources n"]

    def reordered(self, order: Int[np.ndarray, "sources n"]) -> "Outputs":
        return Outputs(*(part[np.arange(len(order))[:, None], order] for part in self))

    def first(self, n: int) -> "Outputs":
        return Outputs(*(part[:, :n] for part in self))


@dataclass(frozen=True, eq=False, repr=False)
class Searcher:
    config: Config
    vocabulary: Vocabulary
    tokenizer: Tokenizer
    generator: Generator
    params: Params
    own_judge: Judge | None = None  # One that reads the frozen weights in `params`.

    def best(self, sources: Sequence[Source]) -> Outputs:
        """The model's own output for each source, by the settings' own method."""
        config = self.config.decode
        if config.judge_weight and not (config.beam_size or draws_samples(config)):
            config = replace(config, beam_size=_BEAM_FOR_A_JUDGE)
        n = (config.beam_size or 1) if config.mbr_over_beam or config.judge_weight else 1
        # Minimum Bayes risk gives every source the same draws, so that its output does not depend on its index.
        found = self.search(sources, config, n)
        if config.mbr_over_beam or draws_samples(config):
            found = self._least_risky_first(found, sources)
        return self._reranked(found, sources).first(1)

    def judged_n_best(self, sources: Sequence[Source], n: int) -> Outputs:
        """The n best, after any judge has ranked the whole beam."""
        config = self.config.decode
        beam_size = max(n, config.beam_size or _BEAM_FOR_A_JUDGE) if config.judge_weight else n
        return self._reranked(self.n_best(sources, beam_size), sources).first(n)

    def n_best(self, sources: Sequence[Source], n: int) -> Outputs:
        """The model's own n best, from a beam search at least n wide."""
        config = self.config.decode
        return self.search(sources, replace(config, beam_size=max(n, config.beam_size or 1)), n)

    def search(
        self, sources: Sequence[Source], config: DecodeConfig, n: int, seeds: UInt32[Any, " sources"] | None = None
    ) -> Outputs:
        """The n best outputs of each source; or, if `config` draws samples, all of those."""
        known = len(self.vocabulary.words)
        if config.block_ngrams and max(config.min_length, config.min_words or 0) > known:
            raise UserError(f"with decode.block_ngrams, decode.min_length cannot pass the run's {known:,} words")
        on_cpu, is_limited = tuning().shares_cores, bool(config.max_words or config.max_chars)
        # A hypothesis can prove too long when it is printed, so keep the whole beam to choose from.
        best = max(n, config.beam_size or 1) if is_limited else n

        def search_batch(shaped: tuple[list[int], Batch]) -> tuple[list[int], Hypotheses]:
            indices, batch = shaped
            rows, width = batch.source.shape

            def table(for_each_id: Callable[[Source], Any]) -> Int[np.ndarray, "rows ids"]:
                each = [for_each_id(sources[index]) for index in indices]
                return padded(each, rows, len(for_each_id(Source((), False))) + width)

            boundaries = table(self.tokenizer.word_boundaries) if is_limited or config.min_words else None
            widths = table(self.tokenizer.printed_widths) if config.max_chars else None
            own_seeds = np.zeros(rows, np.uint32) if seeds is None else np.resize(np.asarray(seeds)[indices], rows)
            result = self._run(config, best, batch, own_seeds, boundaries, widths)
            return indices, jax.block_until_ready(result) if on_cpu else result

        # An accelerator gets all the batches at once, and works through them while this thread waits.
        threads = _CPU_SEARCHES if on_cpu and len(sources) > 1 else 1
        results = list(map_on_threads(search_batch, shaped_batches(self.config, self.tokenizer, sources), threads))
        shape = len(sources), config.samples if draws_samples(config) else n
        tokens = np.full((*shape, config.max_length + 1), PAD, np.int32)
        found = Outputs(tokens, np.zeros(shape, np.float32), np.zeros(shape, bool), np.zeros(shape, bool))
        for indices, result in results:
            if is_limited:
                result = within_limits(result, [sources[index] for index in indices], self.tokenizer, config)
            for whole, part in zip(found, result, strict=False):
                whole[indices] = np.asarray(part)[: len(indices), : shape[1]]
        found.is_cut[found.tokens[..., 0] == PAD] = False
        return found

    def _reranked(self, found: Outputs, sources: Sequence[Source]) -> Outputs:
        """Where the judge doubts a source's first output, rank them all by log-probability and its log-odds."""
        weight, n = self.config.decode.judge_weight, found.tokens.shape[1]
        if not weight or n == 1:
            return found
        try:
            judge = self.own_judge or load_judge(self.config.judge.model)
        except UserError as error:
            raise UserError(f"{error}. To decode without the judge, set decode.judge_weight=0") from None

        def log_odds(rows: Int[np.ndarray, " rows"], ranks: slice) -> Float[np.ndarray, "rows ranks"]:
            tokens = found.tokens[rows, ranks]
            repeated = [sources[row] for row in rows.repeat(tokens.shape[1])]
            headlines = self.tokenizer.texts(tokens.reshape(-1, tokens.shape[2]), repeated)
            return judge.log_odds(["".join(source.forms) for source in repeated], headlines).reshape(tokens.shape[:2])

        first = log_odds(np.arange(len(sources)), slice(1))
        doubted = np.flatnonzero(first < _CONVINCING_LOG_ODDS)  # Not a source that the judge cannot read: that is NaN.
        scores = found.log_probs[doubted] + weight * np.hstack([first[doubted], log_odds(doubted, slice(1, None))])
        order = np.tile(np.arange(n), (len(sources), 1))
        order[doubted] = np.lexsort((-scores, found.is_cut[doubted], found.tokens[doubted, :, 0] == PAD))
        return found.reordered(order)

    def with_negations(self, found: Outputs, sources: Sequence[Source]) -> Outputs:
        """Under `decode.keep_denials`, outputs that lost the main clause's negation give way to restored ones."""
        if not self.config.decode.keep_denials or self.vocabulary.drops_denials:
            return found
        negations = {index: each for index, source in enumerate(sources) if (each := main_negation(source.forms))}
        if not negations:
            return found
        n, found = found.tokens.shape[1], Outputs(*map(np.copy, found))
        rows = np.concatenate(found.tokens[list(negations)])
        texts = iter(self.tokenizer.texts(rows, [sources[index] for index in negations for _ in range(n)]))
        for index, negation in negations.items():
            source = sources[index]
            headlines = [tokenize(next(texts), source.tokenized, MAX_LENGTH) for _ in range(n)]
            is_lost = np.array([has_lost(negation, source.forms, headline) for headline in headlines])
            if not is_lost.any() or not (restored := self._restored(negation, source, headlines[0])):
                continue
            kept = np.flatnonzero(~is_lost & (found.tokens[index, :, 0] != PAD))
            slots = [tuple(part[index, rank].copy() for part in found) for rank in kept]
            printed = {tuple(tokens) for tokens, *_ in slots}
            added = [(tokens, np.nan, is_cut, True) for tokens, is_cut in restored.items() if tokens not in printed]
            # The first headline is the one that would be printed alone.
            slots = added[:1] + slots + added[1:] if is_lost[0] else slots + added
            for rank, slot in enumerate([*slots, *[(PAD, -np.inf, False, False)] * n][:n]):
                for part, value in zip(found, slot, strict=True):
                    part[index, rank] = value
        return found

    def _restored(self, negation: Negation, source: Source, headline: list[str]) -> dict[tuple[int, ...], bool]:
        """The padded tokens of each restored headline within the length limits, best first, and whether it is cut."""
        config, options = self.config.decode, restored_headlines(negation, source.forms, headline)
        options.sort(key=lambda option: len(option[0].split()) < (config.min_words or 0))
        targets = self.tokenizer.targets([text for text, _ in options], [source] * len(options))
        restored: dict[tuple[int, ...], bool] = {}
        for (_, is_cut), ids in zip(options, targets, strict=True):
            is_writable = len(ids) <= config.max_length + 1 and set(ids).isdisjoint(self.tokenizer.special.unprintable)
            if is_writable and not (is_cut and restored) and fits(self.tokenizer.text(ids, source), config):
                restored.setdefault(tuple(padded([ids], 1, config.max_length + 1)[0]), is_cut)
        return restored

    def _least_risky_first(self, found: Outputs, sources: Sequence[Source]) -> Outputs:
        """The output that agrees most with its source's others. One that ended by itself beats any that was cut."""
        if found.tokens.shape[1] == 1:
            return found
        chosen, rows = np.zeros(len(sources), int), decoding_rows(self.config.decode)
        for start in range(0, len(sources), rows):  # All the pairs of all the sources would take much memory.
            some = slice(start, start + rows)
            gains = consensus_scores(self.tokenizer.word_ids(found.tokens[some], sources[some]))
            chosen[some] = np.where(found.tokens[some, :, 0] == PAD, -np.inf, gains - 2 * found.is_cut[some]).argmax(1)
        return found.reordered(np.argsort(np.arange(found.tokens.shape[1]) != chosen[:, None], kind="stable"))

    def _run(self, config: DecodeConfig, n: int, *rows: Any) -> Hypotheses:
        return search(self.generator, config, n, self.params, *rows)
