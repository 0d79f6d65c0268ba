import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from etils.epath import backend
from fsspec.implementations.local import LocalFileSystem

from jaxsumm.config.schema import DataConfig
from jaxsumm.data.corpus import open_corpus, open_test_set
from jaxsumm.errors import UserError

SPLITS = {split: [(f"{split} text", f"{split} title")] for split in ("train", "valid", "test")}


def table(*words):
    return "".join(json.dumps({"text": f"{word} text", "title": f"{word} title"}) + "\n" for word in words)


@pytest.fixture
def sumdata(write, tmp_path):
    files = {
        "train/train.article.txt.gz": "train text",
        "train/train.title.txt.gz": "train title",
        "train/train.title.txt": "train title",
        "train/train.article.dict": "<unk> 1",
        "train/valid.article.filter.txt": "valid text",
        "train/valid.title.filter.txt": "valid title",
        "Giga/input.txt": "test text",
        "Giga/task1_ref0.txt": "test title",
    }
    for year in ("DUC2003", "DUC2004"):
        files |= {f"{year}/input.txt": year} | {f"{year}/task1_ref{n}.txt": f"ref {n}" for n in range(4)}
    for name, line in files.items():
        write(f"sumdata/{name}", line + "\n")
    return tmp_path / "sumdata"


def test_gigaword_reads_as_it_unpacks(sumdata, read_splits, read):
    assert read_splits(sumdata) == read_splits(sumdata.parent) == SPLITS
    assert read_splits(sumdata / "train") == {"train": SPLITS["train"], "valid": SPLITS["valid"]}
    assert read(sumdata) == read(sumdata / "Giga") == SPLITS["test"]
    assert read(sumdata, "valid") == SPLITS["valid"]
    assert open_corpus(str(sumdata), DataConfig()).recall_bytes is None


@pytest.mark.parametrize("name", ["DUC2004", "DUC2004/input.txt"])
def test_duc_has_four_references_and_is_scored_by_recall(sumdata, read, name):
    assert read(sumdata / name) == [("DUC2004", "ref 0", "ref 1", "ref 2", "ref 3")]
    assert open_test_set(str(sumdata / name), DataConfig()).recall_bytes == 75


@pytest.mark.parametrize(
    ("source", "target", "splits"),
    [
        ("{}.src.txt", "{}.tgt.txt", "train dev test"),
        ("{}.source", "{}.target", "train val test"),
        ("src-{}.txt", "tgt-{}.txt", "train valid test"),
        ("{}.txt.src.gz", "{}.txt.tgt.gz", "train valid test"),
        ("{}_Articles.TXT", "{}_Article_Titles.TXT", "Training VALIDATION Test"),
        ("{}/source.txt", "{}/target.txt", "Train Dev Test"),
    ],
)
def test_line_aligned_files_go_by_many_names(write, read_splits, tmp_path, source, target, splits):
    for split, name in zip(SPLITS, splits.split(), strict=True):
        write(source.format(name), f"{split} text\n\n\n")
        write(target.format(name), f"{split} title")
    assert read_splits(tmp_path) == SPLITS


@pytest.mark.parametrize(
    "names",
    [
        ("train.jsonl", "validation.jsonl.gz", "test.json"),
        (" TRAIN .JSONL", "Dev.jsonl", "news_TestSet.ndjson"),
        ("train/data.json", "val/part-0.jsonl", "split=test/a.jsonl"),
    ],
)
def test_tables_go_by_many_names(write, read_splits, tmp_path, names):
    for split, name in zip(SPLITS, names, strict=True):
        write(name, table(split))
    for clutter in ("README.md", "all.csv", "._train.jsonl", "~$train.csv", "backup/train.jsonl"):
        write(clutter, "not data")
    assert read_splits(tmp_path) == SPLITS


def test_a_hugging_face_repository_reads_with_its_shards_in_order(write, read_splits, tmp_path):
    write("dataset_infos.json", "{}")
    (tmp_path / "data").mkdir()
    shards = ["train-00000-of-00002-5f3a9bc01d2e4f67", "train-00001-of-00002-0e9d8c7b6a5f4e3d", "validation-0-of-1"]
    for number, shard in enumerate(shards):
        pq.write_table(pa.table({"document": [f"d{number}"], "summary": ["s"]}), tmp_path / f"data/{shard}.parquet")
    assert read_splits(tmp_path) == {"train": [("d0", "s"), ("d1", "s")], "valid": [("d2", "s")]}


def test_line_aligned_shards_pair_up_by_number(write, read, tmp_path):
    for number in (10, 2):
        write(f"test.{number}.src", f"s{number}")
        write(f"test.{number}.tgt", f"t{number}")
    assert read(tmp_path) == [("s2", "t2"), ("s10", "t10")]
    (tmp_path / "test.2.src").unlink()
    with pytest.raises(UserError, match="do not pair up"):
        read(tmp_path)


def test_a_split_column_is_obeyed(write, read_splits, read):
    rows = "".join(
        f"{name},{split} text,{split} title\n" for name, split in zip([" Train", "DEV ", "test"], SPLITS, strict=True)
    )
    path = write("a.csv", "Split,text,title\n" + rows)
    assert read_splits(path) == SPLITS
    assert read(path) == SPLITS["test"]
    with pytest.raises(UserError, match="row 5: the split is 'tset'"):
        read(write("b.csv", "Split,text,title\n" + rows + "tset,a,b\n"))


def test_a_split_that_is_not_understood_is_not_dropped_in_silence(write, read_splits, tmp_path, capsys):
    write("a/train.jsonl", table(*"abc"))
    write("a/holdout.jsonl", table("d"))
    assert list(read_splits(tmp_path / "a")) == ["train", "valid"]
    assert f"neither train, valid nor test: {tmp_path / 'a/holdout.jsonl'}." in capsys.readouterr().err
    read_splits(write("b.csv", "split,text,title\n0,a,t\n1,b,t\n2,c,t\n"))
    assert "row 2: the split is '0', not train, valid or test. No row" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.md": ""}, "holds no corpus"),
        ({"test.jsonl": table("a")}, r"no train split, only test \(.*test\.jsonl"),
        ({"train.jsonl": table("a"), "dev.csv": "text,title\n,\n"}, r"valid split is empty: .*dev\.csv"),
        ({"train.jsonl": "", "train.csv": ""}, r"several files could be the train split: train\.csv, train\.jsonl"),
        ({"train.csv": "", "train (1).csv": ""}, "several files could be"),
        ({"train_v1.csv": "", "train_v2.csv": ""}, "several files could be"),
        ({"news.csv": "", "sport.csv": ""}, "several files could be the corpus"),
        ({"a/train.csv": "", "b/train.csv": ""}, "several corpora"),
        ({"train.src": "a\n"}, r"train\.src has no line-aligned file of references"),
        ({"train.src": "a\nb\nc\n", "train.tgt": "a\nb\n"}, r"train\.src has 3 lines, .*train\.tgt has 2 lines"),
    ],
)
def test_a_folder_that_cannot_be_read_says_why(write, read_splits, tmp_path, files, message):
    for name, content in files.items():
        write(name, content)
    with pytest.raises(UserError, match=message):
        read_splits(tmp_path)


def test_a_missing_path_split_or_format_is_named(write, read, tmp_path):
    with pytest.raises(UserError, match="absent: no such file"):
        read(tmp_path / "absent")
    with pytest.raises(UserError, match=r"news\.xlsx: its name does not say"):
        read(write("news.xlsx", "PK"))
    write("train.jsonl", table("a"))
    with pytest.raises(UserError, match="no test split, only train"):
        read(tmp_path)


def test_the_fingerprint_follows_bytes_and_roles_but_not_the_folder(write, tmp_path):
    def fingerprint(folder):
        return open_corpus(str(tmp_path / folder), DataConfig()).fingerprint()

    write("a/train.src", "one\n")
    write("a/train.tgt", "two\n")
    shutil.copytree(tmp_path / "a", tmp_path / "moved", copy_function=shutil.copy)
    for folder, source, target in [("swapped", "two\n", "one\n"), ("edited", "one\n", "twO\n")]:
        write(f"{folder}/train.src", source)
        write(f"{folder}/train.tgt", target)
    assert fingerprint("a") == fingerprint("moved")
    assert len({fingerprint("a"), fingerprint("swapped"), fingerprint("edited")}) == 3


def test_a_bucket_reads_as_a_folder_does(sumdata, read_splits, read, monkeypatch):
    class Bucket(LocalFileSystem):
        @classmethod
        def _strip_protocol(cls, path):
            return str(Path(str(path).replace("gs://bucket", str(sumdata.parent))))

    monkeypatch.setenv("EPATH_USE_TF", "0")
    monkeypatch.setattr(backend.fsspec_backend, "fs", lambda path: Bucket())
    pq.write_table(pa.table({"text": ["a"], "title": ["b"]}), sumdata / "one.parquet")
    assert read_splits("gs://bucket/sumdata") == SPLITS
    assert read("gs://bucket/sumdata/one.parquet") == [("a", "b")]
    local, remote = (open_corpus(path, DataConfig()) for path in (str(sumdata), "gs://bucket/sumdata"))
    assert local.fingerprint() == remote.fingerprint()
