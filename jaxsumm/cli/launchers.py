"""Commands that start another command on a cluster.

The launchers are Bash scripts, so that they can also be copied to a machine that has no jaxsumm.
"""

import os
import shutil
import signal
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxsumm.cli.app import Command, Commands, app
from jaxsumm.errors import UserError

_PACKAGE = Path(__file__).parents[1]
# The scripts are inside the package in a wheel, and beside it in a checkout.
_SCRIPTS = _PACKAGE / "bin" if (_PACKAGE / "bin").is_dir() else _PACKAGE.parent / "bin"
_UNPARSED: dict[str, Any] = {
    "add_help_option": False,
    "context_settings": {"ignore_unknown_options": True, "allow_extra_args": True},
}

launchers = Commands(no_args_is_help=True, rich_markup_mode=None, help="Start a command on Slurm or a Cloud TPU.")
app.add_typer(launchers, name="launch")


@launchers.command(**_UNPARSED)
@dataclass
class Slurm(Command):
    """Submit a command to Slurm. If interrupted, the job saves and is requeued."""

    def execute(self) -> None:
        _exec_script("slurm")


@launchers.command(**_UNPARSED)
@dataclass
class Tpu(Command):
    """Run a command on all workers of a Cloud TPU VM."""

    def execute(self) -> None:
        _exec_script("tpu")


@launchers.command(hidden=True)
@dataclass
class Check(Command):
    """Check a command without running it. The launchers' --dry-run calls this."""

    words: Annotated[list[str], typer.Argument(metavar="-- COMMAND [ARGUMENTS]")]
    elsewhere: Annotated[bool, typer.Option("--elsewhere", help="Do not check this machine's files or modules.")] = (
        False
    )

    def execute(self) -> None:
        app(self.words, prog_name="jaxsumm", obj=lambda command: command.check(here=not self.elsewhere))


def _exec_script(cluster: str) -> None:
    if not (bash := shutil.which("bash")):
        raise UserError("the launchers need Bash, which is not on PATH")
    arguments = sys.argv[sys.argv.index(cluster) + 1 :]  # As typed: the parser drops `--`.
    started = Path(sys.argv[0])
    program = started if started.name == "jaxsumm" else Path(sysconfig.get_path("scripts"), "jaxsumm")
    variables = os.environ | {"JAXSUMM_LAUNCHED_BY": str(program.absolute()) if program.is_file() else ""}
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and Bash would inherit that.
    os.execve(bash, [bash, str(_SCRIPTS / f"launch-{cluster}"), *arguments], variables)
