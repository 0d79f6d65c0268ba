import json

import pytest

CORPUS = {
    "train": [
        ("The bank in Oslo said rates rose.", "BANK SAYS RATES ROSE"),
        ("Rates fell at the bank, said IBM.", "RATES FALL AT OSLO BANK"),
        ("Zenith said the bank won't lend.", "ZENITH SAYS BANK WON'T LEND"),
    ],
    "valid": [("The bank in Quito  said rates fell.", "QUITO RATES FALL SHARPLY")],
    "test": [("Rates rose in Lima.", "LIMA RATES ROSE")],
}


@pytest.fixture
def write_corpus(tmp_path):
    """Write a small corpus, in which the given splits replace the usual ones."""

    def write(name="corpus", **splits):
        folder = tmp_path / name
        folder.mkdir(exist_ok=True)
        for split, pairs in (CORPUS | splits).items():
            lines = (json.dumps({"source": source, "target": target}) + "\n" for source, target in pairs)
            (folder / f"{split}.jsonl").write_text("".join(lines))
        return str(folder)

    return write


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXSUMM_CACHE", str(tmp_path / "cache"))
