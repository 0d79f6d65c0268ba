"""How the processes of one job communicate. Each of them must make the same calls, in the same order.

In a job of one process, all of this costs nothing.
"""

import atexit
import json
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from textwrap import shorten
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.experimental.compilation_cache import compilation_cache

from jaxsumm.config.comparing import differences, in_words
from jaxsumm.errors import Interrupted, UserError
from jaxsumm.run.checkpoints import NotFinite
from jaxsumm.training import devices, launch

_BROKEN_COLLECTIVE = re.compile(r"\b(gloo|nccl)\b", re.IGNORECASE)
# Each length of message is compiled once, so there are few. The longest bounds what a device holds at a time.
_MESSAGE_BYTES = (2**12, 2**16, 2**20, 2**24)


class SharedError(UserError):
    """Every process raises this at the same point, so they can still work together afterwards."""


def is_leader() -> bool:
    return jax.process_index() == 0


@contextmanager
def membership() -> Iterator[None]:
    """Join the job. Only the leader, process 0, prints, and no process is left waiting for one that has failed."""
    launch.join()
    devices.require_usable()
    if jax.process_count() == 1:
        yield
        return
    if jax.default_backend() == "gpu":
        _stop_using_compilation_cache()
    try:
        with redirect_stderr(sys.stderr if is_leader() else _Silence()):
            yield
    except (SharedError, NotFinite, Interrupted):
        raise
    except BaseException as error:
        atexit.register(_leave_at_once, 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1)
        if isinstance(error, RuntimeError | ValueError) and _BROKEN_COLLECTIVE.search(str(error)):
            raise UserError(
                "another process of this job has ended or cannot be reached; see its output. "
                f"The same command resumes from the last checkpoint. JAX said: {shorten(str(error), 300)}"
            ) from error
        raise


@contextmanager
def together() -> Iterator[None]:
    """If the block fails or is interrupted in any process, it does so in all. It must not communicate itself."""
    cause: BaseException | None = None
    report = None
    try:
        yield
    except Interrupted as stop:
        cause, report = stop, {"message": str(stop), "signal": stop.exit_status - 128}
    except (UserError, OSError) as error:
        cause, report = error, {"message": str(error), "signal": 0}
    reports = gather(report)
    if any(reports):
        index = max(range(len(reports)), key=lambda index: reports[index]["signal"] if reports[index] else -1)
        message, signal_number = reports[index]["message"], reports[index]["signal"]
        if signal_number:
            raise Interrupted(signal_number, message)
        raise SharedError(message if all(reports) or index == 0 else f"in process {index}: {message}") from cause


def from_leader(work: Callable[[], Any]) -> Any:
    """Have the leader alone do `work`. All get its result, which may hold dictionaries and arrays, or its error."""
    with together():
        result = work() if is_leader() else None
    if jax.process_count() == 1:
        return result

    arrays: list[np.ndarray] = []

    def describe(array: np.ndarray) -> dict[str, Any]:
        arrays.append(array)
        return {"array of": array.dtype.name, "shape": array.shape}

    def receive(entry: dict[str, Any]) -> Any:
        return _broadcast(np.empty(entry["shape"], entry["array of"])) if "array of" in entry else entry

    # The structure goes first, as JSON, and then each array in the order in which JSON met it.
    structure = np.frombuffer(json.dumps(result, default=describe).encode(), np.uint8)
    size = gather(len(structure))[0]
    if not is_leader():
        return json.loads(_broadcast(np.empty(size, np.uint8)).tobytes(), object_hook=receive)
    for array in structure, *arrays:
        _broadcast(array)
    return result


def gather(value: Any) -> list[Any]:
    """Each process's `value`, as JSON gives it back."""
    if jax.process_count() == 1:
        return [value]
    packed = np.frombuffer(b"" if value is None else json.dumps(value).encode(), np.uint8)
    sizes = multihost_utils.process_allgather(np.uint32(len(packed))).tolist()
    if not any(sizes):
        return [None] * len(sizes)
    padded = np.pad(packed, (0, max(_MESSAGE_BYTES[0], 1 << (max(sizes) - 1).bit_length()) - len(packed)))
    rows = multihost_utils.process_allgather(padded)
    return [json.loads(row[:size].tobytes()) if size else None for row, size in zip(rows, sizes, strict=True)]


def require_agreement(facts: Mapping[str, Any]) -> None:
    first, *others = gather(dict(facts))
    for index, other in enumerate(others, start=1):
        if found := differences(first, other):
            raise SharedError(f"the processes disagree: {in_words(found, 'in process 0', f'in process {index}')}")


class Poll:
    """Called once a step, it gives the largest of each number over all processes.

    With several processes the answer is that of the step before, so that no host waits for its devices.
    """

    def __init__(self) -> None:
        self._in_flight: jax.Array | None = None

    def __call__(self, *numbers: int) -> list[int]:
        if jax.process_count() == 1:
            return list(numbers)
        previous, self._in_flight = self._in_flight, devices.max_over_hosts(np.array(numbers, np.int32))
        return [0] * len(numbers) if previous is None else np.asarray(previous).tolist()


class _Silence(StringIO):
    def write(self, text: str) -> int:
        return len(text)


def _broadcast(array: np.ndarray) -> np.ndarray:
    """Fill `array` with the leader's, one message at a time."""
    data = array.reshape(-1).view(np.uint8)
    for start in range(0, len(data), _MESSAGE_BYTES[-1]):
        part = data[start : start + _MESSAGE_BYTES[-1]]
        size = next(size for size in _MESSAGE_BYTES if size >= len(part))
        received = multihost_utils.broadcast_one_to_all(np.pad(part, (0, size - len(part))))
        if not is_leader():
            part[:] = received[: len(part)]
    return array


def _stop_using_compilation_cache() -> None:
    """XLA shares a GPU program's autotuning among the processes, and each waits for the others' results.

    A process that found the program in its cache would never send any, and only the leader writes that cache.
    """
    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()


def _leave_at_once(status: int) -> None:
    """JAX's own exit would wait for the others, while they wait for us in a step."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
