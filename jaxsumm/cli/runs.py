"""Commands that train, inspect and time models."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import jaxsumm
from jaxsumm.cli import plans
from jaxsumm.cli.app import (
    DATA_OPTION,
    AsJson,
    CheckpointName,
    Command,
    Encoding,
    RunFolder,
    Settings,
    app,
    check_checkpoint,
    check_files_exist,
    is_bucket,
    print_result,
    with_encoding,
)
from jaxsumm.errors import UserError
from jaxsumm.storage.lock import has_content, publish
from jaxsumm.terminal import printable, say

if TYPE_CHECKING:
    from jaxsumm.timing.bench import Sweep

ConfigName = Annotated[
    str,
    typer.Argument(metavar="CONFIG", help="A preset (small, default, le2020/rl, xu2019/rouge-rp, ...) or a YAML file."),
]
_DEMO_CORPUS = "generated-corpus"
_DEMO_SETTINGS = {"ml.steps": 1000, "rl.steps": 150, "ml.dropout": 0.1, "data.min_count": 5, "decode.max_length": 12}
_BENCH_PRESET = "le2020/rl"


@app.command()
@dataclass
class Demo(Command):
    """Train a tiny model on a generated corpus, and show its results."""

    out: Annotated[Path, typer.Option(metavar="DIR", help="A folder for the corpus and the run.")] = Path("runs/demo")

    runs_a_model = True

    def check(self, here: bool) -> None:
        if here and has_content(self.out) and not any(_DEMO_CORPUS in entry.name for entry in self.out.iterdir()):
            raise UserError(f"{self.out} holds something other than the demo; choose a new or empty folder for --out")

    def execute(self) -> None:
        from jaxsumm.demo.corpus import write_demo_corpus

        corpus, run = self.out / _DEMO_CORPUS, self.out / "run"
        say("This demo trains on a generated corpus: its sentences come from a small grammar, and are not real news.")
        with publish(corpus) as draft:
            if draft:
                write_demo_corpus(draft)
        jaxsumm.train("tiny", corpus, run, _DEMO_SETTINGS)
        evaluation = jaxsumm.evaluate(run)
        for index, headline in enumerate(evaluation.outputs[:5]):
            source, reference = evaluation.examples.source_text(index), evaluation.examples.references(index)[0]
            print(f"source     {source}\nreference  {reference}\nheadline   {headline}\n")
        print("Scores on the generated test set, which is far easier than real news:")
        counts = {"examples": len(evaluation.outputs), "trained_on": evaluation.trained_on}
        print_result(counts | evaluation.scores, as_json=False)
        print(printable(f"\nOpen the report in a browser: {jaxsumm.report(run)}"))


@app.command()
@dataclass
class Prepare(Command):
    """Tokenise and tag a corpus ahead of time. `train` does so itself if you have not."""

    config: ConfigName
    data: Annotated[list[str], DATA_OPTION]
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the prepared corpus.")]
    settings: Settings = None
    encoding: Encoding = None

    def check(self, here: bool) -> None:
        from jaxsumm.data.prepare import check_out

        jaxsumm.load_config(self.config, self.settings or ())
        if here:
            check_files_exist(self.data)
        if here or is_bucket(self.out):
            check_out(self.out)

    def execute(self) -> None:
        store = jaxsumm.prepare(self.data, self.config, self.out, with_encoding(self.settings, self.encoding))
        print(printable(str(store.path)))


@app.command()
@dataclass
class Train(Command):
    """Train a summariser. Repeat the command to resume it."""

    config: ConfigName
    data: Annotated[list[str], DATA_OPTION]
    settings: Settings = None
    out: Annotated[str | None, typer.Option(metavar="RUN", help="A new folder, or a run to resume.")] = None
    init: Annotated[str | None, typer.Option(metavar="RUN", help="Start from this run's weights.")] = None
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Estimate the steps, memory and time, and write no run. Needs no --out.")
    ] = False
    as_json: AsJson = False
    encoding: Encoding = None

    runs_a_model = True
    is_checked_by_library = True

    def __post_init__(self) -> None:
        plans.check_options(self.dry_run, self.as_json, self.out, "--out")
        self.overrides = with_encoding(self.settings, self.encoding)

    def check(self, here: bool) -> None:
        from jaxsumm.run.folder import Run
        from jaxsumm.training.interrupts import StopRequest
        from jaxsumm.training.request import Request, check_phases

        if not here:
            check_phases(jaxsumm.load_config(self.config, self.overrides), bool(self.init))
            return
        check_files_exist(self.data)
        request = Request.checked(self.config, self.overrides, self.out, self.init, StopRequest())
        if self.out:
            Run(self.out).require_ours_or_empty()
            if request.begun:
                Run(self.out).require_same_settings(request.config)

    def execute(self) -> None:
        if self.out and not self.dry_run:
            jaxsumm.train(self.config, self.data, self.out, self.overrides, self.init)
        else:
            plan = jaxsumm.dry_run(self.config, self.data, self.out, self.overrides, self.init)
            plans.show(plan, plans.run_plan, self.as_json)


@app.command()
@dataclass
class Export(Command):
    """Export a trained model, to use elsewhere or to share.

    A T5 is written for transformers and CTranslate2, and a pointer-generator as a run with only its weights.
    """

    run: RunFolder
    out: Annotated[str, typer.Option(metavar="DIR", help="A new folder.")]
    checkpoint: CheckpointName = "best"

    def check(self, here: bool) -> None:
        from jaxsumm.exporting import new_folder

        check_checkpoint(self.run, self.checkpoint, here)
        if here or is_bucket(self.out):
            new_folder(self.out)

    def execute(self) -> None:
        print(printable(str(jaxsumm.export(self.run, self.out, self.checkpoint))))


@app.command()
@dataclass
class Info(Command):
    """Print the settings and parameter count of a preset or a run."""

    config_or_run: Annotated[str, typer.Argument(metavar="CONFIG|RUN", help="A preset, a YAML file or a run.")]
    settings: Settings = None
    as_json: AsJson = False

    def check(self, here: bool) -> None:
        from jaxsumm.info import config_or_run_at

        if here or self.settings:  # With no settings, it may name a run on the other machine.
            config_or_run_at(self.config_or_run, self.settings or ())

    def execute(self) -> None:
        from jaxsumm.config.yaml_files import to_yaml

        facts = jaxsumm.describe(self.config_or_run, self.settings or ())
        print(json.dumps(facts) if self.as_json else to_yaml(facts).rstrip())


@app.command()
@dataclass
class Bench(Command):
    """Measure training and decoding speed on generated text.

    Repeat --work, --batch-size, --precision or --devices to measure every combination of their values.
    """

    config: Annotated[str, typer.Argument(metavar="[CONFIG]", help="A preset or a YAML file.")] = _BENCH_PRESET
    settings: Settings = None
    work: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="What to time: a training step (ml, rl, adversarial, discriminator) "
            "or a decoding method (greedy, beam, consensus). By default, all of them.",
        ),
    ] = None
    batch_size: Annotated[list[int] | None, typer.Option(min=1, metavar="N", help="Examples in a batch.")] = None
    precision: Annotated[list[str] | None, typer.Option(metavar="NAME", help="float32 or bfloat16.")] = None
    devices: Annotated[list[int] | None, typer.Option(min=1, metavar="N", help="Use N GPUs or CPU devices.")] = None
    source_length: Annotated[int | None, typer.Option(min=1, metavar="N", help="Give every source N tokens.")] = None
    rounds: Annotated[int, typer.Option(min=1, metavar="N", help="Time each case N times, and take the median.")] = 5
    trace: Annotated[Path | None, typer.Option(metavar="DIR", help="Write a profiler trace for each case.")] = None
    target: Annotated[
        str | None,
        typer.Option(metavar="h100", help="Only compile for this GPU, and count kernel launches and memory."),
    ] = None
    seeds: Annotated[int, typer.Option(min=1, metavar="N", help="With --target: train N seeds in one program.")] = 1
    as_json: AsJson = False

    def check(self, here: bool) -> None:
        self._sweep().check(here)

    def execute(self) -> None:
        from jaxsumm.timing.bench import hardware_line, results_table

        report = self._sweep().run()
        print(json.dumps(report) if self.as_json else printable(f"{hardware_line(report)}\n\n{results_table(report)}"))
        if all("error" in result for result in report["results"]):
            raise UserError("no case could be measured")

    def _sweep(self) -> "Sweep":
        from jaxsumm.timing.bench import Sweep

        name, settings = self.config, self.settings or []
        if "=" in name and not Path(name).exists():  # CONFIG was left out, and this is the first setting.
            name, settings = _BENCH_PRESET, [name, *settings]
        config = jaxsumm.load_config(name, settings)
        if self.source_length:
            config = jaxsumm.load_config(config, {"data.max_source_tokens": self.source_length})
        swept = self.work, self.batch_size, self.precision, self.devices
        return Sweep(config, *swept, self.source_length, self.rounds, self.trace, self.target, self.seeds)
