"""What a file's name says about it: its split, its role, and which files are shards of one whole."""

import re
from pathlib import PurePath

from jaxsumm.data.formats.opening import plain_name
from jaxsumm.data.formats.parts import SPLIT_NAMES

_ROLES = {
    **dict.fromkeys(("source", "src", "article", "input", "document", "text", "body"), "source"),
    **dict.fromkeys(("target", "tgt", "trg", "title", "headline", "summary", "summaries", "highlight"), "target"),
    **dict.fromkeys(("ref", "reference"), "target"),
}
_TEXT_SUFFIXES = ("", "txt", "tok", "tokenized", "en")
_SERIAL = re.compile(r"(?<![a-z0-9])[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[0-9a-f]{16,}\b|(?<![v\d])\d+")


def split_of_file(path: str) -> str | None:
    splits = {_split_of_word(word) for word in _words(path)} - {None}
    return splits.pop() if len(splits) == 1 else None


def split_of_folder(name: str) -> str | None:
    """Rush's release keeps its test set in `Giga`; Spark and Hive write `split=train`."""
    word = re.sub(r"[\s_-]", "", name.lower()).removeprefix("split=")
    return "test" if word == "giga" else _split_of_word(word)


def role_of_file(path: str) -> str | None:
    """Whether a line-aligned file holds sources or targets. The last such word counts: `article_titles.txt`."""
    suffix = plain_name(path).suffix.strip(".0123456789")
    if suffix not in _TEXT_SUFFIXES and suffix not in SPLIT_NAMES and not _role_of_word(suffix):
        return None
    return next(filter(None, map(_role_of_word, reversed(_words(path)))), None)


def shard_pattern(path: str) -> str:
    """The name without its serial numbers. A version, as in `train_v2`, is not one."""
    return _SERIAL.sub("#", plain_name(path).name)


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
