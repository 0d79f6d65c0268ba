"""Commands that start another command on a cluster.

The launchers are Bash scripts, so that they can also be copied to a machine that has no jaxsumm.
"""

import os
import shutil
import signal
import sys
import sysconfig
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxsumm.cli.app import Commands, app
from jaxsumm.errors import UserError

_PACKAGE = Path(__file__).parents[1]
# A wheel holds them inside the package; a checkout holds them beside it.
_SCRIPTS = _PACKAGE / "bin" if (_PACKAGE / "bin").is_dir() else _PACKAGE.parent / "bin"
_UNPARSED: dict[str, Any] = {
    "add_help_option": False,
    "context_settings": {"ignore_unknown_options": True, "allow_extra_args": True},
}

launchers = Commands(no_args_is_help=True, rich_markup_mode=None, help="Start a command on a cluster.")
app.add_typer(launchers, name="launch")


@launchers.command(**_UNPARSED)
def slurm() -> None:
    """Submit a command to Slurm, as a job that saves and is requeued."""
    _become("slurm")


@launchers.command(**_UNPARSED)
def tpu() -> None:
    """Run a command on all workers of a Cloud TPU VM."""
    _become("tpu")


@launchers.command(hidden=True)
def check(
    context: typer.Context,
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND [ARGUMENTS]")],
    elsewhere: Annotated[bool, typer.Option("--elsewhere", help="It will run among other files and modules.")] = False,
) -> None:
    """Refuse a command that would fail as it starts. The launchers' --dry-run calls this."""
    from jaxsumm.cli.checking import check_command

    check_command(context.find_root(), command, elsewhere)


def _become(cluster: str) -> None:
    if not (bash := shutil.which("bash")):
        raise UserError("the launchers need Bash, which is not on PATH")
    arguments = sys.argv[sys.argv.index(cluster) + 1 :]  # As typed: the parser drops `--`.
    started = Path(sys.argv[0])
    program = started if started.name == "jaxsumm" else Path(sysconfig.get_path("scripts"), "jaxsumm")
    variables = os.environ | {"JAXSUMM_LAUNCHED_BY": str(program.absolute()) if program.is_file() else ""}
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and Bash would inherit that.
    os.execve(bash, [bash, str(_SCRIPTS / f"launch-{cluster}"), *arguments], variables)
