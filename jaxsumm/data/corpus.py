"""A user's corpus, whatever its format, as one stream of pairs."""

import hashlib
import json
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxsumm.config.schema import DataConfig
from jaxsumm.data.formats.lines import read_lines
from jaxsumm.errors import UserError

SPLITS = ("train", "valid", "test")


class Pair(NamedTuple):
    source: str
    references: tuple[str, ...]


class Corpus:
    def __init__(self, files: dict[str, list[Path]], splits: tuple[str, ...], config: DataConfig) -> None:
        self._files, self._config = files, config
        self.splits = splits
        self.skipped: Counter[str] = Counter()
        self.recall_bytes: int | None = None

    def pairs(self) -> Iterator[tuple[str, Pair]]:
        carved = [split for split in self.splits if split not in self._files]
        for split, paths in self._files.items():
            for pair in self._read(paths):
                slot = zlib.crc32(pair.source.encode()) % 20 if split == "train" else len(carved)
                yield (carved[slot] if slot < len(carved) else split), pair

    def _read(self, paths: list[Path]) -> Iterator[Pair]:
        columns = [read_lines(str(path), self._config.encoding) for path in paths]
        if len(columns) > 1:
            return (Pair(source, (target,)) for source, target in zip(*columns, strict=True))
        return (Pair(row["source"], (row["target"],)) for row in map(json.loads, filter(None, columns[0])))

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for split, paths in self._files.items():
            for path in paths:
                with path.open("rb") as stream:
                    digest.update(split.encode() + hashlib.file_digest(stream, "sha256").digest())
        return digest.hexdigest()


def open_corpus(location: str, config: DataConfig) -> Corpus:
    path = Path(location)
    if path.is_file():
        return Corpus({"train": [path]}, SPLITS, config)
    files = {split: paths for split in SPLITS if (paths := sorted(path.glob(f"{split}.*")))}
    if "train" not in files:
        raise UserError(f"{location} holds no training split.")
    return Corpus(files, SPLITS if "test" in files else SPLITS[:2], config)


def open_test_set(location: str, config: DataConfig, split: str = "test") -> Corpus:
    path = Path(location)
    return Corpus({split: [path] if path.is_file() else sorted(path.glob(f"{split}.*"))}, (split,), config)
