"""The time that JAX spends tracing, lowering and compiling, so that throughput can leave it out."""

import time
from functools import cache

import jax.monitoring

_spans: list[tuple[float, float]] = []


def compile_seconds() -> float:
    """The total since the first call."""
    _listen()
    return sum(end - start for start, end in _spans)


def working_seconds() -> float:
    """A clock that stands still while JAX compiles."""
    return time.perf_counter() - compile_seconds()


@cache
def _listen() -> None:
    jax.monitoring.register_event_duration_secs_listener(_record)


def _record(event: str, duration_secs: float, **_: str | int) -> None:
    if event.startswith("/jax/core/compile/"):
        end = time.perf_counter()
        start = end - duration_secs
        while _spans and _spans[-1][0] >= start:  # Tracing nests; count the outermost alone.
            _spans.pop()
        _spans.append((start, end))
