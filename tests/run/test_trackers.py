"""Each tracker gets the log's rows, and none can stop training."""

import json
import math
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import jaxsumm
from jaxsumm.run.folder import Progress, Run
from jaxsumm.run.log import MetricsLog, read_metrics
from jaxsumm.run.trackers import Trackers
from jaxsumm.storage.filesystem import copy_folder, listing
from tests.run.toy import ML_ONLY, assert_identical, shared_toy
from tests.support.bucket import Bucket
from tests.support.command import attempt

ROWS = [("ml", 7, {"loss": 2.5}), ("ml", 7, {"valid_rougeL": 40.0}), ("rl", 1, {"loss": 0.5, "reward/brief": 0.25})]
UNRULY = """
rows = []
def meddle(row):
    rows.append(dict(row))
    row.clear()
    raise ConnectionError("the dashboard is away")
"""
# As Slurm does, it signals the processes that the job started: before a row, before closing, and before exiting.
PREEMPTED = """
import psutil
from jaxsumm.run.trackers import TrackedRun, WeightsAndBiases

def end_service():
    services = psutil.Process().children()
    assert services
    for service in services:
        service.terminate()
    psutil.wait_procs(services)

trackers = [WeightsAndBiases(TrackedRun(seed, None, seed, ".", {})) for seed in ("first", "second")]
for step in 1, 2, 3:
    for tracker in trackers:
        tracker({"phase": "ml", "step": step})
    if step != 2:
        end_service()
for tracker in trackers:
    tracker.close()
end_service()
"""


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return shared_toy(tmp_path_factory)


def write_rows(folder, settings, size=0):
    trackers = Trackers(Run(folder), jaxsumm.load_config("tiny", settings))
    with closing(MetricsLog(Run(folder), Progress(log_bytes=size), trackers)) as log:
        for row in ROWS:
            log.write(*row)
    return log.sizes[0]


def test_a_callback_that_fails_gets_every_row_changes_nothing_and_is_not_loaded_with_the_run(
    toy, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("unruly.py").write_text(UNRULY)
    result = attempt(*toy.arguments("run", *ML_ONLY, "log.callback=unruly:meddle"))
    assert sys.modules.pop("unruly").rows == read_metrics(Run("run"))
    assert (result.status, result.err.count("the dashboard is away")) == (0, 1)
    assert_identical("run", toy.unbroken(*ML_ONLY))

    assert jaxsumm.load("run").config.log.callback == "unruly:meddle"
    toy.train("run", *ML_ONLY)
    assert "unruly" not in sys.modules


def test_a_method_from_python_is_a_callback_of_its_own_object(tmp_path):
    first, second = [], []
    for name, rows in {"first": first, "second": second}.items():
        write_rows(tmp_path / name, {"log.callback": rows.append})
    assert (first, second) == (read_metrics(Run(tmp_path / "first")), read_metrics(Run(tmp_path / "second")))


def test_a_class_is_told_its_run_whose_id_outlasts_resuming_but_not_starting_again(tmp_path):
    closed = []

    class Tracker:
        def __init__(self, run):
            self.run = run

        def __call__(self, row):
            pass

        def close(self):
            closed.append(self.run)

    settings = {"log.callback": Tracker, "seed": 3}
    write_rows(tmp_path / "mine", settings, size=write_rows(tmp_path / "mine", settings))
    (tmp_path / "mine" / "metrics.jsonl").write_text('{"phase": "ml", "step": 1, "wall_seconds": 9.5}\n')
    write_rows(tmp_path / "mine", settings, size=99)
    begun, resumed, another = closed
    assert (begun.name, begun.group, begun.folder, begun.settings["seed"]) == ("mine", None, str(tmp_path / "mine"), 3)
    assert begun.id == resumed.id != another.id


@pytest.mark.parametrize("method", ["__init__", "__call__", "close"])
def test_a_tracker_may_fail_at_any_point_and_is_named_once(tmp_path, capsys, method):
    methods = dict.fromkeys(("__init__", "__call__", "close"), lambda *_: None) | {method: lambda *_: sys.exit("no")}
    write_rows(tmp_path, {"log.callback": type("Tracker", (), methods)})
    (message,) = capsys.readouterr().err.splitlines()
    assert message.startswith("log.callback=")
    assert "SystemExit: no" in message
    assert len(read_metrics(Run(tmp_path))) == len(ROWS)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("log.callback=print", "log.callback must be package.module:name"),
        ("log.callback=json:absent", "has no function 'absent'"),
        ("log.wandb=true", "pip install wandb"),
    ],
)
def test_a_tracker_that_cannot_be_found_is_refused_before_any_work(tmp_path, monkeypatch, setting, message):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(jaxsumm.UserError, match=message):
        jaxsumm.train("tiny", "nowhere", tmp_path / "run", [setting])


def test_tensorboard_reads_the_same_curves_and_the_settings(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    write_rows(tmp_path, {"log.tensorboard": True, "log.name": "mine"})
    read = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tensors
    for phase, step, values in ROWS:
        for name, value in values.items():
            assert [(each.step, *each.tensor_proto.float_val) for each in read(f"{phase}/{name}")] == [(step, value)]
    assert json.loads(read("settings/mine")[0].tensor_proto.string_val[0])["ml"]["steps"] == 100


@pytest.mark.parametrize(("seconds", "before_closing"), [(0, [2.5]), (math.inf, [])])
def test_tensorboard_reaches_a_bucket_in_time_and_at_the_end(tmp_path, monkeypatch, seconds, before_closing):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    Bucket().mount(monkeypatch)
    monkeypatch.setattr("jaxsumm.run.trackers._SECONDS_BETWEEN_UPLOADS", seconds)

    def uploaded_losses():
        copy_folder("s3://mock/run/tensorboard", tmp_path)
        read = events.EventAccumulator(str(tmp_path)).Reload()
        return [each.tensor_proto.float_val[0] for each in read.Tensors("ml/loss")] if listing(tmp_path) else []

    trackers = Trackers(Run("s3://mock/run"), jaxsumm.load_config("tiny", {"log.tensorboard": True}))
    with closing(trackers):
        trackers.send({"phase": "ml", "step": 7, "loss": 2.5}, b"")
        assert uploaded_losses() == before_closing
    assert uploaded_losses() == [2.5]


@pytest.fixture
def offline_wandb(tmp_path, monkeypatch):
    variables = {"MODE": "offline", "ERROR_REPORTING": "false", "X_DISABLE_STATS": "true", "X_DISABLE_META": "true"}
    for name, value in (variables | dict.fromkeys(("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"), tmp_path)).items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    wandb = pytest.importorskip("wandb")
    yield wandb
    wandb.teardown()


def test_weights_and_biases_records_the_rows_the_group_and_the_settings_offline(offline_wandb, tmp_path, capsys):
    write_rows(tmp_path / "mine", {"log.wandb": True, "log.group": "study"})
    offline_wandb.teardown()
    assert "Training continues" not in capsys.readouterr().err
    records = list(wandb_records(next(tmp_path.glob("wandb/offline-run-*/*.wandb"))))
    run = next(record.run for record in records if record.HasField("run"))
    assert (run.project, run.display_name, run.run_group) == ("jaxsumm", "mine", "study")
    assert values_of(run.config.update)["ml"]["steps"] == 100
    history = [values_of(record.history.item) for record in records if record.HasField("history")]
    assert [{name: value for name, value in row.items() if "/" in name} for row in history] == [
        {f"{row['phase']}/{name}": value for name, value in row.items() if name != "phase"}
        for row in read_metrics(Run(tmp_path / "mine"))
    ]
    axes = {record.metric.glob_name: record.metric.step_metric for record in records if record.metric.glob_name}
    assert axes == {"ml/*": "ml/step", "rl/*": "rl/step"}


def test_weights_and_biases_loses_no_row_and_stays_quiet_when_sigterm_ends_its_service(offline_wandb, tmp_path):
    result = subprocess.run([sys.executable, "-c", PREEMPTED], capture_output=True, text=True, timeout=300)
    assert (result.returncode, "Traceback" in result.stderr) == (0, False), result.stderr
    for seed in "first", "second":
        newest = max(tmp_path.glob(f"wandb/offline-run-*/run-{seed}.wandb"))
        history = [values_of(record.history.item) for record in wandb_records(newest) if record.HasField("history")]
        assert [row["ml/step"] for row in history] == [1, 2, 3]


def wandb_records(path):
    """A short LevelDB log: after 7 bytes, each record has a checksum of 4, a length of 2 and a type of 1."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, start = path.read_bytes(), 7
    while start < len(content):
        end = start + 7 + int.from_bytes(content[start + 4 : start + 6], "little")
        yield Record.FromString(content[start + 7 : end])
        start = end


def values_of(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}
