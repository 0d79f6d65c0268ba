"""Training curves, drawn from the logs. `docs/watching.md` explains how to read the curves of RL."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from jaxsumm.config import Config
from jaxsumm.experiments.report.figures import ROUND_STEPS, Drawing, add_legend, canvas, colours, saved, wrapped
from jaxsumm.experiments.report.score_tables import heading
from jaxsumm.experiments.study import Study
from jaxsumm.scores import ROUGE_NAMES, metric_name

_MAX_POINTS = 120
_BUILT_IN_PARTS = {
    "rouge_1": "ROUGE-1",
    "rouge_2": "ROUGE-2",
    "rouge_l": "ROUGE-L",
    "rouge_rp": "ROUGE-RP",
    "repetition": "Repetition",
    "discriminator": "Discriminator's probability",
}

Rows = list[dict[str, Any]]


def learning_curves(study: Study) -> Drawing | None:
    logged, panels = _logged_keys(study), {"ml_loss": "Likelihood loss"}
    if "valid_loss" in logged:
        panels["valid_loss"] = "Validation loss"
    panels |= {"valid_rouge2": "Validation ROUGE-2", "valid_rougeL": "Validation ROUGE-L"}
    for name in (metric_name(system.config.validation.metric) for system in study.systems if system.config):
        if name not in (*ROUGE_NAMES, "reward") and f"valid_{name}" in logged:
            panels[f"valid_{name}"] = f"Validation {heading(name)}"
    note = (
        "As in Le's Figure 3, but on validation. The likelihood loss leaves out other terms, such as coverage. "
        "RL steps are numbered from the last step of likelihood training."
    )
    return _curves(study, generator_rows, panels, "Generator step", "learning-curves", "Learning curves", note)


def policy_gradient(study: Study) -> Drawing | None:
    panels = {"alpha": "Alpha", "reward": "Reward of samples", "loss": "Mixed loss", "length": "Length of samples"}
    note = "As in Le's Figure 2. Alpha weights the policy gradient against likelihood. Rewards may differ by variant."
    return _rl_curves(study, panels, "policy-gradient", "Reward and loss during RL", note)


def rl_reward(study: Study) -> Drawing | None:
    panels = {
        "reward": "Reward of samples",
        "greedy_reward": "Reward of the greedy output",
        "reward_spread": "Spread among samples",
        "zero_advantages": "Share of zero advantages",
    }
    note = "If all samples for an example get the same reward, their spread is 0 and they give no learning signal."
    return _rl_curves(study, panels, "rl-reward", "Rewards during RL", note)


def rl_policy(study: Study) -> Drawing | None:
    panels = {
        "entropy": "Entropy",
        "kl": "KL from the initial policy",
        "length": "Length of samples",
        "gradient_norm": "Gradient norm",
    }
    note = "Entropy and KL are in nats per token, and length is in words. The gradient norm is taken before clipping."
    return _rl_curves(study, panels, "rl-policy", "The policy during RL", note)


def reward_parts(study: Study) -> Drawing | None:
    duplicates = {f"reward/{key.replace('_', '-')}" for key in _BUILT_IN_PARTS if key.startswith("rouge")}
    parts = sorted(key for key in _logged_keys(study) - duplicates if key.startswith("reward/"))
    panels = _BUILT_IN_PARTS | {key: key.removeprefix("reward/") for key in parts}
    note = "Unweighted means over samples. If one component rises while another falls, suspect reward hacking."
    return _rl_curves(study, panels, "reward-parts", "Reward components", note)


def _rl_curves(study: Study, panels: dict[str, str], name: str, title: str, note: str) -> Drawing | None:
    """Draw only the panels whose key some log has."""
    logged = _logged_keys(study, "rl")
    panels = {key: label for key, label in panels.items() if key in logged}
    return _curves(study, lambda log, _: _of_phase(log, "rl"), panels, "RL step", name, title, note) if panels else None


def _logged_keys(study: Study, *phases: str) -> set[str]:
    rows = (row for system in study.systems for log in system.logs.values() for row in log)
    return {key for row in rows if not phases or row["phase"] in phases for key in row}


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
            axes.set(title=wrapped(label), xlabel=unit, **({"ylim": (0, 1.05)} if key == "alpha" else {}))
            axes.xaxis.set_major_locator(MaxNLocator(4, steps=ROUND_STEPS, integer=True))
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        add_legend(figure, study, [system for system in study.variants if logs[system.name]])
        if any(len(seeds) > 1 for seeds in logs.values()):
            note += " Faint lines are single seeds. A bold line is the mean of the seeds that were still training."
        return saved(figure, name, title, note)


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
    if len(points) > _MAX_POINTS:
        points = np.array([part.mean(0) for part in np.array_split(points, _MAX_POINTS)])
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
