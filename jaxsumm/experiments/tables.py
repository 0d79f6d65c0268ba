"""A table, and its forms as plain text, CSV, Markdown and LaTeX. Each form escapes the cells' text."""

import codecs
import io
import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from jaxsumm.data.formats.sheets import write_rows
from jaxsumm.terminal import printable

_MARKDOWN_SPECIALS = re.compile(r"[\\`*_\[\]<>|&$~@]|:(?=\S)|(?<=www)\.")
# In characters: where a narrow LaTeX table wraps names and headings, and from what length a cell is a paragraph.
_NAME_WIDTH, _HEADING_WIDTH, _PARAGRAPH_LENGTH = 20, 8, 50
BEST_IN_BOLD = " The best scores are in bold."  # Plain text has no bold, so it omits this sentence.
JUDGE_MARK = "‡"
JUDGE_FOOTNOTE = f"{JUDGE_MARK} The judge chose or trained these headlines, so its score flatters them."
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*"}  # After \\ they would be read as its arguments.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", '"': r"\texttt{\char34}", "`": r"\textasciigrave{}"}
    | {"±": r"$\pm$", "−": "$-$", "†": r"$\dagger$", "‡": r"$\ddagger$"}
)
# Only TeX knows the line width and the font, so it tries ever narrower layouts. \jsEither picks wide or narrow.
_LATEX_BEFORE = r"""\begingroup
\def\jsEither#1#2{#1}%
\def\jsLines#1#2{\begin{tabular}[t]{@{}#1@{}}#2\end{tabular}}%
\def\jsOr{\jsEither{ }{\\}}%
\def\jsTable{%
"""
_LATEX_AFTER = r"""}%
\sbox2{\jsTable}%
\ifdim\wd2>\linewidth \tabcolsep=3pt \sbox2{\footnotesize\jsTable}\fi
\ifdim\wd2>\linewidth \def\jsEither#1#2{#2}\sbox2{\footnotesize\jsTable}\fi
\ifdim\wd2>\linewidth \sbox2{\resizebox{\linewidth}{!}{\usebox2}}\fi
\ifdim\dimexpr\ht2+\dp2>0.8\textheight \sbox2{\resizebox*{!}{0.8\textheight}{\usebox2}}\fi
\noindent\usebox2\endgroup%
"""


@dataclass(frozen=True)
class Cell:
    """In CSV, `numbers` replaces the text. Each number gets a column, named by the heading and its key."""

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
        """The note, extended for LaTeX."""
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
        alignments = {
            column: "r" if numeric else "l"
            for column, numeric in enumerate(self.numeric)
            if self.header[column] not in self.not_in_latex
        }
        header = [_latex_heading(self.header[column], alignment) for column, alignment in alignments.items()]
        body = [
            [_latex_cell(row[column], alignment, column > 0) for column, alignment in alignments.items()]
            for row in self.rows
        ]
        lines = [" & ".join(cells) + " \\\\\n" for cells in (header, *body)]
        gap = _latex_either("", r"\addlinespace[3pt]") + "\n"
        tabular = (
            f"\\begin{{tabular}}{{@{{}}{''.join(alignments.values())}@{{}}}}\n\\toprule\n{lines[0]}\\midrule\n"
            f"{gap.join(lines[1:])}\\bottomrule\n\\end{{tabular}}"
        )
        return f"% {_one_line(self.title)}. {_one_line(self.caption)}\n{_LATEX_BEFORE}{tabular}{_LATEX_AFTER}"

    def as_files(self) -> dict[str, bytes]:
        forms = {"csv": self.as_csv(), "md": self.as_markdown().encode(), "tex": self.as_latex().encode()}
        return {f"tables/{self.name}.{suffix}": content for suffix, content in forms.items()}


def number(value: float, digits: int = 2, signed: bool = False) -> str:
    if math.isnan(value):
        return "–"
    return f"{value:{'+' if signed and round(value, digits) else ''}z,.{digits}f}".replace("-", "−")


def digits_for(largest: float) -> int:
    """The decimals that give a metric of any scale four significant figures, as ROUGE has."""
    return min(max(3 - math.floor(math.log10(largest if largest > 0 else 10)), 2), 10)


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


def _latex_heading(text: str, alignment: str) -> str:
    lines = _latex_stacked(_latex_wrapped(text, _HEADING_WIDTH), alignment)
    return lines.replace("ROUGE-", _latex_either("ROUGE", "R") + "-")


def _latex_cell(cell: Cell, alignment: str, may_be_prose: bool) -> str:
    if may_be_prose and len(cell.text) >= _PARAGRAPH_LENGTH:
        return rf"\parbox[t]{{0.5\linewidth}}{{\raggedright\strut {latex_prose(cell.text, unbroken=12)}\strut}}"
    pieces = [rf"\textbf{{{line}}}" if cell.is_bold else line for line in _latex_wrapped(cell.text, _NAME_WIDTH)]
    if cell.detail:
        detail = _latex_either(_latex_escaped(cell.detail), _latex_escaped(cell.short_detail or cell.detail))
        pieces.append(rf"{{\scriptsize {detail}}}")
    return _latex_stacked(pieces, alignment)


def _latex_escaped(text: str) -> str:
    return re.sub("-(?=-)", "-{}", printable(" ".join(text.split())).translate(_LATEX_ESCAPES))


def latex_prose(text: str, unbroken: int = 24) -> str:
    """Escaped text, in which a long word such as a path may break every `unbroken` characters."""
    words = (textwrap.wrap(word, unbroken) for word in text.split())
    return " ".join(r"\penalty50{}".join(map(_latex_escaped, pieces)) for pieces in words)


def _latex_either(wide: str, narrow: str) -> str:
    return wide if wide == narrow else rf"\jsEither{{{wide}}}{{{narrow}}}"


def _latex_stacked(pieces: list[str], alignment: str) -> str:
    """Put the pieces alignment by alignment if there is room, and otherwise one above the other."""
    joined = r"\jsOr ".join(pieces)
    return rf"\jsLines{{{alignment}}}{{{joined}}}" if len(pieces) > 1 else joined


def _latex_wrapped(text: str, width: int) -> list[str]:
    """Lines of about `width` characters, broken only at spaces."""
    return list(map(_latex_escaped, textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)))
