"""A run's checkpoints: the latest two, and the best of each phase.

A checkpoint is a folder with an Orbax tree for each part, and `checkpoint.json` with the progress and the checksums.
On a disk it appears and disappears by a rename. In a bucket it counts only while it has `checkpoint.json`, which is
written last and deleted first. Orbax itself sees only local folders with plain names.
"""

import errno
import json
import logging
import os
import re
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from etils import epath

from jaxsumm.config import PHASES, flatten
from jaxsumm.errors import UserError
from jaxsumm.run.folder import Progress, Run
from jaxsumm.storage.filesystem import Location, copy_folder, in_bucket, listing, reaching, write_whole, writing
from jaxsumm.storage.lock import drafting
from jaxsumm.terminal import say

_NAME = re.compile(rf"({'|'.join(PHASES)})-([0-9]{{8,}})")
_CHOICE = re.compile(rf"best|last|({'|'.join(PHASES)})(?:-([0-9]{{1,12}}))?")
_MODEL_PARTS = ("generator", "discriminator")
_ATTEMPTS_TO_READ = 20
_METADATA = "checkpoint.json"
_PART_NAME = re.compile(r"[a-z][a-z0-9_]*")  # It becomes a folder's name, and may come from someone else's run.
_PLAIN_PATH = re.compile(r"[\w /\\:.,=+@~-]*")  # Orbax searches its own path as a pattern.

# Trees of arrays, by name: "generator", "optimizers", and whatever else a phase needs to resume.
Parts = dict[str, Any]
Result = TypeVar("Result")


class DamagedCheckpoint(UserError):
    pass


class Checkpoint(NamedTuple):
    progress: Progress
    parts: Parts


class NotFinite(UserError):
    def __init__(self, what: str, phase: str, step: int) -> None:
        rewards = "rewards of about 1 in size, or " if phase == "rl" else ""
        self.fault = f"{what} is not finite at {phase} step {step}"
        super().__init__(
            f"{self.fault}, so training stopped and learned nothing from that step; "
            f"earlier checkpoints are untouched. Try a new run with {rewards}a lower {phase}.learning_rate"
        )


class SelectedCheckpoint(NamedTuple):
    """The weights that a run summarises with."""

    parts: Parts
    phase: str
    step: int


class Checkpoints:
    """Only the holder of the run's lock may call `save` and `recover`. Other processes may read at the same time."""

    def __init__(self, run: Run) -> None:
        self.folder = run.path / "checkpoints"

    def path(self, phase: str, step: int) -> epath.Path:
        return self.folder / f"{phase}-{step:08d}"

    def newest_first(self) -> list[tuple[str, int]]:
        names = (_NAME.fullmatch(path.name) for path in listing(self.folder) if _is_whole(path))
        found = [(name[1], int(name[2])) for name in names if name]
        return sorted(found, key=_order, reverse=True)

    def were_saved(self) -> bool:
        """Whether there is any checkpoint, even one that was set aside as damaged."""
        return any(_NAME.match(path.name) for path in listing(self.folder))

    def load(self, phase: str, step: int, names: Iterable[str] | None = None) -> Checkpoint:
        """Those of the named parts that the checkpoint has; by default, all of them."""
        return _read(self.path(phase, step), names)

    def latest(self, names: Iterable[str] | None = None) -> Checkpoint | None:
        """The newest checkpoint that can be read."""
        return self._retrying(lambda warnings: self._latest(self.newest_first(), names, warnings))

    def progress(self) -> Progress:
        latest = self.latest(names=())
        return latest.progress if latest else Progress()

    def best(self, progress: Progress, phase: str, names: Iterable[str]) -> Parts:
        return self._retrying(lambda warnings: self._best(progress, phase, names, warnings)).parts

    def select(self, choice: str = "best") -> SelectedCheckpoint | None:
        """The generator of `best`, `last`, `PHASE` (its best) or `PHASE-STEP`, with the discriminator if there is one.

        `best` is the best of the last phase that trained the generator. None means that nothing is saved yet.
        """
        return self._retrying(lambda warnings: self._select(choice, warnings))

    def require_possible(self, choice: str, phases: Iterable[str]) -> None:
        """Refuse a choice that a run with these `phases` can never have. No weights are read."""
        saved = self.newest_first()
        phase, step = parse_choice(choice, saved).groups()
        if phase and phase not in phases:
            raise self._missing_error(choice, saved)
        if step and saved and (wanted := (phase, int(step))) not in saved and _order(wanted) < _order(saved[0]):
            raise self._missing_error(choice, saved)

    def save(self, progress: Progress, parts: Parts) -> None:
        parts = jax.device_get(parts)
        phase, step = progress.phase, progress.phases[progress.phase].step
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(parts)):
            raise NotFinite("a weight", phase, step)
        write_checkpoint(self.path(phase, step), Checkpoint(progress, parts))
        self._prune()

    def recover(self) -> Checkpoint | None:
        """Load the checkpoint to resume from. Delete half-written ones, and set aside a newer one that is damaged."""
        with writing(self.folder):
            for path in listing(self.folder):
                if _NAME.search(path.name) and (path.name.startswith(".") or not _is_whole(path)):
                    path.rmtree()
        found, warnings, latest = self.newest_first(), list[str](), None
        try:
            latest = self._latest(found, None, warnings)
        except DamagedCheckpoint as error:
            if len(found) > 1:  # A bad copy or the wrong software is the likely cause, so move nothing.
                raise UserError(f"{error}, and so is every later one. Restore them, or choose another --out") from error
            warnings.append(f"{error}; starting again")
        for warning, (phase, step) in zip(warnings, found, strict=False):
            say(f"{warning}. The damaged one is set aside as {self._set_aside(self.path(phase, step)).name}")
        if latest:
            self._warn_of_damaged_best(latest.progress)
        self._prune()
        return latest

    def _retrying(self, read: Callable[[list[str]], Result]) -> Result:
        """A checkpoint that is pruned while we read it looks damaged, so read again if the folder has changed."""
        attempts = 0
        while True:
            before, warnings, attempts = self.newest_first(), list[str](), attempts + 1
            try:
                result = read(warnings)
            except (DamagedCheckpoint, FileNotFoundError):
                if self.newest_first() == before or attempts == _ATTEMPTS_TO_READ:
                    raise
                continue
            if not warnings or self.newest_first() == before or attempts == _ATTEMPTS_TO_READ:
                for warning in warnings:
                    say(warning)
                return result

    def _latest(
        self, found: list[tuple[str, int]], names: Iterable[str] | None, warnings: list[str]
    ) -> Checkpoint | None:
        for phase, step in found:
            try:
                return self.load(phase, step, names)
            except DamagedCheckpoint as error:
                if (phase, step) == found[-1]:
                    raise
                warnings.append(f"{error}; using the one before it")
        return None

    def _best(self, progress: Progress, phase: str, names: Iterable[str], warnings: list[str]) -> SelectedCheckpoint:
        step = progress.phases[phase].selected_step
        try:
            return SelectedCheckpoint(self.load(phase, step, names).parts, phase, step)
        except DamagedCheckpoint as error:
            lost = f"{error}. It held the best weights of the {phase} phase"
            others = [found for found in self.newest_first() if found[0] == phase and found[1] != step]
            with suppress(DamagedCheckpoint):
                if fallback := self._latest(others, names, warnings):
                    step = fallback.progress.phases[phase].step
                    warnings.append(f"{lost}; using those of step {step}, which may score lower")
                    return SelectedCheckpoint(fallback.parts, phase, step)
            raise DamagedCheckpoint(f"{lost}, and no others are left: restore it from a copy") from error

    def _select(self, choice: str, warnings: list[str]) -> SelectedCheckpoint | None:
        saved = self.newest_first()
        parsed = parse_choice(choice, saved)
        latest = self._latest(saved, () if parsed[1] else _MODEL_PARTS, warnings)
        if latest is None:
            return None
        progress, phase = latest.progress, parsed[1] or latest.progress.selected_phase
        selected = SelectedCheckpoint(latest.parts, progress.phase, progress.phases[progress.phase].step)
        if parsed[2] and (phase, int(parsed[2])) in saved:
            selected = SelectedCheckpoint(self.load(phase, int(parsed[2]), _MODEL_PARTS).parts, phase, int(parsed[2]))
        elif parsed[2] or phase not in progress.phases:
            raise self._missing_error(choice, saved)
        elif parsed[1] or (choice == "best" and (phase, progress.phases[phase].selected_step) != selected[1:]):
            selected = self._best(progress, phase, _MODEL_PARTS, warnings)
        if "discriminator" in progress.phases and "discriminator" not in selected.parts:
            selected.parts.update(self._best(progress, "discriminator", ("discriminator",), warnings).parts)
        return selected

    def _missing_error(self, choice: str, saved: list[tuple[str, int]]) -> UserError:
        return UserError(f"{self.folder.parent} has no checkpoint {choice}. {_listed(saved)}")

    def _warn_of_damaged_best(self, progress: Progress) -> None:
        """Check the current phase's best checkpoint. That of a finished phase is checked when it is next loaded."""
        now = progress.phases[progress.phase]
        if not now.finished and now.selected_step != now.step:
            try:
                self.load(progress.phase, now.selected_step, _MODEL_PARTS)
            except DamagedCheckpoint as error:
                say(f"{error}. It held the best weights so far; unless a later step beats them, the last are used")

    def _set_aside(self, path: epath.Path) -> epath.Path:
        aside = path.with_name(f"{path.name}.damaged")
        with writing(aside):
            aside.rmtree(missing_ok=True)
            return path.rename(aside)

    def _prune(self) -> None:
        """Keep the newest two, in case one is damaged, and every checkpoint that either of them records as a best."""
        found = self.newest_first()
        keep = set(found[:2])
        for phase, step in found[:2]:
            try:
                phases = self.load(phase, step, names=()).progress.phases
            except DamagedCheckpoint:
                return  # Without its metadata, we cannot know what it needs.
            keep |= {(name, progress.selected_step) for name, progress in phases.items()}
        with writing(self.folder):
            for phase, step in set(found) - keep:
                _delete(self.path(phase, step))


def parse_choice(choice: str, saved: list[tuple[str, int]] | None = None) -> re.Match[str]:
    """Parse the value of `--checkpoint`. The match's groups are the phase and the step."""
    if not (parsed := _CHOICE.fullmatch(choice) if isinstance(choice, str) else None):
        listed = "" if saved is None else f". {_listed(saved)}"
        raise UserError(f"--checkpoint must be best, last, PHASE or PHASE-STEP, not {choice!r}{listed}")
    return parsed


def _order(checkpoint: tuple[str, int]) -> tuple[int, int]:
    return PHASES.index(checkpoint[0]), checkpoint[1]


def _listed(saved: list[tuple[str, int]]) -> str:
    names = ", ".join(f"{phase}-{step}" for phase, step in reversed(saved))
    return f"Saved: {names or 'none yet'}. A run keeps its latest two, and the best of each phase"


def write_checkpoint(folder: epath.Path, checkpoint: Checkpoint) -> None:
    checksums = {name: checksum(part) for name, part in checkpoint.parts.items()}
    metadata = {"progress": asdict(checkpoint.progress), "checksums": checksums}
    text = json.dumps(metadata | {"checksum": _metadata_checksum(metadata)}, indent=2) + "\n"
    if _has_same_parts(folder, checksums):  # The weights were saved before a validation that then failed.
        write_whole(folder / _METADATA, text)
        return
    with writing(folder), nullcontext(folder) if in_bucket(folder) else drafting(Path(folder).resolve()) as target:
        if _suits_orbax(target):
            _write_parts(Path(target), checkpoint.parts)
        else:
            with tempfile.TemporaryDirectory() as staging:
                _write_parts(Path(staging).resolve(), checkpoint.parts)
                copy_folder(staging, target)
        (target / _METADATA).write_text(text)


def _read(folder: epath.Path, names: Iterable[str] | None = None) -> Checkpoint:
    """Those of the named parts that the checkpoint has; by default, all of them."""
    try:
        metadata = json.loads(_read_metadata(folder))
        if metadata.pop("checksum") != _metadata_checksum(metadata):
            raise ValueError("wrong checksum")
        progress, checksums = Progress.from_dict(metadata["progress"]), dict(metadata["checksums"])
        if not all(map(_PART_NAME.fullmatch, [*checksums, f"base{progress.base or ''}"])):
            raise ValueError("not the name of a part")
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise DamagedCheckpoint(f"the checkpoint {folder} is damaged: its {_METADATA} is missing or altered") from None
    wanted = checksums if names is None else [name for name in names if name in checksums]
    return Checkpoint(progress, {name: read_part(folder, name, checksums[name]) for name in wanted})


def _is_whole(folder: epath.Path) -> bool:
    return not in_bucket(folder) or (folder / _METADATA).exists()


def _delete(folder: epath.Path) -> None:
    if in_bucket(folder):
        (folder / _METADATA).unlink()
    else:
        folder = folder.rename(folder.with_name(f".{folder.name}.deleted"))
    folder.rmtree(missing_ok=True)


def checksum(tree: Mapping[str, Any]) -> str:
    value = 0
    for name, leaf in sorted(flatten(tree).items()):
        array = np.asarray(leaf, order="C")
        value = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), value)
        value = zlib.crc32(array.reshape(-1).view(np.uint8).data, value)  # Python's buffers have no bfloat16.
    return f"{value:08x}"


def _has_same_parts(folder: epath.Path, checksums: dict[str, str]) -> bool:
    with writing(folder):
        return (folder / _METADATA).exists() and json.loads(_read_metadata(folder))["checksums"] == checksums


def _read_metadata(folder: epath.Path) -> bytes:
    with reaching(folder):
        return (folder / _METADATA).read_bytes()


def _metadata_checksum(metadata: Mapping[str, Any]) -> str:
    return f"{zlib.crc32(json.dumps(metadata, sort_keys=True).encode()):08x}"


def _suits_orbax(folder: Location) -> bool:
    return not in_bucket(folder) and bool(_PLAIN_PATH.fullmatch(str(Path(folder).resolve())))


def _write_parts(folder: Path, parts: Parts) -> None:
    assert all(map(_PART_NAME.fullmatch, parts)), list(parts)
    if not _suits_orbax(folder):
        raise UserError(f"Orbax cannot save in {folder}: set TMPDIR to a folder with a plain name")
    orbax = _orbax()
    _silence_abandoned_writes()
    try:
        for name, part in parts.items():
            orbax.save(folder / name, part)
    except ValueError as error:  # TensorStore's way of reporting a system error.
        for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            if os.strerror(number) in str(error):
                raise OSError(number, os.strerror(number)) from error
        raise OSError(str(error).partition(" [")[0]) from error


@cache
def _silence_abandoned_writes() -> None:
    """Orbax closes its event loop at the first failed write, and each of the other writes would print a traceback.

    Those that failed too print through asyncio's log, and those still running print when they find the loop closed.
    """
    logging.getLogger("asyncio").addFilter(lambda record: "orbax" not in record.getMessage())
    report = sys.unraisablehook

    def report_others(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            report(unraisable)

    sys.unraisablehook = report_others


def read_part(folder: epath.Path, name: str, expected: str) -> Any:
    orbax = _orbax()
    with tempfile.TemporaryDirectory() as staging:
        if not _suits_orbax(folder):  # A failed download is not damage, so it is left to raise.
            copy_folder(folder / name, Path(staging, name))
        try:
            part = orbax.restore(Path(folder if _suits_orbax(folder) else staging).resolve() / name)
            intact = checksum(part) == expected
        except (MemoryError, PermissionError):
            raise
        except Exception as error:  # Orbax and TensorStore report a damaged file in many ways.
            raise DamagedCheckpoint(f"the checkpoint {folder} is damaged: its {name} cannot be read") from error
    if not intact:
        raise DamagedCheckpoint(f"the checkpoint {folder} is damaged: its {name} does not match its checksum")
    return part


def _orbax() -> Any:
    """A checkpointer that waits for no other process, and whose handler is our choice rather than the folder's.

    Orbax's v1 functions do neither: their save is a collective, which hangs the rest if the writer's disk fills.
    """
    import orbax.checkpoint as ocp

    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs, at length, the errors that it also raises.
    alone = ocp.options.MultiprocessingOptions(primary_host=jax.process_index(), active_processes={jax.process_index()})
    # Nothing changes the arrays while they are written, so Orbax need not copy them first.
    types = ocp.type_handlers.create_type_handler_registry(
        (np.ndarray, ocp.type_handlers.NumpyHandler(deepcopy_host_arrays=False))
    )
    handler = ocp.PyTreeCheckpointHandler(
        use_compression=False, multiprocessing_options=alone, type_handler_registry=types
    )
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
