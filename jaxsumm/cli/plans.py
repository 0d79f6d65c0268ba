"""A dry run's plan, as people read it."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import typer

from jaxsumm.config.comparing import as_overrides
from jaxsumm.terminal import printable

_SIDES = ("source", "target")
_NOT_COUNTED = "without compiling; early stopping can only shorten it"


def check_options(dry_run: bool, as_json: bool, value: object, option: str) -> None:
    if not value and not dry_run:
        raise typer.BadParameter("it is missing, and only --dry-run does without it", param_hint=f"'{option}'")
    if as_json and not dry_run:
        raise typer.BadParameter("it prints the plan, so it goes with --dry-run", param_hint="'--json'")


def show(plan: Mapping[str, Any], as_text: Callable[[Mapping[str, Any]], str], as_json: bool) -> None:
    from jaxsumm.training import cluster

    if cluster.is_leader():
        print(json.dumps(plan) if as_json else as_text(plan))


def run_plan(plan: Mapping[str, Any]) -> str:
    lengths = ("{mean:.1f} a {0} (at most {longest:,})".format(side, **plan[f"{side}_tokens"]) for side in _SIDES)
    rows = {
        "Pairs": ", ".join(f"{size:,} {split}" for split, size in plan["pairs"].items()),
        "Tokens": f"{', '.join(lengths)}; a vocabulary of {plan['vocabulary']:,}",
        "Chosen": as_overrides(plan["chosen"]),
        "Parameters": f"{plan['parameters']:,}",
        "Devices": plan["devices"],
    }
    for phase in plan["phases"]:
        rows[phase["name"]] = "\n".join(_phase(phase, plan["batch_size"])) if phase["steps_left"] else "finished"
    return _aligned(rows | _totals(plan))


def study_plan(plan: Mapping[str, Any]) -> str:
    rows = {"Devices": plan["devices"]}
    for work in plan["work"]:
        seeds = f"{work['seeds']} seed{'s' * (work['seeds'] > 1)}"
        if work["phase"]:
            seeds += f", {work['side_by_side']} side by side" * (work["side_by_side"] > 1)
            seeds += f", {work['steps']:,} steps, {work['peak_gb']:,.2f} GB"
        rows[f"{work['variant']}: {work['phase'] or 'score'}"] = f"{seeds}: {_duration(work['seconds'])}"
    return f"{runs_of(plan)}\n\n{_aligned(rows | _totals(plan))}"


def runs_of(plan: Mapping[str, Any]) -> str:
    return printable("\n".join(f"{run}: {steps}" for run, steps in plan["runs"].items()))


def _duration(seconds: float) -> str:
    for unit, size in {"days": 86_400, "h": 3600, "min": 60}.items():
        if seconds >= 1.5 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{1000 * seconds:.1f} ms"


def _phase(phase: Mapping[str, Any], batch_size: int) -> list[str]:
    steps, left = phase["steps"], phase["steps_left"]
    shapes = ("{source} x {target} ({share:.0%})".format(**shape) for shape in phase["shapes"])
    return [
        f"{steps:,} steps of {batch_size:,} pairs, {steps / phase['steps_per_epoch']:,.1f} epochs"
        + f"; {left:,} left" * (left < steps),
        f"source x target: {', '.join(shapes)}; {phase['peak_gb']:,.2f} GB",
        f"{_duration(phase['step_seconds'])} a step, and {phase['validations']:,} x "
        f"{_duration(phase['validation_seconds'])} to validate: {_duration(phase['seconds'])}",
    ]


def _totals(plan: Mapping[str, Any]) -> dict[str, str]:
    if not plan["seconds"]:
        return {"Time": "none: there is nothing left to do"}
    room = f" of {plan['device_gb']:,.1f}" if plan["device_gb"] else ""
    return {
        "Peak memory": f"{plan['peak_gb']:,.2f}{room} GB a device" if plan["peak_gb"] else "",
        "Time": f"about {_duration(plan['seconds'])}, {_NOT_COUNTED}",
    }


def _aligned(rows: Mapping[str, str]) -> str:
    width = max(map(len, rows)) + 2
    lines = (name.ljust(width) + text.replace("\n", "\n" + " " * width) for name, text in rows.items() if text)
    return printable("\n".join(lines))
