"""Join the other processes of a job, if the environment says that there are some."""

import os
import signal
import threading
from typing import Any

from jaxsumm.errors import UserError
from jaxsumm.process import fix_gpu_scatter

_AUTOMATIC = "JAXSUMM_DISTRIBUTED"
_EXPLICIT = ("JAXSUMM_COORDINATOR", "JAXSUMM_PROCESS_COUNT", "JAXSUMM_PROCESS_INDEX")
UNTIL_THE_LEADER_ENDS = 7 * 24 * 3600  # The seconds to wait at exit, where the leader has work of its own.
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


def requested() -> bool:
    return os.environ.get(_AUTOMATIC) == "1" or any(map(os.environ.get, _EXPLICIT))


def join(seconds_to_wait_at_exit: int = 300) -> None:
    """Call this before JAX first uses a device. It does nothing if the caller has started `jax.distributed` itself."""
    fix_gpu_scatter()
    if not requested():
        return
    import jax

    if jax.distributed.is_initialized():
        return
    arguments = _explicit_arguments() if any(map(os.environ.get, _EXPLICIT)) else {}
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        jax.distributed.initialize(shutdown_timeout_seconds=seconds_to_wait_at_exit, **arguments)
    except (ValueError, RuntimeError) as error:
        raise UserError(
            f"cannot join the job that {_EXPLICIT[0] if arguments else _AUTOMATIC} names: {error}"
        ) from None
    if on_sigterm is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_sigterm)  # JAX has taken SIGTERM for a preemption hook that we do not use.
    for name in (_AUTOMATIC, *_EXPLICIT):  # A child process is not one more member.
        os.environ.pop(name, None)


def _explicit_arguments() -> dict[str, Any]:
    if missing := [name for name in _EXPLICIT if not os.environ.get(name)]:
        raise UserError(f"{', '.join(_EXPLICIT)} go together: set {' and '.join(missing)} too")
    address, count, index = (os.environ[name] for name in _EXPLICIT)
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise UserError(f"JAXSUMM_COORDINATOR must be HOST:PORT, not {address!r}")
    if not (count.isdecimal() and index.isdecimal() and int(index) < int(count)):
        raise UserError(f"JAXSUMM_PROCESS_INDEX ({index}) must be at least 0 and below JAXSUMM_PROCESS_COUNT ({count})")
    return {
        "coordinator_address": address,
        "coordinator_bind_address": address if host in _LOOPBACK else None,  # JAX's default is every interface.
        "num_processes": int(count),
        "process_id": int(index),
        "cluster_detection_method": "deactivate",
    }
