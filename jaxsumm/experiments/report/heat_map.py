"""A suite's grid as a heat map of two of its keys."""

import math
import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.patches import Rectangle

from jaxsumm.experiments.report.drawing import Drawing, canvas, saved, wrapped
from jaxsumm.experiments.report.score_tables import digits_of, heading
from jaxsumm.experiments.study import SPLIT_NAMES, Study
from jaxsumm.experiments.tables import number

_MOST_PANELS = 12
_CELL_WIDTH, _CELL_HEIGHT, _COLUMN, _PAGE = 0.6, 0.42, 3.3, 7.0  # Inches.
_TICK_WIDTH = 12

Panel = dict[tuple[str, str], str]  # For a value of each key, the row's name.


def heat_map(study: Study) -> Drawing | None:
    """The first two keys that vary are the axes. Each variant, and each value of further keys, has a panel."""
    values = {key: list(dict.fromkeys(point.values[key] for point in study.grid)) for key in _keys(study)}
    keys = [key for key in values if len(values[key]) > 1]
    if len(keys) < 2:
        return None
    panels, measure = _panels(study, keys), study.deciding_measure
    means = {each.name: float(each.values(measure).mean()) for each in study.variants if each.has(measure)}
    drawn = [means[name] for panel in panels.values() for name in panel.values() if name in means]
    if not drawn or len(panels) > _MOST_PANELS:
        return None
    centre = means.get(str(study.reference), float(np.mean(drawn)))
    scale = CenteredNorm(centre, 1.25 * max(abs(mean - centre) for mean in drawn) or 1)
    axes_values = {key: values[key] for key in keys[:2]}
    rows, columns = map(len, axes_values.values())
    width = max(_CELL_WIDTH * columns + 1, _COLUMN)
    across = min(len(panels), max(int(_PAGE // width), 1))
    down = math.ceil(len(panels) / across)
    height = down * (_CELL_HEIGHT * rows + 0.6 + 0.3 * any(panels))
    with canvas(across, height, width=across * width, rows=down) as (figure, all_axes):
        for axes, (title, panel) in zip(all_axes, panels.items(), strict=False):
            _draw(axes, study, panel, axes_values, means, scale)
            axes.set_title(wrapped(title))
        for axes in all_axes[len(panels) :]:
            axes.remove()
        note = f"Mean {heading(measure)} on {SPLIT_NAMES[study.split]}."
        if study.reference in means:
            note += (
                f" Below it is the difference from {study.reference} ({number(centre, digits_of(study, measure))}): "
                "blue is higher, red is lower, and * holds."
            )
        if _best_variant(study) in {name for panel in panels.values() for name in panel.values()}:
            note += " The frame is the best mean on validation."
        return saved(figure, "heat-map", f"{heading(measure)} by {keys[0]} and {keys[1]}", note)


def _keys(study: Study) -> list[str]:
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


def _draw(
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
