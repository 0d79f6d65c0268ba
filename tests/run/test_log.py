import pytest

from jaxsumm import UserError
from jaxsumm.run.folder import Progress, Run
from jaxsumm.run.log import MetricsLog, read_metrics

ROW = b'{"phase": "ml", "step": 1, "loss": 2.5}\n'


@pytest.mark.parametrize(
    ("found", "size", "steps"),
    [(ROW * 3, len(ROW), [1, 2]), (ROW + ROW[:9], len(ROW), [1, 2]), (ROW + ROW[:9], 999, [1, 2]), (b"", 999, [2])],
    ids=["rows after the checkpoint", "half a row", "cut short since", "emptied since"],
)
def test_the_log_goes_on_from_a_whole_row(tmp_path, found, size, steps):
    (tmp_path / "metrics.jsonl").write_bytes(found)
    log = MetricsLog(Run(tmp_path), Progress(log_bytes=size))
    log.write("ml", 2, {"loss": 2.0})
    assert [row["step"] for row in read_metrics(Run(tmp_path))] == steps
    assert log.sizes[0] == (tmp_path / "metrics.jsonl").stat().st_size


def test_wall_time_goes_on_from_the_last_row_that_is_kept(tmp_path):
    rows = [ROW.replace(b"}", b', "wall_seconds": %d}' % seconds) for seconds in (1000, 5000, 9000)]
    (tmp_path / "metrics.jsonl").write_bytes(b"".join(rows))
    MetricsLog(Run(tmp_path), Progress(log_bytes=2 * len(rows[0]))).write("ml", 2, {"loss": 2.0})
    assert 5000 <= read_metrics(Run(tmp_path))[-1]["wall_seconds"] < 9000


def test_a_reader_skips_a_row_being_written_and_names_a_damaged_one(tmp_path):
    (tmp_path / "metrics.jsonl").write_bytes(ROW + ROW[:9])
    assert read_metrics(Run(tmp_path)) == [{"phase": "ml", "step": 1, "loss": 2.5}]
    (tmp_path / "metrics.jsonl").write_bytes(ROW + ROW[:9] + b"\n")
    with pytest.raises(UserError, match=r"metrics\.jsonl, line 2"):
        read_metrics(Run(tmp_path))
