"""A run is data: loading one executes nothing that it names."""

import json
import os
import pickle
import sys

import pytest

from jaxsumm import UserError, describe, evaluate, load, load_config
from jaxsumm.run.folder import with_lasting_tagger
from tests.run.toy import ML_ONLY, shared_toy

META = {"lang": "en", "name": "theirs", "version": "1", "pipeline": ["tagger", "parser"]}


@pytest.fixture
def run(tmp_path_factory, tmp_path, monkeypatch):
    """A run beside a module, `planted`, that could be imported, and that must not be."""
    (tmp_path / "planted.py").write_text("open('executed', 'w')\nreward = Handler = print\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield shared_toy(tmp_path_factory).copy(tmp_path / "run", *ML_ONLY)
    assert "planted" not in sys.modules
    assert not (tmp_path / "executed").exists()


def rewrite(run, section=None, **changes):
    record = json.loads((run / "run.json").read_text())
    (record["config"][section] if section else record).update(changes)
    (run / "run.json").write_text(json.dumps(record))


def pipeline(folder):
    folder.mkdir()
    (folder / "meta.json").write_text(json.dumps(META))
    (folder / "__init__.py").write_text("open('executed', 'w')")
    return folder


def test_its_reward_is_not_imported(run):
    rewrite(run, "rl", reward="planted:reward", steps=5)
    assert describe(run)["config"]["rl"]["reward"] == "planted:reward"
    assert len(evaluate(run).outputs) == 5


def test_the_handlers_that_orbax_recorded_have_no_say(run):
    expected = load(run).summarize(["ba ce di ."])
    paths = list(run.rglob("_CHECKPOINT_METADATA"))
    assert paths
    for path in paths:
        path.write_text(json.dumps(json.loads(path.read_text()) | {"item_handlers": "planted.Handler"}))
    assert load(run).summarize(["ba ce di ."]) == expected


@pytest.mark.parametrize("name", ["run.json", "vocabulary.json", "checkpoint.json", "_METADATA", "manifest.ocdbt"])
def test_a_pickle_in_place_of_any_file_is_only_damage(run, name):
    content = b"cplanted\nreward\n."
    assert pickle.loads(content.replace(b"planted\nreward", b"os\ngetcwd")) is os.getcwd
    for path in run.rglob(name):
        path.write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        load(run)


@pytest.mark.parametrize(
    ("section", "changes", "message"),
    [
        ("data", {"source_column": "${oc.env:HOME}"}, "never interpolated"),
        ("model", {"encoder": "planted:Handler"}, r"model\.encoder"),
        (None, {"data": {"planted": 1}}, "damaged"),
        (None, {"store": None}, "damaged"),
        (None, {"format": 4}, "format 4"),
    ],
)
def test_its_record_holds_only_values(run, section, changes, message):
    rewrite(run, section, **changes)
    with pytest.raises(UserError, match=message):
        load(run).summarize(["ba ce di ."])


def test_its_corpus_is_only_read_as_a_corpus(run, tmp_path):
    rewrite(run, data=str(tmp_path / "planted.py"), store=str(tmp_path / "gone"))
    with pytest.raises(UserError, match="--data"):
        evaluate(run)


@pytest.mark.parametrize(
    "name", ["{}/run/inside", "run/inside", "./beside", "beside", "~/beside", "{}/link", "{}/run/../beside"]
)
def test_a_spacy_pipeline_that_may_have_come_with_it_is_refused(run, tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    pipeline(tmp_path / "beside")
    (tmp_path / "link").symlink_to(pipeline(run / "inside"))
    rewrite(run, "model", tags=["pos"])
    rewrite(run, "data", spacy_model=name.format(tmp_path))
    with pytest.raises(UserError, match=r"a pipeline can run code.*data\.spacy_model="):
        load(run)
    assert load(run, ["data.spacy_model=mine"]).config.data.spacy_model == "mine"


def test_ones_own_pipeline_is_found_from_another_folder(run, tmp_path, monkeypatch):
    pipeline(tmp_path / "mine")
    config = with_lasting_tagger(load_config("le2020/pos", ["data.spacy_model=./mine"]))
    rewrite(run, "model", tags=["pos"])
    rewrite(run, "data", spacy_model=config.data.spacy_model)
    monkeypatch.chdir(run)
    assert load(run).config.data.spacy_model == str(tmp_path / "mine")


@pytest.mark.parametrize(("file", "hint"), [("suite.json", "runs/VARIANT"), ("model.safetensors", "model.pretrained")])
def test_a_folder_that_is_mistaken_for_a_run_is_named_for_what_it_is(tmp_path, file, hint):
    (tmp_path / file).touch()
    with pytest.raises(UserError, match=f"is not a run.*{hint}"):
        load(tmp_path)
