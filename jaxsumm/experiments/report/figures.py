"""The papers' figures of scores, and the colours and legend that all figures of a study share."""

import math

import matplotlib
import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from jaxsumm.experiments.analyses import by_length, length_groups
from jaxsumm.experiments.report.drawing import GREY, LABEL_WIDTH, LINE, Drawing, canvas, saved, wrapped
from jaxsumm.experiments.report.score_tables import heading, main_measures
from jaxsumm.experiments.study import Study, System

_COLOURS = ("#33475b", "#1f77c4", "#e07b00", "#17966b", "#c8435c", "#8260c4", "#3aaecb", "#9a7b3c", "#d274b5")
ROUND_STEPS = (1, 2, 5, 10)


def colours(study: Study) -> dict[str, str]:
    names = [system.name for system in study.variants]
    many = map(to_hex, matplotlib.colormaps["turbo"](np.linspace(0.05, 0.95, len(names))))
    variants = dict(zip(names, _COLOURS if len(names) <= len(_COLOURS) else many, strict=False))
    return {system.name: variants.get(system.name, GREY) for system in study.systems}


def differences(study: Study) -> Drawing | None:
    names = [
        each.name for each in study.variants if each.name != study.reference and study.difference(each.name, "rougeL")
    ]
    if len(study.variants) < 2 or not names:
        return None
    colour_of, measures = colours(study), main_measures(study)
    with canvas(len(measures), 0.9 + (0.12 + LINE * _most_lines(names)) * len(names), sharey=True) as (
        figure,
        panels,
    ):
        for axes, measure in zip(panels, measures, strict=True):
            axes.axvline(0, color=GREY, linewidth=0.8)
            for place, name in enumerate(names):
                difference, colour = study.difference(name, measure), colour_of[name]
                if not difference:
                    continue
                mean, margin = difference.interval
                fill = colour if difference.holds else "white"
                axes.errorbar(mean, place, xerr=margin if margin < math.inf else None, fmt="o", color=colour, mfc=fill)
            axes.set(title=wrapped(heading(measure)), ylim=(len(names) - 0.4, -0.6))
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=ROUND_STEPS))
        panels[0].set_yticks(range(len(names)), map(wrapped, names))
        note = f"From {study.reference}, with paired 95% intervals. A filled mark is a difference that holds."
        return saved(figure, "differences", "The differences at a glance", note)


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
        for place, (name, intervals) in enumerate(points.items()):
            shift = (place - (len(points) - 1) / 2) * min(0.06, 0.5 / len(points))
            means, margins = np.array(list(intervals.values())).reshape(-1, 2).T
            x = np.array(list(intervals)) + shift
            axes.errorbar(x, means, margins, fmt="o-", color=colours(study)[name], ms=3.5, lw=1.3, elinewidth=0.7)
        spans = zip([lengths.min(), *(last + 1 for last in groups[:-1])], groups, strict=True)
        axes.set_xticks(range(len(groups)), [f"{a:.0f}" if a == b else f"{a:.0f}–{b:.0f}" for a, b in spans])
        axes.set(xlabel="Words in the generated headline", ylabel=heading(measure), xlim=(-0.5, len(groups) - 0.5))
        add_legend(figure, study, systems)
        note = f"{source}, with 95% t intervals over examples. A group of fewer than five is left out."
        return saved(figure, f"{measure.replace('_', '-')}-by-length", f"{heading(measure)} by length", note)


def add_legend(figure: Figure, study: Study, systems: list[System]) -> None:
    if len(study.variants) > 1:
        names = [system.name for system in systems]
        labels = list(map(wrapped, names))
        columns = min(len(names), 120 // (min(max(map(len, names)), LABEL_WIDTH) + 6))
        lines = [Line2D([], [], color=colours(study)[system.name], linewidth=2) for system in systems]
        legend = figure.legend(
            lines, labels, loc="outside lower center", ncols=columns, frameon=False, handlelength=1.4
        )
        rows = math.ceil(len(legend.texts) / columns)
        figure.set_figheight(figure.get_figheight() + (0.05 + LINE * _most_lines(names)) * rows)


def _most_lines(names: list[str]) -> int:
    return max(wrapped(name).count("\n") + 1 for name in names)
