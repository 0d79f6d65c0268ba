import json
import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest

from jaxsumm import Summarizer, UserError, evaluate, load, load_config, prepare
from jaxsumm.generators import build_generator, param_shapes
from jaxsumm.run.folder import Run
from jaxsumm.run.trained_on import record_trained_on
from jaxsumm.text.vocabulary import tag_set

PAIR = {"source": "Café Zoë raised its prices on Monday.", "target": "Café Zoë raises prices"}


def write(path, pairs, encoding):
    path.write_text("".join(json.dumps(pair, ensure_ascii=False) + "\n" for pair in pairs), encoding)
    return path


@pytest.fixture
def western_run(trained_run, tmp_path):
    """The shared run, as if its corpus had been the one file `own.jsonl`, in cp1252."""
    pairs = [PAIR | {"source": f"{PAIR['source']} {number}"} for number in range(20)]
    data = write(tmp_path / "own.jsonl", pairs, "cp1252")
    run = Run(shutil.copytree(trained_run, tmp_path / "run"))
    config = load_config(run.config, {"data.encoding": "cp1252"})
    store = prepare(data, config)
    run.update(
        replace(run.record, config=config, data=str(data), store=str(store.path), data_fingerprint=store.fingerprint)
    )
    record_trained_on(run, store, init=None, is_new=True)
    return tmp_path / "run"


def test_another_test_set_is_utf_8_unless_named_and_the_runs_own_keeps_its_encoding(western_run, tmp_path):
    def reference(data, *overrides):
        return evaluate(western_run, data=data, overrides=overrides).examples.references(0)[0]

    assert reference(write(tmp_path / "new.jsonl", [PAIR], "utf-8")) == PAIR["target"]
    assert reference(write(tmp_path / "wide.jsonl", [PAIR], "utf-16"), "data.encoding=utf-16") == PAIR["target"]
    assert reference(None) == PAIR["target"]
    assert reference((tmp_path / "own.jsonl").rename(tmp_path / "moved.jsonl")) == PAIR["target"]


def test_a_store_of_another_corpus_need_share_only_the_source_limit(western_run, corpus, tmp_path):
    store = prepare(corpus, "tiny", tmp_path / "store", {"data.max_target_tokens": 3})
    assert len(evaluate(western_run, data=store.path).outputs) == store.sizes["test"]
    with pytest.raises(UserError, match=r"data\.max_source_tokens is 5"):
        evaluate(western_run, data=store.path, overrides={"data.max_source_tokens": 5})


def test_a_changed_corpus_is_noticed_also_when_it_must_be_read_again(western_run, tmp_path):
    shorter = {"data.max_source_tokens": 5}
    assert len(evaluate(western_run, overrides=shorter).examples.source(0).forms) == 5
    with (tmp_path / "own.jsonl").open("a") as file:
        file.write('{"source": "Rates rose.", "target": "Rates rise"}\n')
    with pytest.raises(UserError, match="has changed"):
        evaluate(western_run, overrides=shorter)


def test_a_newer_tagger_is_used_and_named_as_by_summarize(trained_run, spacy_model, tmp_path, monkeypatch, capsys):
    plain = load(trained_run)
    config = load_config(plain.config, {"model.tags": "pos", "data.spacy_model": spacy_model})
    vocabulary = replace(plain.vocabulary, tags={"pos": tag_set(["NNP", "VBD"])}, tagger="en_core_web_sm-0.1")
    shapes = param_shapes(build_generator(config, vocabulary))
    params = jax.tree.map(lambda leaf: np.random.default_rng(0).normal(size=leaf.shape).astype(leaf.dtype), shapes)
    summarizer = Summarizer(config, vocabulary, params)
    monkeypatch.setattr("jaxsumm.evaluation.load", lambda *_: summarizer)

    evaluation = evaluate(trained_run, data=write(tmp_path / "new.jsonl", [PAIR], "utf-8"))
    assert evaluation.examples.source(0).tags["pos"][2] == "VBD"
    assert evaluation.outputs == summarizer.summarize([PAIR["source"]])
    assert capsys.readouterr().err.count("but the run was trained on those of en_core_web_sm-0.1") == 2


def test_a_metric_gets_the_sources_and_one_that_only_the_run_names_is_not_imported(trained_run, tmp_path):
    def source_length(outputs, references, sources):
        return [len(source) for source in sources]

    run = Run(shutil.copytree(trained_run, tmp_path / "run"))
    run.update(replace(run.record, config=load_config(run.config, {"validation.metric": "absent_lab:brief"})))
    scores = evaluate(run.path, data=write(tmp_path / "new.jsonl", [PAIR], "utf-8"), metrics=[source_length]).scores
    assert scores["source_length"] == len(PAIR["source"])
    assert "brief" not in scores
