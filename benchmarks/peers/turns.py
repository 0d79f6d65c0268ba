"""A peer's side of `compare-peers`: answer each request on standard input with one line of JSON."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Does one round, and gives its "seconds", "examples", "source_tokens" and "target_tokens".
Work = Callable[[], dict[str, Any]]


def timed(start: float, sources: list[list[int]], targets: list[list[int]]) -> dict[str, Any]:
    tokens = {"source_tokens": sum(map(len, sources)), "target_tokens": sum(map(len, targets))}
    return {"seconds": time.perf_counter() - start, "examples": len(sources), **tokens, "peak_gb": _peak_gb()}


def reset_peak_memory() -> None:
    """Call this once a system is loaded, so that loading and exporting do not count towards its peak."""
    Path("/proc/self/clear_refs").write_text("5")


def _peak_gb() -> float:
    """The process's peak of resident memory."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def serve(prepare: Callable[..., Work], **calls: Callable[..., Any]) -> None:
    """A request names a function and its arguments. "prepare" sets up the work that each later "round" does."""
    import torch  # Not at the top: jaxsumm's side uses `timed`, and needs no PyTorch.

    answers, sys.stdout = sys.stdout, sys.stderr
    torch.set_flush_denormal(True)  # As XLA does: denormal numbers are many times slower.
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    calls["prepare"] = lambda **job: calls.update(round=prepare(**job))
    for line in sys.stdin:
        name, arguments = json.loads(line)
        print(json.dumps(calls[name](**arguments)), file=answers, flush=True)
        if name == "prepare":
            reset_peak_memory()
