"""Find leaks: examples whose source a run, or any run that it started from, has already seen."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np
from jaxtyping import Int

from jaxsumm.data.prepare import is_corpus_of, prepare
from jaxsumm.data.store import Store, is_whole_store
from jaxsumm.errors import UserError
from jaxsumm.run.folder import Run
from jaxsumm.storage.filesystem import Location, write_whole
from jaxsumm.text.cleaning import are_among, clean, mask_digits, source_digests
from jaxsumm.text.tokens import is_in_capitals, tokenize

Digests = Int[np.ndarray, " sources"]

_FILE = "trained_on.npz"
_SPOT_CHECK = 2  # So few examples are a look at the output, not a figure that anyone reports.
_NONE = np.zeros(0, np.int64)


class LeakError(UserError):
    """The run has seen most of the examples that were to be scored."""

    def __init__(self, name: str, split: str, trained_on: int, examples: int) -> None:
        super().__init__(
            f"the run, or one that it started from, was trained on {trained_on:,} of the {examples:,} sources in "
            f"{name}, so a score would mislead. {what_counts(split)} Score pairs that it has not seen, or ask for "
            "--split train or --split valid"
        )
        self.trained_on, self.examples = trained_on, examples


def what_counts(split: str) -> str:
    """A sentence for messages about leaks in `split`."""
    validation = "Validation sources count too, since they chose the checkpoint. " if split == "test" else ""
    return f"{validation}Sources that differ only beyond data.max_source_tokens count as equal."


@dataclass(frozen=True)
class TrainedOn:
    """Sorted digests of the sources that a run has seen, both whole and as truncated for the model."""

    training: Digests
    validation: Digests
    limits: tuple[int, ...]  # The `data.max_source_tokens` of the run and of those that it started from.
    pieces: bytes | None  # A pretrained model's SentencePiece model, whose pieces the limits count.
    complete: bool = True  # False if the sources of the run, or of one that it started from, are unknown.
    judge_trained_start: bool = False  # Whether a judge trained or selected a run that this one started from.

    @classmethod
    def from_store(cls, store: Store, pieces: bytes | None = None) -> Self:
        limit = store.settings["max_source_tokens"]

        def digests(split: str) -> Digests:
            if split not in store.splits:
                return _NONE
            truncated = (text for _, text in _truncated(store, split, range(store.sizes[split]), limit, pieces))
            return _union(store.digests(split), source_digests(truncated))

        return cls(digests("train"), digests("valid"), (limit,), pieces)

    def merged_with(self, other: "TrainedOn") -> Self:
        return replace(
            self,
            training=_union(self.training, other.training),
            validation=_union(self.validation, other.validation),
            limits=tuple(sorted({*self.limits, *other.limits})),
            complete=self.complete and other.complete,
            judge_trained_start=self.judge_trained_start or other.judge_trained_start,
        )

    def count(self, store: Store, split: str, indices: Sequence[int] | None = None) -> int:
        """How many of the split's sources were seen. Validation sources count only against a test split."""
        indices = range(store.sizes[split]) if indices is None else indices
        seen = _union(self.training, self.validation) if split == "test" else self.training
        pairs = store.pairs(split)
        versions = [(index, pairs.original(index)[0]) for index in indices]
        for limit in self.limits:
            versions += _truncated(store, split, indices, limit, self.pieces)
        as_written = source_digests(text for _, text in versions)
        masked = source_digests(mask_digits(clean(text)) for _, text in versions)  # Training may have had # for digits.
        is_seen = are_among(as_written, seen) | are_among(masked, seen)
        return len({index for (index, _), found in zip(versions, is_seen, strict=True) if found})

    def checked_count(self, store: Store, split: str, name: str, indices: Sequence[int] | None = None) -> int | None:
        """`count`, or None if it may be too low. A held-out split of which most was seen is refused."""
        found = self.count(store, split, indices)
        examples = store.sizes[split] if indices is None else len(indices)
        if split != "train" and found > max(examples / 2, _SPOT_CHECK):
            raise LeakError(name, split, found, examples)
        return found if self.complete else None


def trained_on(run: Run, store: Store | None = None) -> TrainedOn:
    """Read a run's digests. If it has none, compute them from its store, which may be `store`."""
    saved = _read(run)
    if saved and saved.limits:
        return saved
    if not store or store.fingerprint != run.record.data_fingerprint:
        store = _find_store(run)
    if not store:
        return saved or TrainedOn(_NONE, _NONE, (), None, complete=False)
    own = TrainedOn.from_store(store, _pieces(run))
    return own.merged_with(saved) if saved else replace(own, complete=run.record.init is None)


def record_trained_on(run: Run, store: Store, init: Location | None, is_new: bool) -> None:
    if not is_new and (run.path / _FILE).exists():
        return
    seen = TrainedOn.from_store(store, _pieces(run))
    if init:
        seen = seen.merged_with(trained_on(Run(init), store))
        parent = Run(init).config
        if parent.trains_with_judge:
            seen = replace(seen, judge_trained_start=True)
    content = io.BytesIO()
    np.savez(
        content,
        digests=seen.training,
        validation=seen.validation,
        limits=seen.limits,
        complete=seen.complete,
        judge_trained_start=seen.judge_trained_start,
    )
    write_whole(run.path / _FILE, content.getvalue())


def copy_trained_on(run: Run, copy: Run) -> None:
    if (run.path / _FILE).exists():
        write_whole(copy.path / _FILE, (run.path / _FILE).read_bytes())


def _read(run: Run) -> TrainedOn | None:
    try:
        with np.load(io.BytesIO((run.path / _FILE).read_bytes())) as saved:
            training, validation = saved["digests"], saved.get("validation", _NONE)
            limits, complete = tuple(saved.get("limits", _NONE).tolist()), bool(saved["complete"])
            judge_trained_start = bool(saved.get("judge_trained_start", False))
    except (FileNotFoundError, ValueError, KeyError, TypeError, EOFError, BadZipFile):
        return None
    return TrainedOn(training, validation, limits, _pieces(run), complete, judge_trained_start)


def _truncated(
    store: Store, split: str, indices: Sequence[int], limit: int, pieces: bytes | None
) -> Iterator[tuple[int, str]]:
    """The index of each source that reaches `limit`, and the part of it that a model reads."""
    pairs, stored_limit = store.pairs(split), store.settings["max_source_tokens"]
    lengths = pairs.sources.lengths
    if pieces:
        from sentencepiece import SentencePieceProcessor

        splitter = SentencePieceProcessor(model_proto=pieces)
    for index in indices:
        if lengths[index] == stored_limit < limit:  # The store has kept too little of it.
            tokens: Sequence[str] = tokenize(pairs.original(index)[0], store.tokenized, limit)
        elif pieces or lengths[index] >= limit:
            tokens = store.lexicon.forms_of(pairs.sources[index][:limit])
        else:
            continue
        text, reaches_limit = "".join(tokens), len(tokens) == limit
        if pieces:
            tokens = splitter.encode(text.lower() if is_in_capitals(text) else text, out_type=str)
            text, reaches_limit = "".join(tokens[: limit - 1]), len(tokens) >= limit  # The end token counts too.
        if reaches_limit:
            yield index, text


def _union(first: Digests, second: Digests) -> Digests:
    """Sorting is several times faster than `np.union1d` on millions of digests."""
    digests = np.sort(np.concatenate([first, second]))
    return np.concatenate([digests[:1], digests[1:][digests[1:] != digests[:-1]]])


def _pieces(run: Run) -> bytes | None:
    if not run.config.model.pretrained:
        return None
    from jaxsumm.pretrained.origin import Origin  # It imports JAX, which a study's report does not need.

    return Origin.from_record(run.vocabulary.pretrained).pieces


def _find_store(run: Run) -> Store | None:
    record = run.record
    if is_whole_store(Path(record.store)) and Store(Path(record.store)).fingerprint == record.data_fingerprint:
        return Store(Path(record.store))
    if is_corpus_of(record.data, run.config.data, record.data_fingerprint):
        return prepare(record.data, replace(run.config, model=replace(run.config.model, tags=())))
    return None
