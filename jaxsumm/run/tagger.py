"""The spaCy pipeline that a run names. Loading one can run code, so a run may not bring its own."""

import os
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from jaxsumm.config import Config
from jaxsumm.errors import UserError
from jaxsumm.run.folder import Run


def with_lasting_tagger(config: Config) -> Config:
    """Spell out the path of a local pipeline, so that the run finds it from any working folder."""
    name = config.data.spacy_model
    folder = _expanded(name)
    if not config.model.tags or _package_folder(name) or not folder.is_dir():
        return config
    return replace(config, data=replace(config.data, spacy_model=str(folder.resolve())))


def require_trusted_tagger(run: Run) -> None:
    """Accept an installed package, or a plain absolute path outside the run, which is how `train` records one."""
    name = run.config.data.spacy_model
    package = _package_folder(name)
    folder = package or _expanded(name)
    if not run.config.model.tags or not (folder / "meta.json").is_file():
        return
    # A package may be found in the working folder too, and a link such as /proc/self/cwd makes a path relative.
    stays_put = package.resolve().parent != Path.cwd() if package else name == str(folder.resolve())
    if not stays_put or folder.resolve().is_relative_to(Path(run.path).resolve()):
        raise UserError(
            f"{run.path} names the spaCy pipeline {name}, which may have come with it, and a pipeline can run code. "
            "Choose one that you trust with data.spacy_model=NAME or data.spacy_model=PATH"
        )


def _package_folder(name: str) -> Path | None:
    package = find_spec(name) if name.isidentifier() else None  # With no dot in the name, this imports nothing.
    return Path(package.origin).parent if package and package.origin else None


def _expanded(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111  (pathlib's raises for an unknown user)
