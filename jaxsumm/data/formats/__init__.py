"""What every reader gives: pairs, in parts that each belong to one split."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from hashlib import blake2b
from typing import NamedTuple

SPLITS = ("train", "valid", "test")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "validation", "validate", "val", "dev", "development"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class Pair(NamedTuple):
    """Raw text. Either side may be empty."""

    source: str
    references: tuple[str, ...]


def without_blanks(references: Iterable[str]) -> tuple[str, ...]:
    """A pair needs only one of its references."""
    return tuple(filter(None, references)) or ("",)


@dataclass(frozen=True)
class Part:
    """One table, one LDC file, or one source file with its references."""

    name: str
    kind: str
    split: str | None  # None when the user has not split the corpus
    read: Callable[[Counter[str]], Iterator[Pair]]  # counts what it skips, by reason
    digest: Callable[[], bytes]
    recall_bytes: int | None = None


def text_digest(text: str, salt: bytes = b"") -> bytes:
    """Eight bytes that are equal for texts that differ only in case and spacing."""
    folded = text.lower().replace("\xa0", "").encode().translate(None, b" \t\r\n")
    return blake2b(folded, digest_size=8, salt=salt).digest()
