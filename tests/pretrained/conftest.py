import pytest

from tests.support.t5 import train_pieces, write_t5


@pytest.fixture(scope="session")
def pieces():
    return train_pieces()


@pytest.fixture(scope="session")
def tiny_t5(pieces, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny-t5")
    write_t5(folder, pieces)
    return folder
