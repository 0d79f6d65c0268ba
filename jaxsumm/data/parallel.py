"""Map a function over a stream in parallel, keeping the order and reading only a few items ahead.

Threads let the host's work overlap with the device's. Processes spread tokenising and tagging over the cores.
"""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from itertools import chain, islice
from queue import Queue
from typing import Any, TypeVar

from jaxsumm.errors import UserError

Task = TypeVar("Task", bound=Sequence[Any])
Result = TypeVar("Result")

_BLOCKS_AHEAD = 256


_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def map_on_threads(
    function: Callable[[Task], Result], tasks: Iterable[Task], threads: int = 2
) -> Generator[Result, None, None]:
    """Yield `function(task)` for each task. An empty task has no result, but waits for all those before it."""
    pool = ThreadPoolExecutor(threads)
    try:
        # A context such as `with jax.default_device(...)` does not reach other threads, so then none is used.
        if threads == 1 or pool.submit(_jax_settings).result() != _jax_settings():
            # `map` would mistake a stray StopIteration for the end of the tasks.
            yield from (function(task) for task in tasks if len(task))
        else:
            yield from _map_in_order(pool, function, tasks, ahead=threads)
    finally:
        pool.shutdown(cancel_futures=True)


def map_on_cores(
    function: Callable[[Task], Result], tasks: Iterable[Task], few: int, max_workers: int
) -> Iterator[Result]:
    """Yield `function(task)` for each task. Up to `few` tasks are not worth starting worker processes for."""
    tasks = iter(tasks)
    first = list(islice(tasks, few + 1))
    if len(first) <= few:
        yield from map(function, first)
        return

    # loky starts fresh interpreters that do not run the user's script again. A fork is unsafe once JAX has started.
    from joblib.externals import loky

    workers = min(loky.cpu_count(), max_workers)
    pool = loky.ProcessPoolExecutor(workers, initializer=_follow_parent, initargs=(os.getpid(),), env=_ONE_THREAD)
    finished = False
    try:
        yield from _map_in_order(pool, function, chain(first, tasks), ahead=2 * workers)
        finished = True
    except BrokenExecutor as error:
        raise UserError("A worker died, perhaps for lack of memory. Set LOKY_MAX_CPU_COUNT to start fewer.") from error
    finally:
        pool.shutdown(kill_workers=not finished)


def read_ahead(blocks: Iterable[str]) -> Iterator[str]:
    """Read a stream's blocks in another thread. Yield them, and an empty one whenever the next has not yet arrived."""
    arrived = Queue[str | Exception | None](_BLOCKS_AHEAD)

    def read() -> None:
        try:
            for block in blocks:
                arrived.put(block)
            arrived.put(None)
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()  # It may wait for ever, which must not block the exit.
    while isinstance(block := arrived.get(), str):
        yield block
        if arrived.empty():
            yield ""
    if block:
        raise block


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _map_in_order(
    pool: Executor, function: Callable[[Task], Result], tasks: Iterable[Task], ahead: int
) -> Iterator[Result]:
    running: deque[Future[Result]] = deque()
    for task in chain(tasks, [None]):
        if task:
            running.append(pool.submit(function, task))
        while len(running) > (ahead if task else 0):
            yield running.popleft().result()


def _jax_settings() -> dict[str, Any]:
    import jax

    return jax.config.values


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
