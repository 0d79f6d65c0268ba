"""A map over worker processes that keeps order and reads only a little ahead."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from itertools import chain, islice
from typing import TypeVar

from jaxsumm.errors import UserError

Task = TypeVar("Task")
Result = TypeVar("Result")

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def map_on_cores(
    function: Callable[[Task], Result], tasks: Iterable[Task], few: int, max_workers: int
) -> Iterator[Result]:
    """Yield `function(task)` for each task. Up to `few` tasks are not worth starting workers for."""
    tasks = iter(tasks)
    first = list(islice(tasks, few + 1))
    if len(first) <= few:
        yield from map(function, first)
        return

    # loky starts fresh interpreters that do not run the user's script again; a fork is unsafe once JAX has started.
    from joblib.externals import loky

    workers = min(loky.cpu_count(), max_workers)
    pool = loky.ProcessPoolExecutor(workers, initializer=_follow_parent, initargs=(os.getpid(),), env=_ONE_THREAD)
    running: deque[Future[Result]] = deque()
    try:
        for task in chain(first, tasks):
            running.append(pool.submit(function, task))
            if len(running) > 2 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    except BrokenExecutor as error:
        raise UserError("A worker died, perhaps for lack of memory. Set LOKY_MAX_CPU_COUNT to start fewer.") from error
    finally:
        pool.shutdown(kill_workers=bool(running))


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
