"""Doing an ablation's tasks. All processes of a job train together; the leader alone scores and writes."""

import gc
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path

import jax
from etils import epath

from jaxsumm import plugins
from jaxsumm.config import Config
from jaxsumm.data.store import Store
from jaxsumm.errors import UserError
from jaxsumm.experiments.ablation.checks import require_code_of_row
from jaxsumm.experiments.ablation.folder import Folder
from jaxsumm.experiments.ablation.metrics import Column, MetricValues
from jaxsumm.experiments.ablation.schedule import Schedule, Task
from jaxsumm.experiments.ablation.stages import (
    amend_record,
    copy_run,
    is_finished,
    publish_copy,
    publish_draft,
    stages_of,
)
from jaxsumm.experiments.ablation.suite import Job
from jaxsumm.experiments.runs import run_trial, validation_scores
from jaxsumm.experiments.study import Texts
from jaxsumm.run.checkpoints import Checkpoints, NotFinite
from jaxsumm.run.folder import Run, software_versions
from jaxsumm.storage.lock import draft_of
from jaxsumm.summarizer import load
from jaxsumm.terminal import say
from jaxsumm.timing.estimates import Estimator
from jaxsumm.training import cluster
from jaxsumm.training.interrupts import StopRequest
from jaxsumm.training.seeds import train_side_by_side
from jaxsumm.training.train import train


@dataclass(frozen=True)
class Scoring:
    """What every run is scored on. Only the leader has it."""

    split: str
    texts: Texts
    corpus: str
    trained_on: dict[str, int | None]
    columns: dict[str, Column]
    values: MetricValues


@dataclass
class Worker:
    folder: Folder
    stores: dict[str, Store]
    scoring: Scoring | None
    schedule: Schedule
    stop: StopRequest
    side_by_side: bool
    _latest: Job | None = None

    def do(self, task: Task) -> str | None:
        """Gives the message of a failure. `Interrupted` is no `Exception`, so it stops the suite."""
        if self._latest not in (None, task.job):
            # Or memory would grow with every run. Compiled programs come back from the cache on disk.
            jax.clear_caches()
            gc.collect()
        self._latest = task.job
        if not task.stage:
            return self.stop.by_leader(_failure_of, partial(self._score, task))
        # Processes can go on together only after an error that all of them have met.
        survivable = (Exception,) if jax.process_count() == 1 else (cluster.SharedError, NotFinite)
        tasks = [task]

        def train_with_any_others() -> None:
            if self.side_by_side:
                tasks[:] = self.schedule.with_other_seeds(task, partial(self._seeds_that_fit, task), self.stop)
            self._train(tasks)

        failure = _failure_of(train_with_any_others, survivable)
        if failure is None or len(tasks) == 1:
            return failure
        say(f"These seeds go on one at a time, since side by side they met this: {failure}")
        return None

    def add_metrics(self, job: Job) -> None:
        """To a run that an earlier command has scored."""
        assert self.scoring
        folder, split, values, columns = self.folder, self.scoring.split, self.scoring.values, self.scoring.columns

        def add() -> None:
            folder.add_scores(job, split, values.score(columns, folder.trial(job, split)[0].headlines))

        if columns and (failure := _failure_of(add)) is not None:
            folder.fail(job, split, failure)

    def _seeds_that_fit(self, task: Task, wanted: int) -> int:
        assert task.stage
        return Estimator(task.stage.config, self.stores[task.job.variant]).seeds_that_fit(task.stage.phase, wanted)

    def _train(self, tasks: list[Task]) -> None:
        """Several differ only in their seeds."""
        places = [self.folder.stage(task.stage) for task in tasks if task.stage]
        store = self.stores[tasks[0].job.variant]
        drafts = dict(zip(tasks, map(draft_of, places), strict=True))
        new = [task for task, draft in drafts.items() if self.stop.by_leader(self._begin, task, draft)]
        runs = [(self._labelled(task.stage.config, task.job), drafts[task]) for task in tasks if task.stage]
        try:
            if len(runs) > 1:
                say(f"Side by side: seeds {', '.join(str(config.seed) for config, _ in runs)}")
                are_finished = train_side_by_side(runs, store)
            else:
                train(runs[0][0], store, runs[0][1])
                are_finished = [True]
        finally:
            for task in new:
                if cluster.is_leader() and Run(drafts[task]).exists:
                    amend_record(drafts[task], versions=Run(drafts[task]).record.versions | _inputs(task))
        for task, place in compress(zip(tasks, places, strict=True), are_finished):
            self.stop.by_leader(self._finish, task, place)

    def _labelled(self, config: Config, job: Job) -> Config:
        """For trackers. A phase that variants share is named for the one that trains it."""
        name = f"{job.variant}/seed-{config.seed}/{config.phases[-1]}"
        group = config.log.group or Path(str(self.folder.path)).resolve().name
        return replace(config, log=replace(config.log, name=name, group=group))

    def _begin(self, task: Task, draft: epath.Path) -> bool:
        """Until it has trained, a stage is copied afresh, so that it records a reward as mended, not as it failed."""
        assert task.stage
        stage = task.stage
        is_new = not any(name == stage.phase and step > 0 for name, step in Checkpoints(Run(draft)).newest_first())
        if task.before and is_new:
            before = Run(self.folder.stage(task.before))
            versions = before.record.versions | software_versions() | _inputs(task)
            copy_run(before, draft, config=stage.config, versions=versions)
        elif stage.word_vectors and Run(draft).exists:  # They may be named by another path now.
            amend_record(draft, config=stage.config)
        return is_new

    def _finish(self, task: Task, place: epath.Path) -> None:
        self.schedule.require_held(task)
        publish_draft(place)

    def _score(self, task: Task) -> None:
        assert self.scoring
        assert task.before
        folder, scoring, job = self.folder, self.scoring, task.job
        run, store, encoder = Run(folder.run(job)), self.stores[job.variant], job.config.model.encoder
        require_code_of_row(folder, job)  # Another share may have been started with other code.
        if not is_finished(run.path):
            publish_copy(Run(folder.stage(task.before)), run.path, config=job.config, data=scoring.corpus)
        if run.record.init or Checkpoints(run).progress().remaining(job.config):
            raise UserError(f"{run.path} is not the run that ablate made; move it out of the ablation")
        trusted = {"model.encoder": encoder} if plugins.is_outside(encoder, "model.encoder") else {}
        summarizer = load(run.path, trusted | {"accept_code": job.config.accept_code})
        stages = stages_of(job.config, job.word_vectors)
        provenance = {
            "trained_on": scoring.trained_on[job.variant],
            "data_fingerprint": store.fingerprint,
            "versions": {stage.phase: (folder.begun(stage) or run).record.versions for stage in stages},
        }
        trial = run_trial(run, summarizer, store, scoring.split, scoring.texts)
        try:  # Metrics come first, since another share may write the report as soon as this run is saved.
            if scoring.split != "valid":
                trial.training["validation"] = validation_scores(summarizer, store, job.config)
            measures = scoring.values.score(scoring.columns, trial.headlines)
        finally:
            folder.save(job, scoring.split, trial, provenance)
        folder.add_scores(job, scoring.split, measures)


def _inputs(task: Task) -> dict[str, str | None]:
    """What the stage is made from. Only the `rl` phase uses an objective or a reward."""
    assert task.stage
    return {**task.job.inputs, **({} if task.stage.phase == "rl" else {"objective": None, "reward": None})}


def _failure_of(work: Callable[[], object], survivable: tuple[type[Exception], ...] = (Exception,)) -> str | None:
    try:
        work()
    except survivable as error:
        if not isinstance(error, UserError):
            say(traceback.format_exc())
        return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    return None
