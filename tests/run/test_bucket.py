"""A run in a mock bucket."""

import os
import threading

import pytest
from etils import epath

from jaxsumm import UserError, describe, evaluate, load, prepare
from jaxsumm.run.checkpoints import Checkpoints
from jaxsumm.run.folder import Run
from jaxsumm.run.metrics import read_metrics
from jaxsumm.storage import lock
from jaxsumm.storage.paths import listing
from jaxsumm.storage.writing import copy_folder, require_not_read, write_whole
from tests.run.saving import save, step_of
from tests.run.toy import ML_ONLY, assert_identical, checkpoint_names, shared_toy
from tests.storage.test_cached_stores import contents
from tests.support.bucket import Bucket

OUT = "s3://mock/runs/mine"


@pytest.fixture(autouse=True)
def bucket(monkeypatch):
    return Bucket().mount(monkeypatch)


def test_a_run_in_a_bucket_resumes_to_the_same_end_and_can_be_read(tmp_path_factory, tmp_path, monkeypatch):
    toy = shared_toy(tmp_path_factory)
    monkeypatch.chdir(tmp_path)
    toy.train(OUT, *ML_ONLY, "ml.steps=8")
    assert read_metrics(Run(OUT))[-1]["step"] == 8
    toy.train(OUT, *ML_ONLY)
    assert_identical(OUT, toy.unbroken(*ML_ONLY))
    assert evaluate(OUT).outputs == evaluate(toy.unbroken(*ML_ONLY)).outputs
    assert describe(OUT)["progress"]["ml"]["step"] == 14
    assert not list(tmp_path.iterdir())


def test_a_kill_after_any_upload_or_deletion_leaves_a_whole_checkpoint(bucket, capsys):
    checkpoints = Checkpoints(Run(OUT))
    for step in (1, 2, 3):
        bucket.history.clear()
        save(checkpoints, "ml", step, best=step)
    steps = []
    for content in list(bucket.history):
        bucket.store = content
        steps.append(step_of(checkpoints.recover().parts))
        assert checkpoint_names(OUT) == [f"ml-{step:08.0f}" for step in (steps[-1] - 1, steps[-1])]
    assert steps == sorted(steps)
    assert min(steps.count(2), steps.count(3)) > 5
    assert capsys.readouterr().err == ""


def test_a_damaged_checkpoint_is_set_aside():
    checkpoints = Checkpoints(Run(OUT))
    for step in (1, 2):
        save(checkpoints, "ml", step, best=step)
    (checkpoints.path("ml", 2) / "generator" / "manifest.ocdbt").write_bytes(b"noise")
    assert step_of(checkpoints.recover().parts) == 1
    assert checkpoint_names(OUT) == ["ml-00000001", "ml-00000002.damaged"]


def test_a_living_trainer_keeps_its_lease_and_a_dead_one_loses_it(monkeypatch, capsys):
    with monkeypatch.context() as patient:
        patient.setattr(lock, "_RENEWALS_MISSED_BY_THE_DEAD", 300)  # A busy machine may renew late.
        with Run(OUT).locked(), pytest.raises(UserError, match="in use"), Run(OUT).locked():
            pass
    capsys.readouterr()
    lease = Run(OUT).path / ".lock"
    assert not lease.exists()
    lease.write_bytes(b"left by a kill")
    with Run(OUT).locked():
        assert lease.read_bytes() != b"left by a kill"
    assert "to see whether its holder is alive" in capsys.readouterr().err


def test_an_unknown_scheme_is_not_taken_for_a_folder():
    with pytest.raises(UserError, match="nor in a bucket"):
        load("gcs://mock/runs/mine")


def test_a_folders_placeholder_is_not_its_child(bucket, monkeypatch, corpus):
    listdir = bucket.listdir
    monkeypatch.setattr(bucket, "listdir", lambda path, detail: [f"{path}/", *listdir(path, detail=detail)])
    bucket.pseudo_dirs.append("/mock/runs/mine")
    assert list(epath.Path(OUT).iterdir()) == [epath.Path(OUT)]
    assert listing(OUT) == []
    Run(OUT).require_ours_or_empty()
    local = prepare(corpus, "tiny")
    copy_folder(corpus, "s3://mock/corpus/data")
    copy_folder(local.path, "s3://mock/store")
    assert [prepare(f"s3://mock/{name}", "tiny").sizes for name in ("corpus", "store")] == [local.sizes] * 2


def test_the_driver_is_fsspecs_and_keeps_no_listing(bucket, monkeypatch):
    monkeypatch.delenv("EPATH_USE_TF", raising=False)
    Run(OUT)
    bucket.dircache["mock/runs"] = []
    assert "mock/runs" not in bucket.dircache
    assert os.environ["EPATH_USE_TF"] == "0"


def test_a_drivers_own_error_is_named_and_does_not_end_the_lease(bucket, monkeypatch):
    upload, failed, renewed = bucket.upload, set(), threading.Event()

    def flaky(path, content):
        if path not in failed:  # Once for the notes and once for the lease, in either order.
            failed.add(path)
            raise Exception("503 Slow down")
        upload(path, content)
        renewed.set()

    with Run(OUT).locked() as require_held:
        monkeypatch.setattr(bucket, "upload", flaky)
        with pytest.raises(UserError, match=r"mine/notes: 503 Slow down"):
            write_whole(f"{OUT}/notes", "")
        assert renewed.wait(60)
        require_held()


def test_a_name_that_the_driver_would_take_for_a_pattern_is_refused():
    with pytest.raises(UserError, match="wildcards"):
        Run("s3://mock/lr[01]")


def test_an_input_in_a_bucket_is_not_written_over():
    write_whole("s3://mock/corpus/test/ref.txt", "Rain")
    require_not_read("s3://mock/corpus/test/new.txt", ["s3://mock/corpus"], "--outputs")
    with pytest.raises(UserError, match="would write over"):
        require_not_read("s3://mock/corpus/test/ref.txt", ["s3://mock/corpus/"], "--outputs")


def test_a_store_in_a_bucket_is_copied_to_the_cache_with_its_finished_tags(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXSUMM_CACHE", str(tmp_path / "cache"))
    origin = prepare(corpus, "tiny", tmp_path / "store").path
    write_whole(origin / "tags" / "finished-1.0" / "tags.json", "{}")
    copy_folder(origin, "s3://mock/store")
    write_whole("s3://mock/store/tags/.unfinished-1.0.draft/tags.json", "{}")
    copy = prepare("s3://mock/store", "tiny").path
    assert copy.is_relative_to(tmp_path / "cache")
    assert contents(copy) == contents(origin)
