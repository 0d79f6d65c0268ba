"""A user's corpus, whatever its format, as one stream of pairs."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from jaxsumm.config.schema import DataConfig
from jaxsumm.data.formats.layout import find_parts
from jaxsumm.data.formats.parts import SPLITS, Pair, Part
from jaxsumm.data.formats.splitting import hold_out
from jaxsumm.data.in_memory import IN_MEMORY, InMemory
from jaxsumm.errors import UserError
from jaxsumm.terminal import say
from jaxsumm.text.cleaning import clean, mask_digits

__all__ = ["SPLITS", "Corpus", "Pair", "is_same_place", "lasting_name", "open_corpus", "open_test_set"]


class Corpus:
    """The `splits` of some parts. Those in `held_out` are carved from train, at their given or default size."""

    def __init__(
        self, parts: Sequence[Part], splits: Sequence[str], held_out: dict[str, int | None], config: DataConfig
    ) -> None:
        self._parts, self.held_out, self._config = parts, held_out, config
        self.splits = tuple(splits)
        self.skipped: Counter[str] = Counter()
        self.recall_bytes = next((part.recall_bytes for part in parts if part.split == self.splits[-1]), None)

    def pairs(self) -> Iterator[tuple[str, Pair]]:
        """Every pair with its split, in a fixed order. `skipped` is complete when this ends."""
        if not self._config.mask_digits:
            return self._pairs(str)
        return ((split, _masked(pair)) for split, pair in self._pairs(mask_digits))

    def _pairs(self, as_compared: Callable[[str], str]) -> Iterator[tuple[str, Pair]]:
        self.skipped.clear()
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

    def fingerprint(self) -> str:
        """A hash of the files' bytes and roles, and not of where they lie or when they were written."""
        digest = hashlib.sha256(repr(self.splits).encode())
        for part in self._parts:
            content = part.digest()
            digest.update(f"{part.split} {part.kind} {len(content)} ".encode() + content)
        return digest.hexdigest()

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
    parts = _parts(location, config)
    given = {part.split for part in parts}
    if not given & {"train", None}:
        raise UserError(f"{location} has no train split, only {_named(parts)}.")
    for split, size in (("valid", config.valid_size), ("test", config.test_size)):
        if split in given and size is not None:
            say(f"data.{split}_size is not used: {location} has a {split} split of its own.")
    held_out = _held_out(given, config)
    splits = [split for split in SPLITS if split == "train" or split in given or split in held_out]
    return Corpus([replace(part, split=part.split or "train") for part in parts], splits, held_out, config)


def open_test_set(location: str, config: DataConfig, split: str = "test") -> Corpus:
    """One split of a corpus that has splits; or all of a test set that stands alone, under the name `split`."""
    parts = _parts(location, config)
    given = {part.split for part in parts}
    if given == {None}:
        say(f"{location} names no splits, so all of it is scored.")
        return Corpus([replace(part, split=split) for part in parts], [split], {}, config)
    held_out = _held_out(given, config) if "train" in given else {}
    if split in held_out or (split == "train" and held_out):
        return Corpus([part for part in parts if part.split == "train"], [split], held_out, config)
    if split not in given:
        raise UserError(f"{location} has no {split} split, only {_named(parts)}. Choose one with --split.")
    return Corpus([part for part in parts if part.split == split], [split], {}, config)


def lasting_name(location: str) -> str:
    """How to find it from any folder. A link to a file keeps its own name, which says what the file holds."""
    path = Path(location)
    if not path.exists():
        return str(location)
    return str(path.resolve() if path.is_dir() else path.parent.resolve() / path.name)


def is_same_place(recorded: str, location: str) -> bool:
    """Whether `location` names what a run recorded. All pairs in memory have one name, which tells nothing."""
    return recorded != IN_MEMORY and Path(recorded).resolve() == Path(location).resolve()


def _parts(location: str, config: DataConfig) -> list[Part]:
    if isinstance(location, InMemory):
        return location.parts(config)
    if location == IN_MEMORY:
        raise UserError(
            "The run's pairs were given in memory, and the cache has no store of them for these settings. "
            "Give them again in Python, as in jaxsumm.evaluate(run, data=pairs)."
        )
    return find_parts(location, config)


def _held_out(given: set[str | None], config: DataConfig) -> dict[str, int | None]:
    """Training always needs a valid split. A test split is made for an unsplit corpus, or on request."""
    sizes = {} if "valid" in given else {"valid": config.valid_size}
    if "test" not in given and (config.test_size or (config.test_size is None and None in given)):
        sizes["test"] = config.test_size
    return sizes


def _named(parts: Sequence[Part]) -> str:
    return " and ".join(f"{split} ({name})" for split, name in {part.split: part.name for part in parts}.items())


def _masked(pair: Pair) -> Pair:
    """Cleaned first, since `&#39;` and `<h1>` have digits too."""
    source, *references = (mask_digits(clean(text)) for text in (pair.source, *pair.references))
    return Pair(source, tuple(references))
