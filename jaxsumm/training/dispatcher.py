"""Keep the device busy: dispatch a step, and read the metrics of the one before it. `bench` times this too."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsumm.data.batch_schedule import FILLER
from jaxsumm.run.checkpoints import NotFinite
from jaxsumm.run.metrics import MetricsLog
from jaxsumm.run.progress import PhaseProgress
from jaxsumm.terminal import say
from jaxsumm.training import devices
from jaxsumm.training.devices import Metrics
from jaxsumm.training.gauges import Gauges, is_logged
from jaxsumm.training.phases import Phase, PolicyPhase
from jaxsumm.training.state import TrainState
from jaxsumm.training.stopwatch import working_seconds

_MUST_BE_FINITE = {"loss": "the loss", "gradient_norm": "the gradient's norm"}


class _Dispatched(NamedTuple):
    step: int
    metrics: Metrics
    examples: dict[int, int]  # By the place of each seed that took the step.
    ends_window: bool


class Tally:
    """One run's steps since its log's last row. Their sums are kept in `now`, which its checkpoints hold."""

    def __init__(self, log: MetricsLog | None = None, now: PhaseProgress | None = None) -> None:
        self.latest: dict[str, float] = {}
        self.largest: dict[str, float] = {}
        self._log, self._now = log, now or PhaseProgress(0)
        self._examples, self._seconds = 0, 0.0

    def add(self, values: dict[str, float], examples: int, seconds: float) -> None:
        for name, value in values.items():
            if not math.isfinite(value):  # Only a logged value: JSON has no way to write it.
                continue
            self.largest[name] = max(self.largest.get(name, value), value)
            total, count = self._now.window.get(name, (0.0, 0))
            self._now.window[name] = [total + value, count + 1]
        self._now.training_seconds += seconds
        self._examples += examples
        self._seconds += seconds

    def write_row(self, phase: Phase, step: int) -> None:
        means = {name: total / count for name, (total, count) in sorted(self._now.window.items())}
        speed = {"examples_per_second": round(self._examples / self._seconds, 3)}
        self.latest = {"loss": means["loss"]} | means | phase.schedule(step) | speed
        self._now.window.clear()
        self._examples, self._seconds = 0, 0.0
        if self._log:
            self._log.write(phase.name, step, self.latest)


class Dispatcher:
    """It steps the seeds that have joined it and not left. `tallies` has them, by place."""

    def __init__(self, phase: Phase, with_gauges: bool = False) -> None:
        self.state: Any = None
        self.tallies: dict[int, Tally] = {}
        self._phase, self._seeds = phase, phase.seeds
        self._gauges = Gauges(phase) if with_gauges and isinstance(phase, PolicyPhase) else None
        self._in_flight: _Dispatched | None = None
        self._busy_since: float | None = None

    def join(self, state: TrainState, tally: Tally | None = None, place: int = 0) -> None:
        self.state = devices.replicate(self._seeds.with_own(self.state, devices.replicate(state), place))
        self.tallies[place] = tally or Tally()

    def leave(self, place: int) -> None:
        del self.tallies[place]

    def state_of(self, place: int) -> TrainState:
        return self._seeds.own(self.state, place)

    def step(self, step: int, is_validated: bool = False) -> None:
        if self._busy_since is None:
            self._busy_since = working_seconds()
        self._seeds.resting = set(range(len(self._seeds.numbers))) - self.tallies.keys()
        if self._gauges:
            self.state, metrics = self._gauges.step(self.state, step, is_validated)
        else:
            self.state, metrics = self._phase.step(self.state, step)
        self._read()
        examples = {place: int((self._phase.schedules[place].batch(step)[0] != FILLER).sum()) for place in self.tallies}
        ends_window = is_logged(step, self._phase.config.log.every, is_validated)
        self._in_flight = _Dispatched(step, metrics, examples, ends_window)

    def drain(self) -> None:
        """Wait for the device. The time until the next step does not count as training."""
        self._read()
        self._busy_since = None

    def _read(self) -> None:
        if self._in_flight is None:
            return
        assert self._busy_since is not None
        done, self._in_flight = self._in_flight, None
        by_place = {name: np.ravel(values).tolist() for name, values in jax.device_get(done.metrics).items()}
        now = working_seconds()
        seconds, self._busy_since = max(now - self._busy_since, 1e-9), now
        for place, examples in done.examples.items():
            own = {name: values[place] for name, values in by_place.items()}
            if faults := [what for name, what in _MUST_BE_FINITE.items() if not math.isfinite(own.get(name, 0))]:
                self._give_up(place, done.step, faults[0])
                continue
            self.tallies[place].add(own, examples, seconds)
            if done.ends_window:
                self.tallies[place].write_row(self._phase, done.step)

    def _give_up(self, place: int, step: int, what: str) -> None:
        self.leave(place)
        if not self.tallies:
            raise NotFinite(what, self._phase.name, step)
        say(f"{self._seeds.label(place)}{what} is not finite at {self._phase.name} step {step}; the others go on")
