import json
import random
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest

from jaxsumm import UserError
from jaxsumm.run.checkpoints import Checkpoints, _metadata_checksum, read_part
from jaxsumm.run.folder import PhaseProgress, Progress, Run
from tests.run.saving import save, step_of
from tests.run.toy import checkpoint_names, ended, spoil, started


@pytest.fixture(scope="module")
def three_saved(tmp_path_factory):
    """Steps 1, 3 and 4, of which the first is the best."""
    folder = tmp_path_factory.mktemp("saved")
    for step in range(1, 5):
        save(Checkpoints(Run(folder)), "ml", step, best=1)
    return folder


@pytest.fixture
def checkpoints(three_saved, tmp_path):
    return Checkpoints(Run(shutil.copytree(three_saved, tmp_path / "run")))


def test_the_newest_two_are_kept_and_every_best_that_they_count_on(checkpoints):
    assert checkpoints.newest_first() == [("ml", 4), ("ml", 3), ("ml", 1)]
    save(checkpoints, "ml", 5, best=5)
    assert checkpoints.newest_first() == [("ml", 5), ("ml", 4), ("ml", 1)]
    for step in (1, 2, 3):
        save(checkpoints, "rl", step, best=None, earlier={"ml": 5})
    assert checkpoints.newest_first() == [("rl", 3), ("rl", 2), ("ml", 5)]
    assert checkpoints.select()[1:] == ("rl", 3)


def test_no_damage_to_any_file_gives_wrong_weights(checkpoints):
    rng, noticed = random.Random(0), 0
    folder = Path(checkpoints.path("ml", 4))
    for path in [folder / "checkpoint.json", *sorted(filter(Path.is_file, (folder / "generator").rglob("*")))]:
        whole = path.read_bytes()
        flipped = bytearray(whole)
        flipped[rng.randrange(len(whole))] ^= 4
        for content in (whole[: len(whole) // 2], flipped):
            path.write_bytes(content)
            latest = checkpoints.latest(["generator"])
            assert step_of(latest.parts) == latest.progress.phases["ml"].step
            noticed += step_of(latest.parts) == 3
        path.write_bytes(whole)
    assert noticed >= 6


def test_altered_progress_is_damage(checkpoints, capsys):
    notes = checkpoints.path("ml", 4) / "checkpoint.json"
    notes.write_text(notes.read_text().replace('"best_step": 1', '"best_step": 3'))
    assert checkpoints.select().step == 1
    assert "ml-00000004 is damaged" in capsys.readouterr().err


def test_a_damaged_latest_gives_way_to_the_best_before_it(checkpoints, capsys):
    save(checkpoints, "ml", 5, best=5)
    spoil(checkpoints.path("ml", 5))
    assert step_of(checkpoints.select().parts) == 1
    assert "ml-00000005 is damaged" in capsys.readouterr().err
    assert "ml-00000005" in checkpoint_names(checkpoints.folder.parent)  # A reader moves nothing.
    assert step_of(checkpoints.recover().parts) == 4
    assert checkpoint_names(checkpoints.folder.parent) == ["ml-00000001", "ml-00000004", "ml-00000005.damaged"]


def test_a_damaged_best_is_named_and_so_is_its_stand_in(checkpoints, capsys):
    spoil(checkpoints.path("ml", 1))
    selected = checkpoints.select()
    assert (selected.step, step_of(selected.parts)) == (4, 4)
    assert "best weights of the ml phase; using those of step 4, which may score lower" in capsys.readouterr().err
    checkpoints.recover()
    assert "It held the best weights so far" in capsys.readouterr().err


def test_nothing_is_moved_when_every_checkpoint_is_damaged(checkpoints):
    for found in checkpoints.newest_first():
        spoil(checkpoints.path(*found))
    with pytest.raises(UserError, match="every later one"):
        checkpoints.recover()
    assert len(checkpoints.newest_first()) == 3


def test_a_run_whose_only_checkpoint_is_damaged_starts_again(tmp_path, capsys):
    checkpoints = Checkpoints(Run(tmp_path))
    save(checkpoints, "ml", 1, best=1)
    (checkpoints.path("ml", 1) / "checkpoint.json").unlink()
    assert checkpoints.recover() is None
    assert "starting again" in capsys.readouterr().err
    assert checkpoint_names(tmp_path) == ["ml-00000001.damaged"]


@pytest.mark.parametrize("interrupted_read", [1, 2])
def test_a_reader_outlives_the_pruning_of_what_it_reads(checkpoints, monkeypatch, capsys, interrupted_read):
    reads = []

    def read_while_training_goes_on(*arguments):
        reads.append(arguments)
        if len(reads) == interrupted_read:
            for step in (5, 6):
                save(checkpoints, "ml", step, best=5)
        return read_part(*arguments)

    monkeypatch.setattr("jaxsumm.run.checkpoints.read_part", read_while_training_goes_on)
    assert step_of(checkpoints.select().parts) == 5
    assert capsys.readouterr().err == ""


def test_a_write_that_the_system_refuses_is_named_and_leaves_no_part(checkpoints):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(UserError, match=r"cannot write .*ml-00000005: File too large\."):
            save(checkpoints, "ml", 5, best=5, size=2**20)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not [name for name in checkpoint_names(checkpoints.folder.parent) if "ml-00000005" in name]
    assert step_of(checkpoints.recover().parts) == 4


REFUSED_WRITES = """
import gc, resource, sys, numpy as np
from jaxsumm import UserError
from jaxsumm.run.checkpoints import Checkpoints, Progress, Run
from jaxsumm.run.folder import PhaseProgress
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
weights = {f"layer{index}": np.arange(20_000.0) for index in range(20)}
for _ in range(100):  # Which writes are under way is a race, and the rarer end comes one time in six.
    try:
        Checkpoints(Run(sys.argv[1])).save(Progress({"ml": PhaseProgress(1, 1)}), {"generator": weights})
    except UserError as error:
        print(error)
gc.collect()
"""


def test_writes_that_were_under_way_beside_a_refused_one_print_nothing(tmp_path):
    with started("-c", REFUSED_WRITES, tmp_path) as process:
        result = ended(process)
    assert (result.stdout.count("File too large"), result.stderr) == (100, "")


@pytest.mark.parametrize("name", ["lr[0.1]", "what? *", "50%20 {a} #1", "café (2)"])
def test_any_folder_can_hold_a_run(tmp_path, name):
    save(Checkpoints(Run(tmp_path / name)), "ml", 7, best=7)
    assert step_of(Checkpoints(Run(tmp_path / name)).select().parts) == 7
    assert step_of(Checkpoints(Run((tmp_path / name).rename(tmp_path / "plain"))).select().parts) == 7


def test_any_saved_phase_or_step_can_be_selected(checkpoints):
    for step in (1, 2, 3):
        save(checkpoints, "rl", step, best=1, earlier={"ml": 1})
    expected = {"best": ("rl", 1), "last": ("rl", 3), "ml": ("ml", 1), "rl": ("rl", 1), "rl-2": ("rl", 2)}
    for choice, (phase, step) in (expected | {"rl-00000003": ("rl", 3)}).items():
        selected = checkpoints.select(choice)
        assert (selected.phase, selected.step, step_of(selected.parts)) == (phase, step, step)
    for choice in "ml-4", "discriminator", "latest", "../rl-2", 2:
        with pytest.raises(UserError, match=r"Saved: ml-1, rl-1, rl-2, rl-3\."):
            checkpoints.select(choice)
    spoil(checkpoints.path("rl", 2))
    with pytest.raises(UserError, match="rl-00000002 is damaged"):  # No other stands in for a step that was named.
        checkpoints.select("rl-2")


def test_a_part_may_have_any_name_that_is_not_a_path(tmp_path):
    checkpoints, parts = Checkpoints(Run(tmp_path)), {"start": {"weight": np.ones(2)}}
    checkpoints.save(Progress({"rl": PhaseProgress(1, 1)}), parts)
    assert checkpoints.recover().parts["start"]["weight"].tolist() == [1, 1]
    path = checkpoints.path("rl", 1) / "checkpoint.json"
    notes = json.loads(path.read_text())
    notes = {"progress": notes["progress"], "checksums": {"../rl-00000001/start": notes["checksums"]["start"]}}
    path.write_text(json.dumps(notes | {"checksum": _metadata_checksum(notes)}))
    with pytest.raises(UserError, match="damaged"):
        checkpoints.latest()
