"""Every phase is trained once, in a folder named for the settings that it depends on, and copied to whatever needs it.

A checkpoint carries the whole progress of its run, so `train` takes a copy for its own work and goes on from there.
"""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from etils import epath

from jaxsumm.config import PHASES, Config
from jaxsumm.config.comparing import FREE_KEYS, Differences, Settings, differences
from jaxsumm.config.loading import command_of
from jaxsumm.run.folder import Run
from jaxsumm.run.migrations import stored_config
from jaxsumm.storage.filesystem import Location, copy_file, files_in, in_bucket, remove, write_whole
from jaxsumm.storage.lock import draft_of, has_content, put_in_place

_UNUSED_BY_GREEDY_DECODING = ("beam_size", "mbr_over_beam", "samples", "temperature", "length_penalty")
_DEFAULTS = stored_config({})  # Not today's, so that no new key or default gives a stage another name.


@dataclass(frozen=True)
class Stage:
    """A run up to the end of one phase. Settings that have had no say by then stand at their defaults."""

    config: Config
    word_vectors: str | None = None  # The digest of their file, which counts in place of its path.

    @property
    def phase(self) -> str:
        return self.config.phases[-1]

    @cached_property
    def name(self) -> str:
        changed = differences(_DEFAULTS, self.config, ignoring=FREE_KEYS)
        settings = {key: value for key, (_, value) in changed.items()}
        if self.word_vectors:
            settings["data.word_vectors"] = self.word_vectors
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
        return f"{self.phase}-seed-{self.config.seed}-{digest[:12]}"


def stages_of(config: Config, word_vectors: str | None = None) -> list[Stage]:
    return [Stage(_up_to(config, phase), word_vectors) for phase in config.phases]


def changed_settings(earlier: Settings, now: Settings) -> Differences:
    """What makes them two runs, but for word vectors: those are compared by content."""
    return differences(earlier, now, ignoring=(*FREE_KEYS, "data.word_vectors"))


def is_finished(place: Location) -> bool:
    """On a disk, a stage or a run appears by a rename. In a bucket it counts once it has its record."""
    return Run(place).exists if in_bucket(place) else has_content(Path(place))


def publish_draft(place: epath.Path) -> None:
    if in_bucket(place):
        publish_copy(Run(draft_of(place)), place)
        remove(draft_of(place))
    else:
        put_in_place(Path(draft_of(place)), Path(place))


def publish_copy(origin: Run, place: epath.Path, **changes: Any) -> None:
    target = place if in_bucket(place) else draft_of(place)
    remove(target)  # What a kill has left.
    copy_run(origin, target, **changes)
    if target != place:
        publish_draft(place)


def copy_run(origin: Run, folder: epath.Path, **changes: Any) -> None:
    """Fill `folder` with `origin`, with `changes` to its record. That comes last, so a reader finds a whole run."""
    for path in files_in(origin.path):
        if path.name != "run.json" and path.name[0] != ".":
            name = path.relative_to(origin.path)
            copy_file(path, folder / name, never_changes=name.parts[0] == "checkpoints")
    record = replace(origin.record, **changes)
    Run(folder).create(replace(record, command=command_of(record.config, {})), origin.vocabulary)


def amend_record(folder: epath.Path, **changes: Any) -> None:
    write_whole(folder / "run.json", replace(Run(folder).record, **changes).to_json())


def _up_to(config: Config, last: str) -> Config:
    done = config.phases[: config.phases.index(last) + 1]
    sections: dict[str, Any] = {
        phase: replace(_DEFAULTS.phase(phase), steps=0) for phase in PHASES if phase not in done
    }
    if "discriminator" in done:
        # Its length may follow from `rl.reward`, and `frozen` speaks of the phase after it.
        epochs = config.epochs("discriminator") if config.discriminator.steps is None else None
        frozen = config.discriminator.frozen and last == "rl"
        sections["discriminator"] = replace(config.discriminator, epochs=epochs, frozen=frozen)
    if config.validation.metric == "reward" and "rl" not in done:
        sections["validation"] = replace(config.validation, metric="rougeL")  # Likelihood has no reward.
    if config.validation.greedy:
        unused = {key: getattr(_DEFAULTS.decode, key) for key in _UNUSED_BY_GREEDY_DECODING}
        sections["decode"] = replace(config.decode, **unused)
    return replace(config, **sections)
