"""The papers' figures."""

import math
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from jaxsumm.config import Config
from jaxsumm.experiments.analyses import by_length, length_groups
from jaxsumm.experiments.report.drawing import GREY, LABEL_WIDTH, LINE, Drawing, canvas, saved, wrapped
from jaxsumm.experiments.report.score_tables import heading, main_measures
from jaxsumm.experiments.study import Study, System
from jaxsumm.scores import ROUGE_NAMES, metric_name

_COLOURS = ("#33475b", "#1f77c4", "#e07b00", "#17966b", "#c8435c", "#8260c4", "#3aaecb", "#9a7b3c", "#d274b5")
_MOST_POINTS = 120
_ROUND_STEPS = (1, 2, 5, 10)

Rows = list[dict[str, Any]]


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
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=_ROUND_STEPS))
        panels[0].set_yticks(range(len(names)), map(wrapped, names))
        note = f"From {study.reference}, with paired 95% intervals. A filled mark is a difference that holds."
        return saved(figure, "differences", "The differences at a glance", note)


def learning_curves(study: Study) -> Drawing | None:
    panels = {"ml_loss": "Likelihood loss", "valid_rouge2": "Validation ROUGE-2", "valid_rougeL": "Validation ROUGE-L"}
    logged = {key for system in study.systems for log in system.logs.values() for row in log for key in row}
    for name in (metric_name(system.config.validation.metric) for system in study.systems if system.config):
        if name not in (*ROUGE_NAMES, "reward") and f"valid_{name}" in logged:
            panels[f"valid_{name}"] = f"Validation {heading(name)}"
    note = (
        "Le's Figure 3, on validation. The loss is the training loss without other terms, such as coverage. "
        "The steps of RL count on from the last step of likelihood training."
    )
    return _curves(study, generator_rows, panels, "Generator step", "learning-curves", "Learning curves", note)


def policy_gradient(study: Study) -> Drawing | None:
    panels = {"alpha": "Alpha", "reward": "Reward of samples", "loss": "Mixed loss", "length": "Length of samples"}
    note = "Le's Figure 2. Alpha weighs the policy gradient against likelihood. Each variant has its own reward."
    title = "Reward and loss during RL"
    return _curves(study, lambda log, _: _of_phase(log, "rl"), panels, "RL step", "policy-gradient", title, note)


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
        _legend(figure, study, systems)
        note = f"{source}, with 95% t intervals over examples. A group of fewer than five is left out."
        return saved(figure, f"{measure.replace('_', '-')}-by-length", f"{heading(measure)} by length", note)


def _curves(
    study: Study,
    select: Callable[[Rows, Config], Rows],
    panels: dict[str, str],
    unit: str,
    name: str,
    title: str,
    note: str,
) -> Drawing | None:
    logs = {
        system.name: [rows for log in system.logs.values() if (rows := select(log, system.config))]
        for system in study.systems
        if system.config
    }
    if not any(logs.values()):
        return None
    with canvas(len(panels), 2.7) as (figure, all_axes):
        for axes, (key, label) in zip(all_axes, panels.items(), strict=True):
            for system, seeds in reversed(logs.items()):  # The first, often the reference, lies on top.
                _plot_seeds(axes, [_series(rows, key) for rows in seeds], colours(study)[system])
            axes.set(title=label, xlabel=unit, **({"ylim": (0, 1.05)} if key == "alpha" else {}))
            axes.xaxis.set_major_locator(MaxNLocator(4, steps=_ROUND_STEPS, integer=True))
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        _legend(figure, study, [system for system in study.variants if logs[system.name]])
        several = any(len(seeds) > 1 for seeds in logs.values())
        return saved(
            figure,
            name,
            title,
            note + " Faint lines are seeds, and strong ones the mean of those still training." * several,
        )


def _plot_seeds(axes: Axes, seeds: list[np.ndarray], colour: str) -> None:
    seeds = [series for series in seeds if series.size]
    if not seeds:
        return
    if len(seeds) > 1:
        for steps, values in seeds:
            axes.plot(steps, values, color=colour, alpha=0.22, linewidth=0.7)
    steps = max(seeds, key=lambda series: series[0, -1])[0]
    mean = np.nanmean([np.interp(steps, x, y, right=np.nan) for x, y in seeds], axis=0)
    axes.plot(steps, mean, color=colour, linewidth=1.4, marker="o" if len(steps) < 15 else None, markersize=2.5)


def _series(rows: Rows, key: str) -> np.ndarray:
    """Steps and values; a long log is averaged down to what a panel can show."""
    points = np.array([(row["step"], row[key]) for row in rows if key in row], np.float64).reshape(-1, 2)
    if len(points) > _MOST_POINTS:
        points = np.array([part.mean(0) for part in np.array_split(points, _MOST_POINTS)])
    return points.T


def _of_phase(log: Rows, phase: str) -> Rows:
    return [row for row in log if row["phase"] == phase]


def generator_rows(log: Rows, config: Config) -> Rows:
    """Both phases on one axis, with their validation scores and their likelihood as `ml_loss`."""
    likelihood = _of_phase(log, "ml")
    starts = {"ml": 0, "rl": likelihood[-1]["step"] if likelihood else 0}
    return [
        {key: value for key, value in row.items() if key.startswith("valid_")}
        | _likelihood(row, config)
        | {"step": starts[row["phase"]] + row["step"]}
        for row in log
        if row["phase"] in starts
    ]


def _likelihood(row: dict[str, Any], config: Config) -> dict[str, float]:
    """Version 0.1 logged only a total and its other terms; in RL, it left coverage inside `ml_loss`."""
    if "ml_loss" in row:
        return {} if config.model.coverage and "coverage_loss" not in row else {"ml_loss": row["ml_loss"]}
    if row["phase"] != "ml" or "loss" not in row:
        return {}
    terms = ("coverage", "keyword", "denoising")
    others = sum(getattr(config.loss, f"{term}_weight") * row.get(f"{term}_loss", 0) for term in terms)
    return {"ml_loss": row["loss"] - others}


def _legend(figure: Figure, study: Study, systems: list[System]) -> None:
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
