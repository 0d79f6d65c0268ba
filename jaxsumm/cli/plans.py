"""Print the result of `train --dry-run` and `ablate --dry-run`."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import typer

from jaxsumm.config.comparing import as_overrides
from jaxsumm.terminal import duration, printable

Plan = Mapping[str, Any]


def check_options(dry_run: bool, as_json: bool, value: object, option: str) -> None:
    if not value and not dry_run:
        raise typer.BadParameter("it is required, except with --dry-run", param_hint=f"'{option}'")
    if as_json and not dry_run:
        raise typer.BadParameter("it can be used only with --dry-run", param_hint="'--json'")


def show(plan: Plan, as_text: Callable[[Plan], str], as_json: bool) -> None:
    from jaxsumm.training import cluster

    if cluster.is_leader():
        print(json.dumps(plan) if as_json else as_text(plan))


def run_plan(plan: Plan) -> str:
    rows = {
        "Pairs": ", ".join(f"{size:,} {split}" for split, size in plan["pairs"].items()),
        "Source length": "{mean:.1f} tokens on average, {longest:,} at most".format(**plan["source_tokens"]),
        "Target length": "{mean:.1f} tokens on average, {longest:,} at most".format(**plan["target_tokens"]),
        "Vocabulary": f"{plan['vocabulary']:,}",
        "Settings chosen": as_overrides(plan["chosen"]),
        "Parameters": f"{plan['parameters']:,}",
        "Devices": plan["devices"],
    }
    for phase in plan["phases"]:
        rows[f"Phase {phase['name']}"] = _phase(phase, plan["batch_size"]) if phase["steps_left"] else "finished"
    return _aligned(rows | _totals(plan))


def study_plan(plan: Plan) -> str:
    rows = {"Devices": plan["devices"]}
    for work in plan["work"]:
        text = "1 seed" if work["seeds"] == 1 else f"{work['seeds']} seeds"
        if work["phase"]:
            if work["side_by_side"] > 1:
                text += f" ({work['side_by_side']} at a time)"
            text += f", {work['steps']:,} steps, {work['peak_gb']:,.2f} GB"
        rows[f"{work['variant']}: {work['phase'] or 'scoring'}"] = f"{text}: {duration(work['seconds'])}"
    return f"{list_runs(plan['runs'])}\n\n{_aligned(rows | _totals(plan))}"


def list_runs(runs: Mapping[str, str]) -> str:
    return printable("\n".join(f"{run}: {steps}" for run, steps in runs.items()))


def _phase(phase: Plan, batch_size: int) -> str:
    steps, left = phase["steps"], phase["steps_left"]
    remaining = f", of which {left:,} steps are left" if left < steps else ""
    shapes = ", ".join("{source} x {target} ({share:.0%})".format(**shape) for shape in phase["shapes"])
    return (
        f"{steps:,} steps of {batch_size:,} pairs ({steps / phase['steps_per_epoch']:,.1f} epochs){remaining}\n"
        f"batch shapes, in source x target tokens: {shapes}\n"
        f"{duration(phase['step_seconds'])} per step, and {duration(phase['validation_seconds'])} "
        f"per validation ({phase['validations']:,} to run)\n"
        f"{duration(phase['seconds'])} in total, with {phase['peak_gb']:,.2f} GB of memory"
    )


def _totals(plan: Plan) -> dict[str, str]:
    if not plan["seconds"]:
        return {"Time": "none: there is nothing left to do"}
    available = f" of {plan['device_gb']:,.1f}" if plan["device_gb"] else ""
    return {
        "Peak memory": f"{plan['peak_gb']:,.2f}{available} GB per device" if plan["peak_gb"] else "",
        "Disk": f"up to {plan['disk_gb']:,.2f} GB for checkpoints" if "disk_gb" in plan else "",
        "Time": f"about {duration(plan['seconds'])}, plus compiling; early stopping may shorten it",
    }


def _aligned(rows: Mapping[str, str]) -> str:
    width = max(map(len, rows)) + 2
    lines = (name.ljust(width) + text.replace("\n", "\n" + " " * width) for name, text in rows.items() if text)
    return printable("\n".join(lines))
