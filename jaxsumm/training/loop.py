"""The training loop. Every model, objective and phase goes through it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from jaxsumm import terminal
from jaxsumm.errors import Interrupted
from jaxsumm.run.checkpoints import NotFinite
from jaxsumm.training import cluster
from jaxsumm.training.diagnostics import Diagnostics
from jaxsumm.training.interrupts import StopRequest
from jaxsumm.training.phases import Phase
from jaxsumm.training.run_state import RunState


def train_phase(phase: Phase, run: RunState, stop: StopRequest, last_step: int) -> None:
    """Step, validate and save, from the run's current step to `last_step` or until it stops early."""
    saving, diagnostics, poll = phase.config.checkpoint, Diagnostics(phase), cluster.Poll()
    with _waiting_for_saves(run), terminal.progress(phase.name, phase.total_steps, run.step) as advance:
        run.begin()
        if run.awaits_validation:  # It failed before the run was resumed.
            with _saving_on_error(run):
                run.validate()
            run.save()
        stop.check()

        saved_at = time.monotonic()
        while not run.is_finished and run.step < last_step:
            step = run.step + 1
            with _saving_on_error(run):
                batch = phase.prepare_step(run.state, step)  # In RL, this draws the samples and computes their rewards.
                extra_metrics = diagnostics(run.state, step, batch)
            run.state, metrics = phase.update(run.state, step, batch)
            run.record_step(extra_metrics | metrics)
            advance(note=run.status)

            must_save = step % (saving.every_steps or phase.total_steps) == 0
            if run.awaits_validation:
                run.wait_for_save()  # A log with two validations and no checkpoint could not resume.
                with _saving_on_error(run):
                    must_save |= run.validate()

            # Clocks and signals differ between processes, so they agree on these three.
            is_overdue = time.monotonic() - saved_at >= saving.every_seconds
            signal, overdue_step, save_failed = poll(stop.signal, step if is_overdue else 0, run.save_failed)
            if save_failed:
                run.wait_for_save()  # This raises its error.
            if must_save or signal or overdue_step > run.saved_step:
                run.save()
                saved_at = time.monotonic()
            if signal:
                raise Interrupted(signal, f"saved; {_how_to_resume(run)}")
    if run.is_finished:
        run.finish()
    stop.check()


@contextmanager
def _saving_on_error(run: RunState) -> Iterator[None]:
    """A user's reward or metric that fails costs none of the steps before it."""
    try:
        yield
    except cluster.SharedError as error:
        if run.step > run.saved_step:
            run.save()
        remedy = "Once that is fixed, and any edit of your code is accepted with accept_code"
        raise cluster.SharedError(f"{error}. {remedy}, {_how_to_resume(run)}") from error


@contextmanager
def _waiting_for_saves(run: RunState) -> Iterator[None]:
    """If a save has failed as well, its error came first, and is the one to report."""
    try:
        yield
    except (cluster.SharedError, NotFinite, Interrupted):
        run.wait_for_save()
        raise
    run.wait_for_save()


def _how_to_resume(run: RunState) -> str:
    return f"the same command resumes after {run.phase.name} step {run.step}"
