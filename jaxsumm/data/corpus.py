"""A user's corpus, in any format, as one stream of pairs, with validation and test pairs held out if need be."""

import hashlib
import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from jaxsumm.config.schema import DataConfig
from jaxsumm.data.formats import SPLITS, Pair, Part, text_digest
from jaxsumm.data.formats.layout import find_parts
from jaxsumm.data.in_memory import IN_MEMORY, Corpora, InMemory, as_location, locations_of
from jaxsumm.errors import UserError
from jaxsumm.terminal import say
from jaxsumm.text.cleaning import clean, mask_digits, source_digests
from jaxsumm.text.tokens import mostly_tokenized, tokenize

_SAMPLED_SOURCES = 1000  # This many decide whether a corpus is already tokenised.

_MAX_DEFAULT_SIZE = 2000
# A source that recurs more often than this is boilerplate. It stays in train, so its copies need not be kept in memory.
_MAX_HELD_COPIES = 50
_SPARE_SOURCES = 100


class Corpus:
    """The pairs of `parts`, in `splits`.

    `held_out` names the splits to take out of train, each with its size or None for the default. `added` has the
    training parts of each later corpus, which change none of the other splits.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        splits: Sequence[str],
        held_out: dict[str, int | None],
        config: DataConfig,
        added: Sequence[Sequence[Part]] = (),
    ) -> None:
        self._parts, self._added, self._config = parts, added, config
        self.splits, self.held_out = tuple(splits), held_out
        self.skipped: Counter[str] = Counter()
        self.recall_bytes = next((part.recall_bytes for part in parts if part.split == self.splits[-1]), None)

    def pairs(self) -> Iterator[tuple[str, Pair]]:
        """Every pair with its split, in a fixed order. `skipped` is complete when this ends."""
        pairs = self._own_pairs()
        if self._added:
            pairs = self._with_added(pairs)
        return ((split, _masked(pair)) for split, pair in pairs) if self._config.mask_digits else pairs

    def fingerprint(self) -> str:
        """A hash of the files' bytes and roles, which does not depend on their paths or dates."""
        digest = hashlib.sha256(repr(self.splits).encode())
        roles = [(part.split, part) for part in self._parts] + [("added", part) for part in chain(*self._added)]
        for role, part in roles:
            content = part.digest()
            digest.update(f"{role} {part.kind} {len(content)} ".encode() + content)
        return digest.hexdigest()

    def other_columns(self) -> dict[str, Any] | None:
        """The names and a digest of any columns that are kept for rewards. The fingerprint does not depend on them."""
        parts = [*self._parts, *chain(*self._added)]
        names = list(dict.fromkeys(name for part in parts for name in part.column_names()))
        digest = hashlib.sha256(b"".join(part.columns_digest() for part in parts))
        return {"names": names, "digest": digest.hexdigest()} if names else None

    def _own_pairs(self) -> Iterator[tuple[str, Pair]]:
        self.skipped.clear()
        as_compared = mask_digits if self._config.mask_digits else str
        for split in dict.fromkeys(str(part.split) for part in self._parts):
            parts = [part for part in self._parts if part.split == split]
            name = parts[0].name + (f" (with {len(parts) - 1:,} more)" if len(parts) > 1 else "")
            pairs = self._read(name, split, parts)
            if split == "train" and self.held_out:
                carved = hold_out(name, pairs, self.held_out, self._config.split_seed, as_compared)
                yield from (labelled for labelled in carved if labelled[0] in self.splits)
            else:
                for pair in pairs:
                    yield split, pair

    def _with_added(self, own: Iterator[tuple[str, Pair]]) -> Iterator[tuple[str, Pair]]:
        """Yield the first corpus's pairs, then the added pairs whose sources are not among its held-out ones."""
        sample, held_out_sources = list[str](), list[str]()
        for split, pair in own:
            if len(sample) < _SAMPLED_SOURCES:
                sample.append(pair.source)
            if split != "train":
                held_out_sources.append(pair.source)
            yield split, pair
        tokenized = mostly_tokenized(sample) if self._config.tokenized is None else self._config.tokenized
        is_held_out = _source_matcher(held_out_sources, tokenized, self._config)
        for parts in self._added:
            pairs = self._read(parts[0].name, "train", parts)
            first_pairs = list(islice(pairs, _SAMPLED_SOURCES))
            if self._config.tokenized is None and mostly_tokenized(pair.source for pair in first_pairs) != tokenized:
                raise UserError(
                    f"Of {self._parts[0].name} and {parts[0].name}, only one is already tokenised, and a run reads all "
                    "its text in one way. Set data.tokenized=false to read both as raw text."
                )
            for pair in chain(first_pairs, pairs):
                if is_held_out(pair.source):
                    self.skipped["added source is in the first corpus's valid or test split"] += 1
                else:
                    yield "train", pair

    def _read(self, name: str, split: str, parts: Sequence[Part]) -> Iterator[Pair]:
        skipped_before, empty = self.skipped.copy(), True
        for part in parts:
            for pair in part.read(self.skipped):
                empty = False
                yield pair
        if empty:
            reasons = "".join(f"; {count:,} skipped: {why}" for why, count in (self.skipped - skipped_before).items())
            raise UserError(f"The {split} split is empty: {name} holds no pairs{reasons}.")


def open_corpus(location: str, config: DataConfig) -> Corpus:
    """A corpus to train on: a folder, one file, pairs in memory, or `nltk:reuters`."""
    return corpus_of(location, parts_of(location, config), config)


def corpus_of(location: str, parts: Sequence[Part], config: DataConfig, added: Sequence[Sequence[Part]] = ()) -> Corpus:
    training_parts(location, parts)  # Refuses a corpus that has none.
    given = {part.split for part in parts}
    for split, size in (("valid", config.valid_size), ("test", config.test_size)):
        if split in given and size is not None:
            say(f"data.{split}_size is not used: {location} has a {split} split of its own.")
    held_out = _sizes_to_hold_out(given, config)
    splits = [split for split in SPLITS if split == "train" or split in given or split in held_out]
    return Corpus([replace(part, split=part.split or "train") for part in parts], splits, held_out, config, added)


def training_parts(location: str, parts: Sequence[Part]) -> list[Part]:
    """The train split, or all of a corpus that has no splits."""
    if found := [part for part in parts if part.split in ("train", None)]:
        return found
    raise UserError(f"{location} has no train split, only {_named(parts)}.")


def open_test_set(location: str, config: DataConfig, split: str = "test") -> Corpus:
    """One split of a corpus that has splits, or all of a corpus that has none, under the name `split`."""
    parts = parts_of(location, config)
    given = {part.split for part in parts}
    if given == {None}:
        say(f"{location} names no splits, so all of it is scored.")
        return Corpus([replace(part, split=split) for part in parts], [split], {}, config)
    held_out = _sizes_to_hold_out(given, config) if "train" in given else {}
    if split in held_out or (split == "train" and held_out):
        return Corpus([part for part in parts if part.split == "train"], [split], held_out, config)
    if split not in given:
        raise UserError(f"{location} has no {split} split, only {_named(parts)}. Choose one with --split.")
    return Corpus([part for part in parts if part.split == split], [split], {}, config)


def lasting_name(location: str) -> str:
    """An absolute path for `location`. A link to a file keeps its own name, since the name gives the format."""
    if isinstance(location, Corpora):
        return as_location(list(map(lasting_name, location.locations)))
    path = Path(location)
    if not path.exists():
        return str(location)
    return str(path.resolve() if path.is_dir() else path.parent.resolve() / path.name)


def is_same_location(recorded: str, location: str) -> bool:
    """Whether `location` names the corpus that a run took its splits from. Pairs in memory never match."""
    recorded, location = locations_of(recorded)[0], locations_of(location)[0]
    return recorded != IN_MEMORY and Path(recorded).resolve() == Path(location).resolve()


def parts_of(location: str, config: DataConfig) -> list[Part]:
    if isinstance(location, Corpora):
        raise UserError(f"Give one corpus to score, not {len(location.locations)}.")
    if isinstance(location, InMemory):
        return location.parts(config)
    if location == IN_MEMORY:
        raise UserError(
            "The run's pairs were given in memory, and the cache has no store of them for these settings. "
            "Give them again in Python, as in jaxsumm.evaluate(run, data=pairs)."
        )
    return find_parts(location, config)


def _named(parts: Sequence[Part]) -> str:
    return " and ".join(f"{split} ({name})" for split, name in {part.split: part.name for part in parts}.items())


def _source_matcher(sources: Sequence[str], tokenized: bool, config: DataConfig) -> Callable[[str], bool]:
    """A test of whether a text is one of `sources`, ignoring case, punctuation and what the model does not read."""
    limit = config.max_source_tokens
    has_masks = config.mask_digits or any("#" in source for source in sources)
    has_long = any(len(tokenize(source, tokenized, limit)) == limit for source in sources)

    def digests(text: str, with_masks: bool) -> list[int]:
        versions = [text, mask_digits(clean(text))] if with_masks else [text]
        if has_long:
            versions += ["".join(tokenize(version, tokenized, limit)) for version in versions]
        return source_digests(versions).tolist()

    known = {digest for source in sources for digest in digests(source, config.mask_digits)}
    return lambda text: not known.isdisjoint(digests(text, has_masks))


def _masked(pair: Pair) -> Pair:
    """Write each digit as `#`. The text is cleaned first, since `&#39;` and `<h1>` have digits too."""
    source, *references = (mask_digits(clean(text)) for text in (pair.source, *pair.references))
    return Pair(source, tuple(references), pair.columns)


# Holding out validation and test pairs


def _sizes_to_hold_out(given: set[str | None], config: DataConfig) -> dict[str, int | None]:
    """Training always needs a valid split. A test split is made for an unsplit corpus, or on request."""
    sizes = {} if "valid" in given else {"valid": config.valid_size}
    if "test" not in given and (config.test_size or (config.test_size is None and None in given)):
        sizes["test"] = config.test_size
    return sizes


def default_size(pairs: int) -> int:
    """A twentieth of the pairs, from 50 to 2,000, but never over a tenth."""
    return max(1, min(max(pairs // 20, 50), _MAX_DEFAULT_SIZE, pairs // 10))


def hold_out(
    name: str,
    pairs: Iterable[Pair],
    sizes: Mapping[str, int | None],
    seed: int,
    as_compared: Callable[[str], str] = str,
) -> Iterator[tuple[str, Pair]]:
    """Label each pair with a split, in one pass. `sizes` has each held-out split's size, or None for the default.

    The sources with the lowest seeded hashes are held out, so the order of the pairs does not matter, and equal sources
    end up in the same split. Only those that are lowest so far wait in memory; the rest go to train at once.
    """
    capacity = sum(size or _MAX_DEFAULT_SIZE for size in sizes.values()) + _SPARE_SOURCES
    salt = seed.to_bytes(8, "little")
    held: dict[int, list[Pair]] = {}  # The candidates, by the hash of their source.
    highest_first: list[int] = []  # A heap of those hashes, negated.
    total = 0
    for pair in pairs:
        if not pair.source or not any(pair.references):
            yield "train", pair
            continue
        total += 1
        rank = int.from_bytes(text_digest(as_compared(pair.source), salt))
        if len(held) == capacity and rank > -highest_first[0]:
            yield "train", pair
        elif rank not in held:
            held[rank] = [pair]
            heapq.heappush(highest_first, -rank)
            if len(held) > capacity:
                yield from (("train", copy) for copy in held.pop(-heapq.heappop(highest_first)))
        elif 0 < len(held[rank]) < _MAX_HELD_COPIES:
            held[rank].append(pair)
        else:  # Too many copies. The empty list marks this source as boilerplate.
            yield from (("train", copy) for copy in [*held[rank], pair])
            held[rank].clear()
    wanted = {split: size or default_size(total) for split, size in sizes.items()}
    yield from _assign_groups(name, [held[rank] for rank in sorted(held) if held[rank]], wanted, total)


def _assign_groups(
    name: str, groups: list[list[Pair]], sizes: dict[str, int], total: int
) -> Iterator[tuple[str, Pair]]:
    """Fill the splits with groups of equal sources. Test comes first, so `data.valid_size` does not change it."""
    left = total
    for split in sorted(sizes):
        room, rest = sizes[split], []
        for group in groups:
            if len(group) <= room or room == sizes[split]:
                room -= len(group)
                yield from ((split, pair) for pair in group)
            else:
                rest.append(group)
        groups, left = rest, left - (sizes[split] - room)
        if room == sizes[split] or not left:
            asked = " and ".join(f"{size:,} for {split} (data.{split}_size)" for split, size in sizes.items())
            raise UserError(f"{name} has {total:,} whole pairs, with too few different sources to hold out {asked}.")
    yield from (("train", pair) for group in groups for pair in group)
