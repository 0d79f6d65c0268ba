"""A row's other columns, from a corpus in any format to the reward."""

import datetime
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxsumm
from jaxsumm.config import load_config
from jaxsumm.errors import UserError
from tests.support.files import arrow, workbook

ROWS = [
    {"desk": f"Zürich {number}", "text": f"Mill {number} was shut.", "title": f"Mill {number} shut", "clicks": number}
    for number in range(30)
]
FRAME = pd.DataFrame(ROWS)


def columns_by_number(store, split=None):
    """Each row's other columns, under the number that its source holds."""
    found, vocabulary = {}, store.vocabulary(load_config("tiny"))
    for examples in (store.examples(each, vocabulary) for each in ([split] if split else store.splits)):
        columns = examples.columns(range(len(examples)))
        for index in range(len(examples)):
            found[int(examples.source_text(index).split()[1])] = {name: columns[name][index] for name in columns}
    return found


def kept(data, *settings):
    return columns_by_number(jaxsumm.prepare(data, load_config("tiny", settings)))


@pytest.mark.parametrize(
    ("name", "content", "number_type"),
    [
        ("a.jsonl", FRAME.to_json(orient="records", lines=True), int),
        ("a.json", FRAME.to_json(), int),
        ("a.csv", FRAME.assign(split=["train", "valid"] * 15).to_csv(), str),
        ("a.xlsx", workbook(pairs=[FRAME.columns, *(row.values() for row in ROWS)]), str),
        ("a.parquet", FRAME.to_parquet(), int),
        ("a.arrow", arrow(FRAME), int),
        (None, ROWS, int),
        (None, FRAME, int),
        (None, pa.table(FRAME), int),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 10 else type(value).__name__,
)
def test_each_row_keeps_its_own_columns_in_whichever_split_it_lands(write, name, content, number_type):
    expected = {number: {"desk": f"Zürich {number}", "clicks": number_type(number)} for number in range(30)}
    assert kept(write(name, content) if name else content) == expected


def test_missing_values_are_none_also_in_an_added_corpus_or_store(write):
    rows = [row | {"tags": ["a", {"b": 1.5}]} if row["clicks"] % 2 else row for row in ROWS]
    path = write("a.jsonl", "\n".join(map(json.dumps, rows)))
    store = jaxsumm.prepare(path, "tiny")
    found = kept([store.path, [("Mill 99 was shut.", "Mill shut")]])
    assert [found[number]["tags"] for number in (0, 1)] == [None, ["a", {"b": 1.5}]]
    assert found[99] == {"desk": None, "clicks": None, "tags": None}


def test_long_cells_and_objects_are_left_out_and_dates_become_text(tmp_path):
    frame = FRAME.assign(page="x" * 2000, photo=b"\xff", day=datetime.date(2020, 2, 3), vector=[[0.125] * 2000] * 30)
    pq.write_table(pa.table(frame), tmp_path / "a.parquet")
    for data in frame.assign(handle=object()), tmp_path / "a.parquet":
        assert kept(data)[7] == {"desk": "Zürich 7", "clicks": 7, "day": "2020-02-03"}


def test_changed_columns_in_memory_give_a_new_store_with_the_same_fingerprint(tmp_path):
    plain, first, second = (
        jaxsumm.prepare(frame, "tiny") for frame in (FRAME[["text", "title"]], FRAME, FRAME.assign(clicks=-1))
    )
    assert plain.fingerprint == first.fingerprint == second.fingerprint
    assert [columns_by_number(store)[3].get("clicks") for store in (plain, first, second)] == [None, 3, -1]
    jaxsumm.prepare(FRAME, "tiny", out=tmp_path / "store")
    with pytest.raises(UserError, match="holds a store of other data"):
        jaxsumm.prepare(FRAME.assign(clicks=-1), "tiny", out=tmp_path / "store")


def test_a_row_under_other_keys_is_refused_though_it_has_the_other_columns():
    with pytest.raises(UserError, match="row 1200 has other keys than 'text' and 'title'"):
        kept([*ROWS * 40, {"desk": "Oslo", "clicks": 1, "body": "Mill 30 was shut.", "headline": "Shut"}])
