"""Score any system's output file, with no run."""

from collections.abc import Sequence
from typing import NamedTuple

from jaxsumm.data.formats.files import read_lines
from jaxsumm.data.formats.tables import is_table
from jaxsumm.errors import UserError
from jaxsumm.scores import MetricSpec, mean_scores, repetition_ratio


class Aligned(NamedTuple):
    outputs: list[list[str]]  # For each system.
    references: list[list[str]]  # For each example.
    sources: list[str]


def score_files(
    outputs: str,
    references: Sequence[str],
    encoding: str = "utf-8",
    recall_bytes: int | None = None,
    metrics: Sequence[MetricSpec] = (),
    sources: str | None = None,
) -> dict[str, float]:
    (texts,), targets, articles = read_aligned([outputs], references, encoding, sources)
    return mean_scores(texts, targets, recall_bytes, metrics, articles) | {
        "repetition_ratio": repetition_ratio(texts, targets)
    }


def read_aligned(systems: Sequence[str], references: Sequence[str], encoding: str, sources: str | None) -> Aligned:
    """Line n of each system's file goes with line n of each reference file. An empty output is kept, and scores 0."""
    paths = [*systems, *references, *([sources] if sources else [])]
    require_plain_text(paths)
    files = [[line.strip() for line in read_lines(path, encoding)] for path in paths]
    # Editors add and drop blank lines at the end of a file.
    count = max((number for lines in files for number, line in enumerate(lines, 1) if line), default=0)
    if any(len(lines) < count for lines in files):
        sizes = ", ".join(f"{path} has {len(lines):,} lines" for path, lines in zip(paths, files, strict=True))
        raise UserError(f"the files must be of equal length: {sizes}")
    articles = files.pop() if sources else [""] * count
    outputs = files[: len(systems)]
    targets = [list(filter(None, row)) for row in zip(*files[len(systems) :], strict=False)]
    for path, lines in zip(systems, outputs, strict=True):
        if alone := next((index + 1 for index in range(count) if lines[index] and not targets[index]), None):
            raise UserError(f"{references[0]}, line {alone}: there is no reference for this line of {path}")
    if not (kept := [index for index in range(count) if targets[index]]):
        raise UserError(f"{references[0]} has no references")
    return Aligned(
        [[lines[index] for index in kept] for lines in outputs],
        [targets[index] for index in kept],
        [articles[index] for index in kept],
    )


def require_plain_text(paths: Sequence[str]) -> None:
    if table := next(filter(is_table, paths), None):
        raise UserError(f"{table} is a table; this command reads plain text, with one headline a line")
