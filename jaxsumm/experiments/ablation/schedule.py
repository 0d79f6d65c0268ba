"""Which work of an ablation is ready, and who does it. Shares know of each other only through the folder."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from etils import epath

from jaxsumm.experiments.ablation.folder import Folder
from jaxsumm.experiments.ablation.stages import Stage, is_finished, stages_of
from jaxsumm.experiments.ablation.suite import Job
from jaxsumm.storage.filesystem import exists
from jaxsumm.storage.lock import LOCK, InUse, LeaseWatcher, lock, lock_of
from jaxsumm.terminal import say
from jaxsumm.training.interrupts import StopRequest

_SECONDS_BETWEEN_LOOKS = 1.0
_WAIT, _LEAVE = -1, -2  # In place of a task's number.


class Task(NamedTuple):
    """Train `stage`, going on from `before`. With no stage, make the job's run from `before` and score it."""

    job: Job
    stage: Stage | None
    before: Stage | None


class Schedule:
    """In a job of several processes each has one and calls `run`. The other methods are for the leader alone."""

    def __init__(self, folder: Folder, jobs: list[Job], split: str, share: tuple[int, int]) -> None:
        self._folder, self._split, (index, self.shares) = folder, split, share
        # Runs that stand together have phases in common, so shares that start far apart seldom want the same one.
        start = (index - 1) * len(jobs) // self.shares
        self._left = {job: _tasks_of(job) for job in jobs[start:] + jobs[:start]}
        self._tasks, self._total = [task for tasks in self._left.values() for task in tasks], len(jobs)
        self._claims: dict[Task, Callable[[], None]] = {}
        self._were_grouped: set[Task] = set()
        self._leases, self._is_waiting, self._is_standing_by = LeaseWatcher(), False, False

    def run(self, do: Callable[[Task], str | None], stop: StopRequest) -> None:
        """Give `do` one claimed task after another. It returns the message of a failure, the same in every process."""
        with ExitStack() as self._standing_by:
            while True:
                with ExitStack() as self._held:
                    number = stop.by_leader(self._take)
                    if number == _LEAVE:
                        return
                    if number == _WAIT:  # All wait a little at a time, since a collective may not wait for hours.
                        time.sleep(_SECONDS_BETWEEN_LOOKS)
                    elif (failure := do(task := self._tasks[number])) is not None:
                        stop.by_leader(self.fail, task, failure)

    def with_other_seeds(self, task: Task, that_fit: Callable[[int], int], stop: StopRequest) -> list[Task]:
        """For all processes, from `do`: claim stages that differ from that of `task` in the seed alone.

        Each is in one group at most, so what a group leaves unfinished is then trained alone.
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
        """Each unfinished run's next task, be it claimed or not. A stage that several need comes once."""
        places = set()
        for job in list(self._left):
            if (task := self._next(job)) and (place := self._place(task)) not in places:
                places.add(place)
                yield task

    def claim(self, task: Task) -> bool:
        """Hold `task` until `run` turns to its next, unless a living share has it or has just done it."""
        place = self._place(task)
        if not self._leases.may_be_free(lock_of(place)):
            return False
        with ExitStack() as claimed:
            try:
                self._claims[task] = claimed.enter_context(lock(lock_of(place), place))
            except InUse:
                return False
            if self._next(task.job) != task:
                return False
            self._held.enter_context(claimed.pop_all())
        return True

    def require_held(self, task: Task) -> None:
        """Call this before a lasting write: a share that was out of reach for long has been taken for dead."""
        self._claims[task]()

    def fail(self, task: Task, message: str) -> None:
        """A phase that failed would only fail again, so it fails each run that needs it, for all shares."""
        try:
            self.require_held(task)
        except InUse as error:
            say(str(error))
            return
        place = self._place(task)
        for job in list(self._left):
            if job == task.job or ((own := self._next(job)) and self._place(own) == place):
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
            say("Each run that is left has a share at work on it, and one more stands by, so this share ends")
            return _LEAVE
        if not self._is_waiting:
            say("Waiting: all work that is ready has been claimed")
        self._is_waiting = True
        return _WAIT

    def _fair_size(self, task: Task) -> int:
        """No share takes so many seeds that another finds no work."""
        if task in self._were_grouped:
            return 1
        ready = [each for each in self.ready() if each.stage]
        return even_size(1 + len(self._other_seeds(task, ready)), math.ceil(len(ready) / self.shares))

    def _claim_others(self, task: Task, most: int) -> list[int]:
        claimed = filter(self.claim, self._other_seeds(task, list(self.ready())))
        return [self._tasks.index(each) for each in islice(claimed, most)]

    def _other_seeds(self, task: Task, among: list[Task]) -> list[Task]:
        others = (each for each in among if each != task and each not in self._were_grouped)
        return [each for each in others if _seedless(each) == _seedless(task)]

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
        if is_finished(self._place(scoring)):
            return scoring
        return next((task for task in training if not is_finished(self._place(task))), scoring)

    def _place(self, task: Task) -> epath.Path:
        return self._folder.stage(task.stage) if task.stage else self._folder.run(task.job)


def even_size(count: int, most: int) -> int:
    """Of the fewest groups that hold `count`. Groups of one size share their compiled programs."""
    return math.ceil(count / math.ceil(count / max(most, 1)))


def _seedless(task: Task) -> Stage | None:
    return task.stage and replace(task.stage, config=replace(task.stage.config, seed=0))


def _tasks_of(job: Job) -> list[Task]:
    stages = stages_of(job.config, job.word_vectors)
    return [Task(job, stage, before) for stage, before in zip([*stages, None], [None, *stages], strict=True)]
