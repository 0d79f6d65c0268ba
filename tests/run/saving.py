"""Checkpoints of made-up weights, which say the step they were saved at."""

import numpy as np

from jaxsumm.run.folder import PhaseProgress, Progress


def save(checkpoints, phase, step, best, earlier=None, size=4):
    """`earlier` gives the best step of each phase before this one."""
    phases = {name: PhaseProgress(10, at, finished=True, best_step=at) for name, at in (earlier or {}).items()}
    progress = Progress(phases | {phase: PhaseProgress(10, step, best_step=best)})
    weights = {"layer": {"kernel": np.full(size, step, np.float32)}}
    checkpoints.save(progress, {"generator": weights, "optimizers": {"count": np.array(step, np.int32)}})


def step_of(parts):
    return parts["generator"]["layer"]["kernel"][0]
