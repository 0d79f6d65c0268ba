"""Orbax checkpoints: the latest two, and the best of each phase."""

import logging
import re
import zlib
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath
from orbax.checkpoint import v1 as ocp

from jaxsumm.config import PHASES
from jaxsumm.errors import UserError
from jaxsumm.run.folder import Run
from jaxsumm.run.progress import Progress
from jaxsumm.terminal import say

# Named trees of arrays: "generator", "discriminator", "baseline" and "optimizers".
Parts = dict[str, Any]

_NAME = re.compile(rf"({'|'.join(PHASES)})-(\d+)")


class DamagedCheckpoint(UserError):
    pass


class Checkpoint(NamedTuple):
    progress: Progress
    parts: Parts


class Checkpoints:
    def __init__(self, run: Run) -> None:
        self.folder = run.path / "checkpoints"
        logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs, at length, the errors that it also raises.

    def path(self, phase: str, step: int) -> epath.Path:
        return self.folder / f"{phase}-{step:08d}"

    def newest_first(self) -> list[tuple[str, int]]:
        names = (_NAME.fullmatch(path.name) for path in self.folder.iterdir()) if self.folder.exists() else ()
        found = [(name[1], int(name[2])) for name in names if name]
        return sorted(found, key=lambda found: (PHASES.index(found[0]), found[1]), reverse=True)

    def save(self, progress: Progress, parts: Parts) -> None:
        """Orbax publishes a checkpoint by renaming it, so one with a proper name is whole."""
        parts = jax.device_get(parts)
        phase, step = progress.phase, progress.phases[progress.phase].step
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(parts)):
            raise not_finite("a weight", phase, step)
        notes: Any = {"progress": asdict(progress), "checksums": {name: checksum(part) for name, part in parts.items()}}
        ocp.save_checkpointables(self.path(phase, step), parts, custom_metadata=notes)
        self._prune()

    def load(self, phase: str, step: int, names: Iterable[str] | None = None) -> Checkpoint:
        """Those of the named parts that the checkpoint has; by default, all of them."""
        path = self.path(phase, step).resolve()
        try:
            notes: Any = ocp.checkpointables_metadata(path).custom_metadata
            checksums = {name: value for name, value in notes["checksums"].items() if names is None or name in names}
            parts = {name: ocp.load(path, checkpointable_name=name) for name in checksums}
            progress = Progress.from_dict(notes["progress"])
        except Exception as error:  # Orbax and TensorStore report a damaged file in many ways.
            raise DamagedCheckpoint(f"the checkpoint {path} cannot be read ({type(error).__name__})") from error
        if any(checksum(parts[name]) != expected for name, expected in checksums.items()):
            raise DamagedCheckpoint(f"the checkpoint {path} is damaged: its weights do not match their checksum")
        return Checkpoint(progress, parts)

    def latest(self, names: Iterable[str] | None = None) -> Checkpoint | None:
        """The newest checkpoint that can be read."""
        found = self.newest_first()
        for phase, step in found:
            try:
                return self.load(phase, step, names)
            except DamagedCheckpoint as error:
                if (phase, step) == found[-1]:
                    raise
                say(f"{error}; using the one before it")
        return None

    def progress(self) -> Progress:
        latest = self.latest(names=())
        return latest.progress if latest else Progress()

    def best(self, progress: Progress, phase: str, names: Iterable[str]) -> Parts:
        return self.load(phase, progress.phases[phase].answering_step, names).parts

    def _prune(self) -> None:
        """Keep the newest two, so that a damaged one has a stand-in, and each best that either of them counts on."""
        found = self.newest_first()
        keep = set(found[:2])
        for phase, step in found[:2]:
            phases = self.load(phase, step, names=()).progress.phases
            keep |= {(name, progress.answering_step) for name, progress in phases.items()}
        for phase, step in set(found) - keep:
            self.path(phase, step).rmtree()


def checksum(tree: Any) -> str:
    value = 0
    for leaf in jax.tree.leaves(tree):
        value = zlib.crc32(np.ascontiguousarray(leaf).data, value)
    return f"{value:08x}"


def not_finite(what: str, phase: str, step: int) -> UserError:
    return UserError(
        f"{what} is not finite at {phase} step {step}, so training stopped; earlier checkpoints are untouched. "
        f"Try a new run with a lower {phase}.learning_rate"
    )
