"""From whatever `--data` names to a store: open it, fetch it, find it in the cache, or build it."""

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
from jaxsumm.data.formats.layout import paths_read
from jaxsumm.data.in_memory import Corpora, Data, as_location, locations_of
from jaxsumm.data.store import FORMAT_VERSION, MANIFEST, Store, parse_manifest
from jaxsumm.data.tagging import add_tags
from jaxsumm.errors import UserError
from jaxsumm.storage.cache import cache_folder
from jaxsumm.storage.filesystem import copy_folder, files_in, listing, locate, reaching, write_whole
from jaxsumm.storage.lock import has_content, publish
from jaxsumm.terminal import say
from jaxsumm.text.tags import require_tagger

# Raise it whenever the same bytes would give another store. The cache then serves no new run with a stale one.
READING_VERSION = 3
_APPLIED_ON_OPENING = ("vocab_size", "min_count", "spacy_model", "word_vectors")
_LENGTH_LIMITS = ("max_source_tokens", "max_target_tokens")
# Runs know their corpus by its fingerprint, so this list never grows. A later key is in the cache's key alone.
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

    If `used` is still there and is this corpus's, it is that one, however the corpus would be read today.
    """
    name = as_location(location)
    if used and _is_still_for(used, name, config.data):
        name = used.path
    open_ = partial(_open_corpora, name, config.data)
    store = _prepare(name, config, "train", Path(out) if out else None, open_, used.fingerprint if used else None)
    # These count words, in every split. A pretrained model counts its own pieces, and `evaluate` its own split.
    if to_train and not config.model.pretrained:
        for note in filter(_is_about_cuts, store.notes):
            say(note)
    return store


def prepare_test_set(location: str, config: Config, split: str = "test") -> Store:
    """Like `prepare`, for data that need have only `split`."""
    return _prepare(location, config, split, None, partial(open_test_set, location, config.data, split))


def settings_of_released_store(location: str) -> dict[str, Any]:
    """By dotted key, what 0.1.0 prepared the store at `location` with. For anything else there, nothing."""
    try:
        manifest = _manifest(location) if _is_store(location) else {}
    except OSError:  # Preparing meets it too, and names it.
        return {}
    return {} if "reading_version" in manifest else by_key({"data": manifest.get("settings", {})})


def is_corpus_of(location: str, config: DataConfig, fingerprint: str) -> bool:
    """Whether the store with `fingerprint` was built from these very files, wherever they lay then."""
    try:
        return not _is_store(location) and _fingerprint(_open_corpora(location, config), config) == fingerprint
    except UserError:  # Such as a test set alone.
        return False


def reads_alike(first: DataConfig, second: DataConfig) -> bool:
    """Whether both make the same store of the same files."""
    return not differences(_settings(first), _settings(second))


def is_whole_store(folder: Path) -> bool:
    """Cleaners of caches and scratch disks delete single files, so the manifest lists them all, with their sizes."""
    try:
        files = json.loads((folder / MANIFEST).read_bytes()).get("files", {})
        return all((folder / name).stat().st_size == size for name, size in files.items())
    except (FileNotFoundError, NotADirectoryError, ValueError, AttributeError, RecursionError):
        return False


def _open_corpora(location: str, config: DataConfig) -> Corpus:
    """The first corpus gives the splits, and later ones add their training pairs."""
    first, *later = locations_of(location)
    corpus = corpus_of(first, _parts(first, config), config)
    return corpus.with_training_pairs_of([training_parts(each, _parts(each, config)) for each in later])


def _parts(location: str, config: DataConfig) -> list[Part]:
    """A store keeps its original texts, so it can be one of several corpora."""
    if not _is_store(location):
        return parts_of(location, config)
    store = _open(location, config, None, None)

    def read(split: str, _: object) -> Iterator[Pair]:
        for texts in map(store.pairs(split).original, range(store.sizes[split])):
            yield Pair(texts[0], texts[1:])

    digest = store.fingerprint.encode
    return [Part(location, "store", split, partial(read, split), digest, store.recall_bytes) for split in store.splits]


def _is_still_for(used: UsedStore, location: str, config: DataConfig) -> bool:
    folder = Path(used.path)
    if _is_store(location) or not is_whole_store(folder) or (store := Store(folder)).fingerprint != used.fingerprint:
        return False
    if is_corpus_of(location, config, used.fingerprint):
        return True
    # Today's reading may find other files there, or refuse some, though none has changed since the store was built.
    are_several = isinstance(location, Corpora) or isinstance(used.data, Corpora)
    if store.reading_version == READING_VERSION or are_several or not is_same_location(used.data, location):
        return False
    with reaching(location):
        built = (folder / MANIFEST).stat().st_mtime
        return all(file.stat().mtime <= built for place in paths_read(location) for file in files_in(place))


def _prepare(
    location: str,
    config: Config,
    needed_split: str,
    out: Path | None,
    open_: Callable[[], Corpus],
    trained_on: str | None = None,
) -> Store:
    try:
        if out:
            check_out(out)
        if _is_store(location):
            store = _open(location, config.data, out, trained_on)
        else:
            store = _find_or_build(open_(), location, config, out)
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


def check_out(out: Path) -> None:
    if re.match(r"\w\w+:/", str(out)):
        raise UserError(f"{out}: a store is built in a local folder. Copy that to the bucket afterwards.")
    if has_content(out) and not (out / MANIFEST).is_file():
        raise UserError(f"{out} holds something other than a prepared store. Name a new or empty folder.")


def _is_store(location: str) -> bool:
    if isinstance(location, Corpora):
        return False
    with reaching(location):
        return ("://" in location or Path(location).is_dir()) and (locate(location) / MANIFEST).exists()


def _manifest(location: str) -> dict[str, Any]:
    with reaching(origin := locate(location)):
        return parse_manifest((origin / MANIFEST).read_bytes(), location)


def _open(location: str, config: DataConfig, out: Path | None, trained_on: str | None) -> Store:
    """Open a store where it lies, unless it is in a bucket or wanted in `out`."""
    origin, manifest = locate(location), _manifest(location)
    if manifest["fingerprint"] != trained_on:
        _refuse_conflicts(manifest["settings"] | {"tokenized": manifest["tokenized"]}, config, location)
    if out is None and "://" not in location:
        return Store(Path(location))
    store = _publish_store(out, manifest, partial(copy_folder, origin, leave_out=["tags"]))
    for tags in listing(origin / "tags"):  # They are published one tagger at a time.
        if (tags / "tags.json").exists() and not tags.name.startswith("."):
            with publish(store.path / "tags" / tags.name) as draft:
                if draft:
                    copy_folder(tags, draft)
    return store


def _find_or_build(corpus: Corpus, location: str, config: Config, out: Path | None) -> Store:
    fingerprint = _fingerprint(corpus, config.data)
    identity = {"fingerprint": fingerprint, "settings": _settings(config.data), "reading_version": READING_VERSION}

    def build(folder: Path) -> None:
        if config.model.tags:
            require_tagger(config.data.spacy_model)
        build_store(folder, corpus, location, config.data, identity)
        files = {Path(file).relative_to(folder).as_posix(): Path(file).stat().st_size for file in files_in(folder)}
        del files[MANIFEST]
        manifest = json.loads((folder / MANIFEST).read_bytes())
        write_whole(folder / MANIFEST, json.dumps(manifest | {"files": files}, indent=2))

    store = _publish_store(out, identity, build)
    if store.reading_version != READING_VERSION:
        say(f"{store.path} is kept as another version of jaxsumm read it. For today's reading, name a new folder.")
    return store


def _fingerprint(corpus: Corpus, config: DataConfig) -> str:
    settings = {key: value for key, value in _settings(config).items() if key in _FINGERPRINTED}
    content = json.dumps([1, corpus.fingerprint(), corpus.splits, settings], sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()


def _publish_store(out: Path | None, identity: dict[str, Any], fill: Callable[[Path], None]) -> Store:
    """A damaged store is made again in the cache, but never in a folder of the user's."""
    folder = (out or _cached(identity)).resolve()
    with publish(folder, is_whole=has_content if out else is_whole_store) as draft:
        if draft:
            fill(draft)
    store = Store(folder)
    asked_for = _defaults() | identity["settings"]
    if store.fingerprint != identity["fingerprint"] or differences(_defaults() | store.settings, asked_for):
        raise UserError(f"{folder} holds a store of other data or other data settings. Name a new or empty folder.")
    if not is_whole_store(folder):
        raise UserError(f"{folder} has lost some of its files. Delete it, and prepare it again.")
    return store


def _cached(identity: dict[str, Any]) -> Path:
    # A stranger's manifest may say anything, so it is hashed before it becomes part of a path.
    key = [FORMAT_VERSION, *map(identity.get, ("fingerprint", "settings", "reading_version"))]
    return cache_folder("stores") / hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:24]


def _settings(config: DataConfig) -> dict[str, Any]:
    """The settings that shape a store, as JSON gives them back."""
    return {key: value for key, value in by_key(asdict(config)).items() if key not in _APPLIED_ON_OPENING}


def _defaults() -> dict[str, Any]:
    return _settings(DataConfig())


def _refuse_conflicts(stored: dict[str, Any], config: DataConfig, location: str) -> None:
    """A setting for reading files may stay at its default, since they have been read. The lengths must agree."""
    asked_for = {*differences(_defaults(), _settings(config)), *_LENGTH_LIMITS}
    for key, (prepared_with, value) in differences(_defaults() | stored, _settings(config)).items():
        if key in asked_for:
            raise UserError(
                f"data.{key} is {json.dumps(value)}, but {location} was prepared with {json.dumps(prepared_with)}. "
                "Change the key, or prepare the corpus again."
            )
