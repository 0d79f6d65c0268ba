"""A whole run: check, prepare, then start or resume each phase in turn."""

from collections.abc import Iterable
from pathlib import Path

import jax

from jaxsumm import plugins
from jaxsumm.config import Config, flatten, to_dict
from jaxsumm.config.checks import say_idle_keys
from jaxsumm.config.loading import Overrides, parse_overrides
from jaxsumm.config.sizing import sized_for
from jaxsumm.data.corpus import lasting_name
from jaxsumm.data.in_memory import Data, as_location
from jaxsumm.data.prepare import prepare
from jaxsumm.data.store import Store
from jaxsumm.data.tokenized import TokenizedExamples
from jaxsumm.errors import UserError
from jaxsumm.generators import check_buildable, first_weights, run_vocabulary
from jaxsumm.objectives.policy import PolicyObjective
from jaxsumm.run.checkpoint_files import Parts, checksum
from jaxsumm.run.folder import Location, Record, Run, software_versions
from jaxsumm.run.progress import PhaseProgress, Progress
from jaxsumm.run.resuming import resolve_command
from jaxsumm.run.tagger import with_lasting_tagger
from jaxsumm.run.trained_on import record_trained_on
from jaxsumm.summarizer import Summarizer, load
from jaxsumm.terminal import say
from jaxsumm.text.vocabulary import Vocabulary
from jaxsumm.training import cluster, devices, memory
from jaxsumm.training.interrupts import StopRequest
from jaxsumm.training.loop import PhaseLoop
from jaxsumm.training.phases import PHASE_TYPES, tokenized
from jaxsumm.training.run_writer import RunWriter, begun_record, begun_vocabulary
from jaxsumm.training.state import TrainState, Weights
from jaxsumm.training.validation import Validation
from jaxsumm.training.warm_start import warm_start, with_architecture_of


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
    tell = (lambda _: None) if isinstance(data, Store) else say
    with cluster.membership(), StopRequest() as stop, RunWriter() as writer:
        begun = begun_record(out)
        known = begun_vocabulary(out) if begun and begun.config.model.pretrained else None  # So no hub is needed.
        with stop.at_once():
            changes = parse_overrides(overrides)
            config, command = resolve_command(config, changes, begun)
            config, run = with_lasting_tagger(config), Run(out)
            say_idle_keys(config, changes)
            trusted = {"data.spacy_model": config.data.spacy_model, "model.encoder": config.model.encoder}
            parent = None if init is None else load(init, trusted)
            if init is not None and parent:
                config, known = with_architecture_of(Run(init).record, config, command), parent.vocabulary
            own_versions = check_trainable(config, parent is not None, known)
        start = warm_start(parent) if parent else {}
        versions = software_versions() | own_versions
        init_checksum = checksum(start) if parent else None
        _require_one_command(config, run, init_checksum, versions, own_versions)

        with stop.at_once():
            writer.claim(run, config)
        tell(f"Training on {devices.describe()}")
        if advice := devices.unused_gpu_advice():
            tell(advice)

        with stop.at_once():
            store = data if isinstance(data, Store) else prepare(data, config, used=begun.used_store if begun else None)
            config = sized_for(config, store.sizes.get("train"), "The run")
            vocabulary = run_vocabulary(config, store.examples("train", store.vocabulary(config, known)))
        prepared_by = {"tagger": vocabulary.tagger, "reading": str(store.reading_version)}
        cluster.require_agreement({"the fingerprint of --data": store.fingerprint, **prepared_by})
        versions |= prepared_by
        corpus = lasting_name(str(data.path) if isinstance(data, Store) else data)
        record = Record(config, corpus, str(store.path), store.fingerprint, init_checksum, versions, command)

        vocabulary, progress, saved = writer.begin(record, vocabulary)
        config = config.fitted_to(vocabulary.long_headline)
        if progress.remaining(config):
            with cluster.together():
                if cluster.is_leader():
                    record_trained_on(run, store, init, is_new=not progress.phases)
            if not (saved or parent):
                with stop.at_once():
                    start = {"generator": jax.device_get(first_weights(config, vocabulary))}
                if config.data.word_vectors:
                    cluster.require_agreement({"the checksum of data.word_vectors": checksum(start)})
            with memory.advice(memory.FOR_TRAINING):
                _run_phases(config, store, vocabulary, progress, saved or start, bool(parent), writer, stop)
            tell(f"{run.path} is finished")
        else:
            tell(f"{run.path} is finished; there is nothing left to train")
        parts, phase, step = writer.selected()
    parts = jax.device_put(parts)
    return Summarizer(config, vocabulary, parts["generator"], parts.get("discriminator"), phase, step)


def check_trainable(config: Config, has_init: bool = False, known: Vocabulary | None = None) -> dict[str, str | None]:
    """Refuse, before any work, what could only fail later. Gives the versions of the user's own code."""
    if not config.phases:
        raise UserError("there is nothing to train: ml.steps, discriminator.steps and rl.steps are all 0")
    if config.runs("discriminator") and not (config.runs("ml") or has_init):
        key = f"rl.reward={config.rl.reward}" if config.adversarial else "discriminator.steps"
        raise UserError(f"{key} needs a trained generator to sample from: set ml.epochs or ml.steps, or give --init")
    if config.data.word_vectors and has_init:
        raise UserError("--init brings its own embedding: leave it out, or set data.word_vectors=null")
    versions = plugins.versions(config)
    check_buildable(config, known)
    if config.runs("rl"):
        PolicyObjective(config.rl)
    return versions


def _run_phases(
    config: Config,
    store: Store,
    vocabulary: Vocabulary,
    progress: Progress,
    parts: Parts,
    has_init: bool,
    writer: RunWriter,
    stop: StopRequest,
) -> None:
    """`parts` is the latest checkpoint or, in a new run, the first weights."""
    with stop.at_once():
        examples = tokenized(config, store.examples("train", vocabulary))
        held_out = TokenizedExamples.of(store.examples("valid", vocabulary), examples.tokenizer)
        phases = [PHASE_TYPES[name](config, examples) for name in progress.remaining(config)]
        for phase in phases:
            phase.check()
    while phases:
        phase = phases.pop(0)  # So that a finished phase's programs are freed.
        name, steps_per_epoch = phase.name, phase.batches.steps_per_epoch
        if name in progress.phases:
            say(f"Resuming {name} after step {progress.phases[name].step}")
            state, judge_start = TrainState.from_parts(parts), False
        else:
            say(f"{name}: {phase.total_steps:,} steps, {steps_per_epoch:,} an epoch")
            weights: Weights = writer.best(progress) if progress.phases else parts
            state, judge_start = phase.start(weights), bool(progress.phases or has_init) and name != "discriminator"
            progress.phases[name] = PhaseProgress(steps_per_epoch)
        PhaseLoop(phase, Validation(phase, held_out), progress, writer, stop).run(state, judge_start)


def _require_one_command(
    config: Config, run: Run, init: str | None, versions: dict[str, str | None], own: Iterable[str]
) -> None:
    settings = flatten(to_dict(config))
    del settings["data.spacy_model"]  # Each host may keep it elsewhere. Its version is compared after preparing.
    software = {f"the version of {name}": versions[name] for name in ("jaxsumm", "code", "jax", *own)}
    facts = {"--out": str(run.path), "the checksum of --init": init, "the number of devices": jax.local_device_count()}
    cluster.require_agreement(settings | software | facts)
