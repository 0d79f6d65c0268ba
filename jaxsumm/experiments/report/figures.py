"""The figures of a study's scores, and the style that all figures share. Each is saved as SVG and as PDF."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from jaxsumm.experiments.analyses import by_length, length_groups
from jaxsumm.experiments.report.score_tables import digits_of, flattered_note, heading, main_measures
from jaxsumm.experiments.study import SPLIT_NAMES, Study, System
from jaxsumm.experiments.tables import number

_GREY = "#8a939d"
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
_FIGURE_WIDTH, _LINE_HEIGHT = 10.0, 0.15  # Inches.
_LABEL_WIDTH = 40
_COLOURS = ("#33475b", "#1f77c4", "#e07b00", "#17966b", "#c8435c", "#8260c4", "#3aaecb", "#9a7b3c", "#d274b5")
ROUND_STEPS = (1, 2, 5, 10)
_MAX_PANELS = 12
_CELL_WIDTH, _CELL_HEIGHT, _COLUMN_WIDTH, _PAGE_WIDTH = 0.6, 0.42, 3.3, 7.0  # Inches.
_TICK_WIDTH = 12

Panel = dict[tuple[str, str], str]  # For a value of each key, the row's name.


@dataclass(frozen=True)
class Drawing:
    name: str
    title: str
    note: str
    files: dict[str, bytes]  # By suffix.
    inches: float  # Its width.


@contextmanager
def canvas(
    panels: int, height: float, sharey: bool = False, width: float = _FIGURE_WIDTH, rows: int = 1
) -> Iterator[tuple[Figure, Sequence[Axes]]]:
    with matplotlib.rc_context(matplotlib.rcParamsDefault | _STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((max(width, 2 * panels), height), layout="constrained")
        yield figure, list(figure.subplots(rows, panels, sharey=sharey, squeeze=False).flat)


def wrapped(name: str) -> str:
    """Names are wrapped rather than truncated, since a grid's names may differ only in the middle."""
    return textwrap.fill(name, _LABEL_WIDTH, break_on_hyphens=False)


def saved(figure: Figure, name: str, title: str, note: str) -> Drawing:
    files = {}
    for suffix, undated in {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.items():
        file = io.BytesIO()
        figure.savefig(file, format=suffix, metadata=undated)
        figure.set_layout_engine("none")  # Laying out is half of the work, and once is enough.
        files[suffix] = file.getvalue()
    return Drawing(name, title, note, files, figure.get_figwidth())


def colours(study: Study) -> dict[str, str]:
    names = [system.name for system in study.variants]
    many = map(to_hex, matplotlib.colormaps["turbo"](np.linspace(0.05, 0.95, len(names))))
    variants = dict(zip(names, _COLOURS if len(names) <= len(_COLOURS) else many, strict=False))
    return {system.name: variants.get(system.name, _GREY) for system in study.systems}


def differences(study: Study) -> Drawing | None:
    names = [
        each.name for each in study.variants if each.name != study.reference and study.difference(each.name, "rougeL")
    ]
    if len(study.variants) < 2 or not names:
        return None
    colour_of, measures = colours(study), main_measures(study)
    height = 0.9 + (0.12 + _LINE_HEIGHT * _max_lines(names)) * len(names)
    with canvas(len(measures), height, sharey=True) as (figure, panels):
        for axes, measure in zip(panels, measures, strict=True):
            axes.axvline(0, color=_GREY, linewidth=0.8)
            for index, name in enumerate(names):
                difference, colour = study.difference(name, measure), colour_of[name]
                if not difference:
                    continue
                mean, margin = difference.interval
                fill = colour if difference.holds else "white"
                axes.errorbar(mean, index, xerr=margin if margin < math.inf else None, fmt="o", color=colour, mfc=fill)
            axes.set(title=wrapped(heading(measure)), ylim=(len(names) - 0.4, -0.6))
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=ROUND_STEPS))
        panels[0].set_yticks(range(len(names)), map(wrapped, names))
        note = f"Differences from {study.reference}, with paired 95% intervals. Filled marks are significant."
        return saved(figure, "differences", "The differences at a glance", note + flattered_note(study, measures))


def against_length(study: Study, measure: str, source: str) -> Drawing | None:
    systems = [system for system in study.variants if system.trials]
    if not systems:
        return None
    lengths = np.concatenate([system.values("length").ravel() for system in systems])
    groups = length_groups(lengths)
    points = {each.name: by_length(each.values(measure), each.values("length"), groups) for each in systems}
    if not any(points.values()):
        return None
    with canvas(1, 2.9) as (figure, (axes,)):
        for index, (name, intervals) in enumerate(points.items()):
            shift = (index - (len(points) - 1) / 2) * min(0.06, 0.5 / len(points))
            means, margins = np.array(list(intervals.values())).reshape(-1, 2).T
            x = np.array(list(intervals)) + shift
            axes.errorbar(x, means, margins, fmt="o-", color=colours(study)[name], ms=3.5, lw=1.3, elinewidth=0.7)
        spans = zip([lengths.min(), *(last + 1 for last in groups[:-1])], groups, strict=True)
        axes.set_xticks(range(len(groups)), [f"{a:.0f}" if a == b else f"{a:.0f}–{b:.0f}" for a, b in spans])
        axes.set(xlabel="Words in the generated headline", ylabel=heading(measure), xlim=(-0.5, len(groups) - 0.5))
        add_legend(figure, study, systems)
        note = f"{source}, with 95% t intervals over examples. Groups of under five examples are left out."
        return saved(figure, f"{measure.replace('_', '-')}-by-length", f"{heading(measure)} by length", note)


def add_legend(figure: Figure, study: Study, systems: list[System]) -> None:
    if len(study.variants) > 1:
        names = [system.name for system in systems]
        labels = list(map(wrapped, names))
        columns = min(len(names), 120 // (min(max(map(len, names)), _LABEL_WIDTH) + 6))
        lines = [Line2D([], [], color=colours(study)[system.name], linewidth=2) for system in systems]
        legend = figure.legend(
            lines, labels, loc="outside lower center", ncols=columns, frameon=False, handlelength=1.4
        )
        rows = math.ceil(len(legend.texts) / columns)
        figure.set_figheight(figure.get_figheight() + (0.05 + _LINE_HEIGHT * _max_lines(names)) * rows)


def _max_lines(names: list[str]) -> int:
    return max(wrapped(name).count("\n") + 1 for name in names)


def heat_map(study: Study) -> Drawing | None:
    """The first two keys that vary are the axes. Each variant, and each value of further keys, has a panel."""
    values = {key: list(dict.fromkeys(point.values[key] for point in study.grid)) for key in _grid_keys(study)}
    keys = [key for key in values if len(values[key]) > 1]
    if len(keys) < 2:
        return None
    panels, measure = _panels(study, keys), study.deciding_measure
    means = {each.name: float(np.mean(own)) for each in study.variants if (own := each.means(measure))}
    drawn = [means[name] for panel in panels.values() for name in panel.values() if name in means]
    if not drawn or len(panels) > _MAX_PANELS:
        return None
    centre = means.get(str(study.reference), float(np.mean(drawn)))
    scale = CenteredNorm(centre, 1.25 * max(abs(mean - centre) for mean in drawn) or 1)
    axes_values = {key: values[key] for key in keys[:2]}
    rows, columns = map(len, axes_values.values())
    width = max(_CELL_WIDTH * columns + 1, _COLUMN_WIDTH)
    across = min(len(panels), max(int(_PAGE_WIDTH // width), 1))
    down = math.ceil(len(panels) / across)
    height = down * (_CELL_HEIGHT * rows + 0.6 + 0.3 * any(panels))
    with canvas(across, height, width=across * width, rows=down) as (figure, all_axes):
        for axes, (title, panel) in zip(all_axes, panels.items(), strict=False):
            _draw_panel(axes, study, panel, axes_values, means, scale)
            axes.set_title(wrapped(title))
        for axes in all_axes[len(panels) :]:
            axes.remove()
        note = f"Mean {heading(measure)} on {SPLIT_NAMES[study.split]}."
        if study.reference in means:
            note += (
                f" Below each mean is its difference from {study.reference}, "
                f"which scores {number(centre, digits_of(study, measure))}. "
                "Blue is higher, red is lower, and * marks a significant difference."
            )
        if _best_variant(study) in {name for panel in panels.values() for name in panel.values()}:
            note += " The framed cell has the best mean on validation."
        note += flattered_note(study, [measure])
        return saved(figure, "heat-map", f"{heading(measure)} by {keys[0]} and {keys[1]}", note)


def _grid_keys(study: Study) -> list[str]:
    return list(study.grid[0].values) if study.grid else []


def _panels(study: Study, keys: list[str]) -> dict[str, Panel]:
    panels: dict[str, Panel] = {}
    for variant, values, row in study.grid:
        title = " ".join([variant, *(f"{key}={values[key]}" for key in keys[2:])]).strip()
        panels.setdefault(title, {})[values[keys[0]], values[keys[1]]] = row
    return {title: panel for title, panel in panels.items() if len(set(panel.values())) > 1}  # A control has one row.


def _best_variant(study: Study) -> str | None:
    scores: dict[str, list[float]] = {}
    for run in study.runs_by_validation:
        scores.setdefault(run.variant, []).append(run.score)
    return max(scores, key=lambda name: float(np.mean(scores[name])), default=None)


def _draw_panel(
    axes: Axes, study: Study, panel: Panel, values: dict[str, list[str]], means: dict[str, float], scale: CenteredNorm
) -> None:
    (y_key, ys), (x_key, xs) = values.items()
    measure, best = study.deciding_measure, _best_variant(study)
    digits, scores = digits_of(study, measure), np.array([[means.get(panel[y, x], np.nan) for x in xs] for y in ys])
    edges = np.arange(len(xs) + 1) - 0.5, np.arange(len(ys) + 1) - 0.5
    axes.pcolormesh(*edges, scores, cmap="RdBu", norm=scale, edgecolors="white", linewidth=1.5)
    for (row, column), score in np.ndenumerate(scores):
        name, is_dark = panel[ys[row], xs[column]], abs(scale(score) - 0.5) > 0.3
        lines = [number(score, digits) if name in means else "–"]
        if name == study.reference:
            lines.append("reference")
        elif difference := study.difference(name, measure):
            lines.append(number(difference.interval.mean, digits, signed=True) + "*" * difference.holds)
        colour = "white" if is_dark else "black"
        axes.text(column, row, "\n".join(lines), ha="center", va="center", color=colour, fontsize=8)
        if name == best:
            axes.add_patch(Rectangle((column - 0.47, row - 0.46), 0.94, 0.92, fill=False, linewidth=1.5, ec="black"))
    axes.set_xticks(range(len(xs)), [textwrap.fill(x, _TICK_WIDTH) for x in xs], fontsize=8)
    axes.set_yticks(range(len(ys)), [textwrap.fill(y, _TICK_WIDTH) for y in ys], fontsize=8)
    axes.set(xlabel=x_key, ylabel=y_key, ylim=(len(ys) - 0.5, -0.5))
    axes.tick_params(length=0)
    axes.grid(False)
    axes.spines[:].set_visible(False)
