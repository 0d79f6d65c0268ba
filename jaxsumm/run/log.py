"""A run's logs: its numbers in `metrics.jsonl`, and a few validation outputs in `examples.jsonl`."""

import io
import json
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from etils import epath

from jaxsumm.errors import UserError
from jaxsumm.run.folder import Progress, Run
from jaxsumm.run.trackers import Row, Trackers
from jaxsumm.storage.filesystem import flush, in_bucket, write_whole, writing

_METRICS, _EXAMPLES = "metrics.jsonl", "examples.jsonl"


class MetricsLog:
    """Opening the logs truncates them to their sizes at the checkpoint that training resumes from."""

    def __init__(self, run: Run, progress: Progress, trackers: Trackers | None = None) -> None:
        self._trackers = trackers
        self._metrics = _GrowingFile(run.path / _METRICS, progress.log_bytes)
        self._examples = _GrowingFile(run.path / _EXAMPLES, progress.example_bytes)
        self._began = time.monotonic()
        with suppress(ValueError, KeyError, TypeError):  # There may be no row yet, or one without a time.
            self._began -= json.loads(self._metrics.last_kept)["wall_seconds"]

    def write(self, phase: str, step: int, values: Mapping[str, float]) -> None:
        row = {"phase": phase, "step": step, **values, "wall_seconds": round(time.monotonic() - self._began, 3)}
        self._metrics.append([row])
        if self._trackers:
            self._trackers.send(row, self._metrics.first_row)

    def write_examples(self, phase: str, step: int, examples: Iterable[Mapping[str, str]]) -> None:
        self._examples.append({"phase": phase, "step": step, **example} for example in examples)

    @property
    def sizes(self) -> tuple[int, int]:
        return self._metrics.size, self._examples.size

    def flush(self) -> None:
        """Write the rows to storage, before a checkpoint records their size."""
        self._metrics.flush()
        self._examples.flush()

    def close(self) -> None:
        if self._trackers:
            self._trackers.close()


class _GrowingFile:
    """A file to append rows to. A bucket cannot append, so there each flush writes the whole file again."""

    def __init__(self, path: epath.Path, size: int) -> None:
        found = path.read_bytes() if path.exists() else b""
        kept = found[: found.rfind(b"\n", 0, size) + 1]
        write_whole(path, kept)
        self._path, self.size, self._whole = path, len(kept), bytearray(kept) if in_bucket(path) else None
        self.first_row, self.last_kept = kept[: kept.find(b"\n") + 1], kept[kept.rfind(b"\n", 0, -1) + 1 :]

    def append(self, rows: Iterable[Row]) -> None:
        lines = b"".join(json.dumps(row).encode() + b"\n" for row in rows)
        if self._whole is not None:
            self._whole += lines
        else:
            with writing(self._path), self._path.open("ab") as file:
                file.write(lines)
        self.size += len(lines)
        self.first_row = self.first_row or lines[: lines.find(b"\n") + 1]

    def flush(self) -> None:
        if self._whole is not None:
            write_whole(self._path, bytes(self._whole))
        else:
            with writing(self._path):
                flush(self._path)


def read_metrics(run: Run) -> list[Row]:
    return list(metric_rows(run))


def metric_rows(run: Run) -> Iterator[Row]:
    return _rows(run.path / _METRICS)


def example_rows(run: Run) -> Iterator[Row]:
    return _rows(run.path / _EXAMPLES)


def _rows(path: epath.Path) -> Iterator[Row]:
    """Yield each complete row. A run that is training may be halfway through writing its last one."""
    if not path.exists():
        return
    with io.BytesIO(path.read_bytes()) if in_bucket(path) else path.open("rb") as lines:  # A save may replace it.
        for number, line in enumerate(lines, start=1):
            if not line.endswith(b"\n"):
                return
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                row = None
            if not (isinstance(row, dict) and isinstance(row.get("phase"), str) and isinstance(row.get("step"), int)):
                raise UserError(f"{path}, line {number}: not a row of JSON with a phase and a step")
            yield row
