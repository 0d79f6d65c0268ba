"""Score any system's output file, with no run."""

from collections.abc import Sequence

from jaxsumm.data.formats.lines import read_lines
from jaxsumm.data.formats.tables import is_table
from jaxsumm.errors import UserError
from jaxsumm.scores import MetricSpec, repetition_ratio, score


def score_files(
    outputs: str,
    references: Sequence[str],
    encoding: str = "utf-8",
    recall_bytes: int | None = None,
    metrics: Sequence[MetricSpec] = (),
    sources: str | None = None,
) -> dict[str, float]:
    """Line n of `outputs` is scored against line n of each reference file. An empty output scores 0."""
    paths = [outputs, *references, *([sources] if sources else [])]
    if table := next(filter(is_table, paths), None):
        raise UserError(f"{table} is a table; `score` reads plain text, with one headline a line")
    files = [[line.strip() for line in read_lines(path, encoding)] for path in paths]
    # Editors add and drop blank lines at the end of a file.
    count = max((number for lines in files for number, line in enumerate(lines, 1) if line), default=0)
    if any(len(lines) < count for lines in files):
        sizes = ", ".join(f"{path} has {len(lines):,} lines" for path, lines in zip(paths, files, strict=True))
        raise UserError(f"the files must be of equal length: {sizes}")
    source_lines = files.pop() if sources else [""] * count
    texts, targets, articles = [], [], []
    for number, (output, *row) in enumerate(zip(*files, strict=False), 1):
        if any(row):
            texts.append(output)
            articles.append(source_lines[number - 1])
            targets.append([reference for reference in row if reference])
        elif output:
            raise UserError(f"{references[0]}, line {number}: there is no reference for this line of {outputs}")
    if not texts:
        raise UserError(f"{references[0]} has no references")
    return score(texts, targets, recall_bytes, metrics, articles) | {
        "repetition_ratio": repetition_ratio(texts, targets)
    }
