"""The benchmark's command."""

import json
from pathlib import Path
from typing import Annotated

import typer

import jaxsumm
from jaxsumm.cli.app import AsJson, Settings, app
from jaxsumm.errors import UserError
from jaxsumm.terminal import printable

_DEFAULT = "le2020/rl"


@app.command()
def bench(
    config: Annotated[str, typer.Argument(metavar="[CONFIG]", help="A preset or a YAML file.")] = _DEFAULT,
    settings: Settings = None,
    work: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="ml, rl, adversarial, discriminator, greedy, beam or consensus."),
    ] = None,
    batch_size: Annotated[list[int] | None, typer.Option(min=1, metavar="N", help="Examples in a batch.")] = None,
    precision: Annotated[list[str] | None, typer.Option(metavar="NAME", help="float32 or bfloat16.")] = None,
    devices: Annotated[list[int] | None, typer.Option(min=1, metavar="N", help="GPUs, or virtual CPU devices.")] = None,
    source_length: Annotated[int | None, typer.Option(min=1, metavar="N", help="Give every source N tokens.")] = None,
    rounds: Annotated[int, typer.Option(min=1, metavar="N", help="Timed rounds for each case.")] = 5,
    trace: Annotated[Path | None, typer.Option(metavar="DIR", help="Write a profiler trace for each case.")] = None,
    target: Annotated[
        str | None, typer.Option(metavar="h100", help="Count launches and memory for this GPU, with no GPU.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, metavar="N", help="With --target: train N seeds side by side.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Measure throughput on generated pairs. Repeat an option to sweep over it."""
    from jaxsumm.bench import sweep, table

    config, settings = config_and_settings(config, settings or [])
    sweeps = work or (), batch_size or (), precision or (), devices or ()
    report = sweep.bench(jaxsumm.load_config(config, settings), *sweeps, source_length, rounds, trace, target, seeds)
    print(
        json.dumps(report) if as_json else printable(f"{table.hardware_line(report)}\n\n{table.results_table(report)}")
    )
    if all("error" in result for result in report["results"]):
        raise UserError("no case could be measured")


def config_and_settings(first: str, rest: list[str]) -> tuple[str, list[str]]:
    """CONFIG may be left out."""
    return (_DEFAULT, [first, *rest]) if "=" in first and not Path(first).exists() else (first, rest)
