"""The command line. Each command imports what it needs only when it runs, so `--help` never waits for JAX."""

import os
import signal
import sys
from contextlib import nullcontext

from jaxsumm.cli import runs, headlines, scoring, studies, launchers  # noqa: F401  # isort: skip  (in --help's order)
from jaxsumm.cli.app import app
from jaxsumm.errors import Interrupted, UserError
from jaxsumm.process import collect_garbage_seldom, exit_quickly
from jaxsumm.terminal import say
from jaxsumm.training import launch, memory

_MEMORY_ADVICE = {
    "summarize": memory.FOR_DECODING,
    "evaluate": memory.FOR_DECODING,
    "report": memory.FOR_DECODING,
}
_TRAINING_COMMANDS = ("train", "ablate", "bench", "demo", "launch")  # A launched job inherits our environment.
# `train` and `ablate` join a multi-process job themselves. `bench` leaves the devices to its child processes.
_NOT_JOINED_HERE = (None, "train", "ablate", "bench", "launch")


def main() -> None:
    collect_garbage_seldom()
    exit_quickly(True)
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        try:
            _run_command()
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits.
        sys.exit(128 + signal.SIGPIPE)
    except Interrupted as stop:
        say(f"Stopped: {stop}")
        sys.exit(stop.exit_status)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except UserError as error:
        say(f"Error: {error}")
        sys.exit(1)
    except OSError as error:
        say(f"Error: {error.filename}: {error.strerror}" if error.filename else f"Error: {error}")
        sys.exit(1)


def _run_command() -> None:
    command = next((argument for argument in sys.argv[1:] if not argument.startswith("-")), None)
    if command not in _TRAINING_COMMANDS:  # It may run beside a job, and JAX would take most of a GPU's memory at once.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if launch.requested() and command not in _NOT_JOINED_HERE and not _join_as_leader(command):
        return
    with memory.advice(_MEMORY_ADVICE[command]) if command in _MEMORY_ADVICE else nullcontext():
        try:
            app(prog_name="jaxsumm")
        except SystemExit as stop:
            # Typer turns a closed pipe into status 1, which a script could not distinguish from an error.
            raise stop.__context__ if isinstance(stop.__context__, BrokenPipeError) else stop from None
        except RuntimeError as error:
            if "Unable to initialize backend" not in str(error):
                raise
            raise UserError(
                "JAX cannot start its devices, perhaps because another job is using them. To use the CPU, "
                "set JAX_PLATFORMS=cpu. "
                f"JAX said: {error}"
            ) from None


def _join_as_leader(command: str | None) -> bool:
    """Join a job, and say whether this is its first process. That one runs the command, and the others wait."""
    import jax

    launch.join(seconds_to_wait_at_exit=launch.UNTIL_THE_LEADER_ENDS)
    if jax.process_count() > 1 and command == "demo":  # It would train on every device, and write as one process.
        raise UserError(f"`jaxsumm {command}` runs in one process, and this job has {jax.process_count()}")
    return jax.process_index() == 0
