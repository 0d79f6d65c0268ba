"""The frozen base of a run with adapters, on a disk and in a bucket."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

from jaxsumm import UserError
from jaxsumm.run.base_weights import load_base, save_base
from jaxsumm.run.checkpoints import Checkpoints
from jaxsumm.run.folder import PhaseProgress, Progress, Run
from jaxsumm.storage.filesystem import files_in, listing, locate, write_whole
from tests.support.bucket import Bucket
from tests.support.runs import same_weights

BASE = {"table": np.arange(6000).astype(jnp.bfloat16), "scale": np.float32([1, 2])}


@pytest.fixture(params=["disk", "bucket"])
def folder(request, tmp_path, monkeypatch):
    Bucket().mount(monkeypatch)
    return locate(tmp_path if request.param == "disk" else "s3://mock/all")


def begun(path, base=BASE):
    run = Run(path)
    progress = Progress({"ml": PhaseProgress(1)}, base=save_base(run, base))
    Checkpoints(run).save(progress, {"generator": {"adapters": np.zeros(2)}})
    return run


def spoil(folder):
    for path in files_in(folder):
        if path.parent.name == "d" and "/base/" in str(path):
            path.write_bytes(bytes(byte ^ 1 for byte in path.read_bytes()))


def test_it_comes_back_in_its_own_precision_and_replaces_what_an_earlier_start_left(folder):
    save_base(Run(folder), {"table": np.zeros(3)})
    write_whole(folder / "checkpoints/.base-0123abcd.draft-4567/base/manifest.ocdbt", "half")
    run = begun(folder)
    assert same_weights(load_base(run), BASE)
    assert load_base(run)["table"].dtype == jnp.bfloat16
    assert [path.name.partition("-")[0] for path in listing(folder / "checkpoints")] == ["base", "ml"]


def test_a_damaged_or_exchanged_base_is_refused_and_costs_no_checkpoint(folder):
    run, other = begun(folder / "run"), begun(folder / "other", BASE | {"scale": np.float32([1, 3])})
    (ours, _), (theirs, _) = (listing(each.path / "checkpoints") for each in (run, other))
    spoil(ours)
    with pytest.raises(UserError, match=r"damaged.*frozen weights.*restore it"):
        load_base(run)
    ours.rmtree()
    for path in files_in(theirs):
        write_whole(ours / path.relative_to(theirs), path.read_bytes())
    with pytest.raises(UserError, match="does not match its checksum"):
        load_base(run)
    assert Checkpoints(run).recover().progress.phase == "ml"


def test_the_runs_of_a_study_share_one_copy_which_is_written_again_if_it_is_damaged(folder):
    write_whole(folder / "suite.json", "{}")
    save_base(Run(folder / "phases/killed"), BASE)
    spoil(folder / "bases")
    for run in begun(folder / "phases/first"), begun(folder / "runs/variant/seed-0"):
        assert same_weights(load_base(run), BASE)
    copies = [
        path for path in files_in(folder) if str(path).endswith("/base/manifest.ocdbt") and "kill" not in str(path)
    ]
    assert len(copies) == 1 or len({Path(path).stat().st_ino for path in copies}) == 1
