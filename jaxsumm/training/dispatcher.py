"""Keep the device busy: dispatch a step, and read the metrics of the one before it. `bench` times this too."""

import math
import time
from typing import NamedTuple

import jax

from jaxsumm.data.batch_schedule import FILLER
from jaxsumm.run.checkpoints import NotFinite
from jaxsumm.run.metrics import MetricsLog
from jaxsumm.run.progress import Window
from jaxsumm.training import devices
from jaxsumm.training.devices import Metrics
from jaxsumm.training.gauges import Gauges, is_logged
from jaxsumm.training.phases import Phase, PolicyPhase
from jaxsumm.training.state import TrainState
from jaxsumm.training.stopwatch import compile_seconds


class _Dispatched(NamedTuple):
    step: int
    metrics: Metrics
    examples: int
    ends_window: bool


class Dispatcher:
    """`window` is the run's own, which its checkpoints hold. `bench` has none, and times steps without the gauges."""

    def __init__(self, phase: Phase, state: TrainState, log: MetricsLog | None, window: Window | None = None) -> None:
        self.state = devices.replicate(state)
        self.latest: dict[str, float] = {}
        self._phase, self._log, self._window = phase, log, {} if window is None else window
        self._gauges = Gauges(phase) if isinstance(phase, PolicyPhase) and window is not None else None
        self._in_flight: _Dispatched | None = None
        self._busy_since: float | None = None
        self._undrained_seconds = self._window_seconds = 0.0
        self._window_examples = 0

    def step(self, step: int, is_validated: bool = False) -> None:
        if self._busy_since is None:
            self._busy_since = _clock()
        if self._gauges:
            self.state, metrics = self._gauges.step(self.state, step, is_validated)
        else:
            self.state, metrics = self._phase.step(self.state, step)
        self._read()
        examples = int((self._phase.batches.batch(step)[0] != FILLER).sum())
        ends_window = is_logged(step, self._phase.config.log.every, is_validated)
        self._in_flight = _Dispatched(step, metrics, examples, ends_window)

    def drain(self) -> float:
        """Wait for the device. Gives the seconds of training, without compiling, since the previous drain."""
        self._read()
        seconds, self._undrained_seconds, self._busy_since = self._undrained_seconds, 0.0, None
        return seconds

    def _read(self) -> None:
        if self._in_flight is None:
            return
        done, self._in_flight = self._in_flight, None
        values = jax.device_get(done.metrics)
        if not math.isfinite(values["loss"]):
            raise NotFinite("the loss", self._phase.name, done.step)
        for name, value in values.items():
            total, count = self._window.get(name, (0.0, 0))
            self._window[name] = [total + float(value), count + 1]
        self._count_time(done.examples)
        if done.ends_window:
            self._write_row(done.step)

    def _count_time(self, examples: int) -> None:
        assert self._busy_since is not None
        now = _clock()
        seconds, self._busy_since = max(now - self._busy_since, 1e-9), now
        self._undrained_seconds += seconds
        self._window_seconds += seconds
        self._window_examples += examples

    def _write_row(self, step: int) -> None:
        means = {name: total / count for name, (total, count) in sorted(self._window.items())}
        speed = {"examples_per_second": round(self._window_examples / self._window_seconds, 3)}
        self.latest = {"loss": means["loss"]} | means | self._phase.schedule(step) | speed
        self._window.clear()
        self._window_examples, self._window_seconds = 0, 0.0
        if self._log:
            self._log.write(self._phase.name, step, self.latest)


def _clock() -> float:
    return time.perf_counter() - compile_seconds()
