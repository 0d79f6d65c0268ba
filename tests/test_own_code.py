"""A result is filed under the version of the user's code that ran, and results of different versions never mix.

The run and the study are those that 850907c stopped part way, so nothing here needs to train.
"""

import hashlib
import importlib
import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from jaxsumm import UserError, ablate, dry_run, plugins, score, train
from jaxsumm.experiments.ablation.worker import Schedule
from jaxsumm.training.run_writer import RunWriter
from tests.released.conftest import EXPECTED_OF, released  # noqa: F401

SETTINGS = EXPECTED_OF["850907c"]["runs"]["reward"]["settings"]
MODULE = Path("released_code.py")
CHANGED, STALE = r"the code of rl\.reward has changed since", r"released_code\.py was edited after this process"


class Accepted(Exception):
    pass


@pytest.fixture
def release():
    return "850907c"


@pytest.fixture(autouse=True)
def no_training(release, released, monkeypatch):  # noqa: F811
    """Stop `train` once it has written its record, and `ablate` once it has scored the finished runs."""
    begin = RunWriter.begin

    def begin_and_stop(*arguments):
        begin(*arguments)
        raise Accepted

    monkeypatch.setattr(RunWriter, "begin", begin_and_stop)
    monkeypatch.setattr(Schedule, "run", lambda *_: None)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(released)


def edit(old="-abs", new="abs", *, restart=True):
    """Gives the setting that accepts the edit."""
    MODULE.write_text(MODULE.read_text().replace(old, new))
    if restart:
        sys.modules.pop("released_code", None)
    return f"accept_code={file_hash()[:8]}"


def file_hash():
    return hashlib.sha256(MODULE.read_bytes()).hexdigest()


def resume(*settings, out="reward"):
    with pytest.raises(Accepted):
        train("small", "store", out, [*SETTINGS, *settings])
    return json.loads(Path(out, "run.json").read_text())["versions"]["reward"]


def study(*settings, suite="suite.yaml", metrics=()):
    return ablate(suite, "corpus", "ablation", settings, metrics=metrics).study


def test_a_metric_that_was_edited_after_its_import_is_refused_until_it_is_reloaded():
    module = Path("lengths.py")
    module.write_text("def size(outputs, references, sources): return [len(output) for output in outputs]")
    lengths = study(metrics=["lengths:size"])["brief"].values("size")
    module.write_text(module.read_text().replace("len(", "2 * len("))
    with pytest.raises(UserError, match=r"lengths\.py was edited after"):
        study(metrics=["lengths:size"])
    with pytest.raises(UserError, match=r"lengths\.py was edited after"):
        score(["Rates rise"], ["Rates rose"], metrics=["lengths:size"])
    importlib.reload(sys.modules["lengths"])
    assert (study(metrics=["lengths:size"])["brief"].values("size") == 2 * lengths).all()
    del sys.modules["lengths"]


def test_a_reward_that_was_edited_after_the_user_imported_it_trains_no_new_run():
    module = importlib.import_module("released_code")
    edit(restart=False)
    with pytest.raises(UserError, match=STALE):
        train("small", "store", "new", SETTINGS)
    assert not Path("new").exists()
    importlib.reload(module)
    assert resume(out="new") == file_hash()


def test_an_edit_that_is_undone_is_no_edit():
    before = resume()
    edit(restart=False)
    edit("[abs", "[-abs", restart=False)
    assert resume() == before


@pytest.mark.parametrize("command", [train, dry_run])
def test_a_run_refuses_another_reward_under_the_same_name(command):
    record, accept = Path("reward/run.json").read_bytes(), edit()
    with pytest.raises(UserError, match=f"{CHANGED} reward was made.*{accept}$"):
        command("small", "store", "reward", SETTINGS)
    assert Path("reward/run.json").read_bytes() == record


def test_a_run_accepts_one_edit_for_good_and_no_later_one():
    accept = edit()
    assert resume(accept) == resume() == file_hash()
    edit("limit=3", "limit=4")
    with pytest.raises(UserError, match=CHANGED):
        train("small", "store", "reward", [*SETTINGS, accept])


def test_a_reward_may_change_until_the_rl_phase_has_used_it():
    for checkpoint in Path("reward/checkpoints").glob("rl-*"):
        shutil.rmtree(checkpoint)
    edit()
    assert resume() == file_hash()


@pytest.mark.parametrize(
    ("variant", "settings"),
    [("brief", ["seeds=3"]), ("brief", ["seed=7"]), ("renamed", [])],
    ids=["more seeds", "only a new seed", "only a variant that would reuse the weights"],
)
def test_a_study_refuses_another_reward_under_the_same_name(variant, settings):
    Path("other.yaml").write_text(Path("suite.yaml").read_text().replace("  brief:", f"  {variant}:"))
    manifest, accept = Path("ablation/suite.json").read_bytes(), edit()
    with pytest.raises(UserError, match=f"{CHANGED}.*{accept}$"):
        study(*settings, suite="other.yaml")
    assert Path("ablation/suite.json").read_bytes() == manifest


def test_a_study_accepts_one_edit_for_good_and_its_table_says_so(capsys):
    accept = edit()
    for settings in [accept], [], []:
        assert re.search(r"another version of their reward .*: brief \(seed 0, 1\)", str(study(*settings).warnings))
    assert "accept_code" not in capsys.readouterr().err
    edit("limit=3", "limit=4")
    with pytest.raises(UserError, match=CHANGED):
        study(accept)


def test_a_command_under_way_keeps_the_version_that_it_began_with():
    before = file_hash()
    with plugins.one_command():
        assert plugins.version("released_code:brief") == before
        edit(restart=False)
        assert resume(out="new") == before
