"""Readers of the files that users bring, and what they all return: pairs, in parts that each belong to one split.

`layout` finds a corpus's files by what their `names` say, and passes each to its reader: `tables` (which covers
`sheets`, `json_files` and `arrow`), `aligned`, `gigaword` or `reuters`. All of them open files through `files`.
"""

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
    """A source and its reference headlines, as raw text. Either side may be empty."""

    source: str
    references: tuple[str, ...]
    columns: bytes = b"{}"  # The other columns of a table's row, as a JSON object.


def without_blanks(references: Iterable[str]) -> tuple[str, ...]:
    """Drop the blank references. If all are blank, one is kept, so that every pair has a first reference."""
    return tuple(filter(None, references)) or ("",)


@dataclass(frozen=True)
class Part:
    """One table, one LDC file, or one source file with its references."""

    name: str
    kind: str  # The format's name. It is part of the corpus's fingerprint, so it must not change.
    split: str | None  # None if the user has not split the corpus.
    read: Callable[[Counter[str]], Iterator[Pair]]  # Its argument counts the skipped pairs, by reason.
    digest: Callable[[], bytes]
    recall_bytes: int | None = None  # DUC's test sets are scored by recall on this many bytes of the output.
    column_names: Callable[[], list[str]] = list  # Those in `Pair.columns`.
    columns_digest: Callable[[], bytes] = bytes  # Of their cells, if `digest` does not cover them.


def text_digest(text: str, salt: bytes = b"") -> bytes:
    """Eight bytes that are equal for texts that differ only in case and spacing."""
    folded = text.lower().replace("\xa0", "").encode().translate(None, b" \t\r\n")
    return blake2b(folded, digest_size=8, salt=salt).digest()
