"""Keep the device busy: dispatch a step, and read the metrics of the one before it. `bench` times this too."""

import math
import time

import jax

from jaxsumm.run.checkpoints import NotFinite
from jaxsumm.run.metrics import MetricsLog
from jaxsumm.training import devices
from jaxsumm.training.devices import Metrics
from jaxsumm.training.phases import Phase
from jaxsumm.training.state import TrainState
from jaxsumm.training.stopwatch import compile_seconds


class Dispatcher:
    def __init__(self, phase: Phase, state: TrainState, log: MetricsLog | None) -> None:
        self.state = devices.replicate(state)
        self.latest: dict[str, float] = {}
        self._phase, self._log = phase, log
        self._in_flight: tuple[int, Metrics] | None = None
        self._busy_since: float | None = None

    def step(self, step: int) -> None:
        if self._busy_since is None:
            self._busy_since = _clock()
        self.state, metrics = self._phase.step(self.state, step)
        self._read()
        self._in_flight = step, metrics

    def drain(self, always_log: bool = False) -> float:
        """Wait for the device. Gives the seconds of training, without compiling, since the previous drain."""
        self._read(always_log)
        seconds = 0.0 if self._busy_since is None else _clock() - self._busy_since
        self._busy_since = None
        return seconds

    def _read(self, always_log: bool = False) -> None:
        if self._in_flight is None:
            return
        (step, metrics), self._in_flight = self._in_flight, None
        if not math.isfinite(metrics["loss"]):
            raise NotFinite("the loss", self._phase.name, step)
        if always_log or step == 1 or step % self._phase.config.log.every == 0:
            values = {name: float(value) for name, value in jax.device_get(metrics).items()}
            self.latest = {"loss": values["loss"]} | values | self._phase.schedule(step)
            if self._log:
                self._log.write(self._phase.name, step, self.latest)


def _clock() -> float:
    return time.perf_counter() - compile_seconds()
