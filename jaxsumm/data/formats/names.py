"""What a file's name says: its split, whether it holds sources or targets, and which files are its fellow shards."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from jaxsumm.data.formats import SPLIT_NAMES
from jaxsumm.data.formats.files import is_archive, plain_name
from jaxsumm.errors import UserError
from jaxsumm.storage.filesystem import locate

ROLES = ("source", "target")

_ROLES = {
    **dict.fromkeys(("source", "src", "article", "input", "document", "text", "body"), "source"),
    **dict.fromkeys(("target", "tgt", "trg", "title", "headline", "summary", "summaries", "highlight"), "target"),
    **dict.fromkeys(("ref", "reference"), "target"),
}
_TEXT_SUFFIXES = ("", "txt", "tok", "tokenized", "en", "tagged")
# A UUID, a hash, or any number that does not follow a "v".
_SERIAL = re.compile(r"(?<![a-z0-9])[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[0-9a-f]{16,}\b|(?<![v\d])\d+")
_SIZE = re.compile(r"(?<![a-z\d])\d+(?:[km]|pct|percent|%)(?![a-z\d])")
_SUFFIXES = re.compile(r"(\.[a-z]\w*)+$")
_MEANINGLESS_WORDS = ("set", "data", "filter", "of", "part", "split")


def split_of_file(path: str) -> str | None:
    """The split that the name mentions, if it mentions exactly one."""
    splits = {_split_of_word(word) for word in _words(path)} - {None}
    return splits.pop() if len(splits) == 1 else None


def split_of_folder(path: str) -> str | None:
    """The split that a folder is named for. Rush's test set is in `Giga`, and Spark writes `split=train`."""
    if is_archive(path):
        return split_of_file(path)
    word = re.sub(r"[\s_-]", "", PurePath(path).name.lower()).removeprefix("split=")
    return "test" if word == "giga" else _split_of_word(word)


def role_of_file(path: str) -> str | None:
    """Whether a line-aligned file is a "source" or a "target". The last word decides, as in `article_titles.txt`."""
    suffix = plain_name(path).suffix.strip(".0123456789")
    if suffix not in _TEXT_SUFFIXES and suffix not in SPLIT_NAMES and not _role_of_word(suffix):
        return None
    return next(filter(None, map(_role_of_word, reversed(_words(path)))), None)


def shard_pattern(path: str) -> str:
    """The name with `#` for each serial number. A version, as in `train_v2`, is not a serial number."""
    return _SERIAL.sub("#", plain_name(path).name)


def are_shards(paths: Sequence[str]) -> bool:
    """Whether the names differ only by a serial number, whatever their formats."""
    return len({_SERIAL.sub("#", plain_name(path).stem) for path in paths}) == 1


def are_sizes(paths: Sequence[str]) -> bool:
    """Whether the files are subsets of different sizes, not shards: `train_1k` and `train_10k`, or `train_500`."""
    stems = [plain_name(path).stem for path in paths]
    is_round = all(re.search(r"(?<![a-z\d])[1-9]\d*00$", stem) for stem in stems)
    sizes = {tuple(_SIZE.findall(stem)) for stem in stems}
    return len(set(stems)) > 1 and are_shards(paths) and (is_round or len(sizes) > 1)


def stem(path: str) -> str:
    """The name without any suffix."""
    return _SUFFIXES.sub("", PurePath(path).name.strip().lower())


def topic(path: str) -> list[str]:
    """What a name says beyond a split and a role: `cricket` in `test-cricket.jsonl`."""
    words = _words(stem(path))
    return [word for word in words if not (_split_of_word(word) or _role_of_word(word) or word in _MEANINGLESS_WORDS)]


def in_order(paths: Iterable[str]) -> list[str]:
    """Sort by name, with shards in numerical order."""
    return sorted(paths, key=lambda path: (shard_pattern(path), shard_numbers(path), PurePath(path).name))


def listed(paths: Iterable[str]) -> str:
    shown = list(paths)
    return ", ".join(shown[:6]) + (", ..." if len(shown) > 6 else "")


def rivals_error(paths: Sequence[str], split: str | None) -> UserError:
    """The error for several files that could each be the whole split."""
    role = f"the {split} split" if split else "the corpus"
    return UserError(
        f"In {parent(paths[0])}, several files could be {role}: {listed(PurePath(path).name for path in paths)}. "
        "Move the others away, or name one file. Shards have names that differ only by a serial number."
    )


def parent(path: str) -> str:
    return str(locate(path).parent)


def shard_numbers(path: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", plain_name(path).name)]


def is_duc_reference(path: str) -> bool:
    return plain_name(path).name.startswith("task1_ref")


def _words(path: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", PurePath(path).name)]


def _split_of_word(word: str) -> str | None:
    return SPLIT_NAMES.get(word.removesuffix("set").removesuffix("data"))


def _role_of_word(word: str) -> str | None:
    return _ROLES.get(word) or _ROLES.get(word.removesuffix("s"))
