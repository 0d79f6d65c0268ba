"""A whole run: check, prepare, then start or resume each phase in turn."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import jax

from jaxsumm import plugins
from jaxsumm.config import Config, flatten, to_dict
from jaxsumm.config.loading import Overrides
from jaxsumm.data.batches import TokenizedExamples
from jaxsumm.data.corpus import lasting_name
from jaxsumm.data.in_memory import Data, as_location
from jaxsumm.data.store import Store
from jaxsumm.generators import base_is_judge, first_base, first_weights, judge_from_base
from jaxsumm.interfaces import Params
from jaxsumm.judge import load_judge, use_judge
from jaxsumm.run.checkpoints import Parts, checksum
from jaxsumm.run.folder import Location, PhaseProgress, Progress, Record, Run, software_versions
from jaxsumm.run.trained_on import record_trained_on
from jaxsumm.summarizer import Summarizer
from jaxsumm.terminal import say
from jaxsumm.text.vocabulary import Vocabulary
from jaxsumm.training import cluster, devices, memory, schedules
from jaxsumm.training.interrupts import StopRequest
from jaxsumm.training.loop import train_phase
from jaxsumm.training.optimizers import TrainState, Weights
from jaxsumm.training.phases import PHASE_TYPES, Phase, tokenized_splits
from jaxsumm.training.preflight import check_phase
from jaxsumm.training.request import Request
from jaxsumm.training.run_state import RunState
from jaxsumm.training.run_writer import RunWriter
from jaxsumm.training.validation import Validation

_TITLES = {"ml": "Likelihood phase", "discriminator": "Discriminator phase", "rl": "RL phase"}


@plugins.one_command()
@memory.advice(memory.FOR_TRAINING)
def train(
    config: str | Path | Config,
    data: Data | Store,
    out: Location,
    overrides: Overrides = (),
    init: Location | None = None,
) -> Summarizer:
    """Train the run `out`, or resume it, and return its summariser. `init` names a run to start from.

    In a job of several processes, each of them makes this call. A caller that gives a prepared `Store` is training
    many runs, and says itself where they train and when they are finished.
    """
    data = data if isinstance(data, Store) else as_location(data)
    with cluster.membership(), StopRequest() as stop, RunWriter() as writer:
        run = open_run(config, data, out, writer, stop, overrides, init)
        if has_work := bool(run.remaining):
            for phase, held_out in checked_phases(run, run.remaining, stop):
                train_phase(phase, run.enter(phase, held_out), stop, phase.total_steps)
        if not isinstance(data, Store):
            say(f"{Run(out).path} is finished{'' if has_work else '; there is nothing left to train'}")
        base, (parts, name, step) = devices.on_one_device(run.base), writer.selected()
    parts = jax.device_put(parts)
    return Summarizer(run.config, run.vocabulary, base | parts["generator"], parts.get("discriminator"), name, step)


@dataclass
class OpenRun:
    """A run whose folder this job has locked."""

    config: Config
    store: Store
    vocabulary: Vocabulary
    progress: Progress
    writer: RunWriter
    parts: Parts  # The latest checkpoint or, in a new run, any weights from `--init`.
    has_init: bool
    stop: StopRequest

    @property
    def remaining(self) -> list[str]:
        return self.progress.remaining(self.config)

    @cached_property
    def base(self) -> Params:
        """The frozen weights under any adapters, on the devices."""
        if self.progress.phases:
            return devices.replicate(self.writer.base() if self.progress.base else {})
        with self.stop.at_once():
            return devices.replicate(first_base(self.config, self.vocabulary, self.parts.get("generator")))

    def enter(self, phase: Phase, held_out: TokenizedExamples, label: str = "") -> RunState:
        """Resume `phase`, or start it from the best weights of the phase before it."""
        name, progress, steps_per_epoch = phase.name, self.progress, phase.batches.steps_per_epoch
        parts, self.parts = self.parts, {}
        if name in progress.phases:
            say(f"{label}Resuming {name} after step {progress.phases[name].step}")
            state, validates_start = TrainState.from_parts(parts), False
        else:
            epochs = phase.total_steps / steps_per_epoch
            say(f"{label}{_TITLES[name]} ({name}): {phase.total_steps:,} steps ({epochs:.3g} epochs)")
            if phase.base and not progress.phases:
                progress.base = self.writer.save_base(phase.base)
            weights = self.writer.best(progress) if progress.phases else self._first_weights(parts)
            state = phase.initial_state(weights)
            validates_start = schedules.validates_start(self.config, name, self.has_init)
            progress.phases[name] = PhaseProgress(steps_per_epoch)
        return RunState(phase, state, progress, self.writer, Validation(phase, held_out), validates_start, label)

    def _first_weights(self, init: Weights) -> Weights:
        with self.stop.at_once():
            weights = {"generator": jax.device_get(first_weights(self.config, self.vocabulary, init.get("generator")))}
        if self.config.data.word_vectors:
            cluster.require_agreement({"the checksum of data.word_vectors": checksum(weights)})
        return weights


def open_run(
    config: str | Path | Config,
    data: str | Store,
    out: Location,
    writer: RunWriter,
    stop: StopRequest,
    overrides: Overrides = (),
    init: Location | None = None,
) -> OpenRun:
    """Check the command, claim its folder, prepare its corpus, and find where the run stands."""
    request = Request.checked(config, overrides, out, init, stop)
    run, versions = Run(out), software_versions() | request.own_versions
    _require_one_command(request, run, versions)

    with stop.at_once():
        writer.claim(run, request.config)
    if not isinstance(data, Store):
        devices.announce()

    with stop.at_once():
        config, store, vocabulary = request.prepared(data)
    prepared_by = {"tagger": vocabulary.tagger, "reading": str(store.reading_version)}
    cluster.require_agreement({"the fingerprint of --data": store.fingerprint, **prepared_by})
    corpus = lasting_name(str(data.path) if isinstance(data, Store) else data)
    versions |= prepared_by
    record = Record(
        config, corpus, str(store.path), store.fingerprint, request.init_checksum, versions, request.command
    )

    vocabulary, progress, saved = writer.begin(record, vocabulary)
    config = config.fitted_to(vocabulary.long_headline)
    if progress.remaining(config):
        with cluster.together():
            if cluster.is_leader():
                record_trained_on(run, store, init, is_new=not progress.phases)
    return OpenRun(config, store, vocabulary, progress, writer, saved or request.start, bool(request.start), stop)


def checked_phases(
    run: OpenRun, names: Collection[str], stop: StopRequest
) -> Iterator[tuple[Phase, TokenizedExamples]]:
    """The named phases in order, each with the validation examples. All are checked before the first is given."""
    if run.config.uses_judge and base_is_judge(run.config, run.vocabulary):
        use_judge(run.config.judge.model, judge_from_base(run.vocabulary, run.base))
    with stop.at_once():
        if run.config.trains_with_judge:
            load_judge(run.config.judge.model)  # If it cannot be had, say so before any phase has trained.
        examples, held_out = tokenized_splits(run.config, run.store, run.vocabulary)
        phases = [PHASE_TYPES[name](run.config, examples) for name in run.config.phases if name in names]
        for phase in phases:
            check_phase(phase)
    while phases:
        phases[0].base = run.base
        yield phases.pop(0), held_out  # Popped, so that a finished phase's programs are freed.


def _require_one_command(request: Request, run: Run, versions: dict[str, str | None]) -> None:
    settings, init, own = flatten(to_dict(request.config)), request.init_checksum, request.own_versions
    del settings["data.spacy_model"]  # Each host may keep it elsewhere. Its version is compared after preparing.
    software = {f"the version of {name}": versions[name] for name in ("jaxsumm", "code", "jax", *own)}
    facts = {"--out": str(run.path), "the checksum of --init": init, "the number of devices": jax.local_device_count()}
    cluster.require_agreement(settings | software | facts)
