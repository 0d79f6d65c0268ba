"""The Typer application, and the arguments and output that commands share."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from jaxsumm.terminal import printable, say
from jaxsumm.version import __version__

_SETTING_KEY = re.compile(r"\s*([\w.]+)\s*=")


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """The parser would keep the last value of a repeated option, and drop the others without a word."""
        values, _, parameters = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(parameters).items():
            if count > 1 and not parameter.multiple:
                ctx.fail(f"{' / '.join([*parameter.opts, *parameter.secondary_opts])} can be given only once.")
        if "settings" in values:
            # Settings are layers, each over those before it, so that a script can take changes to its own.
            words = with_encoding(args, values.get("encoding"))
            keys = Counter(match[1] for match in map(_SETTING_KEY.match, words) if match)
            for key in (key for key, count in keys.items() if count > 1):
                say(f"{key} is set {keys[key]} times, and only the last value counts.")
        return super().parse_args(ctx, args)


class Commands(typer.Typer):
    """Commands that refuse a repeated option, unless it takes a list."""

    def command(self, *args: Any, **options: Any) -> Any:
        return super().command(*args, cls=_Command, **options)


app = Commands(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

ConfigName = Annotated[
    str,
    typer.Argument(metavar="CONFIG", help="A preset (small, default, le2020/rl, xu2019/rouge-rp, ...) or a YAML file."),
]
RunFolder = Annotated[str, typer.Argument(metavar="RUN", help="The folder that `train --out` wrote.")]
Settings = Annotated[
    list[str] | None, typer.Argument(metavar="[key=value ...]", help="Settings to change; `jaxsumm info` lists them.")
]
DATA_OPTION = typer.Option(
    metavar="PATH",
    help="A folder of splits, one file, a prepared store, or nltk:reuters. Repeat it to add training pairs.",
)
Data = Annotated[list[str], DATA_OPTION]
Metrics = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Also rougeLsum, chrf or module:function. May be repeated.")
]
ReferenceFiles = Annotated[
    list[str], typer.Argument(metavar="REFERENCES...", help="A file for each set of references.")
]
RecallBytes = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Also give recall on the first N bytes (DUC-2004: 75).")
]
SourcesFile = Annotated[str | None, typer.Option(metavar="FILE", help="The sources, if a --metric reads them.")]
Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="The text's encoding, if it is not UTF-8.")]
CheckpointName = Annotated[
    str, typer.Option(metavar="NAME", help="best, last, a phase's best such as ml, or a saved step such as ml-4220.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_SCORE_NAMES = {
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
    "rougeLsum": "ROUGE-Lsum",
    "chrf": "chrF",
}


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


def with_encoding(settings: list[str] | None, encoding: str | None) -> list[str]:
    return [*(settings or []), *([f"data.encoding={json.dumps(encoding)}"] if encoding else [])]


def score_name(key: str) -> str:
    return " ".join(_SCORE_NAMES.get(word, word) for word in key.split("_"))


def print_result(result: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result))
        return
    for key, value in result.items():
        shown = f"{value:.2f}" if isinstance(value, float) else "unknown" if value is None else value
        print(printable(f"{score_name(key):<17} {shown}"))
