"""A run's folder, the record of how it was made, and its progress. `docs/runs.md` describes the format."""

import json
import os
import platform
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jaxsumm import plugins
from jaxsumm.config import PHASES, Config
from jaxsumm.config.comparing import FREE_KEYS, differences, in_words
from jaxsumm.config.loading import Command
from jaxsumm.config.schema import PHASE_LENGTH_KEYS
from jaxsumm.data.in_memory import as_location, as_recorded
from jaxsumm.data.prepare import UsedStore
from jaxsumm.errors import UserError
from jaxsumm.run.migrations import stored_config, upgraded_record
from jaxsumm.storage.filesystem import UNFINISHED, Location, in_bucket, listing, locate, reaching, write_whole
from jaxsumm.storage.lock import LOCK, lock
from jaxsumm.text.vocabulary import Vocabulary
from jaxsumm.version import __version__

FORMAT_VERSION = 3
_RECORD, _VOCABULARY = "run.json", "vocabulary.json"
# Hints for folders that users mistake for a run, by a file that only such a folder has.
_MISTAKEN_FOR_RUNS = {
    "suite.json": ". It is an ablation, whose runs are its folders runs/VARIANT/seed-N",
    "model.safetensors": ". It is a model for transformers: use the run that it came from, or train from it with "
    "model.pretrained",
}
# The sum and the count of each metric, over the steps since the log's last row.
Window = dict[str, list[float]]


@dataclass(frozen=True)
class Record:
    """The content of `run.json`."""

    config: Config
    data: str  # What `--data` named.
    store: str  # The path of the prepared store, which may have been deleted since.
    data_fingerprint: str
    init: str | None  # The checksum of the generator that `--init` gave.
    versions: dict[str, str | None]
    command: Command | None  # If it is None, `migrations.stored_command` infers it.

    def __post_init__(self) -> None:
        texts = (self.data, self.store, self.data_fingerprint)
        if not all(isinstance(text, str) for text in texts) or not isinstance(self.versions, dict):
            raise TypeError("a field has the wrong type")

    @classmethod
    def from_json(cls, content: str | bytes) -> "Record":
        fields = json.loads(content)
        version = fields.pop("format")
        if version not in range(1, FORMAT_VERSION + 1):
            raise UserError(f"it has format {version}, and this jaxsumm reads up to {FORMAT_VERSION}: upgrade it")
        fields = upgraded_record(fields, version)
        if isinstance(fields["data"], list) and fields["data"]:
            fields["data"] = as_location(list(map(str, fields["data"])))
        fields["command"] = fields["command"] and Command.from_dict(fields["command"])
        fields["config"] = stored_config(fields["config"])
        return cls(**fields)

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT_VERSION, **asdict(self), "data": as_recorded(self.data)}, indent=2) + "\n"

    @property
    def used_store(self) -> UsedStore:
        return UsedStore(self.data, self.store, self.data_fingerprint)


class Run:
    def __init__(self, location: Location) -> None:
        if not isinstance(location, str | os.PathLike):
            raise UserError(f'name a run by its folder, such as "runs/mine", not by a {type(location).__name__}')
        self.path = locate(location)
        if in_bucket(self.path) and set("*?[") & set(str(self.path)):  # Pruning could delete another run's files.
            raise UserError(f"{location}: a bucket's driver reads *, ? and [ as wildcards; choose a name without them")

    @property
    def exists(self) -> bool:
        with reaching(self.path):
            return (self.path / _RECORD).exists()

    @cached_property
    def record(self) -> Record:
        path = self.path / _RECORD
        if not self.exists:
            hint = "".join(hint for name, hint in _MISTAKEN_FOR_RUNS.items() if (self.path / name).exists())
            raise UserError(f"{self.path} is not a run: it has no {_RECORD}{hint}")
        with reaching(path):
            content = path.read_bytes()
        try:
            return Record.from_json(content)
        except UserError as error:
            raise UserError(f"cannot read {path}: {error}") from None
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise UserError(f"{path} is damaged, or is not the record of a jaxsumm run: {error}") from None

    @property
    def config(self) -> Config:
        return self.record.config

    @cached_property
    def vocabulary(self) -> Vocabulary:
        path = self.path / _VOCABULARY
        try:
            return Vocabulary.from_json(path.read_text("utf-8"))
        except (UserError, FileNotFoundError, UnicodeError, AttributeError) as error:
            raise UserError(f"cannot read {path}: {error}") from None

    def require_ours_or_empty(self) -> None:
        if self.exists:
            _ = self.record  # Other tools write a `run.json` too.
        elif self.path.exists():
            names = [entry.name for entry in listing(self.path)]
            ours = self.path.is_dir() and all(name.startswith(LOCK) or name.endswith(UNFINISHED) for name in names)
            if not ours and not self.exists:  # Another trainer may have begun just now.
                raise UserError(f"{self.path} holds something other than a run; choose a new or empty folder for --out")

    @contextmanager
    def locked(self) -> Iterator[Callable[[], None]]:
        """Lock the run for training, and yield a function that raises if the lock is lost. Readers need no lock."""
        is_new = not in_bucket(self.path) and not self.path.exists()
        try:
            with lock(self.path / LOCK, self.path) as require_held:
                yield require_held
        finally:
            if is_new:
                with suppress(OSError):
                    Path(self.path).rmdir()  # A command that was refused leaves no folder behind.

    def require_same_settings(self, config: Config) -> None:
        """A run resumes with its own settings, except for the free keys and a longer last phase."""
        last = self.config.phases[-1]
        free = (*FREE_KEYS, *(f"{last}.{key}" for key in PHASE_LENGTH_KEYS)) if config.runs(last) else FREE_KEYS
        if found := differences(self.config, config, ignoring=free):
            self.refuse(in_words(found))

    def require_same_inputs(self, data_fingerprint: str, init: str | None, tagger: str | None) -> None:
        if data_fingerprint != self.record.data_fingerprint:
            self.refuse(f"--data differs from what it was trained on ({self.record.data})")
        if init != self.record.init:
            self.refuse("--init differs from what it started from")
        if tagger != self.vocabulary.tagger:
            self.refuse(f"data.spacy_model was {self.vocabulary.tagger}, not {tagger}")

    def changed_software(self, record: Record) -> str:
        """The packages whose versions have changed. That is allowed, so that a run can resume after an upgrade."""
        began_with = self.record.versions
        changed = (name for name, version in record.versions.items() if began_with.get(name) not in (version, None))
        return ", ".join(name for name in changed if name not in plugins.KEYS)

    def refuse(self, difference: str) -> None:
        raise UserError(f"{self.path} holds another run: {difference}. Repeat its command, or choose another --out")

    def create(self, record: Record, vocabulary: Vocabulary) -> None:
        self._write_record(record)
        write_whole(self.path / _VOCABULARY, vocabulary.to_json().encode())
        self.vocabulary = vocabulary

    def update(self, record: Record) -> None:
        """Record a resuming command's settings. Of the versions, only those of the user's own code are updated."""
        own_code = {kind: record.versions[kind] for kind in plugins.KEYS if record.versions.get(kind)}
        record = replace(record, versions=self.record.versions | own_code)
        if replace(record, command=self.record.command) != self.record:
            self._write_record(record)

    def _write_record(self, record: Record) -> None:
        write_whole(self.path / _RECORD, record.to_json())
        self.record = record


def software_versions() -> dict[str, str | None]:
    libraries = {name: metadata.version(name) for name in ("jax", "flax", "optax", "orbax-checkpoint", "numpy")}
    return {"jaxsumm": __version__, "code": _code_checksum(), "python": platform.python_version(), **libraries}


@cache
def _code_checksum() -> str:
    """A checksum of the package's source, to distinguish two checkouts with the same version number."""
    checksum = 0
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        checksum = zlib.crc32(path.read_bytes(), checksum)
    return f"{checksum:08x}"


@dataclass
class PhaseProgress:
    steps_per_epoch: int
    step: int = 0
    finished: bool = False
    best_step: int | None = None
    best_score: float | None = None
    validations_since_best: int = 0
    training_seconds: float = 0.0  # Without compiling, validating and saving.
    window: Window = field(default_factory=dict)
    awaits_validation: bool = False  # The validation at `step` failed, so resuming begins with it.

    def record_validation(self, score: float) -> bool:
        """Count a validation at the current step, and say whether it is the best so far."""
        if self.best_score is None or score > self.best_score:
            self.best_step, self.best_score, self.validations_since_best = self.step, score, 0
            return True
        self.validations_since_best += 1
        return False

    def out_of_patience(self, patience: int | None) -> bool:
        return patience is not None and self.validations_since_best >= patience

    @property
    def selected_step(self) -> int:
        """The best step or, before the first validation, the latest."""
        return self.step if self.best_step is None else self.best_step


@dataclass
class Progress:
    """How far a run has come. Each checkpoint stores this, so the weights, the log and early stopping always agree."""

    phases: dict[str, PhaseProgress] = field(default_factory=dict)
    log_bytes: int = 0
    example_bytes: int = 0
    base: str | None = None  # The checksum of the frozen weights that any adapters were trained on.

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Progress":
        phases = {name: PhaseProgress(**fields["phases"][name]) for name in PHASES if name in fields["phases"]}
        return cls(phases, fields["log_bytes"], fields.get("example_bytes", 0), fields.get("base"))

    def remaining(self, config: Config) -> list[str]:
        return [name for name in config.phases if name not in self.phases or not self.phases[name].finished]

    @property
    def code_used(self) -> set[str]:
        """The kinds of user code that have affected the weights or the choice of the best checkpoint."""
        validated = {name for name, phase in self.phases.items() if phase.best_score is not None}
        has_run_rl = "rl" in self.phases and ("rl" in validated or self.phases["rl"].step > 0)
        used = {"encoder": bool(self.phases), "metric": bool(validated), "objective": has_run_rl, "reward": has_run_rl}
        return {kind for kind, is_used in used.items() if is_used}

    @property
    def phase(self) -> str:
        return list(self.phases)[-1]

    @property
    def selected_phase(self) -> str:
        """The last phase that trained the generator. A run of the discriminator alone holds the one it was given."""
        return next((name for name in ("rl", "ml") if name in self.phases), self.phase)


def with_lasting_tagger(config: Config) -> Config:
    """Make the path of a local spaCy pipeline absolute, so that the run finds it from any working folder."""
    name = config.data.spacy_model
    folder = _expanded(name)
    if not config.model.tags or _package_folder(name) or not folder.is_dir():
        return config
    return replace(config, data=replace(config.data, spacy_model=str(folder.resolve())))


def require_trusted_tagger(run: Run) -> None:
    """Loading a spaCy pipeline can run code, so a run may not bring its own.

    Accept an installed package, or a plain absolute path outside the run, which is how `train` records one.
    """
    name = run.config.data.spacy_model
    package = _package_folder(name)
    folder = package or _expanded(name)
    if not run.config.model.tags or not (folder / "meta.json").is_file():
        return
    # A package may be found in the working folder too, and a link such as /proc/self/cwd makes a path relative.
    is_fixed_path = package.resolve().parent != Path.cwd() if package else name == str(folder.resolve())
    if not is_fixed_path or folder.resolve().is_relative_to(Path(run.path).resolve()):
        raise UserError(
            f"{run.path} names the spaCy pipeline {name}, which may have come with it, and a pipeline can run code. "
            "Choose one that you trust with data.spacy_model=NAME or data.spacy_model=PATH"
        )


def _package_folder(name: str) -> Path | None:
    package = find_spec(name) if name.isidentifier() else None  # With no dot in the name, this imports nothing.
    return Path(package.origin).parent if package and package.origin else None


def _expanded(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111  (pathlib's raises for an unknown user)
