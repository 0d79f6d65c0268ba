"""What all figures share. Each is drawn once, and saved as SVG for the page and as PDF for a paper."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

GREY = "#8a939d"
_STYLE: Any = {
    "text.parse_math": False,  # "$5 and $10" is text.
    "font.size": 9,
    "svg.hashsalt": "jaxsumm",
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#c5cbd2",
    "axes.titlelocation": "left",
    "axes.titlesize": 9.5,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#eceff2",
    **dict.fromkeys(("axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), "#55606c"),
    **dict.fromkeys(("xtick.color", "ytick.color"), "#c5cbd2"),
}
_WIDTH, LINE = 10.0, 0.15  # Inches.
LABEL_WIDTH = 40


@dataclass(frozen=True)
class Drawing:
    name: str
    title: str
    note: str
    files: dict[str, bytes]  # By suffix.
    inches: float  # Its width.


@contextmanager
def canvas(
    panels: int, height: float, sharey: bool = False, width: float = _WIDTH, rows: int = 1
) -> Iterator[tuple[Figure, Sequence[Axes]]]:
    with matplotlib.rc_context(matplotlib.rcParamsDefault | _STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((max(width, 2 * panels), height), layout="constrained")
        yield figure, list(figure.subplots(rows, panels, sharey=sharey, squeeze=False).flat)


def wrapped(name: str) -> str:
    """Wrapped, not cut: a grid's names may differ only in the middle."""
    return textwrap.fill(name, LABEL_WIDTH, break_on_hyphens=False)


def saved(figure: Figure, name: str, title: str, note: str) -> Drawing:
    files = {}
    for suffix, undated in {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.items():
        file = io.BytesIO()
        figure.savefig(file, format=suffix, metadata=undated)
        figure.set_layout_engine("none")  # Laying out is half of the work, and once is enough.
        files[suffix] = file.getvalue()
    return Drawing(name, title, note, files, figure.get_figwidth())
