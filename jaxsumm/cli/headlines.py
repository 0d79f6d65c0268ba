"""Commands that write headlines with a trained run."""

import os
import sys
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer

import jaxsumm
from jaxsumm.cli.app import (
    SETTING,
    AsJson,
    CheckpointName,
    Command,
    Encoding,
    Metrics,
    RunFolder,
    Settings,
    app,
    check_checkpoint,
    check_files_exist,
    checked_metrics,
    print_result,
    with_encoding,
)
from jaxsumm.errors import UserError
from jaxsumm.storage.filesystem import in_bucket, listing, require_not_read
from jaxsumm.terminal import json_line, printable

_FIRST_EXAMPLE = b'{"example": 1, "source": '  # How a file from --per-example starts.


@app.command()
@dataclass
class Summarize(Command):
    """Write a headline for each line of text. A table gets a new column of headlines."""

    run: RunFolder
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="One text per line, or a table. By default, standard input.")
    ] = None
    settings: Settings = None
    n_best: Annotated[
        int, typer.Option(min=1, max=256, metavar="N", help="Top N headlines, tab-separated or as a table's columns.")
    ] = 1
    checkpoint: CheckpointName = "best"
    encoding: Encoding = None
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON Lines: each headline with its log-probability and flags.")
    ] = False
    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="With --json, add entailment, grounded or module:function. May be repeated."),
    ] = None

    runs_a_model = True

    def __post_init__(self) -> None:
        if self.metric and not self.as_json:
            raise UserError("--metric adds a score to each JSON object, so it needs --json")
        if self.as_json and self.n_best > 1:
            raise UserError("--json gives one headline for each text, so it cannot be combined with --n-best")
        # The file may come before, among or after the settings.
        words = [*filter(None, [self.file]), *(self.settings or [])]
        files = [word for word in words if not SETTING.match(word) or os.path.lexists(word)]
        if len(files) > 1:
            raise UserError(f"give one file, and settings as key=value, not both {files[0]!r} and {files[1]!r}")
        self.file = files[0] if files else None
        self.overrides = with_encoding([word for word in words if word not in files], self.encoding)

    def check(self, here: bool) -> None:
        from jaxsumm.scores import require_no_references

        require_no_references(self.metric or ())
        self.metrics = checked_metrics(self.metric, here)
        _check_loading(self.run, self.overrides, self.checkpoint, here)
        if here and self.file != "-":
            check_files_exist([self.file])

    def execute(self) -> None:
        from jaxsumm.config.checks import say_idle_keys
        from jaxsumm.config.loading import parse_overrides
        from jaxsumm.data.formats.files import read_line_chunks
        from jaxsumm.data.formats.tables import add_columns, is_table
        from jaxsumm.summarizer import FlagReport

        file, n_best = self.file, self.n_best
        require_not_read("/dev/stdout", ["/dev/stdin" if file in (None, "-") else file], "standard output")
        summarizer = jaxsumm.load(self.run, ["data.encoding=utf-8", *self.overrides], self.checkpoint)
        if n_best == 1:
            say_idle_keys(summarizer.config, parse_overrides(self.overrides))
        if self.as_json:
            self._print_records(summarizer)
            return
        report = FlagReport("row" if file and is_table(file) else "line")

        def headlines(chunks: Iterable[list[str]]) -> Generator[list[list[str]], None, None]:
            for found in summarizer.stream(chunks, n_best if n_best > 1 else None):
                report.add(found)
                yield [[candidate.text for candidate in candidates] for candidates in found]

        if file and is_table(file):
            names = ["headline"] if n_best == 1 else [f"headline_{rank}" for rank in range(1, n_best + 1)]
            add_columns(file, summarizer.config.data, names, headlines, sys.stdout.buffer, summarizer.lines_at_once)
        else:
            for lines in headlines(read_line_chunks(file, summarizer.config.data.encoding, summarizer.lines_at_once)):
                print("\n".join(printable("\t".join(best).rstrip()) for best in lines), flush=True)
        report.say()

    def _print_records(self, summarizer: "jaxsumm.Summarizer") -> None:
        from jaxsumm.data.formats.files import read_line_chunks
        from jaxsumm.data.formats.tables import is_table, read_source_chunks

        metrics, data = summarizer.load_metrics(self.metrics), summarizer.config.data
        if self.file and is_table(self.file):
            chunks = read_source_chunks(self.file, data, summarizer.lines_at_once)
        else:
            chunks = read_line_chunks(self.file, data.encoding, summarizer.lines_at_once)
        for texts in filter(None, chunks):
            print("\n".join(map(json_line, summarizer.summarize_records(texts, metrics))), flush=True)


@app.command()
@dataclass
class Evaluate(Command):
    """Score a run's headlines on held-out pairs."""

    run: RunFolder
    settings: Settings = None
    split: Annotated[str, typer.Option(metavar="NAME", help="The split to score: train, valid or test.")] = "test"
    data: Annotated[str | None, typer.Option(metavar="PATH", help="Another corpus, or just a test set.")] = None
    outputs: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the headlines to this file.")] = None
    per_example: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write each example's source, references, output and scores as JSON Lines."),
    ] = None
    checkpoint: CheckpointName = "best"
    metric: Metrics = None
    as_json: AsJson = False
    encoding: Encoding = None

    runs_a_model = True

    def __post_init__(self) -> None:
        self.overrides = with_encoding(self.settings, self.encoding)
        files = {"--outputs": self.outputs, "--per-example": self.per_example}
        self.files_to_write = {option: path for option, path in files.items() if path}

    def check(self, here: bool) -> None:
        from jaxsumm.evaluation import check_split

        check_split(self.split)
        self.metrics = checked_metrics(self.metric, here)
        _check_loading(self.run, self.overrides, self.checkpoint, here)
        if not here:
            return
        check_files_exist([self.data])
        if self.outputs and self.per_example and self.outputs.resolve() == self.per_example.resolve():
            raise UserError(f"--outputs and --per-example both name {self.outputs}; give each a file of its own")
        for option, path in self.files_to_write.items():
            self._check_safe_to_write(path, option)

    def execute(self) -> None:
        from jaxsumm.run.trained_on import LeakError

        try:
            evaluation = jaxsumm.evaluate(
                self.run, self.split, self.data, self.overrides, self.checkpoint, self.metrics
            )
        except LeakError as leak:
            if self.as_json:
                print(json_line({"split": self.split, "examples": leak.examples, "trained_on": leak.trained_on}))
            raise
        facts = {"split": self.split, "examples": len(evaluation.outputs), "trained_on": evaluation.trained_on}
        checkpoint = {"phase": evaluation.summarizer.phase, "step": evaluation.summarizer.step}
        judge = {"judge_model": evaluation.judge, "uses_judge": evaluation.uses_judge} if evaluation.judge else {}
        print_result(facts | checkpoint | evaluation.scores | judge, self.as_json)

        # Only now is it known which source files a user's metric or encoder imports.
        code = [vars(module).get("__file__") for module in list(sys.modules.values()) if isinstance(module, ModuleType)]
        for option, path in self.files_to_write.items():
            require_not_read(path, code, option)
        if self.per_example:
            with self.per_example.open("w", encoding="utf-8") as file:
                file.writelines(f"{json_line(row)}\n" for row in evaluation.per_example())
        if self.outputs:
            self.outputs.write_text("".join(f"{printable(line)}\n" for line in evaluation.outputs), encoding="utf-8")

    def _check_safe_to_write(self, path: Path, option: str) -> None:
        """Protect the run and its inputs. An earlier file of headlines or examples in its folder may be replaced."""
        from jaxsumm.data.formats.layout import paths_read
        from jaxsumm.data.in_memory import locations_of
        from jaxsumm.run.folder import Run

        if path.is_dir() or not path.parent.is_dir():
            raise UserError(f"{option} must name a file in a local folder that exists, not {path}")
        run = Run(self.run)
        corpora = self.data, *locations_of(run.record.data), run.record.store
        models = run.config.data.word_vectors, run.config.data.spacy_model, run.config.model.pretrained
        inputs = [file for name in (*corpora, *models) if name and not in_bucket(name) for file in paths_read(name)]
        own = [file for file in listing(run.path) if file.suffix != ".txt"]
        if path.is_file():
            with path.open("rb") as file:
                own = [] if file.read(len(_FIRST_EXAMPLE)) == _FIRST_EXAMPLE else own
        require_not_read(path, [*inputs, *own], option)


def _check_loading(run: str, settings: list[str], checkpoint: str, here: bool) -> None:
    from jaxsumm.config import override
    from jaxsumm.config.loading import parse_overrides
    from jaxsumm.config.schema import MAX_LENGTH
    from jaxsumm.run.folder import Run
    from jaxsumm.summarizer import KEYS_OF_A_TRAINED_RUN, config_for_loading

    if here:
        config_for_loading(Run(run), parse_overrides(settings))
    else:  # The run's own length limit is unknown, so allow the largest.
        lenient = jaxsumm.load_config(jaxsumm.Config(), {"decode.max_length": MAX_LENGTH})
        override(lenient, parse_overrides(settings), KEYS_OF_A_TRAINED_RUN)
    check_checkpoint(run, checkpoint, here)
