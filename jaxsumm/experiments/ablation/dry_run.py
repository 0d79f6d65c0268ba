"""`ablate --dry-run`: list the work that is left of a study, and estimate its time and memory."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxsumm import platforms
from jaxsumm.config import Config
from jaxsumm.config.comparing import by_key
from jaxsumm.config.loading import Overrides, skipped_on_a_small_corpus
from jaxsumm.data.in_memory import Data
from jaxsumm.data.store import Store
from jaxsumm.experiments.ablation.folder import Folder, Stage, is_finished, stages_of
from jaxsumm.experiments.ablation.results import metric_columns
from jaxsumm.experiments.ablation.runner import (
    check_and_prepare,
    check_options,
    check_suite,
    common_texts,
    require_same_data,
)
from jaxsumm.experiments.ablation.suite import Job, Suite, blamed_on, load_suite
from jaxsumm.experiments.ablation.worker import even_size
from jaxsumm.experiments.study import SPLIT_NAMES
from jaxsumm.run.checkpoints import Checkpoints
from jaxsumm.run.folder import Run
from jaxsumm.scores import MetricSpec
from jaxsumm.storage.filesystem import Location
from jaxsumm.storage.lock import draft_of
from jaxsumm.terminal import say
from jaxsumm.timing.estimates import Cost, Estimator, Workload
from jaxsumm.training import cluster, devices, memory
from jaxsumm.training.interrupts import StopRequest

_LENGTH_KEYS = ("steps", "epochs", "epochs_for_pairs", "patience", "validate_every_examples", "decay")
_UNUSED_SECTIONS = {
    "ml": ("discriminator", "rl"),
    "discriminator": ("ml", "rl"),
    "rl": ("ml",),
    None: ("ml", "discriminator", "rl", "loss"),  # Scoring.
}


def plan(
    suite: str | Path,
    out: Location,
    overrides: Overrides = (),
    *,
    split: str = "test",
    share: tuple[int, int] = (1, 1),
    metrics: Sequence[MetricSpec] = (),
) -> dict[Job, str]:
    """What `ablate` would do for each run. It checks the suite, reads no corpus and writes nothing."""
    check_options(split, share)
    folder = Folder(out)
    loaded = check_suite(load_suite(suite, overrides), folder)
    metric_columns(loaded, metrics)
    return _steps(loaded, folder, split)


def timed_plan(
    suite: str | Path,
    data: Data,
    out: Location,
    overrides: Overrides = (),
    *,
    split: str = "test",
    share: tuple[int, int] = (1, 1),
    metrics: Sequence[MetricSpec] = (),
    side_by_side: bool | None = None,
) -> dict[str, Any]:
    """`plan` for a corpus, with the time and memory of all that is left. It writes nothing in `out`."""
    with cluster.membership():
        with StopRequest() as stop:
            loaded, folder, _, stores, _ = check_and_prepare(suite, data, out, overrides, split, share, metrics, stop)
            with stop.at_once():
                require_same_data(folder, loaded, stores)
                common_texts(folder, stores, split)
        runs = {str(job): steps for job, steps in _steps(loaded, folder, split).items()}
        if side_by_side is None:
            side_by_side = platforms.tuning().batches
        return {"runs": runs} | _estimate(loaded.jobs, stores, folder, split, side_by_side)


def _steps(loaded: Suite, folder: Folder, split: str) -> dict[Job, str]:
    steps, planned = {}, set[str]()
    for job in loaded.jobs:
        if folder.is_scored(job, split):
            steps[job] = "finished"
            continue
        actions, unsure = [], skipped_on_a_small_corpus(job.config)
        for stage in () if is_finished(folder.run(job)) else stages_of(job.config, job.word_vectors):
            is_there = stage.name in planned or is_finished(folder.stage(stage))
            action = f"{'reuse' if is_there else 'resume' if folder.begun(stage) else 'train'} {stage.phase}"
            if stage.phase in unsure:
                action += f" if there are {job.config.rl.min_pairs:,} pairs or more"
            actions.append(action)
            planned.add(stage.name)
        steps[job] = ", ".join([*actions, f"score on {SPLIT_NAMES[split]}"])
    return steps


def _estimate(
    jobs: list[Job], stores: Mapping[str, Store], folder: Folder, split: str, side_by_side: bool
) -> dict[str, Any]:
    """Estimate the work for a single share. A shared stage counts once, and similar programs are timed once.

    Each entry of `work` is one phase, or the scoring, of one variant's seeds.
    """
    stages: dict[Config, dict[str, Stage]] = defaultdict(dict)
    first_to_need: dict[Config, str] = {}
    unscored: dict[str, list[Job]] = defaultdict(list)
    counted = set()
    for job in jobs:
        if folder.is_scored(job, split):
            continue
        unscored[job.variant].append(job)
        for stage in () if is_finished(folder.run(job)) else stages_of(job.config, job.word_vectors):
            if stage.name not in counted and not is_finished(folder.stage(stage)):
                counted.add(stage.name)
                stages[replace(stage.config, seed=0)][stage.name] = stage
                first_to_need.setdefault(replace(stage.config, seed=0), job.variant)

    timer, work = _Timer(side_by_side), list[dict[str, Any]]()
    for config, own in stages.items():
        variant, phase = first_to_need[config], config.phases[-1]
        done = sorted(_steps_done(folder, stage) for stage in own.values())
        left = [Workload.of(config, phase, stores[variant].sizes["train"], steps) for steps in done]
        with blamed_on(f"variant {variant}"):
            together, cost = timer.training(variant, config, stores[variant], len(left))
        work.append(
            {"variant": variant, "phase": phase, "seeds": len(left), "side_by_side": together, "steps": left[0].steps}
            | {"peak_gb": cost.peak_bytes / 1e9, "seconds": sum(each.seconds(cost) for each in left[::together])}
        )
    for variant, own_jobs in unscored.items():
        with blamed_on(f"variant {variant}"):
            seconds = len(own_jobs) * timer.scoring(variant, own_jobs[0].config, stores[variant], split)
        work.append({"variant": variant, "phase": None, "seeds": len(own_jobs), "seconds": seconds})
    room = memory.device_bytes()
    return {
        "devices": devices.describe(),
        "device_gb": room / 1e9 if math.isfinite(room) else None,
        "work": work,
        "peak_gb": max((each.get("peak_gb", 0.0) for each in work), default=0.0),
        "seconds": sum(each["seconds"] for each in work),
    }


class _Timer:
    def __init__(self, side_by_side: bool) -> None:
        self._side_by_side = side_by_side
        self._training: dict[tuple[str, int], tuple[int, Cost]] = {}
        self._scoring: dict[str, float] = {}

    def training(self, variant: str, config: Config, store: Store, seeds: int) -> tuple[int, Cost]:
        """How many seeds train at once, and what that costs."""
        phase, wanted = config.phases[-1], seeds if self._side_by_side else 1
        if (key := (_program(config, phase), wanted)) not in self._training:
            say(f"Timing a few steps of {phase} for {variant}")
            estimator = Estimator(config, store)
            together = even_size(wanted, estimator.seeds_that_fit(phase, wanted)) if wanted > 1 else 1
            self._training[key] = together, estimator.cost(phase, together)
        return self._training[key]

    def scoring(self, variant: str, config: Config, store: Store, split: str) -> float:
        if (key := _program(config, None)) not in self._scoring:
            say(f"Timing the scoring of {variant}")
            self._scoring[key] = Estimator(config, store).scoring_seconds(store.sizes[split])
        return self._scoring[key]


def _steps_done(folder: Folder, stage: Stage) -> int:
    now = Checkpoints(Run(draft_of(folder.stage(stage)))).progress().phases.get(stage.phase)
    return now.step if now else 0


def _program(config: Config, phase: str | None) -> str:
    """A key of the settings that affect a step's cost. A rate or a weight matters only if it is exactly 0 or 1."""
    unused = ("seed", "log", "checkpoint", *_UNUSED_SECTIONS[phase])
    settings = {
        key: "any" if isinstance(value, float) and value not in (0, 1) else value
        for key, value in by_key(config).items()
        if key.partition(".")[0] not in unused and key.partition(".")[2] not in _LENGTH_KEYS
    }
    return json.dumps([phase, settings])
