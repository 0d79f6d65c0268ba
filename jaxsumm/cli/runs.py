"""Commands that make and inspect runs."""

import json
from pathlib import Path
from typing import Annotated

import typer

import jaxsumm
from jaxsumm.cli import plans
from jaxsumm.cli.app import (
    AsJson,
    CheckpointName,
    ConfigName,
    Data,
    Encoding,
    RunFolder,
    Settings,
    app,
    print_result,
    with_encoding,
)
from jaxsumm.terminal import printable


@app.command()
def demo(out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write it all.")] = Path("runs/demo")) -> None:
    """Train a tiny model on a generated corpus, and show its headlines and scores."""
    jaxsumm.tune_process()
    from jaxsumm.demo.run import run_demo

    evaluation = run_demo(out)
    for index, headline in enumerate(evaluation.outputs[:5]):
        source, reference = evaluation.examples.source_text(index), evaluation.examples.references(index)[0]
        print(f"source     {source}\nreference  {reference}\nheadline   {headline}\n")
    print("Scores on the generated test set, which is far easier than real news:")
    print_result(
        {"examples": len(evaluation.outputs), "trained_on": evaluation.trained_on} | evaluation.scores, as_json=False
    )
    print(printable(f"\nOpen the report in a browser: {jaxsumm.report(out / 'run')}"))


@app.command()
def prepare(
    config: ConfigName,
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the store.")],
    settings: Settings = None,
    encoding: Encoding = None,
) -> None:
    """Tokenise and tag a corpus ahead of time. `train` also does so by itself."""
    store = jaxsumm.prepare(data, config, out, with_encoding(settings, encoding))
    print(printable(str(store.path)))


@app.command()
def train(
    config: ConfigName,
    data: Data,
    settings: Settings = None,
    out: Annotated[str | None, typer.Option(metavar="RUN", help="A new folder, or a run to resume.")] = None,
    init: Annotated[str | None, typer.Option(metavar="RUN", help="Start from this run's generator.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Give the steps, memory and time, and write no run. Needs no --out.")
    ] = False,
    as_json: AsJson = False,
    encoding: Encoding = None,
) -> None:
    """Train a summariser. The same command resumes it."""
    plans.check_options(dry_run, as_json, out, "--out")
    jaxsumm.tune_process()
    if out is not None and not dry_run:
        jaxsumm.train(config, data, out, with_encoding(settings, encoding), init)
        return
    plan = jaxsumm.dry_run(config, data, out, with_encoding(settings, encoding), init)
    plans.show(plan, plans.run_plan, as_json)


@app.command()
def export(
    run: RunFolder,
    out: Annotated[str, typer.Option(metavar="DIR", help="A new folder.")],
    checkpoint: CheckpointName = "best",
) -> None:
    """Write a T5 for transformers and CTranslate2, or a pointer-generator as a slim run to pass on."""
    print(printable(str(jaxsumm.export(run, out, checkpoint))))


@app.command()
def info(
    config_or_run: Annotated[str, typer.Argument(metavar="CONFIG|RUN", help="A preset, a YAML file or a run.")],
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Print resolved settings and the parameter count."""
    from jaxsumm.config.yaml_files import to_yaml

    facts = jaxsumm.describe(config_or_run, settings or [])
    print(json.dumps(facts) if as_json else to_yaml(facts).rstrip())
