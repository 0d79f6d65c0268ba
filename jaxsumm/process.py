"""Process-wide settings that make JAX faster. The command line applies them; importing jaxsumm never does."""

import atexit
import ctypes
import gc
import os
import platform
import re
import warnings
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jaxsumm.storage.cache import cache_folder

_HAS_GLIBC = platform.libc_ver()[0] == "glibc"
# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_NEVER = -1  # The largest positive threshold is 2 GB, which a large batch passes.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000

_SLOW_SCATTER_VERSIONS = ("0.10.2", "0.11.0")
CUDA_PLUGINS = ("jax_cuda12_plugin", "jax_cuda13_plugin")
_COMPILER_OPTIONS, _NATIVE_ATOMICS = "--xla_backend_extra_options=", "-nvptx-allow-ftz-atomics"
_UNREADABLE_PROGRAM = r"Error reading persistent compilation cache entry for '([\w.-]+)'"
_UNWRITTEN_PROGRAM = "Error writing persistent compilation cache entry"


def tune_process() -> None:
    """Call this first in a script of your own, to train and decode as fast as the command line does."""
    collect_garbage_seldom()
    fix_gpu_scatter()
    _keep_freed_memory()
    _cache_compiled_programs()


def collect_garbage_seldom() -> None:
    """Imports and tracing make long-lived objects, so Python's default of a collection every 700 only slows them."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


def exit_quickly(quickly: bool) -> None:
    """Skip garbage collection at exit. A file that a module never closed is then not flushed."""
    atexit.unregister(gc.freeze)
    if quickly:
        atexit.register(gc.freeze)


def fix_gpu_scatter() -> None:
    """Make two releases of JAX use native atomics for a GPU scatter-add, which is otherwise hundreds of times slower.

    Every embedding's gradient is a scatter-add. XLA reads its flags once, so call this before JAX first uses a device.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    is_affected = metadata.version("jaxlib") in _SLOW_SCATTER_VERSIONS and any(map(find_spec, CUDA_PLUGINS))
    if is_affected and _NATIVE_ATOMICS not in flags:
        # Of two such flags only the last counts, so ours joins the user's.
        joined, count = re.subn(f"{_COMPILER_OPTIONS}['\"]?", rf"\g<0>{_NATIVE_ATOMICS},", flags)
        os.environ["XLA_FLAGS"] = joined if count else f"{flags} {_COMPILER_OPTIONS}{_NATIVE_ATOMICS}".strip()


def _keep_freed_memory() -> None:
    """Otherwise glibc hands XLA's scratch memory back after every step, and the next step faults it in again."""
    import jax

    if _HAS_GLIBC:
        # A program that is queued behind another allocates its scratch memory early, which would double the heap.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        for option, value in ((_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1), (_M_TRIM_THRESHOLD, _NEVER)):
            ctypes.CDLL(None).mallopt(option, value)


def release_freed_memory() -> None:
    """Hand freed pages back to the system, after work whose memory the training steps will not reuse."""
    if _HAS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


def _cache_compiled_programs() -> None:
    import jax

    # On a GPU, JAX would keep XLA's autotuning results there too, and XLA makes a failed write a compile error.
    if "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES" not in os.environ:
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        _replace_unreadable_programs(cache_folder("compiled"))
        warnings.filterwarnings("ignore", _UNWRITTEN_PROGRAM)  # A full disk costs only another compile.


def _replace_unreadable_programs(folder: Path) -> None:
    """Delete a cache entry that a killed process left truncated: JAX warns about it, but never replaces it.

    The warning gives only the function's name, so that function's other entries are deleted too.
    """
    show = warnings.showwarning

    def delete_or_show(message: Warning | str, *details: Any, **named: Any) -> None:
        if unreadable := re.match(_UNREADABLE_PROGRAM, str(message)):
            for entry in folder.glob(f"{unreadable[1]}-*"):
                with suppress(OSError):
                    entry.unlink()
        else:
            show(message, *details, **named)

    warnings.filterwarnings("always", _UNREADABLE_PROGRAM)
    warnings.showwarning = delete_or_show
