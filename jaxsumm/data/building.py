"""Stream a corpus into the files of a store. Memory grows with the lexicon, and by 8 bytes for each pair."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxsumm.config import DataConfig
from jaxsumm.data.corpus import Corpus, Pair
from jaxsumm.data.formats import without_blanks
from jaxsumm.data.headline_capitals import count_forms, rank_words
from jaxsumm.data.lexicon import EncodedPairs, Lexicon, Ragged, Texts, encode_pairs, numbering
from jaxsumm.data.parallel import map_on_cores
from jaxsumm.data.store import COLUMNS, DIGESTS, FORMAT_VERSION, MANIFEST, write_lexicon
from jaxsumm.errors import UserError
from jaxsumm.storage.filesystem import files_in
from jaxsumm.terminal import progress
from jaxsumm.text.cleaning import clean, count_among, source_digests
from jaxsumm.text.tokens import mostly_tokenized

CHUNK_CHARACTERS = 4_000_000
FEW_CHUNKS = 10
# A single process does all the reading and writing, and cannot keep more workers than this busy.
_MAX_WORKERS = 8
_SAMPLED_SOURCES = 1000  # This many decide whether the corpus is already tokenised.


@dataclass(frozen=True)
class _Chunk:
    """Consecutive pairs of one split, whose ids stand for the chunk's own `forms`."""

    split: str
    pairs: EncodedPairs
    forms: list[str]
    counts: Int[np.ndarray, "forms 3"]
    digests: Int[np.ndarray, " pairs"]
    cut_sources: int
    cut_targets: int


@dataclass
class _Totals:
    """What the chunks add up to."""

    forms: defaultdict[str, int] = field(default_factory=numbering)
    train_counts: Int[np.ndarray, "capacity 3"] = field(default_factory=lambda: np.zeros((0, 3), np.int64))
    digests: defaultdict[str, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    cut_sources: Counter[str] = field(default_factory=Counter)
    cut_targets: Counter[str] = field(default_factory=Counter)
    shorter_sources: int = 0  # The pairs whose source is shorter than their target.

    def add(self, chunk: _Chunk) -> EncodedPairs:
        """Count a chunk, and return its pairs with the store's form ids in place of its own."""
        form_ids = np.fromiter(map(self.forms.__getitem__, chunk.forms), np.int32)
        if len(self.train_counts) < len(self.forms):
            self.train_counts = np.pad(self.train_counts, ((0, len(self.forms)), (0, 0)))
        if chunk.split == "train":
            self.train_counts[form_ids] += chunk.counts
        self.digests[chunk.split].append(chunk.digests)
        self.cut_sources[chunk.split] += chunk.cut_sources
        self.cut_targets[chunk.split] += chunk.cut_targets
        self.shorter_sources += int((chunk.pairs.sources.lengths < chunk.pairs.targets.lengths).sum())
        return chunk.pairs.renumbered(form_ids)


def build_store(folder: Path, corpus: Corpus, location: str, config: DataConfig, identity: dict[str, Any]) -> None:
    """Tokenise `corpus` on all cores, and write it into `folder`. `identity` goes into the manifest."""
    pairs = _with_text(corpus)
    sample = list(islice(pairs, _SAMPLED_SOURCES))
    tokenized = mostly_tokenized(pair.source for _, pair in sample) if config.tokenized is None else config.tokenized
    encode = partial(_encode, tokenized=tokenized, config=config)

    totals, chunks = _Totals(), _chunks(chain(sample, pairs))
    texts = _without_columns(chunks, folder if identity["columns"] else None)
    with progress("Preparing pairs", None) as advance:
        for chunk in map_on_cores(encode, texts, FEW_CHUNKS, _MAX_WORKERS):
            totals.add(chunk).append_to(folder / chunk.split)
            advance(len(chunk.digests))

    skipped = [f"Pairs skipped ({reason}): {count:,}." for reason, count in corpus.skipped.most_common() if count]
    digests = {}
    for split in corpus.splits:
        if split not in totals.digests:
            raise UserError(" ".join([f"{location} has no pairs in its {split} split.", *skipped]))
        digests[split] = np.concatenate(totals.digests[split])
        (folder / split / DIGESTS).write_bytes(digests[split].tobytes())

    lexicon = Lexicon.from_forms(list(totals.forms))
    write_lexicon(folder, lexicon, rank_words(lexicon, totals.train_counts[: len(lexicon.forms)]))
    manifest = {
        "format_version": FORMAT_VERSION,
        **identity,
        "tokenized": tokenized,
        "recall_bytes": corpus.recall_bytes,
        "held_out": list(corpus.held_out),
        "sizes": {split: len(values) for split, values in digests.items()},
        "notes": [*skipped, *_warnings(totals, digests, config)],
        "files": {Path(file).relative_to(folder).as_posix(): Path(file).stat().st_size for file in files_in(folder)},
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2))


def _warnings(totals: _Totals, digests: dict[str, np.ndarray], config: DataConfig) -> Iterator[str]:
    """What the user should know about the corpus. It is kept in the manifest, and printed on every use."""
    for side, cut in ("source", totals.cut_sources), ("target", totals.cut_targets):
        if by_split := ", ".join(f"{cut[split]:,} {split}" for split in digests if cut[split]):
            key = f"max_{side}_tokens"
            yield f"{side.capitalize()}s cut to data.{key}={getattr(config, key)}: {by_split}."
    train = np.sort(digests.get("train", []))
    for split, values in digests.items():
        if split != "train" and (leaks := count_among(values, train)):
            yield f"Pairs of {split} whose source is also in train: {leaks:,}."
    if 2 * totals.shorter_sources > sum(map(len, digests.values())):
        yield "Most sources are shorter than their targets. Is data.source_column right, or are two files swapped?"


def _chunks(pairs: Iterable[tuple[str, Pair]]) -> Iterator[tuple[str, list[Pair]]]:
    pending: defaultdict[str, list[Pair]] = defaultdict(list)
    characters: Counter[str] = Counter()
    for split, pair in pairs:
        pending[split].append(pair)
        characters[split] += len(pair.source) + len(pair.references[0]) + len(pair.columns)
        if characters[split] >= CHUNK_CHARACTERS:
            yield split, pending.pop(split)
            del characters[split]
    yield from pending.items()


def _without_columns(
    chunks: Iterable[tuple[str, list[Pair]]], folder: Path | None
) -> Iterator[tuple[str, list[Texts]]]:
    """The pairs' other columns go straight into `folder`, since the workers do not need them."""
    for split, pairs in chunks:
        if folder:
            (folder / split).mkdir(exist_ok=True)
            Ragged.from_bytes([pair.columns for pair in pairs]).append_to(folder / split / COLUMNS)
        yield split, [(pair.source, *pair.references) for pair in pairs]


def _encode(task: tuple[str, list[Texts]], tokenized: bool, config: DataConfig) -> _Chunk:
    split, texts = task
    pairs, forms, cut_sources = encode_pairs(texts, tokenized, config.max_source_tokens, config.max_target_tokens)
    cut_targets = int((pairs.targets.lengths > config.max_target_tokens).sum())
    counts = count_forms(pairs, forms)
    return _Chunk(split, pairs, forms, counts, source_digests(pair[0] for pair in texts), cut_sources, cut_targets)


def _has_text(text: str) -> bool:
    return text[:1].isalnum() or bool(clean(text).strip())


def _with_text(corpus: Corpus) -> Iterator[tuple[str, Pair]]:
    for split, pair in corpus.pairs():
        if len(pair.references) > 1:
            pair = pair._replace(references=without_blanks(filter(_has_text, pair.references)))
        if _has_text(pair.source) and _has_text(pair.references[0]):
            yield split, pair
        else:
            corpus.skipped["empty source or target"] += 1
