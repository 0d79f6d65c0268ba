import hashlib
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
from tests.support.files import arrow, tarred, workbook, zipped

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


@pytest.mark.parametrize("name", ["DUC2004", "DUC2004/input.txt", "DUC2004/task1_ref2.txt"])
def test_duc_has_four_references_and_is_scored_by_recall(sumdata, write, read, name):
    write("sumdata/DUC2004/headlines.txt", "a system's output")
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


def test_a_split_column_that_names_no_split_is_not_used(write, read_splits, capsys):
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
        ({"train_1k.csv": "", "train_10k.csv": ""}, "several files could be"),
        ({"train/500.csv": "", "train/2000.csv": ""}, "several files could be"),
        ({f"train_{size}.{side}": "" for size in ("1k", "5k") for side in ("src", "tgt")}, "several files could be"),
        ({"train/golf.csv": "", "train/test-cricket.csv": ""}, r"test-cricket\.csv lies in a folder of the train"),
        ({"test/train-crash.csv": "", "train.csv": ""}, r"train-crash\.csv lies in a folder of the test split"),
        ({"train/test/a.csv": ""}, "its path also says test"),
        ({"train.jsonl": table("a"), "holdout.jsonl": table("b")}, r"holdout\.jsonl holds pairs that would not be"),
        ({"train.jsonl": table("a"), "more/a.src": "b", "more/a.tgt": "c"}, r"a\.src holds pairs"),
        ({"train.jsonl": table("a"), "more.zip": zipped({"b.jsonl": table("b")})}, r"b\.jsonl holds pairs"),
        ({"train.jsonl": table("a"), "train.xlsx": workbook(a=[("text", "title"), "bc"])}, r"xlsx holds pairs"),
        ({"2019.jsonl": table("a"), "2020/may.jsonl": table("b")}, r"may\.jsonl holds pairs"),
        ({"sample.jsonl": table("a"), "data/train.jsonl": table("b")}, r"train\.jsonl holds pairs"),
        ({"train-0.jsonl": table("a"), "train-1.dat": ""}, r"train-1\.dat looks like a part of the corpus"),
        ({"train.jsonl": table("a"), "test.jsonl.lz4": ""}, r"test\.jsonl\.lz4 looks like a part of the corpus"),
        ({"train/a.jsonl": table("a"), "train/b.gz": table("b")}, r"b\.gz looks like a part of the corpus"),
        ({"train/a.jsonl": table("a"), "train/b.pkl": ""}, r"b\.pkl looks like a part of the corpus"),
        ({"train_16.jsonl": table(*"ab"), "train_64.jsonl": table(*"abc")}, "several files could be the train"),
        ({"train/a.jsonl": table("a"), "train/a (1).jsonl": table("a")}, "several files could be the train"),
        ({"train.csv": "text,title,split\na,b,train\nc,d,holdout\n"}, "row 3: the split is 'holdout'"),
        ({"train.jsonl": table("a") + '{"source": "b longer", "target": "c"}'}, "line 1 has other keys than 'source'"),
        ({"news.csv": "", "sport.csv": ""}, "several files could be the corpus"),
        ({"a/train.csv": "", "b/train.csv": ""}, "several corpora"),
        ({"train.src": "a\n"}, r"train\.src has no line-aligned file of references"),
        ({"train.src": "a\nb\nc\n", "train.tgt": "a\nb\n"}, r"train\.src has 3 lines, .*train\.tgt has 2 lines"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else "",
)
def test_a_folder_that_cannot_be_read_says_why(write, read_splits, tmp_path, files, message):
    for name, content in files.items():
        write(name, content)
    with pytest.raises(UserError, match=message):
        read_splits(tmp_path)


def test_a_missing_path_split_or_format_is_named(write, read, tmp_path):
    with pytest.raises(UserError, match="absent: no such file"):
        read(tmp_path / "absent")
    with pytest.raises(UserError, match=r"news\.pdf: its name does not say"):
        read(write("news.pdf", ""))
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
    pq.write_table(pa.table({"text": ["a"], "title": ["b"]}), sumdata.parent / "one.parquet")
    assert read_splits("gs://bucket/sumdata") == SPLITS
    assert read("gs://bucket/one.parquet") == [("a", "b")]
    (sumdata.parent / "one.zip").write_bytes(zipped({"a.jsonl": table("a")}))
    assert read("gs://bucket/one.zip") == [("a text", "a title")]
    local, remote = (open_corpus(path, DataConfig()) for path in (str(sumdata), "gs://bucket/sumdata"))
    assert local.fingerprint() == remote.fingerprint()


def test_shards_may_differ_in_format_and_compression(write, read, tmp_path):
    for number, suffix in enumerate(["", ".bz2", ".gz", ".xz", ".zst"]):
        write(f"test-{number}.jsonl{suffix}", table(number))
    write("test-5.jsonl.zip", zipped({"test-5.jsonl": table(5)}))
    write("test-6.xlsx", workbook(news=[("text", "title"), ("6 text", "6 title")]))
    write("test-7.arrow", arrow({"text": ["7 text"], "title": ["7 title"]}))
    assert sorted(read(tmp_path)) == [(f"{number} text", f"{number} title") for number in range(8)]


def test_shards_may_open_with_the_same_pair(write, read, tmp_path):
    write("test-0.jsonl", table(*"ab"))
    write("test-1.jsonl", table(*"ac"))
    assert [source for source, _ in read(tmp_path)] == ["a text", "b text", "a text", "c text"]


def test_a_splits_folder_is_read_to_any_depth(write, read, tmp_path):
    write("a/test/2019.jsonl", table("a"))
    write("a/test/2020/docs/may.jsonl", table("b"))
    for year in "ab":
        write(f"b/test/{year}/source.txt", f"{year} text")
        write(f"b/test/{year}/target.txt", f"{year} title")
    assert read(tmp_path / "a") == read(tmp_path / "b") == [("a text", "a title"), ("b text", "b title")]


def test_files_that_add_no_pairs_are_named_and_passed_over(write, read_splits, tmp_path, capsys):
    for split in SPLITS:
        write(f"{split}.jsonl", table(split))
    write("all.jsonl", table(*SPLITS))
    write("train.xlsx", workbook(news=[("text", "title"), *SPLITS["train"]]))
    write("counts.csv", "split,pairs\ntrain,1\n")
    write("older/train.jsonl", table("old"))
    assert read_splits(tmp_path) == SPLITS
    said = capsys.readouterr().err
    assert all(name in said for name in ("all.jsonl", "train.xlsx", "counts.csv", "older/train.jsonl"))


@pytest.mark.parametrize(("name", "pack"), [("a.zip", zipped), ("a.tar", tarred), ("a.tar.gz", tarred)])
def test_an_archive_is_the_same_corpus_as_its_folder(write, read_splits, read, tmp_path, name, pack):
    files = {"news/train.src": "train text", "news/train.tgt": "train title", "__MACOSX/news/._train.src": ""}
    files |= {"news/valid.jsonl": table("valid"), "news/test/a.jsonl": table("test"), "README.md": ""}
    for file, content in files.items():
        write(f"unpacked/{file}", content)
    archive = write(f"packed/{name}", pack(files))
    assert read_splits(archive) == read_splits(tmp_path / "packed") == SPLITS
    assert read(f"{archive}/news/train.src") == SPLITS["train"]
    packed, unpacked = (open_corpus(path, DataConfig()) for path in (archive, str(tmp_path / "unpacked")))
    assert packed.fingerprint() == unpacked.fingerprint()
    write(f"packed/{name}", pack({"other.jsonl": table("new")}))
    assert read(archive) == [("new text", "new title")]


def test_a_dataset_reads_as_hugging_face_saves_it(write, read_splits, tmp_path):
    write("dataset_dict.json", '{"splits": ["train", "validation", "test"]}')
    for split, name in zip(SPLITS, ["train", "validation", "test"], strict=True):
        shard = arrow({"document": [f"{split} text"], "summary": [f"{split} title"]})
        write(f"{name}/data-00000-of-00001.arrow", shard)
        write(f"{name}/cache-5f3a9bc01d2e4f67.arrow", shard)
        write(f"{name}/state.json", '{\n  "_split": null\n}')
        write(f"{name}/dataset_info.json", '{\n  "features": {}\n}')
    assert read_splits(tmp_path) == SPLITS


def test_a_split_column_beats_the_name_of_a_file_that_holds_several_splits(write, read_splits, tmp_path):
    write("train.csv", "text,title,split\ntrain text,train title,\ntest text,test title,test\n")
    write("valid.csv", "text,title,split\nvalid text,valid title,train\n")  # Cut from train, with its old label.
    assert read_splits(tmp_path) == SPLITS


def test_rushs_unfiltered_files_give_way_unless_they_are_named(sumdata, write, read_splits, read):
    write("sumdata/train/valid.article.txt", "unfiltered text")
    path = write("sumdata/train/valid.title.txt", "unfiltered title")
    assert read_splits(sumdata) == SPLITS
    assert read(path) == [("unfiltered text", "unfiltered title")]


def test_unilms_plain_text_is_read_and_not_its_word_pieces(write, read_splits, tmp_path):
    for split, name in zip(SPLITS, ["train", "dev", "test"], strict=True):
        for side, word in ("src", "text"), ("tgt", "title"):
            write(f"{name}.{side}", "te ##xt")
            write(f"org_data/{name}.{side}.txt", f"{split} {word}")
    assert read_splits(tmp_path) == SPLITS


def test_tagged_targets_are_read_where_there_are_no_others(write, read, tmp_path):
    write("test.txt.src", "a")
    write("test.txt.tgt.tagged", "<t> b </t>")
    assert read(tmp_path) == [("a", "<t> b </t>")]
    write("test.txt.tgt", "b")
    assert read(tmp_path) == [("a", "b")]


def test_a_blank_reference_leaves_the_others(write, read, tmp_path):
    for name, text in {"input.txt": "a\nb\n", "ref0.txt": " \nc\n", "ref1.txt": "d\ne\n"}.items():
        write(name, text)
    assert read(tmp_path) == [("a", "d"), ("b", "c", "e")]


def test_the_fingerprint_is_the_one_that_old_runs_recorded(write, tmp_path):
    contents = {"train-2.csv": "text,title,split\na,b,train\n", "train-10.csv": "text,title\nc,d\n"}
    contents |= {"valid.jsonl": table("e"), "test.src": "f", "test.tgt": "g"}
    digests = [hashlib.sha256(text.encode()).digest() for text in contents.values()]
    roles = [b"train sheet 32 ", b"train sheet 32 ", b"valid jsonl 32 ", b"test lines 64 ", b""]
    for name, text in contents.items():
        write(name, text)
    expected = b"('train', 'valid', 'test')" + b"".join(map(bytes.__add__, roles, digests))
    assert open_corpus(str(tmp_path), DataConfig()).fingerprint() == hashlib.sha256(expected).hexdigest()
