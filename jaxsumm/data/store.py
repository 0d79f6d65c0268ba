"""A store: a corpus prepared for training, in a folder of these files.

store.json             the manifest: format version, fingerprint, settings, sizes, and what was skipped or cut
forms.json             the lexicon, with `words.json` and `form_words.bin`
ranking.json           the training split's words by frequency, with their counts and usual spellings
train/, valid/, test/  form ids, original texts, any other columns and the sources' digests, all memory-mapped
tags/TAGGER/           each source token's tag in both streams, added when a run first needs them

All that concerns the stores of earlier releases is at the end of this file.
"""

import json
from bisect import bisect_right
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
from jaxtyping import Int

from jaxsumm.config import Config
from jaxsumm.config.comparing import by_key
from jaxsumm.data.batches import Examples, OtherColumns, TagColumn
from jaxsumm.data.formats.layout import paths_read
from jaxsumm.data.headline_capitals import learn_capitals
from jaxsumm.data.in_memory import Corpora
from jaxsumm.data.lexicon import EncodedPairs, Lexicon, Ragged, map_array
from jaxsumm.errors import UserError
from jaxsumm.storage.filesystem import files_in, locate, reaching
from jaxsumm.text.capitals import Capitals
from jaxsumm.text.cleaning import source_digests
from jaxsumm.text.negation import drops_negations
from jaxsumm.text.tags import require_tagger
from jaxsumm.text.vocabulary import Vocabulary, tag_set

FORMAT_VERSION = 1
MANIFEST = "store.json"
DIGESTS = "digests.bin"
COLUMNS = "columns"
TAG_DTYPE = np.uint16
_PAIRS_READ_FOR_NEGATIONS = 10_000


class Store:
    def __init__(self, path: Path) -> None:
        self.path = Path(path)
        manifest = _ABSENT_FROM_OLD_MANIFESTS | _parse_manifest(_read(self.path / MANIFEST), str(path))
        self.fingerprint: str = manifest["fingerprint"]
        self.reading_version: int = manifest["reading_version"]
        self.settings: dict[str, Any] = manifest["settings"]
        self.tokenized: bool = manifest["tokenized"]
        self.recall_bytes: int | None = manifest["recall_bytes"]
        self.sizes: dict[str, int] = manifest["sizes"]
        self.notes: list[str] = manifest["notes"]
        self.splits = tuple(self.sizes)
        self.held_out: list[str] = manifest["held_out"]  # The splits that were taken out of train.
        self.columns: dict[str, Any] | None = manifest["columns"]  # As `Corpus.other_columns` gave them.

    @cached_property
    def lexicon(self) -> Lexicon:
        forms, words = _read_json(self.path / "forms.json"), _read_json(self.path / "words.json")
        return Lexicon(forms, words, map_array(self.path / "form_words.bin", np.int32, len(forms)))

    def pairs(self, split: str) -> EncodedPairs:
        if split not in self.splits:
            raise UserError(f"The corpus has no {split} split, only {', '.join(self.splits)}.")
        return EncodedPairs.open(self.path / split, self.sizes[split])

    def other_columns(self, split: str) -> OtherColumns | None:
        if not self.columns:
            return None
        return OtherColumns(
            self.columns["names"], Ragged.open(self.path / split / COLUMNS, np.uint8, self.sizes[split])
        )

    def digests(self, split: str) -> Int[np.ndarray, " pairs"]:
        """A hash of each source, by which a source that is in two splits or corpora is detected."""
        path = self.path / split / DIGESTS
        return map_array(path, "<i8", self.sizes[split]) if path.is_file() else _digests_from_texts(self.pairs(split))

    def vocabulary(self, config: Config, base: Vocabulary | None = None) -> Vocabulary:
        """The training split's commonest words and its tags, or those of `base`, so that ids keep their meaning."""
        if base is None:
            base = self._commonest_words(config.data.vocab_size, config.data.min_count)
        long_headline, capitals = self._long_headline or base.long_headline, self._capitals or base.capitals
        untagged = replace(base, tags={}, tagger=None, long_headline=long_headline, capitals=capitals)
        untagged = replace(untagged, by_character=self.reading_version >= _FIRST_READING_BY_CHARACTER)
        if config.decode.keep_denials and "train" in self.splits:
            untagged = replace(untagged, drops_denials=self._drops_negations)
        if not config.model.tags:
            return untagged
        tagger = self.tagger_for(config.data.spacy_model)
        seen = self._tag_index(tagger)["seen_in_training"]
        tags = {stream: base.tags.get(stream) or tag_set(seen[stream]) for stream in config.model.tags}
        return replace(untagged, tags=tags, tagger=tagger)

    def examples(self, split: str, vocabulary: Vocabulary) -> Examples:
        pairs, tags = self.pairs(split), {}
        for stream in vocabulary.tags:
            tagger = str(vocabulary.tagger)
            names = self._tag_index(tagger)["names"][stream]
            values = map_array(self.tag_folder(tagger) / f"{split}.{stream}", TAG_DTYPE, len(pairs.sources.values))
            tags[stream] = TagColumn(names, values)
        limit, columns = self.settings["max_target_tokens"], self.other_columns(split)
        return Examples(pairs, self.lexicon, vocabulary, tags, self.tokenized, limit, columns)

    def tag_folder(self, tagger: str) -> Path:
        return self.path / "tags" / quote(tagger, safe="")

    def tagger_for(self, spacy_model: str) -> str:
        """The name and version of the installed `spacy_model`, or else of the version that tagged this store."""
        try:
            return require_tagger(spacy_model)
        except UserError:
            stored = sorted(unquote(folder.name) for folder in self.path.glob("tags/[!.]*"))
            for tagger in reversed(stored):
                if Path(spacy_model).name in (tagger, tagger.partition("-")[0]):
                    return tagger
            raise

    @cached_property
    def _ranking(self) -> dict[str, list[Any]]:
        return _read_json(self.path / "ranking.json")

    @cached_property
    def _long_headline(self) -> int | None:
        """The 99th percentile of the training headlines' lengths."""
        if "train" not in self.splits:
            return None
        return int(np.quantile(self.pairs("train").targets.lengths, 0.99, method="inverted_cdf"))

    @cached_property
    def _capitals(self) -> Capitals | None:
        if "train" not in self.splits:
            return None
        ranking = self._ranking
        names = {
            word for word, usual in zip(ranking["words"], ranking["spellings"], strict=True) if not usual.islower()
        }
        return learn_capitals(self.pairs("train"), self.lexicon, names)

    @cached_property
    def _drops_negations(self) -> bool:
        pairs, forms_of = self.pairs("train"), self.lexicon.forms_of
        sample = range(0, len(pairs.sources), len(pairs.sources) // _PAIRS_READ_FOR_NEGATIONS + 1)
        return drops_negations((forms_of(pairs.sources[index]), forms_of(pairs.targets[index])) for index in sample)

    def _tag_index(self, tagger: str) -> dict[str, dict[str, list[str]]]:
        if not self.tag_folder(tagger).is_dir():
            raise UserError(f"{self.path} has no tags from {tagger}. Prepare it with that data.spacy_model.")
        return _read_json(self.tag_folder(tagger) / "tags.json")

    def _commonest_words(self, size: int, min_count: int) -> Vocabulary:
        ranking = self._ranking
        frequent = bisect_right(ranking["counts"], -min_count, key=lambda count: -count)
        if not frequent:
            raise UserError(f"data.min_count: no word occurs {min_count:,} times in the training split.")
        words = tuple(ranking["words"][: min(size, frequent)])
        usual = zip(words, ranking["spellings"], strict=False)
        return Vocabulary(words, {word: spelling for word, spelling in usual if spelling != word}, self.tokenized)


def write_lexicon(folder: Path, lexicon: Lexicon, ranking: list[tuple[str, int, str]]) -> None:
    columns = {name: [entry[i] for entry in ranking] for i, name in enumerate(("words", "counts", "spellings"))}
    for name, content in {"forms": lexicon.forms, "words": lexicon.words, "ranking": columns}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    (folder / "form_words.bin").write_bytes(lexicon.form_words.tobytes())


def is_store(location: str) -> bool:
    if isinstance(location, Corpora):
        return False
    with reaching(location):
        return ("://" in location or Path(location).is_dir()) and (locate(location) / MANIFEST).exists()


def is_whole_store(folder: Path) -> bool:
    """Whether every file has the size that the manifest lists. Programs that clean caches delete single files."""
    try:
        files = json.loads((folder / MANIFEST).read_bytes()).get("files", {})
        return all((folder / name).stat().st_size == size for name, size in files.items())
    except (FileNotFoundError, NotADirectoryError, ValueError, AttributeError, RecursionError):
        return False


def read_manifest(location: str) -> dict[str, Any]:
    """The manifest of a store on a disk or in a bucket."""
    with reaching(folder := locate(location)):
        return _parse_manifest((folder / MANIFEST).read_bytes(), location)


def _parse_manifest(content: bytes, store: str) -> dict[str, Any]:
    try:
        manifest = json.loads(content)
        version = manifest["format_version"]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise UserError(f"{store}/{MANIFEST} does not describe a prepared store.") from error
    if version != FORMAT_VERSION:
        raise UserError(f"{store} has format {version}, but this jaxsumm reads {FORMAT_VERSION}. Prepare it again.")
    return manifest


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def _read_json(path: Path) -> Any:
    try:
        return json.loads(_read(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged. Delete its store and prepare it again.") from error


# Stores of earlier releases

_ABSENT_FROM_OLD_MANIFESTS: dict[str, Any] = {"reading_version": 1, "held_out": [], "columns": None}
_FIRST_READING_BY_CHARACTER = 3  # Older stores hold a run of Chinese characters as one token.


def settings_of_released_store(location: str) -> dict[str, Any]:
    """If release 0.1.0 prepared a store at `location`, the settings that it used, by dotted key. Otherwise {}."""
    try:
        manifest = read_manifest(location) if is_store(location) else {}
    except OSError:  # `prepare` will meet the same error, and report it.
        return {}
    return {} if "reading_version" in manifest else by_key({"data": manifest.get("settings", {})})


def is_newer_than_corpus(store: Store, location: str) -> bool:
    """Whether no file of the corpus has changed since the store was built.

    An earlier release may have read other files there than today's would, so the fingerprints cannot show this.
    """
    with reaching(location):
        built = (store.path / MANIFEST).stat().st_mtime
        return all(file.stat().mtime <= built for path in paths_read(location) for file in files_in(path))


def _digests_from_texts(pairs: EncodedPairs) -> Int[np.ndarray, " pairs"]:
    """Release 0.1.0 stored no digests."""
    return source_digests(pairs.original(index)[0] for index in range(len(pairs.sources)))
