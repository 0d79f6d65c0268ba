"""Threads, so that the host's work and the device's overlap."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from queue import Queue
from typing import Any, TypeVar

Chunk = TypeVar("Chunk", bound=Sequence[Any])
Result = TypeVar("Result")

_BLOCKS_AHEAD = 256


def map_on_threads(
    function: Callable[[Chunk], Result], chunks: Iterable[Chunk], threads: int = 2
) -> Generator[Result, None, None]:
    """Yield `function(chunk)` for each chunk, in order. An empty one gives nothing, but waits for all before it.

    Chunks are read in the caller's thread, a few ahead.
    """
    pool, running = ThreadPoolExecutor(threads), deque[Future[Result]]()
    try:
        # What a block such as `with jax.default_device(...)` sets does not reach other threads.
        if threads == 1 or pool.submit(_jax_settings).result() != _jax_settings():
            # `map` would take a stray StopIteration for its end.
            yield from (function(chunk) for chunk in chunks if len(chunk))
            return
        for chunk in chain(chunks, [None]):
            if chunk:
                running.append(pool.submit(function, chunk))
            while len(running) > (threads if chunk else 0):
                yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def read_ahead(blocks: Iterable[str]) -> Iterator[str]:
    """The blocks of a stream, which another thread reads, and a blank whenever the next one has to be waited for."""
    arrived = Queue[str | Exception | None](_BLOCKS_AHEAD)

    def read() -> None:
        try:
            for block in blocks:
                arrived.put(block)
            arrived.put(None)
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()  # It may wait for ever, and the command must still end.
    while isinstance(block := arrived.get(), str):
        yield block
        if arrived.empty():
            yield ""
    if block:
        raise block


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _jax_settings() -> dict[str, Any]:
    import jax

    return jax.config.values
