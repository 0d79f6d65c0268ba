"""The command that tests whether two systems' files differ."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

import jaxsumm
from jaxsumm.cli.app import AsJson, Encoding, Metrics, RecallBytes, ReferenceFiles, SourcesFile, app, score_name

_NOTE = (
    "Student's paired test over {:,} examples, with 95% intervals. * marks one that leaves out 0. "
    "It speaks for these two files: another seed of either system may score otherwise."
)


@app.command()
def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="One system's headlines, one a line.")],
    b: Annotated[str, typer.Argument(metavar="B", help="Another's, for the same examples.")],
    references: ReferenceFiles,
    recall_bytes: RecallBytes = None,
    sources: SourcesFile = None,
    metric: Metrics = None,
    as_json: AsJson = False,
    encoding: Encoding = None,
) -> None:
    """Test whether two systems' output files differ, example by example."""
    from jaxsumm.experiments.tables import Cell, Table, digits_for, number
    from jaxsumm.score_files import read_aligned

    (first, second), targets, articles = read_aligned([a, b], references, encoding or "utf-8", sources)
    found = jaxsumm.compare(first, second, targets, recall_bytes, metric or (), articles)
    if as_json:
        print(json.dumps({"examples": len(targets)} | {name: asdict(each) for name, each in found.items()}))
        return
    rows = []
    for name, each in found.items():
        digits = digits_for(max(abs(each.a), abs(each.b)))
        difference, low, high = (number(value, digits, signed=True) for value in (each.difference, each.low, each.high))
        means = [Cell(number(mean, digits)) for mean in (each.a, each.b)]
        chance = "< 0.0001" if each.p < 0.0001 else number(each.p, 4)
        rows.append([Cell(score_name(name)), *means, Cell(difference, f"[{low}, {high}]", each.holds), Cell(chance)])
    header = ["Score", "A", "B", "A − B", "p"]
    print(Table("comparison", f"A is {a}, and B is {b}", _NOTE.format(len(targets)), header, rows).as_text())
