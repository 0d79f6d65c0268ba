import json
import shutil
import sys
from pathlib import Path

import pytest

# Both call themselves 0.1.0. `write_fixtures.py` says how each folder was written.
RELEASES = {name: Path(__file__).with_name(name) for name in ("0.1.0", "850907c")}
EXPECTED_OF = {name: json.loads((folder / "expected.json").read_text()) for name, folder in RELEASES.items()}
FROZEN, EXPECTED = RELEASES["0.1.0"], EXPECTED_OF["0.1.0"]


@pytest.fixture
def released(request, tmp_path, monkeypatch):
    """A copy to work in, whose runs name the copies of their corpus and stores.

    It is of the first release, unless the test has a parameter `release`.
    """
    release = request.getfixturevalue("release") if "release" in request.fixturenames else "0.1.0"
    folder = shutil.copytree(RELEASES[release], tmp_path / "released")
    for record in folder.rglob("run.json"):
        record.write_text(record.read_text().replace("/tmp/fixtures", folder.as_posix()))
    monkeypatch.chdir(folder)
    monkeypatch.setenv("JAXSUMM_CACHE", str(folder / "cache"))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield folder
    sys.modules.pop("released_code", None)
