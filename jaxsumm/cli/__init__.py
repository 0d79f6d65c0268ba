"""The command line. It parses and calls: each command imports what it needs, so `--help` never waits for JAX."""

import os
import signal
import sys

from jaxsumm.cli import bench, runs, text  # noqa: F401  (importing a module registers its commands)
from jaxsumm.cli.app import app
from jaxsumm.errors import Interrupted, UserError
from jaxsumm.terminal import say


def main() -> None:
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        try:
            app(prog_name="jaxsumm")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits.
        sys.exit(128 + signal.SIGPIPE)
    except Interrupted as stop:
        say(f"Stopped: {stop}")
        sys.exit(stop.exit_status)
    except UserError as error:
        say(f"Error: {error}")
        sys.exit(1)
    except OSError as error:
        say(f"Error: {error.filename}: {error.strerror}" if error.filename else f"Error: {error}")
        sys.exit(1)
