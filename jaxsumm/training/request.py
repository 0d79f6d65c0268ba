"""What a `train` command asks for, checked before any work. Training and its dry run both begin here."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import jax

from jaxsumm import plugins
from jaxsumm.config import Config, load_config, to_dict
from jaxsumm.config.checks import say_idle_keys
from jaxsumm.config.comparing import as_overrides, differences
from jaxsumm.config.loading import Command, Overrides, describe_sizing, parse_overrides, sized_for, with_model_size_of
from jaxsumm.data.prepare import prepare, settings_of_released_store
from jaxsumm.data.store import Store
from jaxsumm.errors import UserError
from jaxsumm.generators import check_buildable, run_vocabulary
from jaxsumm.objectives.policy import PolicyObjective
from jaxsumm.run.checkpoints import Checkpoints, checksum
from jaxsumm.run.folder import Location, Record, Run, with_lasting_tagger
from jaxsumm.run.migrations import as_store_was_prepared, released_command
from jaxsumm.run.resuming import resolve_command
from jaxsumm.run.trackers import chosen_trackers
from jaxsumm.summarizer import load
from jaxsumm.terminal import say
from jaxsumm.text.vocabulary import Vocabulary
from jaxsumm.training import cluster
from jaxsumm.training.interrupts import StopRequest
from jaxsumm.training.optimizers import Weights
from jaxsumm.training.run_writer import begun_record, begun_vocabulary

_NAMING_KEYS = ("model.encoder", "model.encoder_args", "model.pretrained")  # A run never chooses what is loaded.


@dataclass(frozen=True)
class Request:
    config: Config
    command: Command
    begun: Record | None  # Of the run that it resumes.
    known: Vocabulary | None  # One that the run must keep.
    start: Weights  # From `--init`, or empty.
    own_versions: dict[str, str | None]  # Of the user's code.
    typed: set[str]  # The keys of its overrides.
    idle: set[str]  # Those that it has warned of.

    @classmethod
    def checked(
        cls,
        config: str | Path | Config,
        overrides: Overrides,
        out: Location | None,
        init: Location | None,
        stop: StopRequest,
    ) -> "Request":
        begun = known = None
        if out is not None and (begun := begun_record(out)) and begun.config.model.pretrained:
            known = begun_vocabulary(out)  # So no hub is needed.
        with stop.at_once():
            changes = parse_overrides(overrides)
            config, command = resolve_command(config, changes, begun)
            config = with_lasting_tagger(config)
            idle = say_idle_keys(config, changes)
            trusted = {"data.spacy_model": config.data.spacy_model, "model.encoder": config.model.encoder}
            parent = None if init is None else load(init, trusted | {"accept_code": config.accept_code})
            if init is not None and parent:
                config, known = _with_architecture_of(Run(init).record, config, command), parent.vocabulary
            own_versions = check_trainable(config, parent is not None, known)
        if out is not None and begun:
            cluster.from_leader(lambda: require_code_of(Run(out), config, own_versions))
        start = {"generator": jax.device_get(parent.params)} if parent else {}
        return cls(config, command, begun, known, start, own_versions, set(changes), idle)

    @cached_property
    def init_checksum(self) -> str | None:
        return checksum(self.start) if self.start else None

    def prepared(self, data: str | Store) -> tuple[Config, Store, Vocabulary]:
        """The settings that suit the corpus's size, its store, and the run's vocabulary."""
        if isinstance(data, Store):
            asked, store = self.config, data
        else:
            [asked] = as_store_was_prepared([(self.config, self.command)], settings_of_released_store(data))
            store = prepare(data, asked, used=self.begun.used_store if self.begun else None)
        config = sized_for(asked, store.sizes.get("train"))
        for change in describe_sizing(asked, config):
            say(change)
        say_idle_keys(config, self.typed, said=self.idle)
        return config, store, run_vocabulary(config, store.examples("train", store.vocabulary(config, self.known)))


def check_trainable(config: Config, has_init: bool = False, known: Vocabulary | None = None) -> dict[str, str | None]:
    """Refuse, before any work, what could only fail later. Gives the versions of the user's own code."""
    check_phases(config, has_init)
    if config.data.word_vectors and has_init:
        raise UserError("--init brings its own embedding: leave it out, or set data.word_vectors=null")
    versions = plugins.versions(config)
    check_buildable(config, known)
    chosen_trackers(config)
    if config.runs("rl"):
        PolicyObjective(config.rl)
    return versions


def require_code_of(run: Run, config: Config, versions: plugins.Versions) -> None:
    """Code that has had no say in the run yet may change. Code under another name is refused as a setting."""
    recorded, renamed = run.record.versions, differences(run.config, config)
    if edited := {kind for kind in plugins.changed_code(recorded, versions) if plugins.KEYS[kind] not in renamed}:
        used = {kind: recorded[kind] for kind in edited & Checkpoints(run).progress().code_used}
        plugins.require_same_code(run.path, used, versions, config.accept_code)


def check_phases(config: Config, has_init: bool = False) -> None:
    if not config.phases:
        raise UserError("there is nothing to train: ml.steps, discriminator.steps and rl.steps are all 0")
    if config.runs("discriminator") and not (config.runs("ml") or has_init):
        key = f"rl.reward={config.rl.reward}" if config.adversarial else "discriminator.steps"
        raise UserError(f"{key} needs a trained generator to sample from: set ml.epochs or ml.steps, or give --init")


def _with_architecture_of(parent: Record, config: Config, command: Command) -> Config:
    """Where both commands leave the model to one preset, `--init` decides it, since the preset may have changed."""
    theirs, parent_command = parent.config, parent.command or released_command(parent.config, command)
    config = with_model_size_of(config, theirs)
    if command.preset == parent_command.preset:
        changed = differences(theirs, config, ignoring=(*command.keys, *parent_command.keys, *_NAMING_KEYS))
        config = load_config(config, {key: value for key, (value, _) in changed.items() if key.startswith("model.")})
    _require_same_architecture(config, theirs)
    return config


def _require_same_architecture(config: Config, parent: Config) -> None:
    ours, theirs = to_dict(config)["model"], to_dict(parent)["model"]
    for settings in ours, theirs:
        settings["tags"].sort()
    unread = () if theirs["tags"] else ("model.tag_size", "model.tag_embedding_size")
    if found := differences({"model": theirs}, {"model": ours}, ignoring=(*unread, "model.frozen_tables")):
        needed = as_overrides({key: value for key, (value, _) in found.items()})
        raise UserError(f"--init holds another kind of generator; to start from it, set {needed}")
