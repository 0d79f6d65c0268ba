"""The Typer application, and the arguments and output that commands share."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from jaxsumm.terminal import printable
from jaxsumm.version import __version__

app = typer.Typer(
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
DATA_OPTION = typer.Option(metavar="PATH", help="A folder of splits, one file, a prepared store, or nltk:reuters.")
Data = Annotated[str, DATA_OPTION]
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
