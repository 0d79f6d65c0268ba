"""What a `train` command asks for, checked before any work. Training and its dry run both begin here."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import jax

from jaxsumm import plugins
from jaxsumm.config import Config
from jaxsumm.config.checks import say_idle_keys
from jaxsumm.config.loading import Command, Overrides, describe_sizing, parse_overrides, sized_for
from jaxsumm.data.prepare import prepare
from jaxsumm.data.store import Store
from jaxsumm.errors import UserError
from jaxsumm.generators import check_buildable, run_vocabulary, vocabulary_after_init
from jaxsumm.objectives.policy import PolicyObjective
from jaxsumm.run.checkpoints import checksum
from jaxsumm.run.folder import Location, Record, Run, with_lasting_tagger
from jaxsumm.run.migrations import adapted_to_store
from jaxsumm.run.resuming import require_code_of, resolve_command, with_architecture_of
from jaxsumm.run.trackers import chosen_trackers
from jaxsumm.summarizer import load
from jaxsumm.terminal import say
from jaxsumm.text.vocabulary import Vocabulary
from jaxsumm.training import cluster
from jaxsumm.training.interrupts import StopRequest
from jaxsumm.training.optimizers import Weights
from jaxsumm.training.run_writer import begun_record, begun_vocabulary


@dataclass(frozen=True)
class Request:
    config: Config
    command: Command
    begun: Record | None  # The record of the run that it resumes.
    known: Vocabulary | None  # The vocabulary of the run that it resumes or starts from.
    start: Weights  # The weights from `--init`, or empty.
    own_versions: dict[str, str | None]  # The versions of the user's own code.
    typed: set[str]  # The keys that the command set.
    idle: set[str]  # Those of them that have no effect, and have had their warning.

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
            trusted["judge.model"] = config.judge.model
            parent = None if init is None else load(init, trusted | {"accept_code": config.accept_code})
            if init is not None and parent:
                config = with_architecture_of(Run(init).record, config, command)
                known = vocabulary_after_init(config, parent.vocabulary, parent.params)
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
            [asked] = adapted_to_store([(self.config, self.command)], data)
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


def check_phases(config: Config, has_init: bool = False) -> None:
    if not config.phases:
        raise UserError("there is nothing to train: ml.steps, discriminator.steps and rl.steps are all 0")
    if config.runs("discriminator") and not (config.runs("ml") or has_init):
        key = f"rl.reward={config.rl.reward}" if config.adversarial else "discriminator.steps"
        raise UserError(f"{key} needs a trained generator to sample from: set ml.epochs or ml.steps, or give --init")
