"""`metrics.jsonl`, and the same curves for TensorBoard."""

import json
from collections.abc import Mapping
from typing import Any

from jaxsumm.errors import UserError
from jaxsumm.run.folder import Run
from jaxsumm.storage.paths import in_bucket
from jaxsumm.storage.writing import flush, write_whole, writing

_LOG = "metrics.jsonl"


class MetricsLog:
    """Opening it cuts the log back to `size` bytes, where it stood at the checkpoint that training goes on from."""

    def __init__(self, run: Run, size: int, tensorboard: bool) -> None:
        self._path, self._in_bucket = run.path / _LOG, in_bucket(run.path)
        self._tensorboard = _tensorboard_writer(run) if tensorboard else None
        kept = self._path.read_bytes()[:size] if self._path.exists() else b""
        self._content = bytearray(kept[: kept.rfind(b"\n") + 1])
        write_whole(self._path, bytes(self._content))

    @property
    def size(self) -> int:
        return len(self._content)

    def write(self, phase: str, step: int, values: Mapping[str, float]) -> None:
        row = json.dumps({"phase": phase, "step": step, **values}).encode() + b"\n"
        self._content += row
        if not self._in_bucket:
            with writing(self._path), self._path.open("ab") as file:
                file.write(row)
        if self._tensorboard:
            for name, value in values.items():
                self._tensorboard.add_scalar(f"{phase}/{name}", value, step)

    def flush(self) -> None:
        """Make the rows last, before a checkpoint counts on them. A bucket cannot append, so it gets them all again."""
        if self._in_bucket:
            write_whole(self._path, bytes(self._content))
        else:
            with writing(self._path):
                flush(self._path)

    def close(self) -> None:
        if self._tensorboard:
            self._tensorboard.close()


def read_metrics(run: Run) -> list[dict[str, Any]]:
    """Every whole row; a run in progress may be in the middle of its last."""
    path, rows = run.path / _LOG, []
    for number, line in enumerate(path.read_bytes().split(b"\n")[:-1] if path.exists() else (), start=1):
        try:
            rows.append(json.loads(line))
        except (ValueError, RecursionError):
            raise UserError(f"{path}, line {number}: not a row of JSON") from None
    return rows


def _tensorboard_writer(run: Run) -> Any:
    if in_bucket(run.path):
        raise UserError("log.tensorboard appends to its files, which a bucket cannot do; set log.tensorboard=false")
    try:
        from tensorboard.summary import Writer
    except ImportError:
        raise UserError("log.tensorboard needs TensorBoard: pip install tensorboard") from None
    return Writer(str(run.path / "tensorboard"))
