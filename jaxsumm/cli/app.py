"""The Typer application, the base class of its commands, and the options, checks and output that they share."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from jaxsumm.errors import UserError
from jaxsumm.process import tune_process
from jaxsumm.terminal import json_line, printable, say
from jaxsumm.version import __version__

if TYPE_CHECKING:
    from jaxsumm.scores import LoadedMetric

SETTING = re.compile(r"\s*([\w.]+)\s*=")  # The start of a key=value argument.


class Command:
    """A dataclass whose fields are a command's arguments and options, and whose docstring is its help."""

    runs_a_model = False
    # `train` and `ablate` must join a job's other processes before they check anything, so the library checks for them.
    is_checked_by_library = False

    def check(self, here: bool) -> None:
        """Raise whatever error can be found without reading a corpus or writing anything.

        The command calls this before it starts, and so does a launcher's dry run. Files and modules are checked only
        if it will run `here`. A run need not have finished, since an earlier job may still be training it.
        """

    def execute(self) -> None:
        raise NotImplementedError

    def main(self) -> None:
        if self.runs_a_model:
            tune_process()
        if not self.is_checked_by_library:
            self.check(here=True)
        self.execute()


class _Parser(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """By default, the parser would silently keep only the last value of a repeated option."""
        values, _, parameters = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(parameters).items():
            if count > 1 and not parameter.multiple:
                ctx.fail(f"{' / '.join([*parameter.opts, *parameter.secondary_opts])} can be given only once.")
        if "settings" in values:
            # A setting may be repeated, so that a script can let its caller override the script's own settings.
            words = with_encoding(args, values.get("encoding"))
            keys = Counter(match[1] for match in map(SETTING.match, words) if match)
            for key in (key for key, count in keys.items() if count > 1):
                say(f"{key} is set {keys[key]} times, and only the last value counts.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> None:
        command: Command = super().invoke(ctx)
        action = ctx.obj or Command.main  # `launch check` passes an action of its own.
        action(command)


class Commands(typer.Typer):
    """A group of `Command` classes."""

    def command(self, *args: Any, **options: Any) -> Any:
        return super().command(*args, cls=_Parser, **options)


app = Commands(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"jaxsumm {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train headline and sentence summarisers with JAX. Start with `jaxsumm demo`."""


def _checked_encoding(name: str | None) -> str | None:
    if name:
        from jaxsumm.data.formats.files import require_codec

        require_codec(name)
    return name


RunFolder = Annotated[str, typer.Argument(metavar="RUN", help="The folder that `train --out` wrote.")]
Settings = Annotated[
    list[str] | None, typer.Argument(metavar="[key=value ...]", help="Settings to change; `jaxsumm info` lists them.")
]
DATA_OPTION = typer.Option(
    metavar="PATH",
    help="The corpus: a folder of splits, one file, the output of `prepare`, or nltk:reuters. "
    "Repeat the option to add training pairs from other corpora.",
)
Metrics = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help="An extra metric: entailment, grounded, rougeLsum, chrf or your own module:function. May be repeated.",
    ),
]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", callback=_checked_encoding, help="The input's encoding, if not UTF-8.")
]
CheckpointName = Annotated[
    str,
    typer.Option(metavar="NAME", help="best, last, a phase such as ml for its best, or a saved step such as ml-4220."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def with_encoding(settings: list[str] | None, encoding: str | None) -> list[str]:
    return [*(settings or []), *([f"data.encoding={json.dumps(encoding)}"] if encoding else [])]


def check_files_exist(names: Iterable[str | None]) -> None:
    from jaxsumm.data.formats.files import exists, reading

    for name in filter(None, names):
        with reading(name):
            if not (name.lower().startswith("nltk:") or exists(name)):
                raise UserError(f"{name}: no such file or folder.")


def checked_metrics(names: list[str] | None, here: bool, judge: str | None = None) -> "list[LoadedMetric]":
    """The metrics are loaded only `here`. A command keeps them, since a metric may be slow to load."""
    from jaxsumm.scores import check_metric_name, load_metrics

    for name in names or ():
        check_metric_name(name)
    return load_metrics(names or (), judge) if here else []


def check_checkpoint(run: str, checkpoint: str, here: bool) -> None:
    from jaxsumm.run.checkpoints import Checkpoints, parse_choice
    from jaxsumm.run.folder import Run

    if here:
        Checkpoints(Run(run)).require_possible(checkpoint, Run(run).config.phases)
    else:
        parse_choice(checkpoint)


def is_bucket(out: object) -> bool:
    """A bucket is the same from every machine, so it can always be checked. As a `Path`, its URL has lost a slash."""
    return ":/" in str(out)


_SCORE_NAMES = {
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
    "rougeLsum": "ROUGE-Lsum",
    "chrf": "chrF",
}


def score_name(key: str) -> str:
    return " ".join(_SCORE_NAMES.get(word, word) for word in key.split("_"))


def print_result(result: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print(json_line(result))
        return
    from jaxsumm.experiments.tables import JUDGE_FOOTNOTE, JUDGE_MARK

    shown = {key: _shown(value) for key, value in result.items() if key != "uses_judge"}
    is_marked = result.get("uses_judge") is True
    if is_marked:
        shown["entailment"] += f" {JUDGE_MARK}"
    width = max(17, *map(len, shown))
    for key, text in shown.items():
        print(printable(f"{score_name(key):<{width}} {text}"))
    if is_marked:
        print(JUDGE_FOOTNOTE)


def _shown(value: object) -> str:
    if isinstance(value, float):
        return "–" if math.isnan(value) else f"{value:.2f}"
    return "unknown" if value is None else str(value)
