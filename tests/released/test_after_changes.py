"""A run or an ablation goes on as it began, after presets, defaults and the reading of files have changed."""

import json
import os
import shutil
from dataclasses import field, make_dataclass, replace
from pathlib import Path

import pytest

from jaxsumm import UserError, ablate, load_config, prepare, train
from jaxsumm.config import Config, DataConfig, loading
from jaxsumm.data import prepare as preparing
from jaxsumm.experiments.ablation.dry_run import plan
from jaxsumm.run.folder import Run
from jaxsumm.training.run_writer import RunWriter
from tests.released.conftest import EXPECTED

SETTINGS = EXPECTED["runs"]["members"]["settings"]


class Accepted(Exception):
    pass


@pytest.fixture(autouse=True)
def no_training(monkeypatch):
    """Stop a `train` once it has accepted the folder and written its record."""
    begin = RunWriter.begin

    def begin_and_stop(*arguments):
        begin(*arguments)
        raise Accepted

    monkeypatch.setattr(RunWriter, "begin", begin_and_stop)


def resumed(config="default", settings=SETTINGS, data="corpus"):
    with pytest.raises(Accepted):
        train(config, data, "members", settings)
    return Run("members").record


@pytest.fixture
def improve(tmp_path, monkeypatch):
    """Add lines to a copy of a preset."""
    presets = shutil.copytree(loading.PRESETS, tmp_path / "presets")
    monkeypatch.setattr(loading, "PRESETS", presets)

    def improve(name, lines):
        (presets / f"{name}.yaml").write_text((presets / f"{name}.yaml").read_text() + lines)

    return improve


@pytest.fixture(params=[1, 3], ids=["format 1", "format 3"])
def members(request, released):
    """The record of the run `members`, as 0.1.0 left it or as today's code writes it."""
    if request.param == 3:
        resumed(settings=[*SETTINGS, "checkpoint.every_steps=1000"])
        resumed()
    assert json.loads(Path("members/run.json").read_text())["format"] == request.param
    return Run("members").record


BETTER = "ml.dropout: 0.31\nmodel.members: 2\ndata.max_source_tokens: 77\nrl.epochs: 2\nml.epochs: 99\n"


def test_a_better_preset_leaves_a_run_its_own_settings(members, improve, capsys):
    improve("default", BETTER)
    assert load_config("default").ml.dropout == 0.31
    assert resumed().config == members.config
    assert "ml.dropout=0.2" in capsys.readouterr().err
    assert resumed(load_config("default", SETTINGS), ()).config == members.config
    longer = resumed(settings=[*SETTINGS, "ml.steps=200"]).config
    assert longer == replace(members.config, ml=replace(members.config.ml, steps=200))


def test_a_changed_default_leaves_a_run_its_own_settings(members, monkeypatch):
    read = loading.from_dict
    monkeypatch.setattr(loading, "from_dict", lambda given: read({"data.split_seed": 5, "seed": 3, **given}))
    assert load_config("default").seed == 3
    assert resumed() == members


def test_a_command_that_asks_for_something_else_is_refused_by_key(members, improve):
    improve("default", BETTER)
    Path("mine.yaml").write_text("base: default\nml: {label_smoothing: 0.3}\n")
    omitted = [setting for setting in SETTINGS if not setting.startswith("ml.clip_norm")]
    for config, settings, difference in [
        ("small", SETTINGS, "data.vocab_size is 30000 there and 8000 here"),
        ("default", omitted, "ml.clip_norm is 0.2 there and 2.0 here"),
        ("default", [*SETTINGS, "ml.clip_norm=3"], "ml.clip_norm is 0.2 there and 3.0 here"),
        ("default", [*SETTINGS, "ml.dropout=0.31"], "ml.dropout is 0.2 there and 0.31 here"),
        ("default", [*SETTINGS, "clip_each_member=true"], "clip_each_member is false there and true here"),
        ("mine.yaml", SETTINGS, "ml.label_smoothing is 0.1 there and 0.3 here"),
    ]:
        with pytest.raises(UserError, match=f"holds another run: .*{difference}"):
            train(config, "corpus", "members", settings)
    assert Run("members").record == members


def test_a_run_cannot_pass_its_code_off_as_its_presets(released):
    resumed(settings=[*SETTINGS, "log.every=7"])
    record = json.loads(Path("members/run.json").read_text())
    record["config"]["rl"]["reward"] = "stranger:reward"
    Path("members/run.json").write_text(json.dumps(record))
    with pytest.raises(UserError, match=r'rl\.reward is "stranger:reward" there'):
        train("default", "corpus", "members", SETTINGS)


def test_a_key_that_a_run_lacks_has_the_value_that_it_then_had(released):
    assert Config().clip_each_member
    assert not resumed().config.clip_each_member


def test_a_new_data_key_makes_another_store_of_the_same_corpus(released):
    later = make_dataclass("Later", [("added", int, field(default=0))], bases=(DataConfig,), frozen=True)
    config = Run("members").config
    stores = [preparing.prepare("corpus", replace(config, data=later(**vars(config.data), added=n))) for n in (0, 1)]
    assert {store.fingerprint for store in stores} == {Run("members").record.data_fingerprint}
    assert stores[0].path != stores[1].path


def test_an_old_store_serves_its_own_run_and_no_new_one(released, capsys):
    old = Run("members").record
    assert resumed().store == old.store
    fresh = prepare("corpus", old.config)
    assert (fresh.fingerprint, fresh.reading_version) == (old.data_fingerprint, preparing.READING_VERSION)
    assert "reading" not in capsys.readouterr().err
    shutil.rmtree(old.store)
    assert resumed().store == str(fresh.path) != old.store
    assert "reading" in capsys.readouterr().err


def test_a_run_keeps_its_old_store_where_today_would_read_more_files_but_not_where_files_have_changed(released):
    old, passed_over = Run("members").record, Path("corpus/train-2.jsonl")
    passed_over.write_text('{"source": "A bridge has opened.", "target": "Bridge opens"}\n')
    built = Path(old.store, "store.json").stat().st_mtime
    for file in Path("corpus").iterdir():
        os.utime(file, (built - 60, built - 60))
    assert resumed() == old
    os.utime(passed_over, (built + 60, built + 60))
    with pytest.raises(UserError, match=r"--data differs|several files"):
        train("default", "corpus", "members", SETTINGS)


def test_a_better_preset_leaves_an_ablation_finished_and_its_phases_in_use(released, improve):
    def steps(*overrides):
        return list(plan("suite.yaml", "ablation", overrides).values())

    for lines in "ml.dropout: 0.31\n", "data.max_source_tokens: 40\n":  # The first `ablate` records its commands.
        improve("tiny", lines)
        assert steps() == ["finished", "finished"]
        assert not ablate("suite.yaml", "corpus", "ablation").failed
        with pytest.raises(UserError, match=r"ml\.dropout is 0\.0 there and 0\.31 here"):
            steps("ml.dropout=0.31")
    for folder in "results", "runs":
        shutil.rmtree(released / "ablation" / folder)
    assert steps() == ["reuse ml, score on test", "reuse ml, reuse rl, score on test"]


def test_ablate_will_not_list_its_sources_over_a_systems_file(released):
    file = released / "ablation/outputs/test/sources.txt"
    file.write_text("A headline\n" * 10)
    with pytest.raises(UserError, match="would write over"):
        ablate("suite.yaml", "corpus", "ablation", systems={"other": file})
    assert file.read_text() == "A headline\n" * 10


def test_a_store_prepared_for_a_preset_serves_it_after_its_data_settings_have_changed(released, improve, capsys):
    improve("le2020/baseline", "data: {max_source_tokens: 120, mask_digits: true}\n")
    with pytest.raises(Accepted):
        train("le2020/baseline", "tagged-store", "new", {"data.vocab_size": 50})
    assert Run("new").config.data == DataConfig(vocab_size=50)
    assert "0.1.0, so it keeps data.mask_digits=false data.max_source_tokens=100." in capsys.readouterr().err
    assert prepare("tagged-store", "le2020/baseline").settings["max_source_tokens"] == 100
    planned = {"base": "le2020/baseline", "seeds": 1, "variants": {"only": {"data.vocab_size": 50}}}
    (stopped,) = ablate(planned, "tagged-store", "study").failed
    assert stopped.config.data == DataConfig(vocab_size=50)


def test_the_command_that_prepared_a_store_can_be_repeated_after_its_preset_has_changed(released, improve):
    improve("le2020/baseline", "data: {max_source_tokens: 120}\n")
    assert prepare("corpus", "le2020/baseline", "tagged-store").settings["max_source_tokens"] == 100
    assert prepare("corpus", "le2020/baseline", "new").settings["max_source_tokens"] == 120


def test_a_corpus_that_the_system_will_not_look_at_is_named():
    with pytest.raises(UserError, match="Cannot prepare"):
        prepare("long" * 100, "small")


@pytest.mark.parametrize(
    ("preset", "settings"), [("le2020/baseline", {"data.max_source_tokens": 120}), ("default", {})]
)
def test_a_store_is_refused_for_a_length_that_was_asked_for_or_another_preset(released, preset, settings):
    with pytest.raises(UserError, match=r"data\.max_source_tokens is 12., but tagged-store was prepared with 100"):
        train(preset, "tagged-store", "new", settings)
