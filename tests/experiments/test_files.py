import json

from jaxsumm.experiments.files import renew_files


def contents(folder):
    return {path.name: path.read_text() for path in folder.glob("tables/*")}


def test_renewing_replaces_our_files_and_keeps_what_the_user_wrote_or_edited(tmp_path, capsys):
    renew_files(tmp_path, dict.fromkeys(("tables/same", "tables/old", "tables/edited.tex", "tables/old.md"), b"first"))
    for name in "edited.tex", "old.md", "own.csv", "other.csv", "edited.kept-1.tex":
        (tmp_path / "tables" / name).write_text(f"my {name}")
    for _ in range(2):
        renew_files(tmp_path, dict.fromkeys(("tables/same", "tables/edited.tex", "tables/own.csv"), b"second"))
    assert contents(tmp_path) == dict.fromkeys(("same", "edited.tex", "own.csv"), "second") | {
        "edited.kept-1.tex": "my edited.kept-1.tex",
        "edited.kept-2.tex": "my edited.tex",
        "old.kept-1.md": "my old.md",
        "own.kept-1.csv": "my own.csv",
        "other.csv": "my other.csv",
    }
    assert capsys.readouterr().err.count("is kept as") == 3


def test_a_record_cannot_reach_outside_its_folder(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "notes").write_text("mine")
    (tmp_path / "run" / ".written.json").write_text(json.dumps({"format": 1, "files": {"../notes": ""}}))
    renew_files(tmp_path / "run", {})
    assert (tmp_path / "notes").read_text() == "mine"
