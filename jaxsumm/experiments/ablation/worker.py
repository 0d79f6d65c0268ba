"""Schedule and carry out an ablation's tasks, each of which trains one stage or scores one run.

A share is one `ablate` command among several that work on the same folder. Shares coordinate only through its locks.
If a share has several processes, they all train together, and the leader alone claims tasks, scores and writes.
"""

import gc
import math
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, islice
from pathlib import Path
from typing import NamedTuple

import jax
from etils import epath

from jaxsumm import plugins
from jaxsumm.config import Config
from jaxsumm.data.store import Store
from jaxsumm.errors import UserError
from jaxsumm.experiments.ablation.folder import (
    Folder,
    Stage,
    amend_record,
    copy_run,
    is_finished,
    publish_copy,
    publish_draft,
    stages_of,
)
from jaxsumm.experiments.ablation.results import Column, MetricValues
from jaxsumm.experiments.ablation.suite import Job
from jaxsumm.experiments.runs import run_trial, validation_scores
from jaxsumm.experiments.study import Texts
from jaxsumm.run.checkpoints import Checkpoints, NotFinite
from jaxsumm.run.folder import Run, software_versions
from jaxsumm.scores import judge_of
from jaxsumm.storage.filesystem import exists, remove
from jaxsumm.storage.lock import LOCK, InUse, LeaseWatcher, draft_of, lock, lock_of
from jaxsumm.summarizer import load
from jaxsumm.terminal import say
from jaxsumm.timing.estimates import Estimator
from jaxsumm.training import cluster, devices
from jaxsumm.training.interrupts import StopRequest
from jaxsumm.training.seeds import train_side_by_side
from jaxsumm.training.train import train

_POLL_SECONDS = 1.0
_WAIT, _LEAVE = -1, -2  # `_take` returns one of these instead of a task's index.


class Task(NamedTuple):
    """Train `stage`, starting from the stage `before`. If `stage` is None, copy `before` as the run and score it."""

    job: Job
    stage: Stage | None
    before: Stage | None


class Schedule:
    """Every process of a share calls `run` and `with_other_seeds`. Only the leader calls the other methods."""

    def __init__(self, folder: Folder, jobs: list[Job], split: str, share: tuple[int, int]) -> None:
        self._folder, self._split, (index, self.shares) = folder, split, share
        # Neighbouring runs have stages in common, so shares that start far apart seldom compete for one.
        start = (index - 1) * len(jobs) // self.shares
        self._left = {job: _tasks_of(job) for job in jobs[start:] + jobs[:start]}
        self._tasks, self._total = [task for tasks in self._left.values() for task in tasks], len(jobs)
        self._claims: dict[Task, Callable[[], None]] = {}
        self._were_grouped: set[Task] = set()
        self._leases, self._is_waiting, self._is_standing_by = LeaseWatcher(), False, False

    def run(self, do: Callable[[Task], str | None], stop: StopRequest) -> None:
        """Call `do` on one claimed task after another. On failure it must return the same message in every process."""
        with ExitStack() as self._standing_by:
            while True:
                with ExitStack() as self._held:
                    number = stop.by_leader(self._take)
                    if number == _LEAVE:
                        return
                    if number == _WAIT:  # Every process polls, since a collective operation would time out.
                        time.sleep(_POLL_SECONDS)
                    elif (failure := do(task := self._tasks[number])) is not None:
                        stop.by_leader(self.fail, task, failure)

    def with_other_seeds(self, task: Task, that_fit: Callable[[int], int], stop: StopRequest) -> list[Task]:
        """Claim stages that differ from that of `task` only in their seed, to train them side by side.

        A stage joins at most one group, so any that a group leaves unfinished is then trained alone.
        """
        wanted = stop.by_leader(self._fair_size, task)
        self._were_grouped.add(task)
        if wanted < 2:
            return [task]
        with stop.at_once():
            size = even_size(wanted, that_fit(wanted))
        group = [task, *(self._tasks[number] for number in stop.by_leader(self._claim_others, task, size - 1))]
        self._were_grouped.update(group)
        return sorted(group, key=lambda task: task.job.config.seed)

    def ready(self) -> Iterator[Task]:
        """Yield each unfinished run's next task, claimed or not. A stage that several runs need is yielded once."""
        paths = set()
        for job in list(self._left):
            if (task := self._next(job)) and (path := self._path(task)) not in paths:
                paths.add(path)
                yield task

    def claim(self, task: Task) -> bool:
        """Lock `task` until `run` moves on. Returns False if another share holds it or has just finished it."""
        path = self._path(task)
        if not self._leases.may_be_free(lock_of(path)):
            return False
        with ExitStack() as claimed:
            try:
                self._claims[task] = claimed.enter_context(lock(lock_of(path), path))
            except InUse:
                return False
            if self._next(task.job) != task:
                return False
            self._held.enter_context(claimed.pop_all())
        return True

    def require_held(self, task: Task) -> None:
        """Call this before publishing a result. If this share was unreachable for long, another may have its task."""
        self._claims[task]()

    def fail(self, task: Task, message: str) -> None:
        """Record a failure for every run that needs this stage, so that no share tries it again."""
        try:
            self.require_held(task)
        except InUse as error:
            say(str(error))
            return
        path = self._path(task)
        for job in list(self._left):
            if job == task.job or ((own := self._next(job)) and self._path(own) == path):
                self._folder.fail(job, self._split, message)

    def _take(self) -> int:
        taken = 0
        for task in self.ready():
            if self.claim(task):
                self._standing_by.close()
                self._is_waiting = self._is_standing_by = False
                work = f"train {task.stage.phase}" if task.stage else "score"
                # A share looks only as far as its next task, so it has not seen all that the others have done.
                done = f"{'at least ' * (self.shares > 1)}{self._total - len(self._left)}"
                say(f"\n{task.job}: {work} ({done} of {self._total} runs done)")
                return self._tasks.index(task)
            taken += 1
        if not self._left:
            return _LEAVE
        if self.shares > 1 and taken == len(self._left) and not self._stands_by():
            say("Other shares are working on all remaining runs, and one is on standby, so this share exits")
            return _LEAVE
        if not self._is_waiting:
            say("Waiting, since other shares have claimed all the work that is ready")
        self._is_waiting = True
        return _WAIT

    def _fair_size(self, task: Task) -> int:
        """How many seeds to train together, while leaving work for the other shares."""
        if task in self._were_grouped:
            return 1
        ready = [each for each in self.ready() if each.stage]
        return even_size(1 + len(self._other_seeds(task, ready)), math.ceil(len(ready) / self.shares))

    def _claim_others(self, task: Task, most: int) -> list[int]:
        claimed = filter(self.claim, self._other_seeds(task, list(self.ready())))
        return [self._tasks.index(each) for each in islice(claimed, most)]

    def _other_seeds(self, task: Task, among: list[Task]) -> list[Task]:
        others = (each for each in among if each != task and each not in self._were_grouped)
        return [each for each in others if _without_seed(each) == _without_seed(task)]

    def _stands_by(self) -> bool:
        """One idle share stays to the end, in case another is killed. The rest give their devices back."""
        if not self._is_standing_by:
            try:
                self._standing_by.enter_context(lock(self._folder.path / f".standby{LOCK}", "standing by"))
            except InUse:
                return False
        self._is_standing_by = True
        return True

    def _next(self, job: Job) -> Task | None:
        folder, split = self._folder, self._split
        if job not in self._left or folder.is_scored(job, split) or exists(folder.failure(job, split)):
            self._left.pop(job, None)
            return None
        *training, scoring = self._left[job]
        if is_finished(self._path(scoring)):
            return scoring
        return next((task for task in training if not is_finished(self._path(task))), scoring)

    def _path(self, task: Task) -> epath.Path:
        return self._folder.stage(task.stage) if task.stage else self._folder.run(task.job)


def even_size(count: int, most: int) -> int:
    """The size of the fewest equal groups of at most `most`. Groups of one size share their compiled programs."""
    return math.ceil(count / math.ceil(count / max(most, 1)))


def _without_seed(task: Task) -> Stage | None:
    return task.stage and replace(task.stage, config=replace(task.stage.config, seed=0))


def _tasks_of(job: Job) -> list[Task]:
    stages = stages_of(job.config, job.word_vectors)
    return [Task(job, stage, before) for stage, before in zip([*stages, None], [None, *stages], strict=True)]


@dataclass(frozen=True)
class Scoring:
    """What every run is scored on. Only the leader has it."""

    split: str
    texts: Texts
    corpus: str
    trained_on: dict[str, int | None]
    columns: dict[str, Column]
    values: MetricValues

    @property
    def judge(self) -> str | None:
        return judge_of([column.metric for column in self.columns.values()])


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
        """Carry out a task, and return the message of any failure. An interrupt is not caught, and stops the study."""
        if self._latest not in (None, task.job):
            # Otherwise memory grows with every run. Compiled programs come back from the cache on disk.
            jax.clear_caches()
            gc.collect()
        self._latest = task.job
        if not task.stage:
            return self.stop.by_leader(_failure_of, partial(self._score, task))
        # Several processes can only continue after an error that all of them have raised.
        survivable = (Exception,) if jax.process_count() == 1 else (cluster.SharedError, NotFinite)
        tasks = [task]

        def train_with_any_others() -> None:
            if self.side_by_side:
                tasks[:] = self.schedule.with_other_seeds(task, partial(self._seeds_that_fit, task), self.stop)
            self._train(tasks)

        failure = _failure_of(train_with_any_others, survivable)
        if failure is None or len(tasks) == 1:
            return failure
        say(f"Training these seeds side by side failed, so they continue one at a time: {failure}")
        return None

    def start(self, jobs: list[Job]) -> None:
        """Forget earlier failures, so that those runs are tried again, and add any new metrics to the scored runs."""
        assert self.scoring
        folder, scoring = self.folder, self.scoring
        scored = [job for job in jobs if folder.is_scored(job, scoring.split)]
        say(f"{len(scored)} of {len(jobs)} runs are finished already")
        if len(scored) < len(jobs):
            devices.announce()
        for job in jobs:
            remove(folder.failure(job, scoring.split))

        def add_metrics(job: Job) -> None:
            trial, _ = folder.trial(job, scoring.split)
            folder.add_scores(job, scoring.split, scoring.values.score(scoring.columns, trial.headlines), scoring.judge)

        for job in scored:
            if scoring.columns and (failure := _failure_of(partial(add_metrics, job))) is not None:
                folder.fail(job, scoring.split, failure)

    def _seeds_that_fit(self, task: Task, wanted: int) -> int:
        assert task.stage
        return Estimator(task.stage.config, self.stores[task.job.variant]).seeds_that_fit(task.stage.phase, wanted)

    def _train(self, tasks: list[Task]) -> None:
        """Train one stage, or several side by side that differ only in their seeds."""
        paths = [self.folder.stage(task.stage) for task in tasks if task.stage]
        store = self.stores[tasks[0].job.variant]
        drafts = dict(zip(tasks, map(draft_of, paths), strict=True))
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
        for task, path in compress(zip(tasks, paths, strict=True), are_finished):
            self.stop.by_leader(self._finish, task, path)

    def _labelled(self, config: Config, job: Job) -> Config:
        """Set the name that trackers show. A stage that variants share is named for the one that trains it."""
        name = f"{job.variant}/seed-{config.seed}/{config.phases[-1]}"
        group = config.log.group or Path(str(self.folder.path)).resolve().name
        return replace(config, log=replace(config.log, name=name, group=group))

    def _begin(self, task: Task, draft: epath.Path) -> bool:
        """Set up a stage's draft. Returns True if it has not trained a step yet.

        Such a draft is copied again each time, so that it records the new version of a reward that has been fixed.
        """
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

    def _finish(self, task: Task, path: epath.Path) -> None:
        self.schedule.require_held(task)
        publish_draft(path)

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
        summarizer = load(
            run.path, trusted | {"accept_code": job.config.accept_code, "judge.model": job.config.judge.model}
        )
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
        folder.add_scores(job, scoring.split, measures, scoring.judge)


def require_code_of_row(folder: Folder, job: Job) -> None:
    """Refuse to mix two versions of the user's code in the runs of one variant."""
    if any(job.inputs.get(kind) for kind in plugins.KEYS):
        for earlier in folder.finished(job.variant):
            for versions in earlier.versions:
                plugins.require_same_code(earlier.path, versions, job.inputs, job.config.accept_code)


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
