"""A whole run: check, prepare, then start or resume each phase in turn."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import jax

from jaxsumm import plugins
from jaxsumm.config import Config, flatten, to_dict
from jaxsumm.config.loading import Overrides
from jaxsumm.data.corpus import lasting_name
from jaxsumm.data.in_memory import Data, as_location
from jaxsumm.data.store import Store
from jaxsumm.data.tokenized import TokenizedExamples
from jaxsumm.generators import first_weights
from jaxsumm.run.checkpoint_files import Parts, checksum
from jaxsumm.run.folder import Location, Record, Run, software_versions
from jaxsumm.run.progress import PhaseProgress, Progress
from jaxsumm.run.trained_on import record_trained_on
from jaxsumm.summarizer import Summarizer
from jaxsumm.terminal import say
from jaxsumm.text.vocabulary import Vocabulary
from jaxsumm.training import cluster, devices, memory, schedules
from jaxsumm.training.interrupts import StopRequest
from jaxsumm.training.loop import Entrant, PhaseLoop
from jaxsumm.training.phases import PHASE_TYPES, Phase, tokenized_splits
from jaxsumm.training.request import Request
from jaxsumm.training.run_writer import RunWriter
from jaxsumm.training.state import TrainState, Weights
from jaxsumm.training.validation import Validation


@plugins.one_command()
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
        run = _open(config, data, out, overrides, init, writer, stop)
        if has_work := bool(run.remaining):
            _run_phases([run], stop)
        if not isinstance(data, Store):
            say(f"{Run(out).path} is finished{'' if has_work else '; there is nothing left to train'}")
        parts, phase, step = writer.selected()
    parts = jax.device_put(parts)
    return Summarizer(run.config, run.vocabulary, parts["generator"], parts.get("discriminator"), phase, step)


def train_side_by_side(runs: Sequence[tuple[Config, Location]], store: Store) -> list[bool]:
    """Train or resume runs that differ only in their seeds, in one program. Says of each whether it is finished.

    One whose loss is not finite is left unfinished, and the others go on. Any other error stops them all.
    """
    with cluster.membership(), StopRequest() as stop, ExitStack() as writers:
        opened = [_open(config, store, out, (), None, writers.enter_context(RunWriter()), stop) for config, out in runs]
        _run_phases(opened, stop)
    return [not run.remaining for run in opened]


@dataclass
class _OpenRun:
    config: Config
    store: Store
    vocabulary: Vocabulary
    progress: Progress
    writer: RunWriter
    parts: Parts  # The latest checkpoint or, in a new run, any weights from `--init`.
    has_init: bool

    @property
    def remaining(self) -> list[str]:
        return self.progress.remaining(self.config)

    def enter(self, phase: Phase, held_out: TokenizedExamples, label: str, stop: StopRequest) -> Entrant:
        """`phase` has this run's seed alone."""
        name, progress, steps_per_epoch = phase.name, self.progress, phase.batches.steps_per_epoch
        parts, self.parts = self.parts, {}
        if name in progress.phases:
            say(f"{label}Resuming {name} after step {progress.phases[name].step}")
            state, judge_start = TrainState.from_parts(parts), False
        else:
            say(f"{label}{name}: {phase.total_steps:,} steps, {steps_per_epoch:,} an epoch")
            weights = self.writer.best(progress) if progress.phases else parts or self._first_weights(stop)
            state, judge_start = phase.start(weights), schedules.judges_start(self.config, name, self.has_init)
            progress.phases[name] = PhaseProgress(steps_per_epoch)
        return Entrant(progress, self.writer, Validation(phase, held_out), state, judge_start)

    def _first_weights(self, stop: StopRequest) -> Weights:
        with stop.at_once():
            weights = {"generator": jax.device_get(first_weights(self.config, self.vocabulary))}
        if self.config.data.word_vectors:
            cluster.require_agreement({"the checksum of data.word_vectors": checksum(weights)})
        return weights


def _open(
    config: str | Path | Config,
    data: str | Store,
    out: Location,
    overrides: Overrides,
    init: Location | None,
    writer: RunWriter,
    stop: StopRequest,
) -> _OpenRun:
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
    return _OpenRun(config, store, vocabulary, progress, writer, saved or request.start, bool(request.start))


@memory.advice(memory.FOR_TRAINING)
def _run_phases(runs: list[_OpenRun], stop: StopRequest) -> None:
    config, seeds = runs[0].config, [run.config.seed for run in runs]
    with stop.at_once():
        examples, held_out = tokenized_splits(config, runs[0].store, runs[0].vocabulary)
        names = [name for name in config.phases if any(name in run.remaining for run in runs)]
        phases = [PHASE_TYPES[name](config, examples) for name in names]
        for phase in phases:
            phase.check()
    while phases:
        phase = phases.pop(0)  # So that a finished phase's programs are freed.
        together = type(phase)(config, examples, seeds=seeds) if len(runs) > 1 else phase
        entrants = {
            place: run.enter(phase.with_seed(run.config.seed), held_out, together.seeds.label(place), stop)
            for place, run in enumerate(runs)
            if run.remaining[:1] == [phase.name]
        }
        if entrants:
            PhaseLoop(together, entrants, stop).run()


def _require_one_command(request: Request, run: Run, versions: dict[str, str | None]) -> None:
    settings, init, own = flatten(to_dict(request.config)), request.init_checksum, request.own_versions
    del settings["data.spacy_model"]  # Each host may keep it elsewhere. Its version is compared after preparing.
    software = {f"the version of {name}": versions[name] for name in ("jaxsumm", "code", "jax", *own)}
    facts = {"--out": str(run.path), "the checksum of --init": init, "the number of devices": jax.local_device_count()}
    cluster.require_agreement(settings | software | facts)
