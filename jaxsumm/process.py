"""Settings of the whole process that make JAX faster. The command line applies them; an import never does."""

import ctypes
import platform

from jaxsumm.storage.cache import cache_folder

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_NEVER = -1  # The largest positive threshold is 2 GB, which a large batch passes.


def tune_process() -> None:
    """Call this first in a script of your own, to train and decode as fast as the command line does."""
    _keep_freed_memory()
    _cache_compiled_programs()


def _keep_freed_memory() -> None:
    """Otherwise glibc hands XLA's scratch memory back after every step, and the next step faults it in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        for option, value in ((_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1), (_M_TRIM_THRESHOLD, _NEVER)):
            mallopt(option, value)


def _cache_compiled_programs() -> None:
    import jax

    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
