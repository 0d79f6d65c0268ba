import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from jaxsumm import UserError, ablate, evaluate, load_config, prepare, train
from jaxsumm.data.prepare import prepare_test_set
from jaxsumm.run.folder import Run
from jaxsumm.run.trained_on import TrainedOn, record_trained_on, trained_on
from tests.support.command import attempt, jaxsumm
from tests.support.runs import SETTINGS, json_lines
from tests.support.t5 import peer, train_pieces

NEW = [{"source": f"Tessaly opened plant {number} on Monday.", "target": "Tessaly opens plant"} for number in range(40)]


def write(path, pairs):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    return path


def count_seen(run, pairs):
    data = write(run.parent / "counted.jsonl", pairs)
    return trained_on(Run(run)).count(prepare_test_set(str(data), load_config("tiny"), "test"), "test")


@pytest.fixture
def seen(corpus):
    """Training pairs, each in another spelling and with another headline."""
    pairs = map(json.loads, (corpus / "train.jsonl").read_text().splitlines()[:4])
    return [
        {"source": f"<p>{pair['source'].upper().replace(' ', '  ').rstrip('.')}", "target": "News"} for pair in pairs
    ]


@pytest.fixture
def as_if_trained(trained_run, tmp_path):
    """A copy of the shared run, with the record of one that was trained on `data`."""

    def make(data, *overrides, name="run", init=None, digests=True):
        run = Run(shutil.copytree(trained_run, tmp_path / name))
        config = load_config(run.config, overrides)
        store = prepare(data, config)
        inputs = {"data": str(data), "store": str(store.path), "data_fingerprint": store.fingerprint}
        run.update(replace(run.record, config=config, init=init and "checksum", **inputs))
        (tmp_path / name / "trained_on.npz").unlink()
        if digests:
            record_trained_on(run, store, init, is_new=True)
        return tmp_path / name

    return make


def test_every_score_says_how_many_examples_were_trained_on(trained_run, seen, tmp_path):
    data = write(tmp_path / "half.jsonl", seen[:3] + NEW[:3])
    assert evaluate(trained_run, data=data).trained_on == 3
    assert json.loads(jaxsumm("evaluate", trained_run, "--data", data, "--json"))["trained_on"] == 3
    assert "trained on 3" in " ".join(jaxsumm("evaluate", trained_run, "--data", data).split())


def test_headlines_are_not_written_over_a_metrics_code(trained_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "def ones(outputs, references, sources):\n    return [1] * len(outputs)\n"
    Path("kept_metric.py").write_text(code)
    refused = attempt("evaluate", trained_run, "--metric", "kept_metric:ones", "--outputs", "kept_metric.py")
    assert "--outputs would write over" in refused.err
    assert Path("kept_metric.py").read_text() == code


def test_a_split_that_is_mostly_training_data_is_counted_but_not_scored(trained_run, seen, tmp_path):
    data = write(tmp_path / "most.jsonl", seen + NEW[:3])
    refused = attempt("evaluate", trained_run, "--data", data, "--json")
    assert refused.status
    assert "trained on 4 of the 7 sources" in refused.err
    assert json.loads(refused.out) == {"split": "test", "examples": 7, "trained_on": 4}
    assert evaluate(trained_run, "train", data).trained_on == 4


def test_a_spot_check_on_training_pairs_is_scored_with_its_count(trained_run, seen, tmp_path):
    printed = json.loads(jaxsumm("evaluate", trained_run, "--data", write(tmp_path / "two.jsonl", seen[:2]), "--json"))
    assert (printed["examples"], printed["trained_on"], "rougeL" in printed) == (2, 2, True)


def test_preparing_counts_a_source_under_another_headline_or_punctuation(tmp_path):
    source = NEW[0]["source"]
    test = [NEW[0], NEW[0] | {"target": "Other"}, NEW[0] | {"source": source.removesuffix(".")}, NEW[9]]
    for split, pairs in {"train": NEW[:2], "valid": NEW[2:3], "test": test}.items():
        write(tmp_path / "corpus" / f"{split}.jsonl", pairs)
    assert prepare(tmp_path / "corpus", "tiny").notes == ["Pairs of test whose source is also in train: 3."]


def test_a_run_knows_what_its_ancestors_were_trained_on_when_they_are_gone(as_if_trained, trained_run, seen, tmp_path):
    first, second = write(tmp_path / "first.jsonl", NEW[:20]), write(tmp_path / "second.jsonl", NEW[20:])
    parent = as_if_trained(first, "data.test_size=0", "data.valid_size=1", init=trained_run)
    settings = SETTINGS | {"ml.steps": 1, "data.test_size": 0, "data.valid_size": 1}
    train("tiny", second, tmp_path / "child", settings, init=parent)
    shutil.rmtree(parent)
    assert [count_seen(tmp_path / "child", pairs) for pairs in (seen, NEW[:20], NEW[20:])] == [4, 20, 20]


def test_a_split_that_a_parent_was_trained_on_is_refused(as_if_trained, tmp_path):
    data = write(tmp_path / "all.jsonl", NEW)
    parent = as_if_trained(data, name="parent")
    child = as_if_trained(data, "data.split_seed=1", init=parent)
    unseen = prepare(data, Run(parent).config).digests("test")
    count = sum(digest not in unseen for digest in prepare(data, Run(child).config).digests("test"))
    with pytest.raises(UserError, match=f"trained on {count} of the 4 sources"):
        evaluate(child)


def test_a_source_that_was_trained_on_with_its_digits_masked_is_counted(as_if_trained, tmp_path):
    for split, pairs in {"train": NEW[:2], "valid": NEW[10:12]}.items():
        write(tmp_path / "corpus" / f"{split}.jsonl", pairs)
    run = as_if_trained(tmp_path / "corpus", "data.mask_digits=true")
    assert count_seen(run, [NEW[0], NEW[0] | {"source": NEW[0]["source"].replace("Monday", "Friday")}]) == 1


def test_a_source_that_differs_only_beyond_the_limit_is_counted_and_refused(as_if_trained, tmp_path):
    def on(day, pairs):
        return [pair | {"source": pair["source"].replace("Monday.", day)} for pair in pairs]

    for split, pairs in {"train": NEW[:9], "valid": NEW[9:10], "test": on("Friday", NEW[:3] + NEW[20:22])}.items():
        write(tmp_path / "corpus" / f"{split}.jsonl", pairs)
    assert evaluate(as_if_trained(tmp_path / "corpus", "data.max_source_tokens=6", name="whole")).trained_on == 0
    run = as_if_trained(tmp_path / "corpus", "data.max_source_tokens=5")
    for limit in 3, 5, 50:
        with pytest.raises(UserError, match="trained on 3 of the 5 sources"):
            evaluate(run, overrides={"data.max_source_tokens": limit})
    assert count_seen(run, on("", NEW[:2])) == 2
    child = as_if_trained(write(tmp_path / "new.jsonl", NEW[20:]), name="child", init=run)
    assert count_seen(child, on("Sunday morning", NEW[:2] + NEW[12:14])) == 2


def test_a_pretrained_models_limit_counts_pieces(tmp_path):
    pieces, start = train_pieces(), "Tessaly Qwyxzvk Jqzxwyk opened"
    limit = len(peer("sentencepiece").SentencePieceProcessor(model_proto=pieces).encode(start))
    splits = {"train": [f"{start} a plant"], "valid": ["Oil fell"], "test": [f"{start} a mine", "Tessaly shut a mine"]}
    for split, sources in splits.items():
        write(tmp_path / "corpus" / f"{split}.jsonl", [{"source": source, "target": "News"} for source in sources])
    store = prepare(tmp_path / "corpus", "tiny", overrides={"data.max_source_tokens": limit})
    assert [TrainedOn.from_store(store, each).count(store, "test") for each in (None, pieces)] == [0, 1]


def test_a_test_split_that_is_the_validation_split_is_refused_also_for_an_older_run(as_if_trained, tmp_path):
    for split, pairs in {"train": NEW[:9], "valid": NEW[9:13], "test": NEW[9:14]}.items():
        write(tmp_path / "corpus" / f"{split}.jsonl", pairs)
    run, older = as_if_trained(tmp_path / "corpus"), as_if_trained(tmp_path / "corpus", name="older")
    np.savez(older / "trained_on.npz", digests=trained_on(Run(run)).training, complete=True)
    for each in run, older:
        with pytest.raises(UserError, match=r"trained on 4 of the 5 sources.*Validation sources count"):
            evaluate(each)
    assert evaluate(run, "valid").trained_on == 0
    with pytest.raises(UserError, match="has 4 of the 5 test sources"):
        ablate({"base": "tiny", "variants": {"only": {}}}, tmp_path / "corpus", tmp_path / "study")


def test_an_edited_corpus_is_not_split_anew(as_if_trained, tmp_path):
    data = write(tmp_path / "all.jsonl", NEW)
    run = as_if_trained(data)
    data.write_text(data.read_text().replace("opens", "starts"))
    assert evaluate(run, data=data).trained_on == 0  # The same sources give the same split.
    data.write_text(data.read_text().replace("Monday", "Friday"))
    with pytest.raises(UserError, match="would hold other rows"):
        evaluate(run, data=data)


def test_another_source_column_is_scored_only_if_the_corpus_names_its_test_rows(as_if_trained, tmp_path):
    leads = [f"{pair['source']} It makes pipes." for pair in NEW]  # Too long to be taken for labels.
    rows = [{"source": lead, "body": f"{lead} More.", "target": "Tessaly opens plant"} for lead in leads]
    with pytest.raises(UserError, match="would hold other rows"):
        evaluate(as_if_trained(write(tmp_path / "all.jsonl", rows)), overrides=["data.source_column=body"])
    for split, part in {"train": rows[2:], "test": rows[:2]}.items():
        write(tmp_path / "split" / f"{split}.jsonl", part)
    evaluation = evaluate(as_if_trained(tmp_path / "split", name="other"), overrides=["data.source_column=body"])
    assert evaluation.examples.source_text(1) == rows[1]["body"]


def test_a_run_that_kept_no_digests_finds_them_in_its_store_or_corpus_or_says_unknown(as_if_trained, tmp_path):
    data = write(tmp_path / "all.jsonl", [pair | {"source": f"Old {pair['source']}"} for pair in NEW])
    run, pairs = as_if_trained(data, digests=False), json_lines(data)
    store = Path(Run(run).record.store)
    moved = data.rename(tmp_path / "moved.jsonl")
    assert count_seen(run, pairs) == 36
    shutil.rmtree(store)
    moved.rename(data)
    assert count_seen(run, pairs) == 36
    shutil.rmtree(store)
    data.rename(moved)
    other = write(tmp_path / "other.jsonl", NEW[:2])
    assert "trained on unknown" in " ".join(jaxsumm("evaluate", run, "--data", other).split())
    assert not trained_on(Run(as_if_trained(write(other, NEW), name="child", init=run))).complete


def test_a_run_with_an_unknown_parent_gives_no_count_but_still_refuses_its_own_training_pairs(as_if_trained, tmp_path):
    run = as_if_trained(write(tmp_path / "all.jsonl", NEW), init="gone", digests=False)
    assert evaluate(run).trained_on is None
    with pytest.raises(UserError, match="trained on 36 of the 40"):
        evaluate(run, data=write(tmp_path / "reversed.jsonl", NEW[::-1]))
