"""SIGTERM and Ctrl-C ask training to save and stop. A second Ctrl-C does not wait for that."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self

from jaxsumm.errors import Interrupted
from jaxsumm.training import cluster

_NOTHING_LOST = "no training was lost; the same command resumes"


class StopRequest:
    """Notes a signal, for the loop to act on at the end of its step."""

    def __init__(self) -> None:
        self.signal = 0
        self._at_once = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        if self.signal and error_type is None:  # The caller may have more runs in mind.
            raise Interrupted(self.signal, "the run had already finished")

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """For work that leaves nothing to save: a signal cuts it short. Like a failure, that ends every process."""
        with cluster.together():
            self._at_once = True
            try:
                self._stop_if_asked()
                yield
            finally:
                self._at_once = False

    def check(self) -> None:
        """Stop now if any process was asked to."""
        with cluster.together():
            self._stop_if_asked()

    def _note(self, number: int, _: FrameType | None) -> None:
        if number == self.signal == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number
        if self._at_once:
            self._stop_if_asked()

    def _stop_if_asked(self) -> None:
        if self.signal:
            self._at_once = False  # Slurm repeats its signal, which must not break into the clearing up.
            raise Interrupted(self.signal, _NOTHING_LOST)
