"""A whole run: check, prepare, then start or resume each phase in turn."""

from contextlib import closing
from pathlib import Path

import jax

from jaxsumm.config import Config, load_config
from jaxsumm.config.loading import Overrides
from jaxsumm.data.prepare import prepare
from jaxsumm.data.store import Store
from jaxsumm.errors import UserError
from jaxsumm.model.generator import require_encoder
from jaxsumm.rewards import Reward
from jaxsumm.run.checkpoints import Checkpoint, Checkpoints, checksum
from jaxsumm.run.folder import Location, Record, Run, software_versions
from jaxsumm.run.metrics import MetricsLog
from jaxsumm.run.progress import PhaseProgress, Progress
from jaxsumm.summarizer import Summarizer, load
from jaxsumm.terminal import say
from jaxsumm.training import devices, schedules
from jaxsumm.training.loop import PhaseLoop
from jaxsumm.training.phases import PHASE_TYPES
from jaxsumm.training.state import TrainState
from jaxsumm.training.steps import Weights
from jaxsumm.training.validation import Validation
from jaxsumm.training.warm_start import require_same_architecture, warm_start


def train(
    config: str | Path | Config, data: Location, out: Location, overrides: Overrides = (), init: Location | None = None
) -> Summarizer:
    """Train the run `out`, or resume it, and return its summariser. `init` names a run to start from."""
    config, run = load_config(config, overrides), Run(out)
    reward_version = check_trainable(config, has_init=init is not None)
    run.require_ours_or_empty()
    if _has_begun(run):
        run.require_same_settings(config)
    parent = None if init is None else load(init)
    if parent:
        require_same_architecture(config, parent)
    say(f"Training on {devices.describe()}")

    store = prepare(str(data), config)
    vocabulary = store.vocabulary(config, parent.vocabulary if parent else None)
    versions = software_versions() | {"tagger": vocabulary.tagger, "reward": reward_version}
    parent_checksum = checksum(jax.device_get(parent.params)) if parent else None
    record = Record(config, _lasting_name(data), str(store.path), store.fingerprint, parent_checksum, versions)

    with run.locked():
        latest = Checkpoints(run).latest()
        if latest:
            run.require_same_settings(config)
            run.require_same_inputs(record)
            _fit_last_phase(run, config, latest.progress)
            run.update(record)
        else:
            run.create(record, vocabulary)
        _run_phases(run, store, latest, warm_start(parent) if parent else {})
    return load(out)


def check_trainable(config: Config, has_init: bool = False) -> str | None:
    """Refuse, before any work, what could only fail later. Gives the version of a user's reward."""
    require_encoder(config.model)
    if not config.phases:
        raise UserError("there is nothing to train: ml.steps, discriminator.steps and rl.steps are all 0")
    if config.runs("discriminator") and not (config.runs("ml") or has_init):
        key = f"rl.reward={config.rl.reward}" if config.adversarial else "discriminator.steps"
        raise UserError(f"{key} needs a trained generator to sample from: set ml.epochs or ml.steps, or give --init")
    return Reward(config.rl).version if config.runs("rl") else None


def _run_phases(run: Run, store: Store, latest: Checkpoint | None, first_weights: Weights) -> None:
    config, checkpoints = run.config, Checkpoints(run)
    progress = latest.progress if latest else Progress()
    remaining = [name for name in config.phases if name not in progress.phases or not progress.phases[name].finished]
    if not remaining:
        say(f"{run.path} is finished; there is nothing left to train")
        return
    examples, held_out = store.examples("train", run.vocabulary), store.examples("valid", run.vocabulary)
    with closing(MetricsLog(run, progress.log_bytes, config.log.tensorboard)) as log:
        for name in remaining:
            phase = PHASE_TYPES[name](config, examples)
            if latest and name in progress.phases:
                say(f"Resuming {name} after step {progress.phases[name].step}")
                state, judge_start = TrainState.from_parts(latest.parts), False
            else:
                say(f"{name}: {phase.total_steps:,} steps, {phase.plan.steps_per_epoch:,} an epoch")
                weights = (
                    checkpoints.best(progress, progress.phase, ("generator", "discriminator"))
                    if progress.phases
                    else first_weights
                )
                state, judge_start = phase.start(weights), bool(weights) and name != "discriminator"
                progress.phases[name] = PhaseProgress(phase.plan.steps_per_epoch)
            PhaseLoop(phase, Validation(config, held_out, phase), progress, checkpoints, log).run(state, judge_start)
    say(f"{run.path} is finished")


def _fit_last_phase(run: Run, config: Config, progress: Progress) -> None:
    """A resuming command may lengthen the last phase, unless that has already run out of patience."""
    name = config.phases[-1]
    if name not in progress.phases:
        return
    now = progress.phases[name]
    before, after = (schedules.total_steps(settings, name, now.steps_per_epoch) for settings in (run.config, config))
    if after < before:
        run.refuse(f"its {name} phase is {before:,} steps long, and {name}.steps can only grow")
    now.finished = now.step >= after or now.out_of_patience(config.phase(name).patience)


def _has_begun(run: Run) -> bool:
    """A run that failed before its first checkpoint has nothing to lose, and may start again with other settings."""
    return run.exists and bool(Checkpoints(run).newest_first())


def _lasting_name(data: Location) -> str:
    return str(Path(data).resolve()) if Path(data).exists() else str(data)
