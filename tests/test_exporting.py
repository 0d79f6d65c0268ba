"""A pointer-generator's export. T5's is tested with its runs."""

import pytest

import jaxsumm
from jaxsumm import UserError
from jaxsumm.exporting import _without_paths
from tests.support.runs import SETTINGS, same_weights


def test_a_slim_run_has_one_checkpoint_of_weights_and_no_path(trained_run, corpus, tmp_path, tmp_path_factory):
    slim = jaxsumm.export(trained_run, tmp_path / "new" / "slim")
    (checkpoint,) = (slim / "checkpoints").iterdir()
    assert {path.name for path in checkpoint.iterdir()} == {"checkpoint.json", "generator"}
    here = str(tmp_path_factory.getbasetemp()).encode()
    assert here in (trained_run / "run.json").read_bytes()
    assert not [path for path in slim.rglob("*") if path.is_file() and here in path.read_bytes()]
    theirs, ours = jaxsumm.load(slim), jaxsumm.load(trained_run)
    assert same_weights(theirs.params, ours.params)
    assert (theirs.config, theirs.vocabulary, theirs.step) == (ours.config, ours.vocabulary, ours.step)
    with pytest.raises(UserError, match="exported without its optimiser"):
        jaxsumm.train("tiny", corpus, slim, SETTINGS)


def test_settings_lose_their_paths():
    paths = {
        "data.word_vectors": "/home/a/glove.txt",
        "data.spacy_model": "/home/a/tagger",
        "data.source_column": "a/b",
    }
    data = _without_paths(jaxsumm.load_config("le2020/pos", paths), "en_core_web_sm-3.8.0").data
    assert (data.word_vectors, data.spacy_model, data.source_column) == ("glove.txt", "en_core_web_sm", "a/b")


@pytest.mark.parametrize("out", [".", "thesis.tex"])
def test_an_export_replaces_nothing(trained_run, tmp_path, out):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(UserError, match="replaces nothing"):
        jaxsumm.export(trained_run, tmp_path / out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
