"""The run's folder as training sees it. Only the leader touches it, and sends the others what it reads."""

import gc
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import asdict
from functools import partial
from threading import Thread
from typing import Any

import jax

from jaxsumm.config import Config
from jaxsumm.errors import UserError
from jaxsumm.interfaces import Params
from jaxsumm.process import release_freed_memory
from jaxsumm.run.base_weights import load_base, save_base
from jaxsumm.run.checkpoints import Checkpoints, Parts, SelectedCheckpoint
from jaxsumm.run.folder import Location, Progress, Record, Run
from jaxsumm.run.log import MetricsLog, read_metrics
from jaxsumm.run.trackers import Trackers
from jaxsumm.terminal import say
from jaxsumm.text.vocabulary import Vocabulary
from jaxsumm.training import cluster, schedules
from jaxsumm.training.optimizers import TrainState, Weights

_HANDED_ON = ("generator", "discriminator")
_LARGE_STATE_BYTES = 2**28


def begun_record(out: Location) -> Record | None:
    """The record of the run in `out`, if it has a checkpoint or a row in its log."""

    def read() -> str | None:
        run = Run(out)
        return run.record.to_json() if run.exists and (Checkpoints(run).were_saved() or read_metrics(run)) else None

    text = cluster.from_leader(read)
    return Record.from_json(text) if text else None


def begun_vocabulary(out: Location) -> Vocabulary:
    return Vocabulary.from_json(cluster.from_leader(lambda: Run(out).vocabulary.to_json()))


class RunWriter(ExitStack):
    """Holds the lock and the log until its block ends."""

    log: MetricsLog | None = None  # Only the leader has one.
    _saving: Future[None] | None = None

    def __exit__(self, error_type: type[BaseException] | None, *error: Any) -> Any:
        """The lock outlasts a save under way, even one that a second Ctrl-C does not wait for."""
        if self._saving and error_type is KeyboardInterrupt:
            held = self.pop_all()
            self._saving.add_done_callback(lambda _: held.close())
        elif self._saving:
            self.callback(_say_any_failure, self._saving)
        return super().__exit__(error_type, *error)

    def claim(self, run: Run, config: Config) -> None:
        """Refuse, before any preparing, a folder that is not ours, is in use, or holds another run."""
        self._run, self._checkpoints = run, Checkpoints(run)
        if cluster.is_leader():
            run.require_ours_or_empty()
            self._require_lock = self.enter_context(run.locked())
            self._has_begun = self._holds_results()
            if self._has_begun:
                run.require_same_settings(config)

    def begin(self, record: Record, vocabulary: Vocabulary) -> tuple[Vocabulary, Progress, Parts]:
        """Start the run, or find where it stands and the state to go on from."""
        start = cluster.from_leader(lambda: self._begin(record, vocabulary))
        return Vocabulary.from_json(start["vocabulary"]), Progress.from_dict(start["progress"]), start["parts"]

    def save(self, progress: Progress, state: TrainState) -> None:
        """Copy the state to the host, and write it while training goes on. One save at a time is under way.

        On a CPU, that copy would take memory from the steps, so training waits while a large state is written.
        """
        self.wait()
        if self.log:
            progress.log_bytes, progress.example_bytes = self.log.sizes
        if jax.default_backend() == "cpu" and sum(leaf.nbytes for leaf in jax.tree.leaves(state)) > _LARGE_STATE_BYTES:
            release_freed_memory()  # The writer's buffers may not reuse the steps' scratch.
            with cluster.together():
                if self.log:
                    self._write(self.log, progress, state.to_parts())
            gc.collect()  # While Orbax's garbage points at the arrays, the next step cannot update them in place.
        elif self.log:
            parts = jax.device_get(state.to_parts())
            self._saving = _in_background(partial(self._write, self.log, deepcopy(progress), parts))
        release_freed_memory()

    @property
    def has_failed(self) -> bool:
        """Whether `wait` would raise. Only the leader knows."""
        return bool(self._saving and self._saving.done() and self._saving.exception())

    def wait(self) -> None:
        """Wait until the last save is complete. If it failed, every process raises its error."""
        with cluster.together():
            if saving := self._saving:
                saving.exception()  # Waits. If that is cut short, the save is still under way.
                self._saving = None
                saving.result()

    def best(self, progress: Progress) -> Weights:
        """The best weights of the phase that has just ended, from which the next one starts."""
        return cluster.from_leader(lambda: self._checkpoints.best(progress, progress.phase, _HANDED_ON))

    def base(self) -> Params:
        return cluster.from_leader(lambda: load_base(self._run))

    def save_base(self, base: Params) -> str:
        """Before the run's first checkpoint. Gives the base's checksum."""
        return cluster.from_leader(lambda: save_base(self._run, jax.device_get(base)))

    def selected(self) -> SelectedCheckpoint:
        return SelectedCheckpoint(*cluster.from_leader(lambda: list(self._checkpoints.select() or ())))

    def _write(self, log: MetricsLog, progress: Progress, parts: Parts) -> None:
        self._require_lock()
        log.flush()
        self._checkpoints.save(progress, parts)

    def _holds_results(self) -> bool:
        """A run with no checkpoint and no row in its log has nothing to lose, and may start with other settings."""
        if self._checkpoints.were_saved():
            return True
        rows = read_metrics(self._run)
        if sum("loss" not in row for row in rows) > 1:  # The first validation is followed by a save.
            raise UserError(
                f"{self._run.path} has been trained, but its checkpoints are gone, and starting again would erase "
                f"its log. Restore {self._checkpoints.folder}, or choose another --out"
            )
        return bool(rows)

    def _begin(self, record: Record, vocabulary: Vocabulary) -> dict[str, Any]:
        run, config = self._run, record.config
        if self._has_begun:
            run.require_same_inputs(record.data_fingerprint, record.init, record.versions["tagger"])
        progress, parts = self._checkpoints.recover() or (Progress(), {})
        if parts and "optimizers" not in parts:
            raise UserError(f"{run.path} was exported without its optimiser; train a new run from it with --init")
        if progress.phases:
            self._fit_last_phase(config, progress)
            if changed := run.changed_software(record):
                say(f"Changed since the run began, so the result may differ from an unbroken run's: {changed}")
            run.update(record)
        else:
            run.create(record, vocabulary)
        if progress.remaining(config):
            self.log = self.enter_context(closing(MetricsLog(run, progress, Trackers(run, config))))
        return {"vocabulary": run.vocabulary.to_json(), "progress": asdict(progress), "parts": parts}

    def _fit_last_phase(self, config: Config, progress: Progress) -> None:
        """A resuming command may lengthen the last phase, unless that has already run out of patience."""
        name = config.phases[-1]
        steps_per_epoch = progress.phases[progress.phase].steps_per_epoch  # The same in every phase.
        before, after = (schedules.total_steps(each, name, steps_per_epoch) for each in (self._run.config, config))
        if after < before:
            self._run.refuse(f"its {name} phase is {before:,} steps long, and {name}.steps can only grow")
        if (now := progress.phases.get(name)) and not now.awaits_validation:
            now.finished = now.step >= after or now.out_of_patience(config.phase(name).patience)


def _in_background(work: Callable[[], None]) -> Future[None]:
    """Not in an executor, whose thread Python would wait for as it exits."""
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            work()
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=run, name="saving", daemon=True).start()
    return outcome


def _say_any_failure(saving: Future[None]) -> None:
    if error := saving.exception():
        say(f"The last save failed too: {error}")
