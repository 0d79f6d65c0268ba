"""The time and memory of what is left of a study. A shared phase counts once, and like programs are timed once."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jaxsumm.config import Config
from jaxsumm.config.comparing import by_key
from jaxsumm.data.store import Store
from jaxsumm.experiments.ablation.folder import Folder
from jaxsumm.experiments.ablation.schedule import even_size
from jaxsumm.experiments.ablation.stages import Stage, is_finished, stages_of
from jaxsumm.experiments.ablation.suite import Job, blamed_on
from jaxsumm.run.checkpoints import Checkpoints
from jaxsumm.run.folder import Run
from jaxsumm.storage.lock import draft_of
from jaxsumm.terminal import say
from jaxsumm.timing.estimates import Cost, Estimator, Workload
from jaxsumm.training import devices, memory

_LENGTH_KEYS = ("steps", "epochs", "epochs_for_pairs", "patience", "validate_every_examples", "decay")
_WITHOUT_A_SAY = {
    "ml": ("discriminator", "rl"),
    "discriminator": ("ml", "rl"),
    "rl": ("ml",),
    None: ("ml", "discriminator", "rl", "loss"),  # Scoring.
}


def estimate(
    jobs: list[Job], stores: Mapping[str, Store], folder: Folder, split: str, side_by_side: bool
) -> dict[str, Any]:
    """For one share that does it all. Each entry of `work` is a phase, or the scoring, of one variant's seeds."""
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
    """The settings that can change what a step costs. A rate or a weight does so only by being 0 or 1, or not."""
    unused = ("seed", "log", "checkpoint", *_WITHOUT_A_SAY[phase])
    settings = {
        key: "any" if isinstance(value, float) and value not in (0, 1) else value
        for key, value in by_key(config).items()
        if key.partition(".")[0] not in unused and key.partition(".")[2] not in _LENGTH_KEYS
    }
    return json.dumps([phase, settings])
