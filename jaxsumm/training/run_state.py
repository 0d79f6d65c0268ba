"""A run while one of its phases trains: its weights, its progress, and what it logs, validates and saves."""

import math
from collections.abc import Callable
from typing import Any

import jax

from jaxsumm.data.bucketing import FILLER
from jaxsumm.run.checkpoints import NotFinite
from jaxsumm.run.folder import Progress
from jaxsumm.terminal import say
from jaxsumm.training import devices
from jaxsumm.training.devices import Metrics
from jaxsumm.training.optimizers import TrainState
from jaxsumm.training.phases import Phase
from jaxsumm.training.run_writer import RunWriter
from jaxsumm.training.stopwatch import working_seconds
from jaxsumm.training.validation import Validation

_MUST_BE_FINITE = {"loss": "the loss", "gradient_norm": "the gradient's norm"}


class MetricsReader:
    """Reads each step's metrics one step late, so that the devices have the next step to work on meanwhile.

    It gives them to `log(step, metrics, seconds)`.
    """

    def __init__(self, log: Callable[[int, dict[str, Any], float], None]) -> None:
        self._log = log
        self._unread: tuple[int, Metrics, float | None] | None = None
        self._read_at = working_seconds()

    def add(self, step: int, metrics: Metrics) -> None:
        self.flush()
        # A CPU may have run the step as it was called. By the time it is read, the next one has run too.
        loss: Any = metrics["loss"]
        self._unread = step, metrics, working_seconds() if loss.is_ready() else None

    def flush(self) -> None:
        """Wait for the last step, and log it."""
        if self._unread:
            (step, metrics, ended_at), self._unread = self._unread, None
            metrics, now = jax.device_get(metrics), ended_at or working_seconds()
            seconds, self._read_at = max(now - self._read_at, 1e-9), now
            self._log(step, metrics, seconds)

    def restart_clock(self) -> None:
        """Validating and saving do not count as training time."""
        self._read_at = working_seconds()


class RunState:
    """`phase` is the last one in `progress`. `label` starts each message."""

    def __init__(
        self,
        phase: Phase,
        state: TrainState,
        progress: Progress,
        writer: RunWriter,
        validation: Validation,
        validates_start: bool,
        label: str = "",
    ) -> None:
        self.phase, self.state, self.label = phase, devices.replicate(state), label
        self._progress, self._current = progress, progress.phases[phase.name]
        self._writer, self._validation, self._validates_start = writer, validation, validates_start
        self._reader = MetricsReader(self.log_step)
        self._examples, self._seconds = 0, 0.0  # Since the log's last row.
        self._largest: dict[str, float] = {}  # Of each metric, since the step at which this command began.
        self._first_step = self.step
        self.saved_step = self.step
        self.status = ""  # For the progress bar.

    @property
    def step(self) -> int:
        """The last one that was taken."""
        return self._current.step

    @property
    def is_finished(self) -> bool:
        return self._current.finished

    @property
    def awaits_validation(self) -> bool:
        return self._current.awaits_validation

    @property
    def save_failed(self) -> bool:
        return self._writer.has_failed

    def begin(self) -> None:
        """Weights that have been trained before are validated before the phase's first step."""
        if self._validates_start:
            scores, examples = self._validation(self.state.weights)
            if self._writer.log:
                self._writer.log.write_examples(self.phase.name, 0, examples)
            self._say(f"starts from validation {_brief(scores, *scores)}")
            if self.phase.config.validation.start_is_candidate:
                self._current.record_validation(scores[self._validation.metric])
                self.save()
        self._reader.restart_clock()

    def record_step(self, metrics: Metrics) -> None:
        self.count_step()
        self._reader.add(self.step, metrics)

    def count_step(self) -> None:
        self._current.step += 1
        self._current.awaits_validation = self.phase.is_validated(self.step)

    def log_step(self, step: int, metrics: dict[str, Any], seconds: float) -> None:
        """A row of the log has the means since the last row. Checkpoints hold their running sums."""
        for name, what in _MUST_BE_FINITE.items():
            if not math.isfinite(metrics.get(name, 0)):
                raise NotFinite(what, self.phase.name, step)
        window = self._current.window
        for name, value in metrics.items():
            if math.isfinite(value := float(value)):  # JSON cannot hold any other.
                total, count = window.get(name, (0.0, 0))
                window[name] = [total + value, count + 1]
                self._largest[name] = max(self._largest.get(name, value), value)
        self._current.training_seconds += seconds
        self._seconds += seconds
        self._examples += int((self.phase.batches.batch(step)[0] != FILLER).sum())
        if self.phase.is_logged(step):
            self._write_row(step)

    def validate(self) -> bool:
        """Score the weights, and end the phase if it is time. Says whether they must be saved: as the best or last."""
        self._reader.flush()
        name, current, log = self.phase.name, self._current, self._writer.log
        scores, examples = self._validation(self.state.weights)
        if log:
            log.write(name, self.step, {f"valid_{key}": value for key, value in scores.items() if math.isfinite(value)})
            log.write_examples(name, self.step, examples)
        is_best = current.record_validation(scores[self._validation.metric])
        stops_early = current.out_of_patience(self.phase.config.phase(name).patience)
        current.awaits_validation, current.finished = False, self.step == self.phase.total_steps or stops_early
        self._say(f"step {self.step}: validation {_brief(scores, *scores)}{'  (best)' if is_best else ''}")
        since = f" since step {self._first_step}" if self._first_step else ""
        if self._largest.get("reward_spread") == 0:
            self._say(f"has learned nothing from its reward{since}: all samples of a source get the same reward")
        elif self._largest.get("gradient_norm") == 0:
            self._say(f"has learned nothing{since}: its gradient was 0 at every step")
        self._reader.restart_clock()
        return is_best or current.finished

    def save(self) -> None:
        self._reader.flush()
        self._writer.save(self._progress, self.state)
        self.saved_step = self.step
        self._reader.restart_clock()

    def wait_for_save(self) -> None:
        self._writer.wait()

    def finish(self) -> None:
        """Say the result, and free the devices' memory for the next phase without waiting for a garbage collection."""
        self.state = None
        current, metric = self._current, self._validation.metric
        ended = "finished" if self.step == self.phase.total_steps else "stopped early"
        self._say(f"{ended}: best {metric} {current.best_score:.2f} at step {current.best_step}")

    def _write_row(self, step: int) -> None:
        means = {name: total / count for name, (total, count) in sorted(self._current.window.items())}
        speed = {"examples_per_second": round(self._examples / self._seconds, 3)}
        if self._writer.log:
            row = {"loss": means["loss"]} | means | self.phase.schedule(step) | speed
            self._writer.log.write(self.phase.name, step, row)
        self.status = _brief(means, "loss", "reward")
        self._current.window.clear()
        self._examples, self._seconds = 0, 0.0

    def _say(self, message: str) -> None:
        say(f"{self.label}{self.phase.name} {message}")


def _brief(values: dict[str, float], *names: str) -> str:
    return "  ".join(f"{name} {values[name]:.4g}" for name in names if name in values)
