"""`metrics.jsonl`, and the same curves for TensorBoard."""

import json
from collections.abc import Mapping
from typing import Any

from jaxsumm.errors import UserError
from jaxsumm.run.folder import Run

_LOG = "metrics.jsonl"


class MetricsLog:
    """Opening it cuts the file back to `size` bytes, where it stood at the checkpoint that training goes on from."""

    def __init__(self, run: Run, size: int, tensorboard: bool) -> None:
        self._tensorboard = _tensorboard_writer(run) if tensorboard else None
        self._file = (run.path / _LOG).open("ab")
        self.size = self._file.truncate(min(size, self._file.tell()))

    def write(self, phase: str, step: int, values: Mapping[str, float]) -> None:
        self.size += self._file.write(json.dumps({"phase": phase, "step": step, **values}).encode() + b"\n")
        self._file.flush()
        if self._tensorboard:
            for name, value in values.items():
                self._tensorboard.add_scalar(f"{phase}/{name}", value, step)

    def close(self) -> None:
        self._file.close()
        if self._tensorboard:
            self._tensorboard.close()


def read_metrics(run: Run) -> list[dict[str, Any]]:
    """Every whole row; a run in progress may be in the middle of its last."""
    path = run.path / _LOG
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


def _tensorboard_writer(run: Run) -> Any:
    try:
        from tensorboard.summary import Writer
    except ImportError:
        raise UserError("log.tensorboard needs TensorBoard: pip install tensorboard") from None
    return Writer(str(run.path / "tensorboard"))
