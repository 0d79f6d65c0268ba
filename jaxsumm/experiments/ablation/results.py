"""An ablation's results: the metrics that it computes beside ROUGE, and the `Study` that its folder holds.

Reading a study uses only stored outputs, and imports nothing that they name.
"""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from jaxsumm import plugins
from jaxsumm.config import Config
from jaxsumm.experiments.ablation.folder import Folder, Versions, changed_settings, folder_name, stages_of
from jaxsumm.experiments.ablation.suite import Job, Suite, blamed_on
from jaxsumm.experiments.analyses import MEASURES, Measures
from jaxsumm.experiments.files import reading_json, write_json
from jaxsumm.experiments.runs import shown_examples, thinned_log
from jaxsumm.experiments.study import GridPoint, Study, System, Texts, first_words_system
from jaxsumm.run.folder import Run, software_versions
from jaxsumm.run.migrations import stored_config, upgraded_manifest
from jaxsumm.scores import (
    ROUGE_NAMES,
    LoadedMetric,
    MetricSpec,
    load_metric,
    load_metrics,
    mean_of_scored,
    metric_name,
    score_each,
)
from jaxsumm.storage.filesystem import exists
from jaxsumm.terminal import with_nulls

_CODE = {
    "code": "the code",
    "pretrained": "their pretrained model",
    "encoder": "their encoder",
    "objective": "their objective",
    "reward": "their reward",
    "metric": "their validation metric",
}


class Column(NamedTuple):
    """A metric in the table of scores."""

    metric: LoadedMetric
    version: str  # The metric's name, the version of its code and, if it has one, its judge.


def metric_columns(suite: Suite, asked: Sequence[MetricSpec]) -> dict[str, Column]:
    """By name: the metrics that were asked for, then those that choose a variant's best checkpoint."""
    judge = suite.variants[suite.reference].judge.model  # Two judges' scores cannot share a column.
    metrics: list[tuple[LoadedMetric, Mapping[str, Any]]] = [
        (metric, {}) for metric in load_metrics([*suite.metrics, *load_metrics(asked)], judge)
    ]
    validations = [config.validation for config in suite.variants.values()]
    for spec, args in dict.fromkeys((each.metric, each.metric_args) for each in validations):
        if spec != "reward":
            metrics.append((load_metric(spec, args, "validation.metric", judge), args))
    columns: dict[str, Column] = {}
    for metric, args in metrics:
        spec = metric.spec if isinstance(metric.spec, str) else plugins.name_of(metric.spec)
        name, full_name = column_names(spec, args)
        is_outside = plugins.is_outside(metric.spec, "validation.metric")
        code = plugins.version(metric.spec) if is_outside else software_versions()["code"]
        column = Column(metric, f"{spec} {code} {metric.judge or ''}".rstrip())
        if (is_outside and name in (*MEASURES, "chrf")) or columns.get(name, column).version != column.version:
            name = full_name  # Its short name is taken.
        if spec not in ROUGE_NAMES:
            columns.setdefault(name, column)
    return columns


def column_names(spec: str, args: Mapping[str, Any]) -> tuple[str, str]:
    """The short name of a metric's column, and the full one that it gets if that is taken."""
    settings = "".join(f" {key}={json.dumps(value)}" for key, value in args.items())
    return metric_name(spec) + settings, spec + settings


@dataclass(frozen=True)
class MetricValues:
    """Each metric's value for each example. A file is named by the metric's version and the texts, so none is stale."""

    folder: Folder
    split: str
    texts: Texts

    def read(self, versions: Mapping[str, str], headlines: list[str]) -> Measures:
        """Read the values that have been stored."""
        found = {}
        for name, version in versions.items():
            if exists(path := self._file(name, version, headlines)):
                with reading_json(path) as fields:
                    found[name] = np.array(fields["values"], np.float64).reshape(len(headlines))
        return found

    def score(self, columns: Mapping[str, Column], headlines: list[str]) -> Measures:
        """Compute and store the values that are missing, and return all of them."""
        for name, (metric, version) in columns.items():
            if not exists(path := self._file(name, version, headlines)):
                scores = score_each(headlines, self.texts.references, metrics=[metric], sources=self.texts.sources)
                write_json(path, {"values": with_nulls(scores[metric.name].tolist())})
        return self.read({name: column.version for name, column in columns.items()}, headlines)

    def _file(self, name: str, version: str, headlines: list[str]) -> epath.Path:
        digest = _digest([version, self._examples, headlines])
        return self.folder.path / "metrics" / self.split / folder_name(name) / f"{digest}.json"

    @cached_property
    def _examples(self) -> str:
        return _digest([self.texts.sources, self.texts.references])


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:24]


def stored_study(folder: Folder) -> Study:
    """Read all results so far, for the suite and the split of the latest `ablate`."""
    with reading_json(folder.manifest) as fields:
        manifest = upgraded_manifest(fields)
        with blamed_on(str(folder.manifest)):
            configs = {name: stored_config(settings) for name, settings in manifest["variants"].items()}
        suite = Suite(manifest["name"], configs, manifest["seeds"], manifest["reference"], inputs=manifest["inputs"])
        split, leaks = manifest["split"], manifest["trained_on"]
        variants = {name: System(name, config, trained_on=leaks.get(name)) for name, config in configs.items()}
        versions = {job: _read_into(variants[job.variant], folder, job, split) for job in suite.jobs}
        notes = list(_notes_on_outdated_runs(versions, manifest["code"]))

        texts = folder.texts(split)
        outside = [System.from_headlines(*row, texts) for row in folder.outside_headlines(split).items()]
        rows = [*variants.values(), first_words_system(manifest["first_words"], texts), *outside]
        study = Study(suite.name, manifest["corpus"], split, texts, rows, suite.reference, suite.seeds, notes)
        study = replace(study, grid=[GridPoint(*point) for point in manifest["grid"]])
        study = _with_metrics(study, folder, manifest["metrics"])
        return _with_validation_scores(study, folder, suite.jobs, manifest["metrics"])


def _notes_on_outdated_runs(versions: Mapping[Job, list[Versions]], code_version: str) -> Iterator[str]:
    for kind, description in _CODE.items():
        seeds = defaultdict(list)
        for job, phases in versions.items():
            current = {"code": code_version, **job.inputs}.get(kind)
            if any(phase.get(kind) not in (None, current) for phase in phases):
                seeds[job.variant].append(str(job.config.seed))
        if seeds:
            runs = "; ".join(f"{name} (seed {', '.join(each)})" for name, each in seeds.items())
            yield f"Made with another version of {description} than is now in use: {runs}."


def _read_into(system: System, folder: Folder, job: Job, split: str) -> list[Versions]:
    """Add one run's log and results to `system`. Returns the versions that trained each of its phases."""
    seed = job.config.seed
    *earlier, last = map(folder.begun, stages_of(job.config, job.word_vectors))
    for run in last, Run(folder.run(job)), *reversed(earlier):
        # The log of a run that was trained further since is not that of the scores.
        if run and run.exists and (run in earlier or run is last or not changed_settings(run.config, job.config)):
            system.logs[seed], system.examples[seed] = thinned_log(run), shown_examples(run)
            break
    if (failure := folder.failure_message(job, split)) is not None:
        system.failures[seed] = failure
    if not folder.is_scored(job, split):
        return []
    system.trials[seed], versions = folder.trial(job, split)
    system.folders[seed] = "/".join(folder.run(job).parts[-3:])
    return versions


def _with_metrics(study: Study, folder: Folder, versions: dict[str, str]) -> Study:
    values, metrics, notes = MetricValues(folder, study.split, study.texts), [], list(study.notes)
    for system in study.systems:
        for trial in system.trials.values():
            trial.measures.update(values.read(versions, trial.headlines))
    for name in versions:
        lacking = [system.name for system in study.scored if not system.has(name)]
        if len(lacking) < len(study.scored):
            metrics.append(name)
            if lacking:
                notes.append(f"Not yet scored with {name}: {', '.join(lacking)}. Give ablate that metric again.")
    is_judged = "entailment" in metrics and versions["entailment"].startswith("entailment ")
    judge = versions["entailment"].split(" ", 2)[-1] if is_judged else None
    return replace(study, metrics=metrics, notes=notes, judge=judge)


def _with_validation_scores(study: Study, folder: Folder, jobs: list[Job], versions: dict[str, str]) -> Study:
    """Give each finished run the validation score that ranks it, from the best source that all of the runs have."""
    jobs = [job for job in jobs if job.config.seed in study[job.variant].trials]
    configs = [system.config for system in study.variants if system.config]
    column, names = _deciding_column(configs, {name: versions[name] for name in study.metrics})
    key = metric_name(configs[0].validation.metric) if names else column  # What training calls the metric.
    study = replace(study, deciding_measure=column)

    if all(folder.is_scored(job, "valid") for job in jobs):
        if names:
            scores = _outside_scores(folder, jobs, dict.fromkeys(names, versions[column]))
        else:
            scores = [folder.scores(job, "valid").get(column) for job in jobs]
        if _assign(study, jobs, scores):
            return replace(study, validated_by="whole split")

    facts = [study[job.variant].trials[job.config.seed].training for job in jobs]
    if _assign(study, jobs, [each.get("validation", {}).get(key) for each in facts]):
        return replace(study, validated_by="sample")

    # As a last resort, use the scores that training logged.
    if _validate_alike([job.config for job in jobs]) and _assign(
        study, jobs, [each["phases"][each["phase"]].get(f"valid_{key}") for each in facts]
    ):
        return replace(study, validated_by="training")
    return study


def _deciding_column(configs: list[Config], versions: dict[str, str]) -> tuple[str, tuple[str, ...]]:
    """The column of the `validation.metric` that all variants share, or else ROUGE-L.

    For a metric other than ROUGE, this also gives the names under which its values may have been stored.
    """
    shared = {(config.validation.metric, config.validation.metric_args) for config in configs}
    judges = {config.judge.model for config in configs if config.validation.metric == "entailment"}
    if len(shared) == 1 and len(judges) < 2:
        spec, args = shared.pop()
        if spec in ROUGE_NAMES:
            return spec, ()
        names = column_names(spec, args)
        for name in names:
            if versions.get(name, "").startswith(f"{spec} "):  # Another metric may have taken the short name.
                return name, names
    return "rougeL", ()


def _outside_scores(folder: Folder, jobs: list[Job], versions: dict[str, str]) -> list[float | None]:
    """Values are found by the metric's version, since a column's name may have meant another metric before."""
    if not jobs:
        return []
    values = MetricValues(folder, "valid", folder.texts("valid"))
    found = (values.read(versions, folder.trial(job, "valid")[0].headlines) for job in jobs)
    return [next((mean_of_scored(each) for each in by_name.values()), None) for by_name in found]


def _validate_alike(configs: list[Config]) -> bool:
    """Whether training's validation scored the same examples, and saw all that differs in how the runs decode."""
    if len({config.validation.examples for config in configs}) > 1:
        return False
    decoding = {(config.validation.greedy, config.decode) for config in configs}
    return len(decoding) == 1 or not any(greedy for greedy, _ in decoding)


def _assign(study: Study, jobs: list[Job], scores: list[float | None]) -> bool:
    """Give the runs these scores, unless one is missing."""
    known = [score for score in scores if score is not None and not math.isnan(score)]
    if len(known) < len(jobs):
        return False
    for job, score in zip(jobs, known, strict=True):
        study[job.variant].validation[job.config.seed] = score
    return True
