"""SIGTERM and Ctrl-C ask training to save and stop. A second Ctrl-C does not wait for that."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, ClassVar

from jaxsumm.errors import Interrupted
from jaxsumm.training import cluster

_NOTHING_LOST = "no training was lost; the same command resumes"


class StopRequest:
    """Records a signal, for the loop to act on at the end of its step. Nested blocks share the outermost request."""

    _listening: ClassVar["StopRequest | None"] = None

    def __init__(self) -> None:
        self.signal = 0
        self._at_once = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is not threading.main_thread():
            return self
        if StopRequest._listening is None:
            self._previous = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
            StopRequest._listening = self
        return StopRequest._listening

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if StopRequest._listening is self:
            StopRequest._listening = None
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        if self.signal and error_type is None:  # The caller may have more runs in mind.
            raise Interrupted(self.signal, "the run had already finished")

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """For work with nothing to save. A signal interrupts it immediately, and stops every process."""
        with cluster.together():
            self._at_once = True
            try:
                self._stop_if_asked()
                yield
            finally:
                self._at_once = False

    def by_leader(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """`at_once`, for work of the leader alone. All get its result, as JSON gives it back."""
        with self.at_once():
            result = work(*arguments) if cluster.is_leader() else None
        return cluster.gather(result)[0]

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
            self._at_once = False  # Slurm repeats its signal, which must not interrupt the clean-up.
            raise Interrupted(self.signal, _NOTHING_LOST)
