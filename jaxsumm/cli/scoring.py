"""Commands that score any system's output files, with no run. They import JAX only for the judge."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated

import typer

import jaxsumm
from jaxsumm.cli.app import (
    AsJson,
    Command,
    Encoding,
    Metrics,
    app,
    check_files_exist,
    checked_metrics,
    print_result,
    score_name,
)
from jaxsumm.errors import UserError
from jaxsumm.terminal import json_line

if TYPE_CHECKING:
    from jaxsumm.experiments.analyses import Comparison
    from jaxsumm.experiments.tables import Cell
    from jaxsumm.scores import LoadedMetric

ReferenceFiles = Annotated[
    list[str], typer.Argument(metavar="REFERENCES...", help="Reference headlines, one per line. May be several files.")
]
RecallBytes = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Also give ROUGE recall on the first N bytes (DUC-2004 uses 75).")
]
SourcesFile = Annotated[str | None, typer.Option(metavar="FILE", help="The source texts, if a --metric needs them.")]
JudgeModel = Annotated[
    str | None, typer.Option(metavar="MODEL", help="The model that scores --metric entailment, as in judge.model.")
]
_JUDGE_NOTE = (
    " Entailment is according to {judge}, and leaves out {unscored:,} of the examples, which it cannot read whole. "
    "A file does not say how it was made: if the judge chose or trained a system, its score flatters that system."
)
_NOTE = (
    "Paired t-test over {:,} examples, with 95% confidence intervals. * marks an interval that excludes 0. "
    "The test covers only these two files: another training seed of either system may score differently."
)


@app.command()
@dataclass
class Score(Command):
    """Score any system's output file against references."""

    outputs: Annotated[str, typer.Argument(metavar="OUTPUTS", help="Any system's headlines, one per line.")]
    references: ReferenceFiles
    recall_bytes: RecallBytes = None
    sources: SourcesFile = None
    metric: Metrics = None
    as_json: AsJson = False
    encoding: Encoding = None
    judge: JudgeModel = None

    def check(self, here: bool) -> None:
        _check_inputs([self.outputs, *self.references, self.sources], here)
        self.metrics = _checked_metrics(self.metric, self.judge, here)

    def execute(self) -> None:
        from jaxsumm.scores import judge_of, mean_scores, repetition_ratio

        [outputs], references, sources = _read_aligned([self.outputs], self.references, self.sources, self.encoding)
        scores = mean_scores(outputs, references, self.recall_bytes, self.metrics, sources)
        scores["repetition_ratio"] = repetition_ratio(outputs, references)
        judge = judge_of(self.metrics)
        print_result(scores | ({"judge_model": judge} if judge else {}), self.as_json)


@app.command()
@dataclass
class Compare(Command):
    """Test whether two systems' scores differ significantly."""

    a: Annotated[str, typer.Argument(metavar="A", help="One system's headlines, one per line.")]
    b: Annotated[str, typer.Argument(metavar="B", help="Another system's headlines for the same examples.")]
    references: ReferenceFiles
    recall_bytes: RecallBytes = None
    sources: SourcesFile = None
    metric: Metrics = None
    as_json: AsJson = False
    encoding: Encoding = None
    judge: JudgeModel = None

    def check(self, here: bool) -> None:
        _check_inputs([self.a, self.b, *self.references, self.sources], here)
        self.metrics = _checked_metrics(self.metric, self.judge, here)

    def execute(self) -> None:
        from jaxsumm.experiments.tables import Table
        from jaxsumm.scores import judge_of

        [a, b], references, sources = _read_aligned([self.a, self.b], self.references, self.sources, self.encoding)
        tests = jaxsumm.compare(a, b, references, self.recall_bytes, self.metrics, sources)
        judge = judge_of(self.metrics)
        if self.as_json:
            facts = {"examples": len(references)} | ({"judge_model": judge} if judge else {})
            print(json_line(facts | {name: asdict(test) for name, test in tests.items()}))
            return
        rows = [_comparison_row(name, test) for name, test in tests.items()]
        title, header = f"A is {self.a}, and B is {self.b}", ["Score", "A", "B", "A − B", "p"]
        note = _NOTE.format(len(references))
        if judge:
            note += _JUDGE_NOTE.format(judge=judge, unscored=tests["entailment"].unscored)
        print(Table("comparison", title, note, header, rows).as_text())


def _checked_metrics(names: list[str] | None, judge: str | None, here: bool) -> "list[LoadedMetric]":
    if judge and "entailment" not in (names or ()):
        raise UserError("--judge names the model that scores --metric entailment, so give that option too")
    return checked_metrics(names, here, judge)


def _comparison_row(name: str, test: "Comparison") -> "list[Cell]":
    from jaxsumm.experiments.tables import Cell, digits_for, number
    from jaxsumm.scores import LENGTH_NAMES

    digits = 2 if name in LENGTH_NAMES else digits_for(max(abs(test.a), abs(test.b)))
    means = [Cell(number(mean, digits)) for mean in (test.a, test.b)]
    if name == "reference_length":  # It is no score of either system.
        return [Cell(score_name(name)), *means, Cell(), Cell()]
    gap, low, high = (number(value, digits, signed=True) for value in (test.difference, test.low, test.high))
    p_value = "< 0.0001" if test.p < 0.0001 else number(test.p, 4)
    return [Cell(score_name(name)), *means, Cell(gap, f"[{low}, {high}]", test.holds), Cell(p_value)]


def _check_inputs(files: list[str | None], here: bool) -> None:
    from jaxsumm.data.formats.tables import is_table

    for file in files:
        if file and is_table(file):
            raise UserError(f"{file} is a table; this command reads plain text, with one headline per line")
    if here:
        check_files_exist(file for file in files if file != "-")


def _read_aligned(
    systems: list[str], references: list[str], sources: str | None, encoding: str | None
) -> tuple[list[list[str]], list[list[str]], list[str]]:
    """Each system's outputs, each example's references, and the sources. An empty output is kept, and scores 0."""
    from jaxsumm.data.formats.files import read_lines

    paths = [*systems, *references, *([sources] if sources else [])]
    files = [[line.strip() for line in read_lines(path, encoding or "utf-8")] for path in paths]
    # Editors add and drop blank lines at the end of a file.
    count = max((number for lines in files for number, line in enumerate(lines, 1) if line), default=0)
    if any(len(lines) < count for lines in files):
        sizes = ", ".join(f"{path} has {len(lines):,} lines" for path, lines in zip(paths, files, strict=True))
        raise UserError(f"the files must be of equal length: {sizes}")
    articles = files.pop() if sources else [""] * count
    outputs = files[: len(systems)]
    targets = [list(filter(None, row)) for row in zip(*files[len(systems) :], strict=False)]
    for path, lines in zip(systems, outputs, strict=True):
        for index in range(count):
            if lines[index] and not targets[index]:
                raise UserError(f"{references[0]}, line {index + 1}: there is no reference for this line of {path}")
    kept = [index for index in range(count) if targets[index]]
    if not kept:
        raise UserError(f"{references[0]} has no references")
    return (
        [[lines[index] for index in kept] for lines in outputs],
        [targets[index] for index in kept],
        [articles[index] for index in kept],
    )
