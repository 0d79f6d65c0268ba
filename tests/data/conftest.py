import bz2
import gzip
import json
import lzma

import pyarrow as pa
import pytest

from jaxsumm.config.schema import DataConfig
from jaxsumm.data.corpus import open_corpus, open_test_set

COMPRESSORS = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}

CORPUS = {
    "train": [
        ("The bank in Oslo said rates rose.", "BANK SAYS RATES ROSE"),
        ("Rates fell at the bank, said IBM.", "RATES FALL AT OSLO BANK"),
        ("Zenith said the bank won't lend.", "ZENITH SAYS BANK WON'T LEND"),
    ],
    "valid": [("The bank in Quito  said rates fell.", "QUITO RATES FALL SHARPLY")],
    "test": [("Rates rose in Lima.", "LIMA RATES ROSE")],
}


@pytest.fixture
def write_corpus(tmp_path):
    """Write a small corpus, in which the given splits replace the usual ones."""

    def write(name="corpus", **splits):
        folder = tmp_path / name
        folder.mkdir(exist_ok=True)
        for split, pairs in (CORPUS | splits).items():
            lines = (json.dumps({"source": source, "target": target}) + "\n" for source, target in pairs)
            (folder / f"{split}.jsonl").write_text("".join(lines))
        return str(folder)

    return write


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXSUMM_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def write(tmp_path):
    """Write text or bytes under the test's folder, compressed if the name says so, and give the path."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        data = content.encode() if isinstance(content, str) else content
        path.write_bytes(COMPRESSORS.get(path.suffix.lower(), bytes)(data))
        return str(path)

    return write


@pytest.fixture
def read():
    """A test set as tuples of a source and its references."""

    def read(location, split="test", **settings):
        corpus = open_test_set(str(location), DataConfig(**settings), split)
        return [(pair.source, *pair.references) for _, pair in corpus.pairs()]

    return read


@pytest.fixture
def read_splits():
    """A training corpus, as `read` gives each of its splits."""

    def read_splits(location, **settings):
        corpus = open_corpus(str(location), DataConfig(**settings))
        splits = {split: [] for split in corpus.splits}
        for split, pair in corpus.pairs():
            splits[split].append((pair.source, *pair.references))
        return splits

    return read_splits
