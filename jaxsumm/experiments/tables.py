"""A table, and its forms as plain text, CSV, Markdown and LaTeX. In each of them, text stays text."""

import codecs
import io
import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from jaxsumm.data.formats.sheets import write_rows
from jaxsumm.experiments import latex
from jaxsumm.terminal import printable

_MARKDOWN_SPECIALS = re.compile(r"[\\`*_\[\]<>|&$~@]|:(?=\S)|(?<=www)\.")
# In characters: where a narrow LaTeX table folds its names and headings, and what it takes for prose.
_NAME_WIDTH, _HEADING_WIDTH, _PROSE = 20, 8, 50
BEST_IN_BOLD = " The best scores are in bold."  # For a note. Plain text has no bold, and leaves it out.


@dataclass(frozen=True)
class Cell:
    """`numbers` takes the place of the text in CSV: a column each, named by what its key adds to the heading."""

    text: str = ""
    detail: str = ""
    holds: bool = False
    numbers: Mapping[str, float] = field(default_factory=dict)
    short_detail: str = ""  # For a narrow LaTeX table.
    best: bool = False

    @property
    def is_bold(self) -> bool:
        return self.holds or self.best


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    note: str
    header: list[str]
    rows: list[list[Cell]]
    not_in_latex: Sequence[str] = ()  # The headings of columns that a paper can do without.

    @property
    def caption(self) -> str:
        """The note, with what only the LaTeX needs."""
        is_shortened = any(cell.short_detail for row in self.rows for cell in row)
        return self.note + " In a narrow table, ± is half the interval." * is_shortened

    @property
    def numeric(self) -> list[bool]:
        return [any(row[column].numbers for row in self.rows) for column in range(len(self.header))]

    @property
    def detailed(self) -> list[bool]:
        return [any(row[column].detail for row in self.rows) for column in range(len(self.header))]

    def as_text(self) -> str:
        lines = [self.header, *([_plain(cell) + " *" * cell.holds for cell in row] for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        grid = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
        note = _one_line(self.note.replace(BEST_IN_BOLD, ""))
        return "\n".join([_one_line(self.title), *grid, *textwrap.wrap(note, 100)])

    def as_csv(self) -> bytes:
        columns = [
            (column, key)
            for column in range(len(self.header))
            for key in dict.fromkeys(key for row in self.rows for key in row[column].numbers) or [None]
        ]
        header = [f"{self.header[column]} {key or ''}".strip() for column, key in columns]
        output = io.BytesIO()
        write_rows([header, *([_field(row[column], key) for column, key in columns] for row in self.rows)], output)
        return output.getvalue() if output.getvalue().isascii() else codecs.BOM_UTF8 + output.getvalue()

    def as_markdown(self) -> str:
        lines = [
            list(map(_markdown, self.header)),
            ["---:" if numeric else "---" for numeric in self.numeric],
            *(
                [("**{}**" if cell.is_bold else "{}").format(_markdown(_plain(cell))) for cell in row]
                for row in self.rows
            ),
        ]
        grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return f"**{_markdown(self.title)}**\n\n{grid}\n\n{_markdown(self.note)}\n"

    def as_latex(self) -> str:
        """A `tabular` for booktabs and graphicx that fits a column or a page, to be put into a `table` with \\input."""
        sides = {
            column: "r" if numeric else "l"
            for column, numeric in enumerate(self.numeric)
            if self.header[column] not in self.not_in_latex
        }
        header = [_latex_heading(self.header[column], side) for column, side in sides.items()]
        body = [[_latex_cell(row[column], side, column > 0) for column, side in sides.items()] for row in self.rows]
        lines = [" & ".join(cells) + " \\\\\n" for cells in (header, *body)]
        gap = latex.either("", r"\addlinespace[3pt]") + "\n"
        return f"% {_one_line(self.title)}. {_one_line(self.caption)}\n" + latex.fitted(
            f"\\begin{{tabular}}{{@{{}}{''.join(sides.values())}@{{}}}}\n\\toprule\n{lines[0]}\\midrule\n"
            f"{gap.join(lines[1:])}\\bottomrule\n\\end{{tabular}}"
        )

    def as_files(self) -> dict[str, bytes]:
        forms = {"csv": self.as_csv(), "md": self.as_markdown().encode(), "tex": self.as_latex().encode()}
        return {f"tables/{self.name}.{suffix}": content for suffix, content in forms.items()}


def number(value: float, digits: int = 2, signed: bool = False) -> str:
    return f"{value:{'+' if signed and round(value, digits) else ''}z,.{digits}f}".replace("-", "−")


def digits_for(largest: float) -> int:
    """A metric may have any scale: it gets the four figures that ROUGE has."""
    return min(max(3 - math.floor(math.log10(largest or 10)), 2), 10)


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def _plain(cell: Cell) -> str:
    return _one_line(f"{cell.text} {cell.detail}")


def _field(cell: Cell, key: str | None) -> str:
    if key is None:
        return _plain(cell)
    return f"{cell.numbers[key]:z.9g}" if key in cell.numbers else ""


def _markdown(text: str) -> str:
    return _MARKDOWN_SPECIALS.sub(r"\\\g<0>", _one_line(text))


def _latex_heading(text: str, side: str) -> str:
    lines = latex.stacked(latex.folded(text, _HEADING_WIDTH), side)
    return lines.replace("ROUGE-", latex.either("ROUGE", "R") + "-")


def _latex_cell(cell: Cell, side: str, may_be_prose: bool) -> str:
    if may_be_prose and len(cell.text) >= _PROSE:
        return rf"\parbox[t]{{0.5\linewidth}}{{\raggedright\strut {latex.prose(cell.text, unbroken=12)}\strut}}"
    pieces = [rf"\textbf{{{line}}}" if cell.is_bold else line for line in latex.folded(cell.text, _NAME_WIDTH)]
    if cell.detail:
        detail = latex.either(latex.escaped(cell.detail), latex.escaped(cell.short_detail or cell.detail))
        pieces.append(rf"{{\scriptsize {detail}}}")
    return latex.stacked(pieces, side)
