"""Commands that compare systems: ablations, reports and human ratings."""

import json
import re
from dataclasses import dataclass
from typing import Annotated, Any

import typer

import jaxsumm
from jaxsumm.cli import plans
from jaxsumm.cli.app import (
    DATA_OPTION,
    AsJson,
    Command,
    Commands,
    Encoding,
    Metrics,
    Settings,
    app,
    check_files_exist,
    checked_metrics,
    is_bucket,
    with_encoding,
)
from jaxsumm.errors import UserError
from jaxsumm.terminal import printable, say

ratings = Commands(no_args_is_help=True, rich_markup_mode=None, help="Collect blind human ratings of headlines.")
app.add_typer(ratings, name="ratings")

StudyFolder = Annotated[str, typer.Argument(metavar="RUN|DIR", help="The folder that `train` or `ablate` wrote.")]
Encoder = Annotated[
    str | None,
    typer.Option(metavar="MODULE:NAME", help="If the run has a custom encoder, name it to allow its import."),
]
RunJudge = Annotated[
    str | None,
    typer.Option(metavar="MODEL", help="If the run reranks with a judge other than the default, name it to allow it."),
]


@app.command()
@dataclass
class Ablate(Command):
    """Train and compare several variants of a model. Repeat the command to resume it."""

    suite: Annotated[
        str,
        typer.Argument(metavar="SUITE", help="The variants: a built-in suite (le2020, xu2019, ...) or a YAML file."),
    ]
    out: Annotated[str, typer.Option(metavar="DIR", help="A new folder, or an ablation to resume.")]
    data: Annotated[list[str] | None, DATA_OPTION] = None
    settings: Settings = None
    split: Annotated[str, typer.Option(metavar="NAME", help="The split to score: test, or valid for tuning.")] = "test"
    share: Annotated[str, typer.Option(metavar="I/N", help="Run as worker I of N that share the work.")] = "1/1"
    system: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=FILE", help="Add another system's headlines to the tables; NAME= removes them."),
    ] = None
    metric: Metrics = None
    side_by_side: Annotated[
        bool | None, typer.Option(help="Train a variant's seeds together in one program. The default on a GPU or TPU.")
    ] = None
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the remaining work and, with --data, estimate its time and memory.")
    ] = False
    as_json: AsJson = False
    encoding: Encoding = None

    runs_a_model = True
    is_checked_by_library = True

    def __post_init__(self) -> None:
        plans.check_options(self.dry_run, self.as_json, self.data, "--data")
        self.overrides = with_encoding(self.settings, self.encoding)
        self.systems = _parse_systems(self.system or [])
        share = _parse_share(self.share)
        self.options: dict[str, Any] = {"split": self.split, "share": share, "metrics": self.metric or ()}

    def check(self, here: bool) -> None:
        from jaxsumm.experiments.ablation.dry_run import plan
        from jaxsumm.experiments.ablation.runner import check_options
        from jaxsumm.experiments.ablation.suite import blamed_on, check_names, load_suite
        from jaxsumm.training.request import check_phases

        check_options(self.split, self.options["share"])
        suite = load_suite(self.suite, self.overrides)
        systems = {name: file for name, file in (suite.systems | self.systems).items() if file}
        check_names([*suite.variants, *systems])
        if here:
            plan(self.suite, self.out, self.overrides, **self.options)
            check_files_exist([*(self.data or ()), *(file.replace("{split}", self.split) for file in systems.values())])
            return
        checked_metrics([*suite.metrics, *(self.metric or ())], here)
        for name, config in suite.variants.items():
            with blamed_on(f"variant {name}"):
                check_phases(config)

    def execute(self) -> None:
        from jaxsumm.experiments.ablation.dry_run import plan, timed_plan
        from jaxsumm.experiments.report import score_tables
        from jaxsumm.training import cluster, launch

        if not self.data:
            runs = {
                str(job): steps for job, steps in plan(self.suite, self.out, self.overrides, **self.options).items()
            }
            print(json.dumps({"runs": runs}) if self.as_json else plans.list_runs(runs))
            return
        launch.join(launch.UNTIL_THE_LEADER_ENDS)
        arguments = self.suite, self.data, self.out, self.overrides
        options: dict[str, Any] = self.options | {"side_by_side": self.side_by_side}
        if self.dry_run:
            plans.show(timed_plan(*arguments, **options), plans.study_plan, self.as_json)
            return
        study, failed = jaxsumm.ablate(*arguments, systems=self.systems, **options)
        if cluster.is_leader():
            for table in filter(None, (score_tables.scores(study), score_tables.differences(study))):
                print(table.as_text(), end="\n\n", flush=True)
            remarks = score_tables.detectable(study), score_tables.best_run(study, self.out), *study.warnings
            for remark in filter(None, remarks):
                say(remark)
            if not study.waiting:  # One worker may finish before the others.
                say(f"The report is {jaxsumm.report(self.out)}")
        if failed:
            raise UserError(f"{len(failed)} of the runs failed. The same command tries them again")


@app.command()
@dataclass
class Report(Command):
    """Write an HTML and a LaTeX report of a run or an ablation.

    Its tables and figures are also written as separate files. Training need not have finished.
    """

    folder: StudyFolder
    spacy_model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The spaCy model that tags headlines, if not data.spacy_model.")
    ] = None
    encoder: Encoder = None
    difference: Annotated[
        list[float] | None,
        typer.Option(metavar="SIZE", help="Say how many seeds would detect a score gap of this size. May be repeated."),
    ] = None
    judge: RunJudge = None

    runs_a_model = True

    def check(self, here: bool) -> None:
        from jaxsumm.experiments.load_study import require_study
        from jaxsumm.experiments.statistics import require_difference

        for difference in self.difference or ():
            require_difference(difference)
        if here:
            require_study(self.folder)

    def execute(self) -> None:
        page = jaxsumm.report(self.folder, self.spacy_model, self.encoder, self.difference or (), self.judge)
        print(printable(str(page)))


@ratings.command("export")
@dataclass
class ExportRatings(Command):
    """Write a sheet for each rater. The systems are hidden and shuffled."""

    folder: StudyFolder
    out: Annotated[str, typer.Option(metavar="FOLDER", help="A new folder for the sheets and their key.")]
    raters: Annotated[int, typer.Option(metavar="N", help="How many people will rate.")] = 3
    samples: Annotated[int, typer.Option(metavar="N", help="How many source texts each rater sees.")] = 50
    system: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A system to rate; may be repeated. By default, every variant."),
    ] = None
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Random seed for the sample and its order.")] = 0
    encoder: Encoder = None
    judge: RunJudge = None

    runs_a_model = True

    def check(self, here: bool) -> None:
        from jaxsumm.experiments.load_study import require_study
        from jaxsumm.experiments.ratings import check_counts, new_folder

        check_counts(self.raters, self.samples)
        if here or is_bucket(self.out):
            new_folder(self.out)
        if here:
            require_study(self.folder)

    def execute(self) -> None:
        from jaxsumm.experiments.ratings import export_ratings

        systems = self.system or ()
        sheets = export_ratings(
            self.folder, self.out, self.raters, self.samples, systems, self.seed, self.encoder, self.judge
        )
        print(printable(str(sheets)))
        say("Give each rater one sheet from that folder, with guide.md. Do not show them key.json.")


@ratings.command("import")
@dataclass
class ImportRatings(Command):
    """Read the filled sheets. Prints each system's mean ratings, and the raters' agreement."""

    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="The folder that `ratings export` wrote.")]
    sheets: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SHEET...]", help="Filled sheets; by default, those in FOLDER/sheets."),
    ] = None
    encoding: Encoding = None

    def check(self, here: bool) -> None:
        from jaxsumm.experiments.ratings import exported_folder

        if here:
            exported_folder(self.folder)
            check_files_exist(self.sheets or ())

    def execute(self) -> None:
        from jaxsumm.experiments.ratings import import_ratings

        print(import_ratings(self.folder, self.sheets or (), self.encoding or "utf-8").as_text())


def _parse_share(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)):
        raise UserError(f"--share must be I/N, such as 2/8, not {text!r}")
    return int(match[1]), int(match[2])


def _parse_systems(items: list[str]) -> dict[str, str]:
    systems = {}
    for name, equals, file in (item.partition("=") for item in items):
        if not equals or name in systems:
            raise UserError(f"--system must be NAME=FILE, with a new name each time, not {name!r}")
        systems[name] = file
    return systems
