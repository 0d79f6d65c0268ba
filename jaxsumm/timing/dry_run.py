"""`train --dry-run`: what a command would train, in how much memory, and for how long."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from jaxsumm.config import Config
from jaxsumm.config.comparing import differences
from jaxsumm.config.loading import RULES_OF_SIZING, Overrides
from jaxsumm.data.batch_schedule import steps_in_an_epoch
from jaxsumm.data.in_memory import Data, as_location
from jaxsumm.generators import count_parameters, param_shapes
from jaxsumm.run.checkpoints import Checkpoints
from jaxsumm.run.folder import Location, PhaseProgress, Progress, Run
from jaxsumm.terminal import say
from jaxsumm.timing.estimates import Estimator, Workload
from jaxsumm.training import cluster, devices, memory
from jaxsumm.training.interrupts import StopRequest
from jaxsumm.training.request import Request


def dry_run(
    config: str | Path | Config,
    data: Data,
    out: Location | None = None,
    overrides: Overrides = (),
    init: Location | None = None,
) -> dict[str, Any]:
    """The plan of the `train` call with these arguments. It makes that call's checks, and writes no run.

    With `out`, the steps and times are those that are left. `docs/usage.md` lists the keys.
    """
    data = as_location(data)
    with cluster.membership():
        with StopRequest() as stop:  # After this there is nothing to clear up, so a signal may end it as it stands.
            request = Request.checked(config, overrides, out, init, stop)
            with stop.at_once():
                progress = Progress() if out is None else _progress(Run(out), request)
                sized, store, vocabulary = request.prepared(data)
                if out is not None and request.begun:
                    Run(out).require_same_inputs(store.fingerprint, request.init_checksum, vocabulary.tagger)
        estimator = Estimator(sized, store, vocabulary, request.start)
        phases = [_phase(estimator, name, progress, bool(request.start)) for name in sized.phases]
    chosen = differences(request.config, estimator.config, ignoring=(*RULES_OF_SIZING, "decode.fit_max_length"))
    sources, targets = map(_lengths, estimator.examples.lengths)
    room = memory.device_bytes()
    return {
        "pairs": dict(store.sizes),
        "vocabulary": len(vocabulary),
        "source_tokens": sources,
        "target_tokens": targets,
        "chosen": {key: value for key, (_, value) in chosen.items()},
        "parameters": count_parameters(param_shapes(estimator.generator)),
        "batch_size": sized.batch_size,
        "devices": devices.describe(),
        "device_gb": room / 1e9 if math.isfinite(room) else None,
        "phases": phases,
        "peak_gb": max(phase.get("peak_gb", 0.0) for phase in phases),
        "seconds": sum(phase["seconds"] for phase in phases),
    }


def _progress(run: Run, request: Request) -> Progress:
    run.require_ours_or_empty()
    if not request.begun:
        return Progress()
    run.require_same_settings(request.config)
    return Checkpoints(run).progress()


def _phase(estimator: Estimator, name: str, progress: Progress, has_init: bool) -> dict[str, Any]:
    config, pairs = estimator.config, len(estimator.examples.words)
    now = progress.phases.get(name) or PhaseProgress(steps_in_an_epoch(pairs, config.batch_size))
    left = Workload.of(config, name, pairs, now.step, has_init)
    facts = {"name": name, "steps": now.step + left.steps, "steps_per_epoch": now.steps_per_epoch}
    if left.steps <= 0 or now.out_of_patience(config.phase(name).patience):
        return facts | {"steps_left": 0, "seconds": 0.0}
    say(f"Timing a few steps of {name}")
    cost = estimator.cost(name)
    return facts | {
        "steps_left": left.steps,
        "shapes": [{**shape._asdict(), "share": share} for shape, share in cost.shares.items()],
        "peak_gb": cost.peak_bytes / 1e9,
        "step_seconds": cost.step_seconds,
        "validations": left.validations,
        "validation_seconds": cost.validation_seconds,
        "seconds": left.seconds(cost),
    }


def _lengths(lengths: np.ndarray) -> dict[str, float]:
    return {"mean": float(lengths.mean()), "longest": int(lengths.max())}
