"""Add part-of-speech and dependency tags to a store, on all cores, in shards so that an interruption loses little."""

import io
import json
import shutil
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxsumm.config.schema import TAG_STREAMS
from jaxsumm.data.lexicon import numbering
from jaxsumm.data.parallel import map_on_cores
from jaxsumm.data.store import TAG_DTYPE, Store
from jaxsumm.interfaces import Source
from jaxsumm.storage.filesystem import write_whole
from jaxsumm.storage.lock import publish
from jaxsumm.terminal import progress, say
from jaxsumm.text.tags import Tagger

SHARD_TOKENS = 25_000
FEW_SHARDS = 4


class _Shard(NamedTuple):
    split: str
    start: int
    stop: int

    @property
    def file_name(self) -> str:
        return f"{self.split}-{self.start}-{self.stop}.npz"


def add_tags(store: Store, spacy_model: str) -> None:
    """Tag every source of the store, unless it already has this tagger's tags."""
    tagger = store.tagger_for(spacy_model)
    with publish(store.tag_folder(tagger), resume=True) as draft:
        if draft is None:
            return
        shards, folder = list(_plan(store)), draft / "shards"
        folder.mkdir(exist_ok=True)
        missing = [shard for shard in shards if not (folder / shard.file_name).exists()]
        total, left = sum(store.sizes.values()), sum(shard.stop - shard.start for shard in missing)
        say(f"Tagging {left:,} of {total:,} sources with {tagger}.")

        tasks = (_sources(store, shard) for shard in missing)
        results = map_on_cores(partial(_tag, spacy_model), tasks, FEW_SHARDS, len(missing))
        with progress("Tagging", total, total - left) as advance:
            for shard, arrays in zip(missing, results, strict=True):
                _save(folder / shard.file_name, arrays)
                advance(shard.stop - shard.start)
        _load_tagger.cache_clear()
        _merge(shards, folder, draft)
        shutil.rmtree(folder)


def _plan(store: Store) -> Iterator[_Shard]:
    """Divide each split into shards of about `SHARD_TOKENS` tokens."""
    for split in store.splits:
        offsets = store.pairs(split).sources.offsets
        starts = np.searchsorted(offsets, np.arange(0, offsets[-1], SHARD_TOKENS)).tolist()
        for start, stop in pairwise(sorted({*starts, store.sizes[split]})):
            yield _Shard(split, start, stop)


def _sources(store: Store, shard: _Shard) -> list[Source]:
    rows = store.pairs(shard.split).sources
    return [Source(store.lexicon.forms_of(rows[row]), store.tokenized) for row in range(shard.start, shard.stop)]


_load_tagger = lru_cache(maxsize=1)(Tagger)


def _tag(spacy_model: str, sources: list[Source]) -> dict[str, np.ndarray]:
    """For each stream, its distinct tags and each token's index among them."""
    tagged = _load_tagger(spacy_model).tag(sources)
    arrays: dict[str, np.ndarray] = {}
    for stream in TAG_STREAMS:
        names, indices = np.unique([tag for source in tagged for tag in source.tags[stream]], return_inverse=True)
        arrays |= {f"{stream}_names": names, stream: indices.astype(TAG_DTYPE)}
    return arrays


def _save(path: Path, arrays: dict[str, Any]) -> None:
    content = io.BytesIO()
    np.savez(content, **arrays)
    write_whole(path, content.getvalue())


def _merge(shards: list[_Shard], folder: Path, out: Path) -> None:
    """Join the shards into one file for each split and stream, with one numbering of the tags."""
    names = {stream: numbering() for stream in TAG_STREAMS}
    seen_in_training: dict[str, set[str]] = {stream: set() for stream in TAG_STREAMS}
    for shard in shards:
        with np.load(folder / shard.file_name) as arrays:
            for stream in TAG_STREAMS:
                tags = arrays[f"{stream}_names"].tolist()
                if shard.split == "train":
                    seen_in_training[stream].update(tags)
                indices = np.array([names[stream][tag] for tag in tags], TAG_DTYPE)
                with (out / f"{shard.split}.{stream}").open("ab" if shard.start else "wb") as file:
                    file.write(indices[arrays[stream]].tobytes())
    index = {
        "names": {stream: list(tags) for stream, tags in names.items()},
        "seen_in_training": {stream: sorted(tags) for stream, tags in seen_in_training.items()},
    }
    (out / "tags.json").write_text(json.dumps(index))
