"""Export a run: a T5 as a folder that transformers loads, and a pointer-generator as a run with only its weights."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxsumm.config import Config, flatten, from_dict, to_dict
from jaxsumm.errors import UserError
from jaxsumm.generators import origin_of
from jaxsumm.pretrained.adapters import merged
from jaxsumm.pretrained.saving import save_for_transformers
from jaxsumm.run.base_weights import load_base
from jaxsumm.run.checkpoints import Checkpoints, SelectedCheckpoint
from jaxsumm.run.folder import Location, PhaseProgress, Progress, Run
from jaxsumm.run.trained_on import copy_trained_on
from jaxsumm.storage.filesystem import in_bucket, locate, writing
from jaxsumm.storage.lock import drafting, has_content


def export(run: Location, out: Location, checkpoint: str = "best") -> Path:
    """Write one of a run's checkpoints to the new folder `out`. `checkpoint` is best, last, PHASE or PHASE-STEP."""
    original = Run(run)
    config = original.config
    folder = new_folder(out)
    selected = Checkpoints(original).select(checkpoint)
    if selected is None:
        raise UserError(f"{original.path} has no checkpoint yet")
    with writing(folder), drafting(folder) as draft:
        if origin := origin_of(config, original.vocabulary):
            fitted = config.fitted_to(original.vocabulary.long_headline)
            params = merged(load_base(original) | selected.parts["generator"])
            save_for_transformers(draft, origin, params, fitted, original.vocabulary)
        else:
            _save_slim_run(Run(draft), original, selected)
    return folder


def _save_slim_run(slim: Run, original: Run, selected: SelectedCheckpoint) -> None:
    record, vocabulary = original.record, original.vocabulary
    config = _without_paths(record.config, vocabulary.tagger)
    slim.create(replace(record, config=config, data=Path(record.data).name, store="", command=None), vocabulary)
    copy_trained_on(original, slim)
    steps_per_epoch = Checkpoints(original).progress().phases[selected.phase].steps_per_epoch
    progress = PhaseProgress(steps_per_epoch, selected.step, finished=True, best_step=selected.step)
    Checkpoints(slim).save(Progress({selected.phase: progress}), selected.parts)
    # Orbax needs these files, but not the path that it puts in them.
    for note in Path(slim.path).rglob("commit_success.txt"):
        note.write_text("")


def _without_paths(config: Config, tagger: str | None) -> Config:
    """Reduce each path to its file name, and a spaCy pipeline to the package name that someone else can install."""

    def strip_folders(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: strip_folders(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(strip_folders, value))
        return Path(value).name if isinstance(value, str) and (Path(value).is_absolute() or value[:1] == "~") else value

    settings = strip_folders(to_dict(config))
    settings["model"]["encoder_args"] = to_dict(config)["model"]["encoder_args"]  # The generator is built from them.
    if tagger:
        settings["data"]["spacy_model"] = tagger.partition("-")[0]
    return from_dict(flatten(settings))


def new_folder(out: Location) -> Path:
    path = locate(out)
    if in_bucket(path):
        raise UserError(f"--out must be a folder on this machine, which you can then copy to {out}")
    folder = Path(path).resolve()
    with writing(folder):
        if has_content(folder):
            raise UserError(f"{out} exists, and an export replaces nothing; choose a new or empty folder for --out")
    return folder
