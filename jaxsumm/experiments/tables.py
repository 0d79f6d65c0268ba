"""A table, and its forms as plain text, CSV, Markdown and LaTeX. In each of them, text stays text."""

import codecs
import io
import math
import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field

from jaxsumm.data.formats.sheets import write_rows
from jaxsumm.terminal import printable

_MARKDOWN_SPECIALS = re.compile(r"[\\`*_\[\]<>|&$~@]|:(?=\S)|(?<=www)\.")
_LONGEST_DETAIL_ON_A_LINE = 12  # Four intervals beside their numbers are wider than a page.
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*"}  # After \\ they would be read as its arguments.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", '"': r"\texttt{\char34}", "`": r"\textasciigrave{}"}
    | {"±": r"$\pm$", "−": "$-$", "†": r"\dag{}"}
)


@dataclass(frozen=True)
class Cell:
    """`numbers` takes the place of the text in CSV: a column each, named by what its key adds to the heading."""

    text: str = ""
    detail: str = ""
    holds: bool = False
    numbers: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    note: str
    header: list[str]
    rows: list[list[Cell]]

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
        return "\n".join([_one_line(self.title), *grid, *textwrap.wrap(_one_line(self.note), 100)])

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
                [("**{}**" if cell.holds else "{}").format(_markdown(_plain(cell))) for cell in row]
                for row in self.rows
            ),
        ]
        grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        return f"**{_markdown(self.title)}**\n\n{grid}\n\n{_markdown(self.note)}\n"

    def as_latex(self) -> str:
        """A `tabular` for the booktabs package, to be put into a `table` with \\input."""
        lengths = [max(len(row[column].text) for row in self.rows) for column in range(len(self.header))]
        layout = "".join(
            "r" if numeric else "l" if length < 50 else r"p{0.6\linewidth}"
            for numeric, length in zip(self.numeric, lengths, strict=True)
        )
        header = " & ".join(map(_latex, self.header))
        body = "".join(" & ".join(map(_latex_cell, row)) + " \\\\\n" for row in self.rows)
        return (
            f"% {_one_line(self.title)}. {_one_line(self.note)}\n\\begin{{tabular}}{{{layout}}}\n"
            f"\\toprule\n{header} \\\\\n\\midrule\n{body}\\bottomrule\n\\end{{tabular}}\n"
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


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", _one_line(text).translate(_LATEX))


def _latex_cell(cell: Cell) -> str:
    text = rf"\textbf{{{_latex(cell.text)}}}" if cell.holds else _latex(cell.text)
    detail = rf"{{\scriptsize {_latex(cell.detail)}}}"
    if len(cell.detail) > _LONGEST_DETAIL_ON_A_LINE:
        return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{text}\\[-2pt]{detail}\end{{tabular}}"
    return f"{text} {detail}" if cell.detail else text
