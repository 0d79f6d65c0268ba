"""Stream a corpus into the files of a store. Memory grows with the lexicon, and by 8 bytes a pair."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxsumm.config import DataConfig
from jaxsumm.data.corpus import Corpus, Pair
from jaxsumm.data.formats import without_blanks
from jaxsumm.data.lexicon import EncodedPairs, Lexicon, Texts, count_forms, encode_pairs, numbering, rank_words
from jaxsumm.data.parallel import map_on_cores
from jaxsumm.data.store import DIGESTS, FORMAT_VERSION, MANIFEST, write_lexicon
from jaxsumm.errors import UserError
from jaxsumm.terminal import progress
from jaxsumm.text.cleaning import clean, count_among, source_digests
from jaxsumm.text.tokens import mostly_tokenized

CHUNK_CHARACTERS = 4_000_000
FEW_CHUNKS = 10
# One process reads and writes, and cannot keep more than this many busy.
_MAX_WORKERS = 8
_VOTERS = 1000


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


def build_store(folder: Path, corpus: Corpus, location: str, config: DataConfig, identity: dict[str, Any]) -> None:
    """Fill `folder`. `identity` goes into the manifest."""
    pairs = _with_text(corpus)
    voters = list(islice(pairs, _VOTERS))
    tokenized = mostly_tokenized(pair.source for _, pair in voters) if config.tokenized is None else config.tokenized
    encode = partial(_encode, tokenized=tokenized, config=config)

    forms = numbering()
    counts = np.zeros((0, 3), np.int64)
    digests = defaultdict(list)
    cut_sources, cut_targets, backwards = Counter[str](), Counter[str](), 0
    with progress("Preparing pairs", None) as advance:
        for chunk in map_on_cores(encode, _chunks(chain(voters, pairs)), FEW_CHUNKS, _MAX_WORKERS):
            form_ids = np.fromiter(map(forms.__getitem__, chunk.forms), np.int32)
            chunk.pairs.renumbered(form_ids).append_to(folder / chunk.split)
            if len(counts) < len(forms):
                counts = np.pad(counts, ((0, len(forms)), (0, 0)))
            if chunk.split == "train":
                counts[form_ids] += chunk.counts
            digests[chunk.split].append(chunk.digests)
            cut_sources[chunk.split] += chunk.cut_sources
            cut_targets[chunk.split] += chunk.cut_targets
            backwards += int((chunk.pairs.sources.lengths < chunk.pairs.targets.lengths).sum())
            advance(len(chunk.digests))

    notes = [f"Pairs skipped ({reason}): {count:,}." for reason, count in corpus.skipped.most_common() if count]
    for split in corpus.splits:
        if split not in digests:
            raise UserError(" ".join([f"{location} has no pairs in its {split} split.", *notes]))
    for side, cut in ("source", cut_sources), ("target", cut_targets):
        if by_split := ", ".join(f"{cut[split]:,} {split}" for split in corpus.splits if cut[split]):
            key = f"max_{side}_tokens"
            notes.append(f"{side.capitalize()}s cut to data.{key}={getattr(config, key)}: {by_split}.")
    split_digests = {split: np.concatenate(digests[split]) for split in corpus.splits}
    train = np.sort(split_digests.get("train", []))
    for split, values in split_digests.items():
        (folder / split / DIGESTS).write_bytes(values.tobytes())
        if split != "train" and (leaks := count_among(values, train)):
            notes.append(f"Pairs of {split} whose source is also in train: {leaks:,}.")
    if 2 * backwards > sum(map(len, split_digests.values())):
        notes.append(
            "Most sources are shorter than their targets. Is data.source_column right, or are two files swapped?"
        )

    lexicon = Lexicon.from_forms(list(forms))
    write_lexicon(folder, lexicon, rank_words(lexicon, counts[: len(forms)]))
    manifest = {
        "format_version": FORMAT_VERSION,
        **identity,
        "tokenized": tokenized,
        "recall_bytes": corpus.recall_bytes,
        "held_out": list(corpus.held_out),
        "sizes": {split: len(values) for split, values in split_digests.items()},
        "notes": notes,
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2))


def _chunks(pairs: Iterable[tuple[str, Pair]]) -> Iterator[tuple[str, list[Texts]]]:
    pending: defaultdict[str, list[Texts]] = defaultdict(list)
    characters: Counter[str] = Counter()
    for split, (source, references) in pairs:
        pending[split].append((source, *references))
        characters[split] += len(source) + len(references[0])
        if characters[split] >= CHUNK_CHARACTERS:
            yield split, pending.pop(split)
            del characters[split]
    yield from pending.items()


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
            pair = Pair(pair.source, without_blanks(filter(_has_text, pair.references)))
        if _has_text(pair.source) and _has_text(pair.references[0]):
            yield split, pair
        else:
            corpus.skipped["empty source or target"] += 1
