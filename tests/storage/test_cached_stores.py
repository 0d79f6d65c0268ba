import shutil
from pathlib import Path

import pytest

from jaxsumm import UserError, evaluate, prepare
from jaxsumm.data.corpus import is_same_location, lasting_name
from jaxsumm.run.folder import Run


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["store.json", "forms.json", "train/sources.values"])
def test_a_cached_store_that_lost_a_file_is_built_again(corpus, tmp_path, monkeypatch, name):
    monkeypatch.setenv("JAXSUMM_CACHE", str(tmp_path))
    folder = prepare(corpus, "tiny").path
    whole = contents(folder)
    for damage in (folder / name).unlink, lambda: (folder / name).write_bytes(b""):
        damage()
        assert contents(prepare(corpus, "tiny").path) == whole
    assert list(folder.parent.iterdir()) == [folder]


def test_a_run_whose_store_lost_its_manifest_is_scored(trained_run, tmp_path):
    run, store = shutil.copytree(trained_run, tmp_path / "run"), Run(trained_run).record.store
    damaged = shutil.copytree(store, tmp_path / "store", ignore=shutil.ignore_patterns("store.json"))
    (run / "run.json").write_text((run / "run.json").read_text().replace(store, str(damaged)))
    assert evaluate(run).scores == evaluate(trained_run).scores


def test_a_damaged_store_in_a_folder_of_the_users_is_named_and_left(corpus, tmp_path):
    (prepare(corpus, "tiny", tmp_path / "mine").path / "forms.json").unlink()
    before = contents(tmp_path / "mine")
    with pytest.raises(UserError, match="mine has lost some of its files"):
        prepare(corpus, "tiny", tmp_path / "mine")
    assert contents(tmp_path / "mine") == before


def test_a_corpus_that_links_to_a_file_with_no_suffix_is_read_again(corpus, tmp_path, monkeypatch):
    """As in Hugging Face's cache."""
    monkeypatch.setenv("JAXSUMM_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    Path("blob").write_bytes((corpus / "train.jsonl").read_bytes())
    Path("pairs.jsonl").symlink_to("blob")
    name = lasting_name("pairs.jsonl")
    assert is_same_location(name, "pairs.jsonl")
    store = prepare("pairs.jsonl", "tiny")
    monkeypatch.chdir(corpus)
    assert prepare(name, "tiny").fingerprint == store.fingerprint
