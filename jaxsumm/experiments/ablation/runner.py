"""`ablate`: check everything, prepare once, then train and score whatever is left."""

import gc
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jaxsumm import plugins
from jaxsumm.config.loading import Overrides
from jaxsumm.data.corpus import lasting_name
from jaxsumm.data.in_memory import Data, as_location
from jaxsumm.data.prepare import prepare
from jaxsumm.data.store import Store
from jaxsumm.errors import UserError
from jaxsumm.experiments.ablation.checks import checked, common_texts, require_same_data
from jaxsumm.experiments.ablation.folder import Folder
from jaxsumm.experiments.ablation.metrics import Column, MetricValues, metric_columns
from jaxsumm.experiments.ablation.outside_systems import outside_headlines
from jaxsumm.experiments.ablation.stages import Stage, amend_record, copy_run, stages_of
from jaxsumm.experiments.ablation.stored_study import stored_study
from jaxsumm.experiments.ablation.suite import Job, Settings, Suite, blamed_on, check_names, load_suite
from jaxsumm.experiments.analyses import first_words
from jaxsumm.experiments.study import SPLIT_NAMES, Study, Texts, first_words_name, usual_headline_length
from jaxsumm.experiments.trials import run_trial
from jaxsumm.run.checkpoints import Checkpoints
from jaxsumm.run.folder import Location, Run, software_versions
from jaxsumm.run.trained_on import TrainedOn
from jaxsumm.scores import MetricSpec
from jaxsumm.storage.publish import has_content, publish
from jaxsumm.storage.writing import write_whole
from jaxsumm.summarizer import load
from jaxsumm.terminal import say
from jaxsumm.training import devices
from jaxsumm.training.train import train


class Outcome(NamedTuple):
    study: Study
    failed: list[Job]  # Of this call's share.


def ablate(
    suite: str | Path | Settings,
    data: Data,
    out: Location,
    overrides: Overrides = (),
    *,
    split: str = "test",
    share: tuple[int, int] = (1, 1),
    systems: Mapping[str, Location] | None = None,
    metrics: Sequence[MetricSpec] = (),
) -> Outcome:
    """Run what is left of `suite` in `out`, or of its share I of N.

    `systems` names outside systems' output files. `metrics` are names or functions, each of which adds a column.
    """
    folder, data = Folder(out), as_location(data)
    loaded = checked(load_suite(suite, overrides), folder, split)
    _share_of(loaded, share)
    columns = metric_columns(loaded, metrics)
    if jax.process_count() > 1:
        raise UserError("ablate runs in one process: start one for each machine or GPU, each with its own --share I/N")
    stores = _prepare(loaded, data, folder)
    loaded = loaded.sized_for({name: store.sizes["train"] for name, store in stores.items()})
    jobs = _share_of(loaded, share)
    require_same_data(folder, loaded, stores)
    texts = common_texts(folder, stores, split)
    trained_on = _trained_on(stores, texts, split)
    length = loaded.first_words or usual_headline_length(stores[loaded.reference])
    files = [*loaded.systems.items(), *((name, str(file)) for name, file in (systems or {}).items())]
    own_rows = [*loaded.variants, first_words_name(length)]
    check_names([*own_rows, *(name for name, file in files if file)])
    outside = outside_headlines(folder, dict(files), split, len(texts))
    if taken := outside.keys() & own_rows:
        raise UserError(f"{folder.path} has an outside system named {min(taken)}; drop it with --system {min(taken)}=")
    corpus = lasting_name(data)
    facts = {"corpus": Path(corpus).name, "first_words": length, "code": software_versions()["code"]}
    folder.begin(loaded, split, texts, outside, columns, facts | {"trained_on": trained_on})
    values = folder.metric_values(split, texts)
    # These come first, so that a broken metric is met before any training.
    for headlines in [first_words(source, length) for source in texts.sources], *outside.values():
        values.score(columns, headlines)

    worker = _Worker(folder, split, texts, corpus, stores, trained_on, columns, values)
    left = [job for job in jobs if not folder.is_scored(job, split)]
    say(f"{len(jobs) - len(left)} of {len(jobs)} runs are finished already")
    if left:
        say(f"Training on {devices.describe()}")
        if advice := devices.unused_gpu_advice():
            say(advice)
    failed = [job for job in jobs if job not in left and not worker.attempt(job)]
    for number, job in enumerate(left, 1):
        say(f"\n[{number}/{len(left)}] {job}")
        if not worker.attempt(job):
            failed.append(job)
        # Or memory would grow with every run. Compiled programs come back from the cache on disk.
        jax.clear_caches()
        gc.collect()
    return Outcome(stored_study(folder), failed)


def plan(
    suite: str | Path,
    out: Location,
    overrides: Overrides = (),
    *,
    split: str = "test",
    share: tuple[int, int] = (1, 1),
    metrics: Sequence[MetricSpec] = (),
) -> dict[Job, str]:
    """What `ablate` would do for each run. It checks the suite, reads no corpus and writes nothing."""
    folder, steps = Folder(out), {}
    loaded = checked(load_suite(suite, overrides), folder, split)
    metric_columns(loaded, metrics)
    planned: set[str] = set()
    for job in _share_of(loaded, share):
        if folder.is_scored(job, split):
            steps[job] = "finished"
            continue
        actions = []
        for stage in () if has_content(folder.run(job)) else stages_of(job.config, job.word_vectors):
            is_there = stage.name in planned or has_content(folder.stage(stage))
            actions.append(f"{'reuse' if is_there else 'resume' if folder.begun(stage) else 'train'} {stage.phase}")
            planned.add(stage.name)
        steps[job] = ", ".join([*actions, f"score on {SPLIT_NAMES[split]}"])
    return steps


@dataclass
class _Worker:
    folder: Folder
    split: str
    texts: Texts
    corpus: str
    stores: dict[str, Store]
    trained_on: dict[str, int | None]
    columns: dict[str, Column]
    values: MetricValues
    broken: dict[str, Exception] = field(default_factory=dict)  # A phase that failed would only fail again.

    def attempt(self, job: Job) -> bool:
        """Say whether the run finished. `Interrupted` is no `Exception`, so it stops the suite."""
        failure = self.folder.failure(job, self.split)
        failure.unlink(missing_ok=True)
        try:
            if not self.folder.is_scored(job, self.split):
                self._finish(job)
            if self.columns:
                headlines = self.folder.trial(job, self.split)[0].headlines
                self.folder.add_scores(job, self.split, self.values.score(self.columns, headlines))
        except Exception as error:
            if not isinstance(error, UserError):
                say(traceback.format_exc())
            message = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
            say(f"{job} failed: {message}")
            write_whole(failure, message)
            traceback.clear_frames(error.__traceback__)  # They hold the failed run's arrays.
            return False
        return True

    def _finish(self, job: Job) -> None:
        stages, store = stages_of(job.config, job.word_vectors), self.stores[job.variant]
        with publish(self.folder.run(job)) as draft:
            if draft:
                before = None
                for stage in stages:
                    before = self._trained(stage, before, job)
                assert before
                copy_run(before, draft, config=job.config, data=self.corpus)
        run, encoder = Run(self.folder.run(job)), job.config.model.encoder
        if run.record.init or Checkpoints(run).progress().remaining(job.config):
            raise UserError(f"{run.path} is not the run that ablate made; move it out of the ablation")
        summarizer = load(run.path, {"model.encoder": encoder} if plugins.is_outside(encoder, "model.encoder") else {})
        provenance = {
            "trained_on": self.trained_on[job.variant],
            "data_fingerprint": store.fingerprint,
            "versions": {stage.phase: (self.folder.begun(stage) or run).record.versions for stage in stages},
        }
        self.folder.save(job, self.split, run_trial(run, summarizer, store, self.split, self.texts), provenance)

    def _trained(self, stage: Stage, before: Run | None, job: Job) -> Run:
        if stage.name in self.broken:
            raise self.broken[stage.name]
        try:
            with publish(self.folder.stage(stage), resume=True) as draft:
                if draft:
                    self._train(stage, before, job, draft)
                else:
                    say(f"{stage.phase} is trained already")
        except Exception as error:
            self.broken[stage.name] = error
            raise
        return Run(self.folder.stage(stage))

    def _train(self, stage: Stage, before: Run | None, job: Job, draft: Path) -> None:
        is_new = not _has_trained(Run(draft), stage.phase)
        if before and is_new:
            copy_run(before, draft, config=stage.config, versions=before.record.versions | software_versions())
        elif stage.word_vectors and Run(draft).exists:  # They may be named by another path now.
            amend_record(draft, config=stage.config)
        try:
            train(stage.config, self.stores[job.variant], draft)
        finally:
            if is_new and Run(draft).exists:
                # The code that ran is that of this command's start, whatever its files hold by now.
                unused = {} if stage.phase == "rl" else {"objective": None, "reward": None}
                amend_record(draft, versions={**Run(draft).record.versions, **job.inputs, **unused})


def _has_trained(run: Run, phase: str) -> bool:
    """Until then a stage is copied afresh, so that it records the reward as mended and not as it failed."""
    return any(name == phase and step > 0 for name, step in Checkpoints(run).newest_first())


def _share_of(suite: Suite, share: tuple[int, int]) -> list[Job]:
    """Runs that stand together, since they have phases in common, for which another share would have to wait."""
    (index, count), jobs = share, suite.jobs
    if not 1 <= index <= count:
        raise UserError(f"--share I/N needs I from 1 to N, not {index}/{count}")
    return [job for place, job in enumerate(jobs) if place * count // len(jobs) == index - 1]


def _prepare(suite: Suite, data: str, folder: Folder) -> dict[str, Store]:
    prepared: dict[object, Store] = {}
    stores = {}
    # Those with tags come first, so that a missing spaCy model is met before any work.
    for name, config in sorted(suite.variants.items(), key=lambda variant: not variant[1].model.tags):
        needs = config.data, bool(config.model.tags)
        with blamed_on(f"variant {name}"):
            stores[name] = prepared[needs] = prepared.get(needs) or prepare(
                data, config, used=folder.used_store(config)
            )
            stores[name].vocabulary(config)
    return stores


def _trained_on(stores: dict[str, Store], texts: Texts, split: str) -> dict[str, int | None]:
    """How many of the examples each variant's training split has too."""
    counts = {}
    for store in {store.path: store for store in stores.values()}.values():
        known = TrainedOn(np.sort(store.digests("train")), complete=True)
        counts[store.path] = found = known.count(texts.sources)
        if found and 2 * found > len(texts):
            raise UserError(
                f"the training split has {found:,} of the {len(texts):,} {SPLIT_NAMES[split]} sources too, so the "
                "scores would mislead; take them out of one of the two"
            )
    return {name: counts[store.path] for name, store in stores.items()}
