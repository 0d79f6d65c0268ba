"""Get the store for whatever `--data` names: open it, copy it from a bucket, find it in the cache, or build it."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from jaxsumm.config import Config, DataConfig
from jaxsumm.config.comparing import by_key, differences
from jaxsumm.data.building import build_store
from jaxsumm.data.corpus import Corpus, corpus_of, is_same_location, open_test_set, parts_of, training_parts
from jaxsumm.data.formats import Pair, Part
from jaxsumm.data.in_memory import Corpora, Data, as_location, locations_of
from jaxsumm.data.store import (
    FORMAT_VERSION,
    MANIFEST,
    Store,
    is_newer_than_corpus,
    is_store,
    is_whole_store,
    read_manifest,
)
from jaxsumm.data.tagging import add_tags
from jaxsumm.errors import UserError
from jaxsumm.storage.cache import cache_folder
from jaxsumm.storage.filesystem import copy_folder, listing, locate
from jaxsumm.storage.lock import has_content, publish
from jaxsumm.terminal import say
from jaxsumm.text.tags import require_tagger

# Increase this whenever the same files would give a different store,
# so that no new run gets a stale one from the cache.
READING_VERSION = 3
# These settings take effect when a store is opened, so they need no new store.
_APPLIED_ON_OPENING = ("vocab_size", "min_count", "spacy_model", "word_vectors")
_LENGTH_LIMITS = ("max_source_tokens", "max_target_tokens")
# Runs identify their corpus by its fingerprint, so this list must not change. A new setting affects only the cache key.
_FINGERPRINTED = (
    *("source_column", "target_column", "encoding", "valid_size", "test_size", "split_seed"),
    *("ldc_source", "ldc_agencies", "ldc_filter", "mask_digits", "tokenized", *_LENGTH_LIMITS),
)


class UsedStore(NamedTuple):
    """The store that a run began on, and the `--data` that it was prepared from."""

    data: str
    path: str
    fingerprint: str


def prepare(
    location: Data,
    config: Config,
    out: str | PathLike[str] | None = None,
    used: UsedStore | None = None,
    to_train: bool = True,
) -> Store:
    """The store for a corpus, in `out` or else in the cache, with tags if the model reads them.

    A resumed run passes the store that it `used`. It gets that store again if the corpus is unchanged, even if this
    version of jaxsumm would read the corpus differently.
    """
    name = as_location(location)
    if used and _can_reuse(used, name, config.data):
        name = used.path
    open_corpus = partial(_open_corpora, name, config.data)
    store = _prepare(name, config, "train", Path(out) if out else None, open_corpus, used.fingerprint if used else None)
    # These notes count words in every split. A pretrained model counts its own pieces, and `evaluate` its own split.
    if to_train and not config.model.pretrained:
        for note in filter(_is_about_cuts, store.notes):
            say(note)
    return store


def prepare_test_set(location: str, config: Config, split: str = "test") -> Store:
    """Like `prepare`, for a corpus that needs only the one `split`."""
    return _prepare(location, config, split, None, partial(open_test_set, location, config.data, split))


def is_corpus_of(location: str, config: DataConfig, fingerprint: str) -> bool:
    """Whether the store with `fingerprint` was built from these files, even if they have moved since."""
    try:
        return not is_store(location) and _fingerprint(_open_corpora(location, config), config) == fingerprint
    except UserError:  # Such as a test set alone.
        return False


def reads_alike(first: DataConfig, second: DataConfig) -> bool:
    """Whether both settings make the same store from the same files."""
    return not differences(_settings(first), _settings(second))


def check_out(out: Path) -> None:
    """Refuse an `--out` folder in which no store can be built."""
    if re.match(r"\w\w+:/", str(out)):
        raise UserError(f"{out}: a store is built in a local folder. Copy that to the bucket afterwards.")
    if has_content(out) and not (out / MANIFEST).is_file():
        raise UserError(f"{out} holds something other than a prepared store. Name a new or empty folder.")


def _open_corpora(location: str, config: DataConfig) -> Corpus:
    """The first corpus gives the splits, and later ones add their training pairs."""
    first, *later = locations_of(location)
    parts = _parts(first, config)
    return corpus_of(first, parts, config, [training_parts(each, _parts(each, config)) for each in later])


def _parts(location: str, config: DataConfig) -> list[Part]:
    """The parts of a corpus. A store keeps its original texts, so it too can be one of several corpora."""
    if not is_store(location):
        return parts_of(location, config)
    store = _open_store(location, config, None, None)

    def read(split: str, _: object) -> Iterator[Pair]:
        columns = store.other_columns(split)
        for index, texts in enumerate(map(store.pairs(split).original, range(store.sizes[split]))):
            yield Pair(texts[0], texts[1:], columns.rows[index].tobytes() if columns else b"{}")

    kept = store.columns or {"names": [], "digest": ""}
    shared = store.fingerprint.encode, store.recall_bytes, kept["names"].copy, kept["digest"].encode
    return [Part(location, "store", split, partial(read, split), *shared) for split in store.splits]


def _can_reuse(used: UsedStore, location: str, config: DataConfig) -> bool:
    """Whether the store that a run began on is still whole, and `location` still holds its corpus."""
    if is_store(location) or not is_whole_store(Path(used.path)):
        return False
    store = Store(Path(used.path))
    if store.fingerprint != used.fingerprint:
        return False
    if is_corpus_of(location, config, used.fingerprint):
        is_old = store.reading_version != READING_VERSION  # Such a store is kept, though it has no other columns.
        return is_old or store.columns == _open_corpora(location, config).other_columns()
    if store.reading_version == READING_VERSION or isinstance(location, Corpora) or isinstance(used.data, Corpora):
        return False
    return is_same_location(used.data, location) and is_newer_than_corpus(store, location)


def _prepare(
    location: str,
    config: Config,
    needed_split: str,
    out: Path | None,
    open_corpus: Callable[[], Corpus],
    trained_on: str | None = None,
) -> Store:
    try:
        if out:
            check_out(out)
        if is_store(location):
            store = _open_store(location, config.data, out, trained_on)
        else:
            store = _find_or_build(open_corpus(), location, config, out)
        if needed_split not in store.splits:
            raise UserError(f"{location} has no {needed_split} split, only {', '.join(store.splits)}.")
        sizes = ", ".join(f"{size:,} {split}" for split, size in store.sizes.items())
        notes = [note for note in store.notes if not _is_about_cuts(note)]
        say("\n".join([f"Pairs: {sizes} ({'already tokenised' if store.tokenized else 'raw text'}).", *notes]))
        if config.model.tags:
            add_tags(store, config.data.spacy_model)
    except (OSError, ImportError) as error:  # A bucket's driver is imported on first use.
        raise UserError(f"Cannot prepare {location}: {error}") from error
    return store


def _is_about_cuts(note: str) -> bool:
    return note.startswith(("Sources cut", "Targets cut"))


def _open_store(location: str, config: DataConfig, out: Path | None, trained_on: str | None) -> Store:
    """Open a store where it is, or copy it first if it is in a bucket or wanted in `out`."""
    origin, manifest = locate(location), read_manifest(location)
    if manifest["fingerprint"] != trained_on:
        _refuse_conflicts(manifest["settings"] | {"tokenized": manifest["tokenized"]}, config, location)
    if out is None and "://" not in location:
        return Store(Path(location))
    store = _publish_store(out, manifest, partial(copy_folder, origin, leave_out=["tags"]))
    for tags in listing(origin / "tags"):  # Each tagger's folder is copied whole or not at all.
        if (tags / "tags.json").exists() and not tags.name.startswith("."):
            with publish(store.path / "tags" / tags.name) as draft:
                if draft:
                    copy_folder(tags, draft)
    return store


def _find_or_build(corpus: Corpus, location: str, config: Config, out: Path | None) -> Store:
    fingerprint = _fingerprint(corpus, config.data)
    identity = {
        "fingerprint": fingerprint,
        "settings": _settings(config.data),
        "reading_version": READING_VERSION,
        "columns": corpus.other_columns(),
    }

    def build(folder: Path) -> None:
        if config.model.tags:
            require_tagger(config.data.spacy_model)
        build_store(folder, corpus, location, config.data, identity)

    store = _publish_store(out, identity, build)
    if store.reading_version != READING_VERSION:
        say(f"{store.path} was prepared by another version of jaxsumm, and is kept. To redo it, name a new folder.")
    return store


def _fingerprint(corpus: Corpus, config: DataConfig) -> str:
    settings = {key: value for key, value in _settings(config).items() if key in _FINGERPRINTED}
    content = json.dumps([1, corpus.fingerprint(), corpus.splits, settings], sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()


def _publish_store(out: Path | None, identity: dict[str, Any], fill: Callable[[Path], None]) -> Store:
    """Open the store, calling `fill` to make it if needed. A damaged one is remade only in the cache."""
    folder = (out or _cached(identity)).resolve()
    with publish(folder, is_whole=has_content if out else is_whole_store) as draft:
        if draft:
            fill(draft)
    store = Store(folder)
    asked_for = _defaults() | identity["settings"]
    is_same = store.fingerprint == identity["fingerprint"] and store.columns in (None, identity.get("columns"))
    if not is_same or differences(_defaults() | store.settings, asked_for):
        raise UserError(f"{folder} holds a store of other data or other data settings. Name a new or empty folder.")
    if not is_whole_store(folder):
        raise UserError(f"{folder} has lost some of its files. Delete it, and prepare it again.")
    return store


def _cached(identity: dict[str, Any]) -> Path:
    # Someone else's manifest could hold anything, so it is hashed before it becomes part of a path.
    key = [FORMAT_VERSION, *map(identity.get, ("fingerprint", "settings", "reading_version"))]
    key += filter(None, [identity.get("columns")])
    return cache_folder("stores") / hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:24]


def _settings(config: DataConfig) -> dict[str, Any]:
    """The settings that shape a store, as JSON gives them back."""
    return {key: value for key, value in by_key(asdict(config)).items() if key not in _APPLIED_ON_OPENING}


def _defaults() -> dict[str, Any]:
    return _settings(DataConfig())


def _refuse_conflicts(stored: dict[str, Any], config: DataConfig, location: str) -> None:
    """Refuse settings that contradict a store's.

    A setting for reading files may stay at its default, since the files have been read. The length limits must agree.
    """
    asked_for = {*differences(_defaults(), _settings(config)), *_LENGTH_LIMITS}
    for key, (prepared_with, value) in differences(_defaults() | stored, _settings(config)).items():
        if key in asked_for:
            raise UserError(
                f"data.{key} is {json.dumps(value)}, but {location} was prepared with {json.dumps(prepared_with)}. "
                "Change the key, or prepare the corpus again."
            )
