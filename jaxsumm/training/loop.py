"""One phase from its current step to its end: step, validate, save, stop."""

import time
from dataclasses import dataclass

from jaxsumm import terminal
from jaxsumm.errors import Interrupted
from jaxsumm.run.checkpoints import NotFinite
from jaxsumm.run.progress import PhaseProgress, Progress
from jaxsumm.training import cluster, schedules
from jaxsumm.training.dispatcher import Dispatcher
from jaxsumm.training.interrupts import StopRequest
from jaxsumm.training.phases import Phase
from jaxsumm.training.run_writer import RunWriter
from jaxsumm.training.state import TrainState
from jaxsumm.training.validation import Validation


@dataclass
class PhaseLoop:
    phase: Phase
    validation: Validation
    progress: Progress
    writer: RunWriter
    stop: StopRequest

    @property
    def _now(self) -> PhaseProgress:
        return self.progress.phases[self.phase.name]

    def run(self, state: TrainState, judge_start: bool) -> None:
        try:
            self._train(state, judge_start)
        except (cluster.SharedError, NotFinite, Interrupted):
            self.writer.wait()  # A save that failed came first, and its error is the one to mend.
            raise

    def _train(self, state: TrainState, judge_start: bool) -> None:
        config, name, total, now = self.phase.config, self.phase.name, self.phase.total_steps, self._now
        validate_every = schedules.steps_between_validations(config, name, now.steps_per_epoch)
        dispatcher, poll = Dispatcher(self.phase, state, self.writer.log, now.window), cluster.Poll()
        if judge_start:
            self._judge_start(dispatcher)
        elif now.awaits_validation:
            self._validate(dispatcher)
            self._save(dispatcher)
        self.stop.check()
        saved_step, saved_at = now.step, time.monotonic()
        with terminal.progress(name, total, now.step) as advance:
            while not now.finished:
                is_validated = (now.step + 1) % validate_every == 0 or now.step + 1 == total
                try:
                    dispatcher.step(now.step + 1, is_validated)
                except cluster.SharedError as error:  # A user's reward failed, before the update touched the state.
                    if now.step > saved_step:
                        self._save(dispatcher)
                    raise _to_be_mended(error, name, now.step) from error
                now.step += 1
                advance(note=_brief(dispatcher.latest, "loss", "reward"))

                must_save = now.step % (config.checkpoint.every_steps or total) == 0
                if is_validated:
                    must_save |= self._validate(dispatcher) or now.finished
                is_overdue = time.monotonic() - saved_at >= config.checkpoint.every_seconds
                stop_signal, overdue_step, has_failed = poll(
                    self.stop.signal, now.step if is_overdue else 0, self.writer.has_failed
                )
                if has_failed:
                    self.writer.wait()
                if must_save or stop_signal or overdue_step > saved_step:
                    self._save(dispatcher)
                    saved_step, saved_at = now.step, time.monotonic()
                if stop_signal:
                    raise Interrupted(stop_signal, f"saved; {_resumes(name, now.step)}")
        self.writer.wait()
        reason = "finished" if now.step == total else "stopped early"
        terminal.say(f"{name} {reason}: best {self.validation.metric} {now.best_score:.2f} at step {now.best_step}")
        self.stop.check()

    def _judge_start(self, dispatcher: Dispatcher) -> None:
        scores, examples = self.validation(dispatcher.state.weights)
        if self.writer.log:
            self.writer.log.write_examples(self.phase.name, 0, examples)
        terminal.say(f"{self.phase.name} starts from validation {_brief(scores, *scores)}")
        if self.phase.config.validation.start_is_candidate:
            self._now.record_validation(scores[self.validation.metric])
            self._save(dispatcher)

    def _validate(self, dispatcher: Dispatcher) -> bool:
        """Score the current weights, end the phase if it is time, and say whether they are the best so far."""
        name, now = self.phase.name, self._now
        now.training_seconds += dispatcher.drain()
        now.awaits_validation = True
        try:
            scores, examples = self.validation(dispatcher.state.weights)
        except cluster.SharedError as error:  # Such as a user's metric that failed.
            self._save(dispatcher)
            raise _to_be_mended(error, name, now.step) from error
        now.awaits_validation = False
        self.writer.wait()  # A log with two validations and no checkpoint could not resume.
        if self.writer.log:
            self.writer.log.write(name, now.step, {f"valid_{key}": value for key, value in scores.items()})
            self.writer.log.write_examples(name, now.step, examples)
        is_best = now.record_validation(scores[self.validation.metric])
        now.finished = now.step == self.phase.total_steps or now.out_of_patience(self.phase.config.phase(name).patience)
        terminal.say(f"{name} step {now.step}: validation {_brief(scores, *scores)}{'  (best)' if is_best else ''}")
        return is_best

    def _save(self, dispatcher: Dispatcher) -> None:
        self._now.training_seconds += dispatcher.drain()
        self.writer.save(self.progress, dispatcher.state)


def _to_be_mended(error: Exception, phase: str, step: int) -> cluster.SharedError:
    return cluster.SharedError(f"{error}. Once that is mended, {_resumes(phase, step)}")


def _resumes(phase: str, step: int) -> str:
    return f"the same command resumes after {phase} step {step}"


def _brief(values: dict[str, float], *names: str) -> str:
    return "  ".join(f"{name} {values[name]:.4g}" for name in names if name in values)
