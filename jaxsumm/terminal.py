"""Text that is safe to print, and the messages and progress that go to standard error."""

import json
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_UNSAFE_IN_JSON = re.compile(f"{_CONTROL_CHARACTERS.pattern}|[\u2028\u2029]")  # Some readers end a line at these two.
_SECONDS_BETWEEN_LOGGED_LINES = 30


def printable(text: str) -> str:
    """Escape control characters, so that a user's text cannot drive the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def json_line(value: Any) -> str:
    """One line of valid JSON, in which letters of any script stay readable and control characters are escaped."""
    line = json.dumps(with_nulls(value), ensure_ascii=False)
    return _UNSAFE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", line)


def with_nulls(value: Any) -> Any:
    """A copy with None in place of NaN and infinity, which JSON cannot hold."""
    return json.loads(json.dumps(value), parse_constant=lambda _: None)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    for unit, size in {"days": 86_400, "h": 3600, "min": 60}.items():
        if seconds >= 1.5 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{1000 * seconds:.1f} ms"


@contextmanager
def progress(label: str, total: int | None, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield `advance(count=1, note="")`. A terminal gets a bar; a log file gets a line now and then."""
    show = _bar if sys.stderr.isatty() else _lines
    with show(printable(label), total, done) as advance:
        yield advance


@contextmanager
def _bar(label: str, total: int | None, done: int) -> Iterator[Callable[..., None]]:
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.fields[note]}", markup=False),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total, completed=done, note="")
        yield lambda count=1, note="": bar.update(task, advance=count, note=note)


@contextmanager
def _lines(label: str, total: int | None, done: int) -> Iterator[Callable[..., None]]:
    reported_at: float | None = None
    reported_done = done

    def advance(count: int = 1, note: str = "") -> None:
        nonlocal done, reported_at, reported_done
        done += count
        if reported_at is None:  # The first call includes start-up time, which would spoil the estimate.
            reported_at, reported_done = time.monotonic(), done
        elapsed = time.monotonic() - reported_at
        if elapsed < _SECONDS_BETWEEN_LOGGED_LINES or done == reported_done:
            return
        status = f"{done:,}"
        if total is not None:
            left = timedelta(seconds=round(elapsed * (total - done) / (done - reported_done)))
            status += f"/{total:,}, {left} left"
        say(f"{label}: {status}  {note}".rstrip())
        reported_at, reported_done = time.monotonic(), done

    yield advance
