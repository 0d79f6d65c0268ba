import shutil
from collections import UserDict

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import jaxsumm
from jaxsumm.config.schema import DataConfig
from jaxsumm.data.corpus import open_corpus
from jaxsumm.data.in_memory import as_location
from jaxsumm.errors import UserError
from jaxsumm.run.folder import Run
from tests.support.runs import SETTINGS, json_lines, write_json_lines

PAIRS = [(f"Mill {number} was shut.", f"Mill {number} shut") for number in range(30)]
RECORDS = [{"id": number, "Article": text, "title": title} for number, (text, title) in enumerate(PAIRS)]


class Dataset:
    """The part of Hugging Face's class that is used: its columns by name, each of which can be iterated."""

    column_names = property(lambda self: list(RECORDS[0]))

    def __len__(self):
        return len(RECORDS)

    def __getitem__(self, name):
        return (record[name] for record in RECORDS)


def read(data, **settings):
    corpus = open_corpus(as_location(data), DataConfig(**settings))
    return [(split, pair.source, *pair.references) for split, pair in corpus.pairs()], corpus.fingerprint()


def test_the_same_pairs_are_one_corpus_whatever_holds_them_and_split_as_a_file_does(tmp_path):
    frame = pd.DataFrame(RECORDS, index=range(130, 100, -1))
    holders = [iter(PAIRS), np.array(PAIRS), RECORDS, frame, frame.to_dict("list"), pa.table(frame), Dataset()]
    assert [read(holder) for holder in holders] == [read(PAIRS)] * len(holders)
    assert read(PAIRS)[0] == read(write_json_lines(tmp_path / "a.jsonl", RECORDS))[0]
    assert read(PAIRS)[1] != read([*PAIRS[:-1], (PAIRS[-1][0], "Another")])[1]


def test_splits_come_from_the_keys_or_from_a_column():
    expected = [("train", *PAIRS[0]), ("valid", *PAIRS[1]), ("test", *PAIRS[2])]
    assert read(UserDict(test=PAIRS[2:3], validation=RECORDS[1:2], train=PAIRS[:1]))[0] == expected
    frame = pd.DataFrame(RECORDS[:3])
    pairs, fingerprint = read(frame.assign(split=["train", "dev", "test"]))
    assert sorted(pairs) == sorted(expected)
    assert fingerprint != read(frame.assign(split=["dev", "train", "test"]))[1]


def test_cells_follow_the_rules_of_tables():
    frame = pd.DataFrame({"lead": pd.array(["a", None], "string"), "title": [np.array(["b c", "d"]), "e"]})
    pairs, _ = read({"train": frame, "valid": [("f", ("g", "h"))]}, source_column="lead")
    assert pairs == [("train", "a", "b c", "d"), ("train", "", "e"), ("valid", "f", "g", "h")]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (7, "data must be a path, a list of dicts .* not int$"),
        (["a text"], "a text: no such file"),
        ([(1, "a", "b")], "not rows of 3 values$"),
        (set(PAIRS), "not set$"),
        (RECORDS[0], "not a dict of single values$"),
        ({"train": "train.csv"}, r"data\['train'\] must be a list of dicts .* not str$"),
        ({"train": PAIRS, "holdout": PAIRS}, r"among train, valid and test, each once, not \['train', 'holdout'\]"),
        ({"train": []}, r"data\['train'\] is empty"),
        ([{"lead": "a", "title": "b"}], "data has no column named .*data.source_column"),
        ([("a", "b"), ("c", {"en": "d"})], "data, row 1: the source and the target must each be text"),
    ],
)
def test_wrong_data_gets_one_short_message(data, message):
    with pytest.raises(UserError, match=message):
        jaxsumm.prepare(data, "tiny")


def test_a_run_on_pairs_in_memory_resumes_and_is_scored_from_its_store(corpus, tmp_path):
    data = {split: json_lines(next(corpus.glob(f"{split}*"))) for split in ("train", "valid", "test")}
    run = tmp_path / "run"
    jaxsumm.train("tiny", data, run, SETTINGS | {"ml": SETTINGS["ml"] | {"steps": 1}})
    longer = SETTINGS | {"ml": SETTINGS["ml"] | {"steps": 2}}
    with pytest.raises(UserError, match="differs from what it was trained on"):
        jaxsumm.train("tiny", data | {"train": data["train"][1:]}, run, longer)
    jaxsumm.train("tiny", {split: pd.DataFrame(rows) for split, rows in data.items()}, run, longer)
    outputs = jaxsumm.evaluate(run).outputs
    assert len(outputs) == len(data["test"])
    assert jaxsumm.evaluate(run, data={"test": data["test"][:3]}).outputs == outputs[:3]
    with pytest.raises(UserError, match="trained on"):
        jaxsumm.evaluate(run, data=data["train"])

    shutil.rmtree(Run(run).record.store)
    with pytest.raises(UserError, match=r"given in memory, and the cache has no store .* data=pairs\)\.$"):
        jaxsumm.evaluate(run)
    assert jaxsumm.evaluate(run, data=data).outputs == jaxsumm.evaluate(run).outputs == outputs
