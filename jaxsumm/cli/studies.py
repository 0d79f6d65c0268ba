"""Commands that compare systems: ablations, reports and human ratings."""

import json
import re
from typing import Annotated, Any

import typer

import jaxsumm
from jaxsumm.cli import plans
from jaxsumm.cli.app import DATA_OPTION, AsJson, Commands, Encoding, Metrics, Settings, app, with_encoding
from jaxsumm.errors import UserError
from jaxsumm.terminal import printable, say

ratings = Commands(no_args_is_help=True, rich_markup_mode=None, help="Have people rate headlines, blind.")
app.add_typer(ratings, name="ratings")

StudyFolder = Annotated[str, typer.Argument(metavar="RUN|DIR", help="The folder that `train` or `ablate` wrote.")]
Encoder = Annotated[
    str | None, typer.Option(metavar="MODULE:NAME", help="A single run's outside encoder, named again to trust it.")
]


@app.command()
def ablate(
    suite: Annotated[str, typer.Argument(metavar="SUITE", help="A suite (le2020, xu2019, ...) or a YAML file.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="A new folder, or an ablation to go on with.")],
    data: Annotated[list[str] | None, DATA_OPTION] = None,
    settings: Settings = None,
    split: Annotated[str, typer.Option(metavar="NAME", help="test, or valid to tune without seeing test.")] = "test",
    share: Annotated[str, typer.Option(metavar="I/N", help="Be the Ith of N commands that share the work.")] = "1/1",
    system: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=FILE", help="Add a row for an outside system's headlines; NAME= drops it."),
    ] = None,
    metric: Metrics = None,
    side_by_side: Annotated[
        bool | None, typer.Option(help="Train a row's seeds in one program. By default, an accelerator does.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List what is left to do and, with --data, its time and memory.")
    ] = False,
    as_json: AsJson = False,
    encoding: Encoding = None,
) -> None:
    """Train and compare the variants of a suite. The same command finishes what is left."""
    plans.check_options(dry_run, as_json, data, "--data")
    part, systems, settings = parse_share(share), parse_systems(system or []), with_encoding(settings, encoding)
    jaxsumm.tune_process()
    from jaxsumm.experiments.ablation.runner import plan, timed_plan
    from jaxsumm.experiments.report import score_tables
    from jaxsumm.training import cluster, launch

    options: dict[str, Any] = {"split": split, "share": part, "metrics": metric or ()}
    if not data:
        runs = {str(job): steps for job, steps in plan(suite, out, settings, **options).items()}
        print(json.dumps({"runs": runs}) if as_json else plans.runs_of({"runs": runs}))
        return
    launch.join(launch.UNTIL_THE_LEADER_ENDS)
    options["side_by_side"] = side_by_side
    if dry_run:
        plans.show(timed_plan(suite, data, out, settings, **options), plans.study_plan, as_json)
        return
    study, failed = jaxsumm.ablate(suite, data, out, settings, systems=systems, **options)
    if cluster.is_leader():
        for table in filter(None, (score_tables.scores(study), score_tables.differences(study))):
            print(table.as_text(), end="\n\n", flush=True)
        remarks = score_tables.detectable(study), score_tables.best_run(study, out), *study.warnings
        for remark in filter(None, remarks):
            say(remark)
        if not study.waiting:  # A share may end before the others.
            say(f"The report is {jaxsumm.report(out)}")
    if failed:
        raise UserError(f"{len(failed)} of the runs failed. The same command tries them again")


@app.command()
def report(
    folder: StudyFolder,
    spacy_model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model that tags the headlines, if not data.spacy_model.")
    ] = None,
    encoder: Encoder = None,
    difference: Annotated[
        list[float] | None, typer.Option(metavar="SIZE", help="Say how many seeds would detect it. May be repeated.")
    ] = None,
) -> None:
    """Write report.html and report.tex, and their tables and figures as files, also while training goes on."""
    jaxsumm.tune_process()
    print(printable(str(jaxsumm.report(folder, spacy_model, encoder, difference or ()))))


@ratings.command()
def export(
    folder: StudyFolder,
    out: Annotated[str, typer.Option(metavar="FOLDER", help="A new folder for the sheets and their key.")],
    raters: Annotated[int, typer.Option(metavar="N", help="How many people will rate.")] = 3,
    samples: Annotated[int, typer.Option(metavar="N", help="How many sources each of them sees.")] = 50,
    system: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A row to rate; repeat it. By default, every variant.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Chooses the sample and its order.")] = 0,
    encoder: Encoder = None,
) -> None:
    """Write a sheet for each rater, with the systems hidden and shuffled."""
    jaxsumm.tune_process()
    from jaxsumm.experiments.ratings import export_ratings

    print(printable(str(export_ratings(folder, out, raters, samples, system or (), seed, encoder))))
    say("Give each rater one sheet from there, and guide.md. Keep key.json from them.")


@ratings.command("import")
def import_(
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="The folder that `ratings export` wrote.")],
    sheets: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SHEET...]", help="Filled sheets; by default, those in FOLDER/sheets."),
    ] = None,
    encoding: Encoding = None,
) -> None:
    """Read the filled sheets, and give each system's ratings with intervals and the raters' agreement."""
    from jaxsumm.experiments.ratings import import_ratings

    print(import_ratings(folder, sheets or (), encoding or "utf-8").as_text())


def parse_share(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)):
        raise UserError(f"--share must be I/N, such as 2/8, not {text!r}")
    return int(match[1]), int(match[2])


def parse_systems(items: list[str]) -> dict[str, str]:
    systems = {}
    for name, equals, file in (item.partition("=") for item in items):
        if not equals or name in systems:
            raise UserError(f"--system must be NAME=FILE, with a new name each time, not {name!r}")
        systems[name] = file
    return systems
