"""A run in a bucket: the mock, and a real S3 server."""

import json
import os
import threading
import time

import pytest
from etils import epath
from etils.epath import gpath

from jaxsumm import UserError, describe, evaluate, load, load_config, prepare
from jaxsumm.data import prepare as preparing
from jaxsumm.run.checkpoints import Checkpoints
from jaxsumm.run.folder import Run
from jaxsumm.run.log import read_metrics
from jaxsumm.storage import lock
from jaxsumm.storage.filesystem import copy_folder, listing, locate, require_not_read, write_whole
from tests.run.saving import save, step_of
from tests.run.toy import ML_ONLY, assert_identical, checkpoint_names, shared_toy
from tests.storage.test_cached_stores import contents
from tests.support.bucket import Bucket, s3_bucket, s3_server

OUT = "s3://mock/runs/mine"


# The mock records every change and can be made to fail. Only the server shows what s3fs really does.
only_mock = pytest.mark.parametrize("bucket", ["mock"], indirect=True)
only_server = pytest.mark.parametrize("bucket", ["server"], indirect=True)


@pytest.fixture(scope="module")
def s3():
    with s3_server() as client:
        yield client


@pytest.fixture(autouse=True, params=["mock", "server"])
def bucket(request, monkeypatch):
    if request.param == "mock":
        yield Bucket().mount(monkeypatch)
    else:
        with s3_bucket(request.getfixturevalue("s3"), monkeypatch) as client:
            yield client


@only_server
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


@only_mock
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
        patient.setattr(lock, "_MISSED_RENEWALS_UNTIL_DEAD", 300)  # A busy machine may renew late.
        with Run(OUT).locked(), pytest.raises(UserError, match="in use"), Run(OUT).locked():
            pass
    capsys.readouterr()
    lease = Run(OUT).path / ".lock"
    assert not lease.exists()
    lease.write_bytes(b"left by a kill")
    with Run(OUT).locked():
        assert lease.read_bytes() != b"left by a kill"
    assert "to see whether its holder is alive" in capsys.readouterr().err


@only_mock
def test_an_unknown_scheme_is_not_taken_for_a_folder():
    with pytest.raises(UserError, match="nor in a supported kind of bucket"):
        load("gcs://mock/runs/mine")


@only_mock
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


@only_server
def test_what_another_client_writes_is_listed(bucket):
    write_whole(f"{OUT}/first", "")
    assert [path.name for path in listing(OUT)] == ["first"]
    bucket.call_s3("put_object", Bucket="mock", Key="runs/mine/second", Body=b"")
    assert [path.name for path in listing(OUT)] == ["first", "second"]


@only_server
def test_a_file_that_is_replaced_while_it_is_read_is_read_whole(bucket, monkeypatch):
    call = bucket._call_s3

    async def replace_before_each_download(method, *arguments, **options):
        if method == "get_object":
            where = {"Bucket": options["Bucket"], "Key": options["Key"]}
            content = await (await call("get_object", **where))["Body"].read()
            await call("put_object", Body=content + b" ", **where)
        return await call(method, *arguments, **options)

    write_whole(f"{OUT}/metrics.jsonl", '{"phase": "ml", "step": 1}\n')
    write_whole(f"{OUT}/notes", "Año")
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.5)
    with Run(OUT).locked() as require_held:
        monkeypatch.setattr(bucket, "_call_s3", replace_before_each_download)
        require_held()
        assert read_metrics(Run(OUT)) == [{"phase": "ml", "step": 1}]
        assert locate(f"{OUT}/notes").read_text() == "Año "


@only_server
def test_an_older_store_serves_its_run_only_until_the_corpus_in_the_bucket_changes(corpus, tmp_path):
    config, location = load_config("tiny"), "s3://mock/corpus"
    copy_folder(corpus, location)
    store = prepare(location, "tiny", tmp_path / "store").path
    manifest = json.loads((store / "store.json").read_text()) | {"reading_version": 1, "fingerprint": "older"}
    (store / "store.json").write_text(json.dumps(manifest))
    used = preparing.UsedStore(location, str(store), "older")
    assert preparing.prepare(location, config, used=used).path == store
    os.utime(store / "store.json", (time.time() - 3600,) * 2)  # Now the corpus was written after the store.
    assert preparing.prepare(location, config, used=used).path != store


@only_mock
def test_tensorflow_is_the_driver_only_on_request(tmp_path, monkeypatch, request):
    (tmp_path / "tensorflow.py").write_text("raise ImportError('TensorFlow was imported')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("EPATH_USE_TF", raising=False)
    gpath._is_tf_installed.cache_clear()
    request.addfinalizer(gpath._is_tf_installed.cache_clear)
    assert locate(tmp_path).exists()  # etils chooses its driver at the first path, even a local one.
    write_whole("s3://mock/corpus/train.txt", "Rain")
    assert [path.stat().length for path in listing("s3://mock/corpus")] == [4]
    monkeypatch.setenv("EPATH_USE_TF", "1")
    with pytest.raises((UserError, ImportError), match=r"(?i)tensorflow"):
        listing("s3://mock/corpus")


@only_mock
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


@only_mock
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
