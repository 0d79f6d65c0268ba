"""`ablate`: check everything, prepare once, then train and score whatever is left."""

import gc
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import jax

from jaxsumm.config.loading import Overrides
from jaxsumm.data.prepare import prepare
from jaxsumm.data.store import Store
from jaxsumm.errors import UserError
from jaxsumm.experiments.ablation.folder import Folder
from jaxsumm.experiments.ablation.outside_systems import outside_headlines
from jaxsumm.experiments.ablation.stages import Stage, copy_run, stages_of
from jaxsumm.experiments.ablation.suite import Job, Suite, blamed_on, check_names, load_suite
from jaxsumm.experiments.effective_settings import effective_settings
from jaxsumm.experiments.study import SPLIT_NAMES, Study, Texts, first_words_name, usual_headline_length
from jaxsumm.experiments.trials import run_trial
from jaxsumm.run.checkpoints import Checkpoints
from jaxsumm.run.folder import Location, Run, software_versions
from jaxsumm.run.tagger import with_lasting_tagger
from jaxsumm.storage.publish import has_content, publish
from jaxsumm.storage.writing import write_whole
from jaxsumm.summarizer import load
from jaxsumm.terminal import say
from jaxsumm.training import devices
from jaxsumm.training.train import check_trainable, train


class Outcome(NamedTuple):
    study: Study
    failed: list[Job]  # Of this call's share.


def ablate(
    suite: str | Path,
    data: Location,
    out: Location,
    overrides: Overrides = (),
    *,
    split: str = "test",
    share: tuple[int, int] = (1, 1),
    systems: Mapping[str, Location] | None = None,
) -> Outcome:
    """Run what is left of `suite` in `out`, or of its share I of N. `systems` names outside systems' output files."""
    folder = Folder(out)
    loaded = folder.as_begun(load_suite(suite, overrides))
    loaded = replace(loaded, variants={name: with_lasting_tagger(config) for name, config in loaded.variants.items()})
    jobs, rewards = _share_of(loaded, share), _check(loaded, folder, split)
    if jax.process_count() > 1:
        raise UserError("ablate runs in one process: start one for each machine or GPU, each with its own --share I/N")
    stores = _prepare(loaded, str(data), folder)
    texts = _common_texts(stores, split)
    folder.require_same_examples(split, texts)
    first_words = loaded.first_words or usual_headline_length(stores[loaded.reference])
    files = [*loaded.systems.items(), *((name, str(file)) for name, file in (systems or {}).items())]
    own_rows = [*loaded.variants, first_words_name(first_words)]
    check_names([*own_rows, *(name for name, file in files if file)])
    outside = outside_headlines(folder, dict(files), split, len(texts))
    if taken := outside.keys() & own_rows:
        raise UserError(f"{folder.path} has an outside system named {min(taken)}; drop it with --system {min(taken)}=")
    corpus = Path(data).resolve() if Path(data).exists() else str(data)
    facts = {"corpus": Path(corpus).name, "first_words": first_words, "code": software_versions()["code"]}
    folder.begin(loaded, split, texts, outside, facts | {"rewards": rewards})

    worker, failed = _Worker(folder, split, texts, str(corpus), stores, rewards), []
    left = [job for job in jobs if not folder.is_scored(job, split)]
    say(f"{len(jobs) - len(left)} of {len(jobs)} runs are finished already")
    if left:
        say(f"Training on {devices.describe()}")
        if advice := devices.unused_gpu_advice():
            say(advice)
    for number, job in enumerate(left, 1):
        say(f"\n[{number}/{len(left)}] {job}")
        if not worker.attempt(job):
            failed.append(job)
    return Outcome(folder.study(), failed)


def plan(
    suite: str | Path, out: Location, overrides: Overrides = (), *, split: str = "test", share: tuple[int, int] = (1, 1)
) -> dict[Job, str]:
    """What `ablate` would do for each run. It checks the suite, reads no data and writes nothing."""
    folder, steps = Folder(out), {}
    loaded = folder.as_begun(load_suite(suite, overrides))
    _check(loaded, folder, split)
    planned: set[str] = set()
    for job in _share_of(loaded, share):
        if folder.is_scored(job, split):
            steps[job] = "finished"
            continue
        actions = []
        for stage in () if has_content(folder.run(job)) else stages_of(job.config):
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
    rewards: dict[str, str | None]
    broken: dict[str, Exception] = field(default_factory=dict)  # A phase that failed would only fail again.

    def attempt(self, job: Job) -> bool:
        """Say whether the run finished. `Interrupted` is no `Exception`, so it stops the suite."""
        failure = self.folder.failure(job, self.split)
        failure.unlink(missing_ok=True)
        try:
            self._finish(job)
        except Exception as error:
            if not isinstance(error, UserError):
                say(traceback.format_exc())
            message = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
            say(f"{job} failed: {message}")
            write_whole(failure, message)
            traceback.clear_frames(error.__traceback__)  # They hold the failed run's arrays.
            return False
        finally:
            # Or memory would grow with every run. Compiled programs come back from the cache on disk.
            jax.clear_caches()
            gc.collect()
        return True

    def _finish(self, job: Job) -> None:
        stages, store = stages_of(job.config), self.stores[job.variant]
        with publish(self.folder.run(job)) as draft:
            if draft:
                before = None
                for stage in stages:
                    before = self._trained(stage, before, job)
                assert before
                copy_run(before, draft, config=job.config, data=self.corpus)
        run = Run(self.folder.run(job))
        versions = {stage.phase: (self.folder.begun(stage) or run).record.versions for stage in stages}
        trial = run_trial(run, load(run.path), store, self.split, self.texts)
        self.folder.save(job, self.split, trial, {"data_fingerprint": store.fingerprint, "versions": versions})

    def _trained(self, stage: Stage, before: Run | None, job: Job) -> Run:
        if stage.name in self.broken:
            raise self.broken[stage.name]
        try:
            with publish(self.folder.stage(stage), resume=True) as draft:
                if draft:
                    if before and not _has_trained(Run(draft), stage.phase):
                        reward = self.rewards[job.variant] if stage.phase == "rl" else None
                        versions = before.record.versions | software_versions() | {"reward": reward}
                        copy_run(before, draft, config=stage.config, versions=versions)
                    train(stage.config, self.stores[job.variant], draft)
                else:
                    say(f"{stage.phase} is trained already")
        except Exception as error:
            self.broken[stage.name] = error
            raise
        return Run(self.folder.stage(stage))


def _has_trained(run: Run, phase: str) -> bool:
    """Until then a stage is copied afresh, so that it records the reward as mended and not as it failed."""
    return any(name == phase and step > 0 for name, step in Checkpoints(run).newest_first())


def _share_of(suite: Suite, share: tuple[int, int]) -> list[Job]:
    """Runs that stand together, since they have phases in common, for which another share would have to wait."""
    (index, count), jobs = share, suite.jobs
    if not 1 <= index <= count:
        raise UserError(f"--share I/N needs I from 1 to N, not {index}/{count}")
    return [job for place, job in enumerate(jobs) if place * count // len(jobs) == index - 1]


def _check(suite: Suite, folder: Folder, split: str) -> dict[str, str | None]:
    """Refuse what can be refused without the data. Gives the version of each variant's reward."""
    if split not in SPLIT_NAMES:
        raise UserError(f"--split must be valid or test, not {split!r}")
    folder.require_ours_or_empty()
    rewards = {}
    for name, config in suite.variants.items():
        with blamed_on(f"variant {name}"):
            rewards[name] = check_trainable(config)["reward"]
        folder.require_same_variant(name, config, None)
    _require_own_stages(suite)
    _say_twins(suite)
    return rewards


def _say_twins(suite: Suite) -> None:
    first_with: dict[str, str] = {}
    for name, config in suite.variants.items():
        tagger = config.model.tags and config.data.spacy_model
        if (twin := first_with.setdefault(repr((effective_settings(config), tagger)), name)) != name:
            say(f"{name} will be identical to {twin}: no setting that has an effect tells them apart.")


def _require_own_stages(suite: Suite) -> None:
    """A stage's name leaves out the tagger, which may move. Two that differ only in it would be trained once."""
    first_with: dict[str, str] = {}
    for name, config in suite.variants.items():
        if config.model.tags:
            twin = first_with.setdefault(stages_of(config)[0].name, name)
            if suite.variants[twin].data.spacy_model != config.data.spacy_model:
                raise UserError(
                    f"the variants {twin} and {name} would share their training, though their data.spacy_model "
                    "differs; run an ablation for each tagger, each with its own --out"
                )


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
        folder.require_same_variant(name, config, stores[name].fingerprint)
    for job in suite.jobs:
        _require_same_inputs(folder, stages_of(job.config)[0], stores[job.variant])
    return stores


def _require_same_inputs(folder: Folder, first: Stage, store: Store) -> None:
    """A stage's name says nothing of the data. Later stages are copies of the first, and have its inputs."""
    if run := folder.begun(first):
        if run.record.data_fingerprint != store.fingerprint:
            raise folder.other_data()
        tagger = run.record.versions["tagger"]
        if tagger and tagger != store.tagger_for(first.config.data.spacy_model):
            raise UserError(
                f"{folder.path} holds runs tagged by {tagger}; give that data.spacy_model, or another --out"
            )


def _common_texts(stores: dict[str, Store], split: str) -> Texts:
    common: tuple[str, Texts] | None = None
    for name, store in {store.path: (name, store) for name, store in stores.items()}.values():
        if split not in store.splits:
            raise UserError(f"the data has no {split} split; hold one out with data.test_size=N, or use --split valid")
        texts = Texts.from_store(store, split)
        common = common or (name, texts)
        if (texts.sources, texts.references) != (common[1].sources, common[1].references):
            raise UserError(
                f"the variants {common[0]} and {name} have different {SPLIT_NAMES[split]} sets, so their scores "
                "cannot be compared; give them the same data.* settings for reading and splitting"
            )
    assert common
    return common[1]
