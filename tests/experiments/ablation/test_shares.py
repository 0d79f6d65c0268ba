"""Shares as threads, with tasks that only leave their mark in the folder."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from jaxsumm.experiments.ablation import worker
from jaxsumm.experiments.ablation.folder import Folder, stages_of
from jaxsumm.experiments.ablation.suite import load_suite
from jaxsumm.experiments.ablation.worker import Schedule
from jaxsumm.storage import lock
from jaxsumm.storage.filesystem import files_in, write_whole
from jaxsumm.storage.lock import lock_of
from jaxsumm.training.interrupts import StopRequest

PATIENCE_SECONDS = 60  # Only a hang takes this long.
VARIANTS = {"no-rl": {"rl.steps": 0}, "one": {"rl.alpha": 1}, "half": {"rl.alpha": 0.5}, "wide": {"batch_size": 9}}


@pytest.fixture(autouse=True)
def quick_looks(monkeypatch):
    monkeypatch.setattr(worker, "_POLL_SECONDS", 0.02)


@pytest.fixture(scope="module")
def jobs():
    """For each seed: two likelihood phases, three of RL, and four runs."""
    return load_suite({"base": "tiny", "settings": {"rl.steps": 5}, "variants": VARIANTS, "seeds": 2}).jobs


class Shares(ThreadPoolExecutor):
    def __init__(self, path, jobs):
        super().__init__(8)
        self.folder, self.jobs, self.done = Folder(path), jobs, []

    def start(self, index, count, work=lambda task: None):
        def do(task):
            assert not task.before or self.folder.stage(task.before).exists()
            self.done.append(task.stage.name if task.stage else str(task.job))
            if failure := work(task):
                return failure
            if task.stage:
                write_whole(self.folder.stage(task.stage) / "run.json", "")
            for kind in () if task.stage else ("outputs", "results"):
                write_whole(
                    self.folder.path / kind / "test" / task.job.variant / f"seed-{task.job.config.seed}.json", ""
                )
            return None

        return self.submit(Schedule(self.folder, self.jobs, "test", (index, count)).run, do, StopRequest())

    def finish(self, count, work=lambda task: None):
        for share in [self.start(index + 1, count, work) for index in range(count)]:
            share.result(PATIENCE_SECONDS)

    def unscored(self):
        return [str(job) for job in self.jobs if not self.folder.is_scored(job, "test")]


@pytest.fixture
def shares(tmp_path, jobs):
    with Shares(tmp_path, jobs) as shares:
        yield shares


@pytest.mark.parametrize("count", [1, 3, 8])
def test_each_phase_and_run_is_done_once_and_after_what_it_needs(shares, count):
    delays = random.Random(count)
    shares.finish(count, lambda task: time.sleep(delays.uniform(0, 0.02)))
    assert Counter(Counter(shares.done).values()) == {1: 2 * (2 + 3 + 4)}
    assert not shares.unscored()
    assert not [path for path in files_in(shares.folder.path) if "lock" in path.name]


def test_no_share_waits_while_work_is_ready(shares):
    all_at_once = threading.Barrier(4, timeout=PATIENCE_SECONDS)

    def work(task):
        if task.stage and task.stage.phase == "ml":
            all_at_once.wait()

    shares.finish(4, work)  # By its place in the suite, the second would want the first's likelihood phase.
    assert not shares.unscored()


def test_a_dead_machines_phase_is_taken_up_and_a_living_ones_is_left(shares, jobs, monkeypatch):
    def stays(lease, content, seconds, watch=lock._Lease._stays_unchanged):
        """The living one may renew late on a busy machine, so only the dead one's lease is given little time."""
        return watch(lease, content, PATIENCE_SECONDS if lease._guarded == living else seconds)

    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.05)
    monkeypatch.setattr(lock._Lease, "_stays_unchanged", stays)
    dead, living = (shares.folder.stage(stages_of(job.config)[0]) for job in (jobs[0], jobs[-1]))
    write_whole(f"{lock_of(dead)}.lease", "another machine's")
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(lock, "_flock", lambda *_: False)
        held = lock.lock(lock_of(living), living)
        held.__enter__()
    share, deadline = shares.start(1, 2), time.monotonic() + PATIENCE_SECONDS
    while len(shares.unscored()) > 1 and time.monotonic() < deadline:
        time.sleep(0.02)
    seen = shares.unscored(), living.name in shares.done, share.done()
    held.__exit__(None, None, None)
    assert seen == (["wide, seed 1"], False, False)
    share.result(PATIENCE_SECONDS)
    assert not shares.unscored()


def test_idle_shares_end_but_for_one_which_takes_over_from_a_stopped_one(tmp_path, jobs):
    begun, stop = threading.Event(), threading.Event()

    def work(task):
        begun.set()
        stop.wait(PATIENCE_SECONDS)
        raise KeyboardInterrupt

    with Shares(tmp_path, jobs[:1]) as shares:
        busy = shares.start(1, 4, work)
        assert begun.wait(PATIENCE_SECONDS)
        idle, deadline = [shares.start(index, 4) for index in (2, 3, 4)], time.monotonic() + PATIENCE_SECONDS
        while sum(share.done() for share in idle) < 2 and time.monotonic() < deadline:
            time.sleep(0.02)
        time.sleep(0.1)
        ended = sum(share.done() for share in idle)
        stop.set()
    assert ended == 2
    assert isinstance(busy.exception(), KeyboardInterrupt)
    assert not shares.unscored()


def test_a_failed_phase_fails_the_runs_that_need_it_and_no_share_tries_it_again(shares, jobs):
    broken = stages_of(jobs[0].config)[0].name
    shares.finish(3, lambda task: "no memory" if task.stage and task.stage.name == broken else None)
    assert shares.done.count(broken) == 1
    assert shares.unscored() == ["no-rl, seed 0", "one, seed 0", "half, seed 0"]
    assert [shares.folder.failure_message(job, "test") for job in jobs] == ["no memory"] * 3 + [None] * 5
