"""From whatever `--data` names to a store: open it, fetch it, find it in the cache, or build it."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from jaxsumm.config import Config, DataConfig
from jaxsumm.data.building import build_store
from jaxsumm.data.corpus import Corpus, open_corpus, open_test_set
from jaxsumm.data.store import FORMAT_VERSION, MANIFEST, Store, parse_manifest
from jaxsumm.data.tagging import add_tags
from jaxsumm.errors import UserError
from jaxsumm.storage.cache import cache_folder
from jaxsumm.storage.paths import listing, locate
from jaxsumm.storage.publish import has_content, publish
from jaxsumm.storage.writing import copy_folder
from jaxsumm.terminal import say
from jaxsumm.text.tags import require_tagger

_APPLIED_ON_OPENING = ("vocab_size", "min_count", "spacy_model", "word_vectors")
_LENGTH_LIMITS = ("max_source_tokens", "max_target_tokens")


def prepare(location: str | PathLike[str], config: Config, out: str | PathLike[str] | None = None) -> Store:
    """The store for a corpus, in `out` or else in the cache, with tags if the model reads them."""
    name = fspath(location)
    return _prepare(name, config, "train", Path(out) if out else None, partial(open_corpus, name, config.data))


def prepare_test_set(location: str, config: Config, split: str = "test") -> Store:
    """Like `prepare`, for data that need have only `split`."""
    return _prepare(location, config, split, None, partial(open_test_set, location, config.data, split))


def is_corpus_of(location: str, config: DataConfig, fingerprint: str) -> bool:
    """Whether the store with `fingerprint` was built from these very files, wherever they lay then."""
    try:
        return not _is_store(location) and _fingerprint(open_corpus(location, config), config) == fingerprint
    except UserError:  # Such as a test set alone.
        return False


def _prepare(location: str, config: Config, needed_split: str, out: Path | None, open_: Callable[[], Corpus]) -> Store:
    try:
        if out:
            _check_out(out)
        if _is_store(location):
            store = _open(location, config.data, out)
        else:
            store = _find_or_build(open_(), location, config, out)
        if needed_split not in store.splits:
            raise UserError(f"{location} has no {needed_split} split, only {', '.join(store.splits)}.")
        sizes = ", ".join(f"{size:,} {split}" for split, size in store.sizes.items())
        say("\n".join([f"Pairs: {sizes} ({'already tokenised' if store.tokenized else 'raw text'}).", *store.notes]))
        if config.model.tags:
            add_tags(store, config.data.spacy_model)
    except (OSError, ImportError) as error:  # A bucket's driver is imported on first use.
        raise UserError(f"Cannot prepare {location}: {error}") from error
    return store


def _check_out(out: Path) -> None:
    if re.match(r"\w\w+:/", str(out)):
        raise UserError(f"{out}: a store is built in a local folder. Copy that to the bucket afterwards.")
    if has_content(out) and not (out / MANIFEST).is_file():
        raise UserError(f"{out} holds something other than a prepared store. Name a new or empty folder.")


def _is_store(location: str) -> bool:
    return ("://" in location or Path(location).is_dir()) and (locate(location) / MANIFEST).exists()


def _open(location: str, config: DataConfig, out: Path | None) -> Store:
    """Open a store where it lies, unless it is in a bucket or wanted in `out`."""
    manifest = parse_manifest((locate(location) / MANIFEST).read_bytes(), location)
    _refuse_conflicts(manifest["settings"] | {"tokenized": manifest["tokenized"]}, config, location)
    if out is None and "://" not in location:
        return Store(Path(location))
    origin, fingerprint = locate(location), manifest["fingerprint"]
    store = _publish_store(out or _cached(fingerprint), fingerprint, partial(copy_folder, origin, leave_out=["tags"]))
    for tags in listing(origin / "tags"):  # They are published one tagger at a time.
        if (tags / "tags.json").exists() and not tags.name.startswith("."):
            with publish(store.path / "tags" / tags.name) as draft:
                if draft:
                    copy_folder(tags, draft)
    return store


def _find_or_build(corpus: Corpus, location: str, config: Config, out: Path | None) -> Store:
    settings = _settings(config.data)
    fingerprint = _fingerprint(corpus, config.data)
    folder = out or _cached(f"cleaned {fingerprint}")  # What 0.1.0 cached for these files was not.
    if config.model.tags and not has_content(folder):
        require_tagger(config.data.spacy_model)
    identity = {"fingerprint": fingerprint, "settings": settings}
    return _publish_store(folder, fingerprint, lambda new: build_store(new, corpus, location, config.data, identity))


def _fingerprint(corpus: Corpus, config: DataConfig) -> str:
    content = json.dumps([FORMAT_VERSION, corpus.fingerprint(), corpus.splits, _settings(config)], sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()


def _publish_store(folder: Path, fingerprint: str, fill: Callable[[Path], None]) -> Store:
    folder = folder.resolve()
    with publish(folder) as draft:
        if draft:
            fill(draft)
    store = Store(folder)
    if store.fingerprint != fingerprint:
        raise UserError(f"{folder} holds a store of other data or other data settings. Name a new or empty folder.")
    return store


def _cached(fingerprint: str) -> Path:
    # A stranger's manifest may say anything, so its fingerprint is hashed before it becomes part of a path.
    return cache_folder("stores") / hashlib.sha256(fingerprint.encode()).hexdigest()[:24]


def _settings(config: DataConfig) -> dict[str, Any]:
    """The settings that shape a store, as JSON gives them back."""
    return {
        key: value for key, value in json.loads(json.dumps(asdict(config))).items() if key not in _APPLIED_ON_OPENING
    }


def _refuse_conflicts(stored: dict[str, Any], config: DataConfig, location: str) -> None:
    """A setting for reading files may stay at its default, since they have been read. The lengths must agree."""
    defaults = _settings(DataConfig())
    for key, value in _settings(config).items():
        prepared_with = stored.get(key, defaults[key])
        if value != prepared_with and (key in _LENGTH_LIMITS or value != defaults[key]):
            raise UserError(
                f"data.{key} is {json.dumps(value)}, but {location} was prepared with {json.dumps(prepared_with)}. "
                "Change the key, or prepare the corpus again."
            )
