import json
import shutil
from pathlib import Path

import pytest

FROZEN = Path(__file__).with_name("0.1.0")
EXPECTED = json.loads((FROZEN / "expected.json").read_text())


@pytest.fixture
def released(tmp_path, monkeypatch):
    """A copy to work in, whose runs name the copies of their corpus and stores."""
    folder = shutil.copytree(FROZEN, tmp_path / "released")
    for record in folder.rglob("run.json"):
        record.write_text(record.read_text().replace("/tmp/fixtures", folder.as_posix()))
    monkeypatch.chdir(folder)
    monkeypatch.setenv("JAXSUMM_CACHE", str(folder / "cache"))
    return folder
