import gzip
import os
import struct

import jax
import numpy as np
import pytest

from jaxsumm import load, load_config, train
from jaxsumm.data.formats.files import MAX_RECORD_CHARACTERS
from jaxsumm.data.word_vectors import read_word_vectors, require_width, with_word_vectors
from jaxsumm.errors import UserError
from jaxsumm.text.vocabulary import HYPHEN, Vocabulary
from tests.support.files import zipped
from tests.support.runs import SETTINGS

VOCABULARY = Vocabulary(("oslo", "café", ".", "rain", "-", HYPHEN))
GLOVE = "oslo 1 2 3\nbergen 7 7 7\ncafé -0.5 1e-2 4\n. 0 0 1\n- 5 5 5\n"
EXPECTED = {4: [1, 2, 3], 5: [-0.5, 0.01, 4], 6: [0, 0, 1], 8: [5, 5, 5], 9: [5, 5, 5]}


def read(tmp_path, content, name="vectors.txt", width=3):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    require_width(str(tmp_path / name), width)
    return {key: row.tolist() for key, row in read_word_vectors(str(tmp_path / name), VOCABULARY, width).items()}


@pytest.mark.parametrize(
    "content",
    [
        GLOVE,
        "5 3\n" + GLOVE.replace("\n", " \n"),
        "\ufeff5 3\r\n\r\n" + GLOVE.replace("\n", "\r\n\r\n"),
        GLOVE.replace(" ", "\t").rstrip(),
        GLOVE.upper() + "oslo 9 9 9\n",
        GLOVE.replace("bergen", ". . ."),
        GLOVE.replace("bergen", "oslo\N{NO-BREAK SPACE}fjord"),
        GLOVE.encode().replace(b"bergen", b"caf\xc3"),
        "new york 7 7 7\n" + GLOVE.replace("bergen", "rain 66").replace("\n.", "\n  8 8 8\n."),
        " 0 1 2\n" + GLOVE,
        GLOVE.replace("\n", "\r").encode("utf-16"),
    ],
    ids=["glove", "word2vec", "windows", "tabs", "capitals", "phrase", "nbsp", "cut", "odd", "pandas", "utf-16 cr"],
)
def test_every_way_of_saving_a_file_gives_the_same_vectors(content, tmp_path):
    assert read(tmp_path, content) == EXPECTED


def test_a_file_may_be_compressed_or_in_an_archive(tmp_path):
    assert read(tmp_path, zipped({"glove.txt": GLOVE}), "glove.zip") == EXPECTED
    assert read(tmp_path, gzip.compress(GLOVE.encode()), "vectors.txt.gz") == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no vectors"),
        ("oslo 1 2\n", "vectors of 2 numbers; set model.embedding_size=2"),
        ("1 4\noslo 1 2 3 4\n", "set model.embedding_size=4"),
        ("My vectors for news\n" + GLOVE, "line 1 is not a word and 3 numbers"),
        (GLOVE.replace(" ", ","), "line 1 is not a word and 3 numbers with spaces or tabs"),
        (GLOVE + "stavanger 1 2", "line 6 is not a word and 3 numbers"),
        (GLOVE + "rain 1 nan 3", "line 6 is not a word and 3 numbers"),
        (GLOVE + "rain 1 0,5 3", "line 6 is not a word and 3 numbers"),
        (b"1 3\noslo " + struct.pack("3f", 1, 2, 3), "binary"),
        ("bergen 1 2 3\n", "none of the corpus's words"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)


def test_a_file_cut_short_of_its_header_is_read_and_named(tmp_path, capsys):
    assert read(tmp_path, "400 3\n" + GLOVE) == EXPECTED
    assert "has 5 of the 400 vectors" in capsys.readouterr().err


def test_a_home_folder_is_found_and_pipes_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "mine.txt").write_text(GLOVE, "utf-8")
    assert set(read_word_vectors("~/mine.txt", VOCABULARY, 3)) == set(EXPECTED)
    os.mkfifo(tmp_path / "pipe")
    for path in "-", "~/pipe":
        with pytest.raises(UserError, match="not a pipe"):
            require_width(path, 3)


def test_an_endless_line_is_refused(tmp_path):
    with pytest.raises(UserError, match="line 6: the record is longer"):
        read(tmp_path, GLOVE + "x" * (MAX_RECORD_CHARACTERS + 1))


def test_vectors_take_the_scale_of_the_table_and_other_rows_stay():
    table = np.full((3, 2), 0.5, np.float32)
    filled = with_word_vectors(table, {2: np.array([1.0, -7.0]), 0: np.array([5.0, 5.0])})  # Their mean square is 25.
    np.testing.assert_allclose(filled, [[0.5, 0.5], [0.5, 0.5], [0.1, -0.7]], rtol=1e-6)


def test_a_run_starts_from_the_vectors_and_then_needs_them_no_more(corpus, trained_run, tmp_path):
    vector, path = np.linspace(-1, 1, 24), tmp_path / "vectors.txt"
    word = load(trained_run).vocabulary.word(9)
    path.write_text(f"{word} {' '.join(map(str, vector))}\n", "utf-8")
    config = load_config("tiny", SETTINGS)
    changes = {"data.word_vectors": str(path), "ml.steps": 1, "ml.learning_rate": 1e-9}
    changes["validation.start_is_candidate"] = True  # Which an untrained start must never be.
    with pytest.raises(UserError, match="--init brings its own embedding"):
        train(config, corpus, tmp_path / "run", changes, init=trained_run)
    train(config, corpus, tmp_path / "run", changes)
    path.unlink()

    summarizer = load(tmp_path / "run")
    assert summarizer.step == 1
    table, usual = np.asarray(summarizer.params["embedding"]), jax.jit(summarizer.generator.init)(0)["embedding"]
    assert np.corrcoef(table[9], vector)[0, 1] == pytest.approx(1)
    np.testing.assert_allclose(np.delete(table, 9, 0), np.delete(np.asarray(usual), 9, 0), atol=1e-6)
