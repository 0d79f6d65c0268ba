"""No command writes over a file that it, or its run, reads."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

from tests.released.conftest import FROZEN
from tests.run.toy import started
from tests.storage.test_cached_stores import contents
from tests.support.command import attempt


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FROZEN / "members", "run")
    for name in "new/input.txt", "new/ref.txt", "own/train.src", "own/train.tgt", "vectors.txt", "elsewhere/test.csv":
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("Rain falls\n")
    record = json.loads(Path("run/run.json").read_text())
    record["data"], record["config"]["data"]["word_vectors"] = str(tmp_path / "own/train.src"), "vectors.txt"
    Path("run/run.json").write_text(json.dumps(record))
    Path("soft.txt").symlink_to("new/ref.txt")
    Path("hard.txt").hardlink_to("new/ref.txt")
    Path("linked").mkdir()
    Path("linked/test.csv").symlink_to("../elsewhere/test.csv")
    with zipfile.ZipFile("packed.zip", "w") as archive:
        archive.write("elsewhere/test.csv", "test.csv")
    return tmp_path


@pytest.mark.parametrize(
    ("data", "outputs"),
    [
        ("new/input.txt", "new/ref.txt"),
        ("new/ref.txt", "new/input.txt"),
        ("new/input.txt", "soft.txt"),
        ("new", "hard.txt"),
        ("linked", "elsewhere/test.csv"),
        ("packed.zip/test.csv", "packed.zip"),
        ("new", "own/train.tgt"),
        ("new", "vectors.txt"),
        ("new", "run/metrics.jsonl"),
    ],
)
def test_evaluate_refuses_an_input_by_any_name(folder, data, outputs):
    before = contents(folder)
    result = attempt("evaluate", "run", "--data", data, "--outputs", outputs)
    assert (result.status, "--outputs would write over" in result.err) == (1, True), result.err
    assert contents(folder) == before


@pytest.mark.parametrize("outputs", ["run/headlines.txt", "new/mine.txt"])
def test_evaluate_may_replace_earlier_headlines(folder, outputs):
    Path(outputs).write_text("Earlier\n")
    result = attempt("evaluate", "run", "--data", "new/input.txt", "--outputs", outputs, "--checkpoint", "rl")
    assert "has no checkpoint rl" in result.err  # It got past the check, and spares this test the decoding.


def test_summarize_will_not_append_to_what_it_reads(folder):
    appending = "import os, jaxsumm.cli; os.dup2(os.open('soft.txt', os.O_WRONLY | os.O_APPEND), 1); jaxsumm.cli.main()"
    with started("-c", appending, "summarize", "run", "new/ref.txt", cwd=folder) as process:
        assert "standard output would write over new/ref.txt" in process.stderr.read()
    assert Path("new/ref.txt").read_text() == "Rain falls\n"
