"""A report's tables and figures as a whole two-column LaTeX document."""

from collections.abc import Iterable

from jaxsumm.experiments.latex import prose
from jaxsumm.experiments.report.drawing import Drawing
from jaxsumm.experiments.tables import Table

_MOST_COLUMNS, _MOST_ROWS = 6, 16  # A larger table gets the page's width.
_MOST_INCHES = 4.5  # And so does a wider figure.
_START = r"""% Compile it in this folder: pdflatex report.tex
\documentclass[twocolumn]{article}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx}
\renewcommand\topfraction{1}\renewcommand\dbltopfraction{1}\renewcommand\textfraction{0}
\setcounter{topnumber}{9}\setcounter{dbltopnumber}{9}\setcounter{totalnumber}{9}
\setlength\belowcaptionskip{4pt}\setlength\parindent{0pt}\setlength\parskip{6pt}
\makeatletter\@fptop=0pt \@dblfptop=0pt \@fpsep=20pt \@dblfpsep=20pt \makeatother
\setlength\columnsep{20pt}\sloppy\raggedbottom
\begin{document}
"""


def paper(title: str, parts: Iterable[Table | Drawing | str]) -> str:
    """Each table and figure is a float that can be copied into a paper as it stands."""
    in_order = sorted(parts, key=lambda part: not isinstance(part, str))  # Text would be lost among the floats.
    blocks = [rf"{{\Large\raggedright {prose(title)}\par}}", *map(_block, in_order)]
    return _START + "\n\n".join(blocks) + "\n\\end{document}\n"


def _block(part: Table | Drawing | str) -> str:
    if isinstance(part, str):
        return rf"{{\raggedright {prose(part)}\par}}"
    caption = rf"\caption{{{prose(f'{part.title}. {part.caption if isinstance(part, Table) else part.note}')}}}"
    if isinstance(part, Table):
        is_wide = len(part.header) - len(part.not_in_latex) > _MOST_COLUMNS or len(part.rows) > _MOST_ROWS
        kind, lines = "table", [caption, rf"\input{{tables/{part.name}.tex}}"]
    else:
        is_wide, size = part.inches > _MOST_INCHES, r"width=\linewidth,height=0.8\textheight,keepaspectratio"
        kind, lines = "figure", [rf"\includegraphics[{size}]{{figures/{part.name}.pdf}}", caption]
    kind, places = (f"{kind}*", "tp") if is_wide else (kind, "htp")
    return "\n".join([rf"\begin{{{kind}}}[{places}]", r"\centering", *lines, rf"\end{{{kind}}}"])
