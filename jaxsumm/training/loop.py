"""One phase from its current step to its end: step, validate, save, stop. It serves one run, or seeds side by side."""

import time
from dataclasses import dataclass

from jaxsumm import terminal
from jaxsumm.errors import Interrupted
from jaxsumm.run.checkpoints import NotFinite
from jaxsumm.run.progress import PhaseProgress, Progress
from jaxsumm.training import cluster, schedules
from jaxsumm.training.dispatcher import Dispatcher, Tally
from jaxsumm.training.interrupts import StopRequest
from jaxsumm.training.phases import Phase
from jaxsumm.training.run_writer import RunWriter
from jaxsumm.training.state import TrainState
from jaxsumm.training.validation import Validation


@dataclass
class Entrant:
    """A run as it enters a phase, which is the last of its `progress`."""

    progress: Progress
    writer: RunWriter
    validation: Validation
    state: TrainState | None  # Until it is on the devices.
    judge_start: bool

    @property
    def now(self) -> PhaseProgress:
        return self.progress.phases[self.progress.phase]


class PhaseLoop:
    """`entrants` has each run under the place of its seed. They take every step together, and save together."""

    def __init__(self, phase: Phase, entrants: dict[int, Entrant], stop: StopRequest) -> None:
        self._phase, self._entrants, self._stop = phase, entrants, stop
        self._dispatcher = Dispatcher(phase, with_gauges=True)

    def run(self) -> None:
        """A run that resumes from a later step than the others waits for them there."""
        starts = sorted({entrant.now.step for entrant in self._entrants.values()})
        try:
            for start, end in zip(starts, [*starts[1:], self._phase.total_steps], strict=True):
                self._admit(start)
                self._train(start, end)
        except (cluster.SharedError, NotFinite, Interrupted):
            self._wait_for_saves()  # A save that failed came first, and its error is the one to mend.
            raise
        self._wait_for_saves()
        for place, entrant in self._entrants.items():
            if (now := entrant.now).finished:
                reason = "finished" if now.step == self._phase.total_steps else "stopped early"
                self._say(
                    place, f"{reason}: best {entrant.validation.metric} {now.best_score:.2f} at step {now.best_step}"
                )
        self._stop.check()

    @property
    def _running(self) -> dict[int, Entrant]:
        return {place: self._entrants[place] for place in self._dispatcher.tallies}

    def _admit(self, step: int) -> None:
        for place, entrant in self._entrants.items():
            if entrant.state and entrant.now.step == step:
                self._dispatcher.join(entrant.state, Tally(entrant.writer.log, entrant.now), place)
                entrant.state = None
                if entrant.judge_start:
                    self._judge_start(place, entrant)
        if any(entrant.now.awaits_validation for entrant in self._running.values()):
            self._validate()
            self._save()
        self._stop.check()

    def _train(self, step: int, end: int) -> None:
        config, name, total = self._phase.config, self._phase.name, self._phase.total_steps
        validate_every = schedules.steps_between_validations(config, name, self._phase.batches.steps_per_epoch)
        dispatcher, poll, saved_step, saved_at = self._dispatcher, cluster.Poll(), step, time.monotonic()
        with terminal.progress(name, total, step) as advance:
            while dispatcher.tallies and step < end:
                is_validated = (step + 1) % validate_every == 0 or step + 1 == total
                try:
                    dispatcher.step(step + 1, is_validated)
                except cluster.SharedError as error:  # A user's reward failed, before the update touched the state.
                    if step > saved_step:
                        self._save()
                    raise _to_be_mended(error, name, step) from error
                step += 1
                for entrant in self._running.values():
                    entrant.now.step, entrant.now.awaits_validation = step, is_validated
                advance(note=_brief(next(iter(dispatcher.tallies.values())).latest, "loss", "reward"))

                must_save = step % (config.checkpoint.every_steps or total) == 0
                if is_validated:
                    must_save |= self._validate()
                is_overdue = time.monotonic() - saved_at >= config.checkpoint.every_seconds
                failed_here = any(entrant.writer.has_failed for entrant in self._entrants.values())
                stop_signal, overdue_step, has_failed = poll(self._stop.signal, step if is_overdue else 0, failed_here)
                if has_failed:
                    self._wait_for_saves()
                if must_save or stop_signal or overdue_step > saved_step:
                    self._save()
                    saved_step, saved_at = step, time.monotonic()
                if stop_signal:
                    raise Interrupted(stop_signal, f"saved; {_resumes(name, step)}")

    def _judge_start(self, place: int, entrant: Entrant) -> None:
        state = self._dispatcher.state_of(place)
        scores, examples = entrant.validation(state.weights)
        if entrant.writer.log:
            entrant.writer.log.write_examples(self._phase.name, 0, examples)
        self._say(place, f"starts from validation {_brief(scores, *scores)}")
        if self._phase.config.validation.start_is_candidate:
            entrant.now.record_validation(scores[entrant.validation.metric])
            entrant.writer.save(entrant.progress, state)

    def _validate(self) -> bool:
        """Of each run that awaits it. Says whether any has weights to keep: its best so far, or its last."""
        self._dispatcher.drain()
        due = [(place, entrant) for place, entrant in self._running.items() if entrant.now.awaits_validation]
        are_best = [self._validate_one(place, entrant) for place, entrant in due]
        return any(are_best) or any(entrant.now.finished for _, entrant in due)

    def _validate_one(self, place: int, entrant: Entrant) -> bool:
        """Score the current weights, end the phase if it is time, and say whether they are the best so far."""
        name, now, log = self._phase.name, entrant.now, entrant.writer.log
        try:
            scores, examples = entrant.validation(self._dispatcher.state_of(place).weights)
        except cluster.SharedError as error:  # Such as a user's metric that failed.
            self._save()
            raise _to_be_mended(error, name, now.step) from error
        now.awaits_validation = False
        entrant.writer.wait()  # A log with two validations and no checkpoint could not resume.
        if log:
            log.write(name, now.step, {f"valid_{key}": value for key, value in scores.items()})
            log.write_examples(name, now.step, examples)
        is_best = now.record_validation(scores[entrant.validation.metric])
        now.finished = now.step == self._phase.total_steps or now.out_of_patience(
            self._phase.config.phase(name).patience
        )
        self._say(place, f"step {now.step}: validation {_brief(scores, *scores)}{'  (best)' if is_best else ''}")
        largest = self._dispatcher.tallies[place].largest
        if largest.get("reward_spread") == 0:
            self._say(place, "has learned nothing from its reward: all samples of a source get the same reward")
        elif largest.get("gradient_norm") == 0:
            self._say(place, "has learned nothing: its gradient was 0 at every step")
        return is_best

    def _save(self) -> None:
        self._dispatcher.drain()
        for place, entrant in self._running.items():
            entrant.writer.save(entrant.progress, self._dispatcher.state_of(place))
            if entrant.now.finished:
                self._dispatcher.leave(place)

    def _wait_for_saves(self) -> None:
        for entrant in self._entrants.values():
            entrant.writer.wait()

    def _say(self, place: int, message: str) -> None:
        terminal.say(f"{self._phase.seeds.label(place)}{self._phase.name} {message}")


def _to_be_mended(error: Exception, phase: str, step: int) -> cluster.SharedError:
    return cluster.SharedError(f"{error}. Once that is mended, {_resumes(phase, step)}")


def _resumes(phase: str, step: int) -> str:
    return f"the same command resumes after {phase} step {step}"


def _brief(values: dict[str, float], *names: str) -> str:
    return "  ".join(f"{name} {values[name]:.4g}" for name in names if name in values)
