"""`ablate`: check everything, prepare once, then train and score whatever is left."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from jaxsumm import platforms, plugins
from jaxsumm.config import flatten, from_dict, to_dict
from jaxsumm.config.loading import Overrides, skipped_on_a_small_corpus
from jaxsumm.data.corpus import lasting_name
from jaxsumm.data.in_memory import Data, as_location
from jaxsumm.data.prepare import UsedStore, prepare
from jaxsumm.data.store import Store
from jaxsumm.errors import UserError
from jaxsumm.experiments.ablation.checks import check_options, checked, common_texts, require_same_data
from jaxsumm.experiments.ablation.estimate import estimate
from jaxsumm.experiments.ablation.folder import Folder
from jaxsumm.experiments.ablation.metrics import Column, metric_columns
from jaxsumm.experiments.ablation.outside_systems import outside_headlines
from jaxsumm.experiments.ablation.schedule import Schedule
from jaxsumm.experiments.ablation.stages import is_finished, stages_of
from jaxsumm.experiments.ablation.stored_study import stored_study
from jaxsumm.experiments.ablation.suite import Job, Settings, Suite, blamed_on, check_names, load_suite
from jaxsumm.experiments.ablation.worker import Scoring, Worker
from jaxsumm.experiments.analyses import first_words
from jaxsumm.experiments.study import SPLIT_NAMES, Study, first_words_name, usual_headline_length
from jaxsumm.generators import origin_of
from jaxsumm.run.folder import Location, software_versions
from jaxsumm.run.migrations import adapted_to_store
from jaxsumm.run.trained_on import TrainedOn, what_counts
from jaxsumm.scores import MetricSpec
from jaxsumm.storage.filesystem import exists, remove
from jaxsumm.terminal import say
from jaxsumm.training import cluster, devices
from jaxsumm.training.interrupts import StopRequest


class Outcome(NamedTuple):
    study: Study
    failed: list[Job]


@plugins.one_command()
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
    side_by_side: bool | None = None,
) -> Outcome:
    """Run what is left of `suite` in `out`: alone, or as share I of N that work on it at once.

    `systems` names outside systems' output files. `metrics` are names or functions, each of which adds a column.
    `side_by_side` trains a row's seeds in one program, and is by default what an accelerator does.
    In a job of several processes, each of them makes this call.
    """
    with cluster.membership(), StopRequest() as stop:
        loaded, folder, data, stores, columns = _open(suite, data, out, overrides, split, share, metrics, stop)
        with stop.at_once():
            scoring = _begin(loaded, folder, split, data, stores, systems, columns) if cluster.is_leader() else None
        with stop.at_once():
            if not folder.exists:
                raise UserError(f"{folder.path} is not there; put --out in a bucket or on a disk that all hosts see")
        side_by_side, rows = _or_by_platform(side_by_side), list(loaded.variants)
        # Row by row, shares start on different rows, and find each one's seeds ready together.
        jobs = sorted(loaded.jobs, key=lambda job: rows.index(job.variant)) if side_by_side else loaded.jobs
        schedule = Schedule(folder, jobs, split, share)
        worker = Worker(folder, stores, scoring, schedule, stop, side_by_side)
        stop.by_leader(_take_stock, loaded.jobs, split, worker)
        schedule.run(worker.do, stop)
        with stop.at_once():
            return Outcome(stored_study(folder), [job for job in loaded.jobs if exists(folder.failure(job, split))])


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
    check_options(split, share)
    folder = Folder(out)
    loaded = checked(load_suite(suite, overrides), folder)
    metric_columns(loaded, metrics)
    return _steps(loaded, folder, split)


def timed_plan(
    suite: str | Path,
    data: Data,
    out: Location,
    overrides: Overrides = (),
    *,
    split: str = "test",
    share: tuple[int, int] = (1, 1),
    metrics: Sequence[MetricSpec] = (),
    side_by_side: bool | None = None,
) -> dict[str, Any]:
    """`plan` for a corpus, with the time and memory of all that is left. It writes nothing in `out`."""
    with cluster.membership():
        with StopRequest() as stop:
            loaded, folder, _, stores, _ = _open(suite, data, out, overrides, split, share, metrics, stop)
            with stop.at_once():
                require_same_data(folder, loaded, stores)
                common_texts(folder, stores, split)
        runs = {str(job): steps for job, steps in _steps(loaded, folder, split).items()}
        return {"runs": runs} | estimate(loaded.jobs, stores, folder, split, _or_by_platform(side_by_side))


def _open(
    suite: str | Path | Settings,
    data: Data,
    out: Location,
    overrides: Overrides,
    split: str,
    share: tuple[int, int],
    metrics: Sequence[MetricSpec],
    stop: StopRequest,
) -> tuple[Suite, Folder, str, dict[str, Store], dict[str, Column]]:
    """Check the command, prepare its corpus, and size the suite for that. It writes nothing in `out`."""
    with stop.at_once():
        check_options(split, share)
        folder, data, asked = Folder(out), as_location(data), load_suite(suite, overrides)
        commanded = [(each, asked.commands[name]) for name, each in asked.variants.items()]
        served = adapted_to_store(commanded, data)
        asked = replace(asked, variants=dict(zip(asked.variants, served, strict=True)))
    loaded, used = _as_it_goes_on(asked, folder, split, stop)
    with stop.at_once():
        columns, stores = metric_columns(loaded, metrics), _prepare(loaded, data, used)
        loaded = loaded.sized_for({name: store.sizes["train"] for name, store in stores.items()})
    cluster.require_agreement({f"the fingerprint of {name}'s data": stores[name].fingerprint for name in stores})
    return loaded, folder, data, stores, columns


def _or_by_platform(side_by_side: bool | None) -> bool:
    return platforms.tuning().batches if side_by_side is None else side_by_side


def _steps(loaded: Suite, folder: Folder, split: str) -> dict[Job, str]:
    steps, planned = {}, set[str]()
    for job in loaded.jobs:
        if folder.is_scored(job, split):
            steps[job] = "finished"
            continue
        actions, unsure = [], skipped_on_a_small_corpus(job.config)
        for stage in () if is_finished(folder.run(job)) else stages_of(job.config, job.word_vectors):
            is_there = stage.name in planned or is_finished(folder.stage(stage))
            action = f"{'reuse' if is_there else 'resume' if folder.begun(stage) else 'train'} {stage.phase}"
            actions.append(
                action + f" if there are {job.config.rl.min_pairs:,} pairs or more" * (stage.phase in unsure)
            )
            planned.add(stage.name)
        steps[job] = ", ".join([*actions, f"score on {SPLIT_NAMES[split]}"])
    return steps


def _as_it_goes_on(asked: Suite, folder: Folder, split: str, stop: StopRequest) -> tuple[Suite, dict[str, UsedStore]]:
    """The checked suite, and the stores that its variants began on. The leader reads the folder for all."""
    settings = {
        f"{key} of {name}": value
        for name, config in asked.variants.items()
        for key, value in flatten(to_dict(config)).items()
    }
    cluster.require_agreement({"--out": str(folder.path), "--split": split, "seeds": asked.seeds, **settings})

    def read() -> list[Any]:
        suite = checked(asked, folder)
        used = {name: store for name, config in suite.variants.items() if (store := folder.used_store(config))}
        return [{name: to_dict(config) for name, config in suite.variants.items()}, suite.inputs, used]

    variants, inputs, used = stop.by_leader(read)
    suite = replace(asked, variants={name: from_dict(each) for name, each in variants.items()}, inputs=inputs)
    return suite, {name: UsedStore(*store) for name, store in used.items()}


def _begin(
    suite: Suite,
    folder: Folder,
    split: str,
    data: str,
    stores: dict[str, Store],
    systems: Mapping[str, Location] | None,
    columns: dict[str, Column],
) -> Scoring:
    """The last checks, and then the first writes."""
    require_same_data(folder, suite, stores)
    texts = common_texts(folder, stores, split)
    trained_on = _trained_on(suite, stores, split)
    length = suite.first_words or usual_headline_length(stores[suite.reference])
    files = [*suite.systems.items(), *((name, str(file)) for name, file in (systems or {}).items())]
    own_rows = [*suite.variants, first_words_name(length)]
    check_names([*own_rows, *(name for name, file in files if file)])
    outside = outside_headlines(folder, dict(files), split, len(texts))
    if taken := outside.keys() & own_rows:
        raise UserError(f"{folder.path} has an outside system named {min(taken)}; drop it with --system {min(taken)}=")
    corpus = lasting_name(data)
    facts = {"corpus": Path(corpus).name, "first_words": length, "code": software_versions()["code"]}
    folder.begin(suite, split, texts, outside, columns, facts | {"trained_on": trained_on})
    values = folder.metric_values(split, texts)
    # These come first, so that a broken metric is met before any training.
    for headlines in [first_words(source, length) for source in texts.sources], *outside.values():
        values.score(columns, headlines)
    return Scoring(split, texts, corpus, trained_on, columns, values)


def _take_stock(jobs: list[Job], split: str, worker: Worker) -> None:
    scored = [job for job in jobs if worker.folder.is_scored(job, split)]
    say(f"{len(scored)} of {len(jobs)} runs are finished already")
    if len(scored) < len(jobs):
        devices.announce()
    for job in jobs:
        remove(worker.folder.failure(job, split))  # Each command tries again what failed before it began.
    for job in scored:
        worker.add_metrics(job)


def _prepare(suite: Suite, data: str, used: dict[str, UsedStore]) -> dict[str, Store]:
    prepared: dict[object, Store] = {}
    stores = {}
    # Those with tags come first, so that a missing spaCy model is met before any work.
    for name, config in sorted(suite.variants.items(), key=lambda variant: not variant[1].model.tags):
        needs = config.data, bool(config.model.tags)
        with blamed_on(f"variant {name}"):
            stores[name] = prepared[needs] = prepared.get(needs) or prepare(data, config, used=used.get(name))
            stores[name].vocabulary(config)
    return stores


def _trained_on(suite: Suite, stores: dict[str, Store], split: str) -> dict[str, int | None]:
    """How many of the scored sources each variant sees in training."""
    counts: dict[tuple[Path, str | None], int] = {}
    for name, config in suite.variants.items():
        store = stores[name]
        if (store.path, config.model.pretrained) in counts:
            continue
        origin = origin_of(config)
        found = TrainedOn.from_store(store, origin.pieces if origin else None).count(store, split)
        if 2 * found > store.sizes[split]:
            raise UserError(
                f"the data for training has {found:,} of the {store.sizes[split]:,} {SPLIT_NAMES[split]} sources too, "
                f"so the scores would mislead. {what_counts(split)} Keep each source in only one split"
            )
        counts[store.path, config.model.pretrained] = found
    return {name: counts[stores[name].path, config.model.pretrained] for name, config in suite.variants.items()}
