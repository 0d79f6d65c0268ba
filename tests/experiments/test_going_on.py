"""Further commands on a finished ablation: that of version 0.1.0, so that little is trained."""

import json
import shutil
from pathlib import Path

import pytest

import jaxsumm
from tests.released.test_released import released  # noqa: F401
from tests.support.runs import json_lines

pytestmark = pytest.mark.usefixtures("released")


@pytest.fixture(autouse=True)
def keep_compiled_programs(monkeypatch):
    monkeypatch.setattr("jax.clear_caches", lambda: None)


def ablate(*overrides, out="ablation", **options):
    return jaxsumm.ablate("suite.yaml", "corpus", out, overrides, **options).study


def write_gold(split, path="gold.txt", encoding="utf-8"):
    Path(path).write_text("".join(f"{row['target']}\n" for row in json_lines(Path(f"corpus/{split}.jsonl"))), encoding)
    return path


def test_an_outside_system_stays_until_it_is_dropped():
    ablate(systems={"gold": write_gold("test")})
    Path("gold.txt").unlink()
    assert (ablate()["gold"].values("rougeL") == 100).all()
    assert "gold" not in [system.name for system in ablate(systems={"gold": ""}).systems]


def test_headlines_given_for_one_split_are_not_scored_on_the_other():
    size = min(len(json_lines(Path(f"corpus/{split}.jsonl"))) for split in ("valid", "test"))
    shutil.rmtree("ablation")
    for path in Path("corpus/valid.jsonl"), Path("corpus/test.jsonl"):
        path.write_text("".join(path.read_text().splitlines(True)[:size]))
    no_runs = {"share": (2, 4)}
    ablate(split="valid", systems={"gold": write_gold("valid")}, **no_runs)
    with pytest.raises(jaxsumm.UserError, match=r"copy\.txt was given for the validation examples"):
        ablate(systems={"renamed": shutil.copy("gold.txt", "copy.txt")}, **no_runs)
    assert json.loads(Path("ablation/suite.json").read_text())["split"] == "valid"
    assert "gold" not in [system.name for system in ablate(**no_runs).systems]
    assert (ablate(systems={"gold": write_gold("test")}, **no_runs)["gold"].values("rougeL") == 100).all()


def test_a_systems_file_is_utf8_whatever_the_corpus_is():
    Path("theirs.txt").write_text("Café\n" * len(json_lines(Path("corpus/test.jsonl"))), "utf-8")
    options = {"out": "other", "share": (2, 4), "systems": {"theirs": "theirs.txt"}}
    assert set(ablate("data.encoding=cp1252", **options)["theirs"].trials[None].headlines) == {"Café"}
    Path("theirs.txt").write_text("Café\n", "cp1252")
    with pytest.raises(jaxsumm.UserError, match="is not UTF-8"):
        ablate("data.encoding=cp1252", **options)


def test_a_runs_tables_outlive_its_corpus():
    run = Path("ablation/runs/likelihood/seed-0")
    jaxsumm.report(run)
    before = {path: path.read_bytes() for path in [run / "report.html", *(run / "tables").iterdir()]}
    assert run / "tables" / "scores.csv" in before
    shutil.rmtree("cache/stores")
    shutil.rmtree("corpus")
    with pytest.raises(jaxsumm.UserError, match=r"earlier report is kept.*corpus"):
        jaxsumm.report(run)
    assert before == {path: path.read_bytes() for path in before}
