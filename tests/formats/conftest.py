import bz2
import gzip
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
