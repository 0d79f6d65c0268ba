import json
import shutil

import pandas as pd
import pytest

from jaxsumm import UserError, describe, evaluate, prepare
from jaxsumm.run.folder import Run
from tests.support.command import as_arguments, attempt, jaxsumm
from tests.support.runs import SETTINGS, write_json_lines

MILLS = [(f"Mill {number} was shut on Monday, its owner said.", f"Mill {number} shut") for number in range(40)]
FARMS = [(f"Farm {number} was sold on Friday, its owner said.", f"Farm {number} sold") for number in range(10)]


def write(path, pairs):
    return write_json_lines(path, [{"source": source, "target": target} for source, target in pairs])


def splits_of(store):
    return {split: sorted(map(store.pairs(split).original, range(size))) for split, size in store.sizes.items()}


@pytest.fixture
def mills(tmp_path):
    return write(tmp_path / "mills.jsonl", MILLS)


def test_a_later_corpus_of_any_kind_adds_its_training_pairs_and_changes_no_other_split(mills, tmp_path):
    expected = splits_of(prepare(mills, "tiny"))
    expected["train"] = sorted(expected["train"] + FARMS)
    write(tmp_path / "farms" / "train.jsonl", FARMS)
    write(tmp_path / "farms" / "valid.jsonl", [("A barn was built.", "Barn built")])
    frame = pd.DataFrame(FARMS, columns=["text", "title"])
    for later in write(tmp_path / "all.jsonl", FARMS), tmp_path / "farms", frame, FARMS:
        assert splits_of(prepare([mills, later], "tiny")) == expected
    stores = [prepare(each, "tiny").path for each in (mills, tmp_path / "farms")]
    assert splits_of(prepare(stores, "tiny")) == expected


@pytest.mark.parametrize(
    ("changed", "settings"),
    [
        (lambda source: source.upper().replace(",", ""), {}),
        (lambda source: source.replace("owner", "bank"), {"data.max_source_tokens": 6}),
    ],
)
def test_a_later_corpus_cannot_bring_held_out_sources_into_training(mills, changed, settings, capsys):
    alone = splits_of(prepare(mills, "tiny", overrides=settings))
    copies = [(changed(source), target) for source, target in MILLS]
    both = splits_of(prepare([mills, copies], "tiny", overrides=settings))
    assert (both["valid"], both["test"]) == (alone["valid"], alone["test"])
    assert sorted(target for _, target in both["train"]) == sorted(2 * [target for _, target in alone["train"]])
    assert "valid or test split): 8." in capsys.readouterr().err


def test_a_later_corpus_that_cannot_be_added_is_named(mills, tmp_path):
    write(tmp_path / "scored" / "test.jsonl", FARMS)
    with pytest.raises(UserError, match="scored has no train split"):
        prepare([mills, tmp_path / "scored"], "tiny")
    with pytest.raises(UserError, match=r"only one is already tokenised.*data\.tokenized=false"):
        prepare([mills, [("the farm 's owner left on friday , police said .", "owner leaves")]], "tiny")


def test_a_run_on_two_corpora_resumes_and_is_scored_on_the_first(corpus, tmp_path):
    farms, run = write(tmp_path / "farms.jsonl", FARMS), tmp_path / "run"
    command = ["train", "tiny", "--out", run, *as_arguments(SETTINGS | {"ml": {"steps": 2}}), "--data", corpus]
    jaxsumm(*command, "--data", farms)
    assert describe(run)["data"] == [str(corpus), str(farms)]
    assert "nothing left to train" in attempt(*command, "--data", farms).err
    assert "--data differs" in attempt(*command).err

    shutil.rmtree(Run(run).record.store)
    examples = evaluate(run).examples
    sources = [json.loads(line)["source"] for line in (corpus / "test.jsonl").read_text().splitlines()]
    assert [examples.source_text(index) for index in range(len(examples))] == sources
    with pytest.raises(UserError, match="trained on 10 of the 10 sources"):
        evaluate(run, data=farms)
    assert "would write over" in attempt("evaluate", run, "--outputs", farms).err
