"""Commands that write and score headlines."""

import json
import os
import re
import sys
from collections.abc import Generator, Iterable
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer

import jaxsumm
from jaxsumm.cli.app import (
    AsJson,
    CheckpointName,
    Encoding,
    Metrics,
    RecallBytes,
    ReferenceFiles,
    RunFolder,
    Settings,
    SourcesFile,
    app,
    print_result,
    with_encoding,
)
from jaxsumm.errors import UserError
from jaxsumm.terminal import printable

_FIRST_EXAMPLE = b'{"example": 1, "source": '  # How a file from --per-example starts.
_SETTING = re.compile(r"\s*[\w.]+\s*=.*", re.DOTALL)


@app.command()
def summarize(
    run: RunFolder,
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="A text a line, or a table. Standard input by default.")
    ] = None,
    settings: Settings = None,
    n_best: Annotated[
        int, typer.Option(min=1, max=256, metavar="N", help="The N best, apart by tabs or in columns.")
    ] = 1,
    checkpoint: CheckpointName = "best",
    encoding: Encoding = None,
) -> None:
    """Write a headline for each line, or add a column of headlines to a table."""
    from jaxsumm.config.checks import say_idle_keys
    from jaxsumm.config.loading import parse_overrides
    from jaxsumm.data.formats.files import read_line_chunks
    from jaxsumm.data.formats.tables import add_columns, is_table
    from jaxsumm.storage.filesystem import require_not_read
    from jaxsumm.summarizer import FlagReport

    file, settings = file_and_settings([*filter(None, [file]), *(settings or [])])
    require_not_read("/dev/stdout", ["/dev/stdin" if file in (None, "-") else file], "standard output")
    jaxsumm.tune_process()
    summarizer = jaxsumm.load(run, ["data.encoding=utf-8", *with_encoding(settings, encoding)], checkpoint)
    if n_best == 1:
        say_idle_keys(summarizer.config, parse_overrides(settings))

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


@app.command()
def evaluate(
    run: RunFolder,
    settings: Settings = None,
    split: Annotated[str, typer.Option(metavar="NAME", help="train, valid or test.")] = "test",
    data: Annotated[str | None, typer.Option(metavar="PATH", help="Another corpus, or a test set alone.")] = None,
    outputs: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the headlines to this file.")] = None,
    per_example: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write each example's source, references, output and scores as JSON Lines."),
    ] = None,
    checkpoint: CheckpointName = "best",
    metric: Metrics = None,
    as_json: AsJson = False,
    encoding: Encoding = None,
) -> None:
    """Score a run's headlines on held-out pairs."""
    from jaxsumm.run.trained_on import LeakError
    from jaxsumm.storage.filesystem import require_not_read

    files = files_to_write(outputs, per_example, run, data)
    jaxsumm.tune_process()
    try:
        evaluation = jaxsumm.evaluate(run, split, data, with_encoding(settings, encoding), checkpoint, metric or ())
    except LeakError as leak:
        if as_json:
            print_result({"split": split, "examples": leak.examples, "trained_on": leak.trained_on}, as_json)
        raise
    facts = {"split": split, "examples": len(evaluation.outputs), "trained_on": evaluation.trained_on}
    print_result(
        facts | {"phase": evaluation.summarizer.phase, "step": evaluation.summarizer.step} | evaluation.scores, as_json
    )
    code = [vars(module).get("__file__") for module in list(sys.modules.values()) if isinstance(module, ModuleType)]
    for option, path in files.items():
        require_not_read(path, code, option)  # Only now is it known what a metric or an encoder imports.
    if per_example:
        with per_example.open("w", encoding="utf-8") as file:
            file.writelines(f"{json.dumps(row)}\n" for row in evaluation.per_example())
    if outputs:
        outputs.write_text("".join(f"{printable(line)}\n" for line in evaluation.outputs), encoding="utf-8")


@app.command()
def score(
    outputs: Annotated[str, typer.Argument(metavar="OUTPUTS", help="Any system's headlines, one a line.")],
    references: ReferenceFiles,
    recall_bytes: RecallBytes = None,
    sources: SourcesFile = None,
    metric: Metrics = None,
    as_json: AsJson = False,
    encoding: Encoding = None,
) -> None:
    """Score any system's output file against references."""
    from jaxsumm.score_files import score_files

    print_result(score_files(outputs, references, encoding or "utf-8", recall_bytes, metric or (), sources), as_json)


def file_and_settings(arguments: list[str]) -> tuple[str | None, list[str]]:
    """The file may stand before, among or after the settings."""
    files = [word for word in arguments if not _SETTING.fullmatch(word) or os.path.lexists(word)]
    if len(files) > 1:
        raise UserError(f"give one file, and settings as key=value, not both {files[0]!r} and {files[1]!r}")
    return next(iter(files), None), [word for word in arguments if word not in files]


def files_to_write(outputs: Path | None, per_example: Path | None, run: str, data: str | None) -> dict[str, Path]:
    """Those of `evaluate`, by option."""
    files = {
        option: Path(path) for option, path in {"--outputs": outputs, "--per-example": per_example}.items() if path
    }
    if len({path.resolve() for path in files.values()}) < len(files):
        raise UserError(f"--outputs and --per-example both name {outputs}; give each a file of its own")
    for option, path in files.items():
        _require_safe_to_write(path, option, run, data)
    return files


def _require_safe_to_write(outputs: Path, option: str, location: str, data: str | None) -> None:
    """An earlier file of headlines or of examples may be replaced, also in the run's folder."""
    from jaxsumm.data.formats.layout import paths_read
    from jaxsumm.data.in_memory import locations_of
    from jaxsumm.run.folder import Run
    from jaxsumm.storage.filesystem import in_bucket, listing, require_not_read

    if outputs.is_dir() or not outputs.parent.is_dir():
        raise UserError(f"{option} must name a file in a local folder that exists, not {outputs}")
    run = Run(location)
    settings = run.config
    named = (
        data,
        *locations_of(run.record.data),
        run.record.store,
        settings.data.word_vectors,
        settings.data.spacy_model,
        settings.model.pretrained,
    )
    inputs = [place for name in named if name and not in_bucket(name) for place in paths_read(name)]
    own = [path for path in listing(run.path) if path.suffix != ".txt"]
    if outputs.is_file():
        with outputs.open("rb") as file:
            own = [] if file.read(len(_FIRST_EXAMPLE)) == _FIRST_EXAMPLE else own
    require_not_read(outputs, [*inputs, *own], option)
