"""The validation scores by which an ablation's runs are ranked. They are read from its folder, importing nothing."""

from dataclasses import replace

from jaxsumm.config import Config
from jaxsumm.experiments.ablation.folder import Folder
from jaxsumm.experiments.ablation.metrics import column_names
from jaxsumm.experiments.ablation.suite import Job
from jaxsumm.experiments.study import Study
from jaxsumm.scores import ROUGE_NAMES, metric_name


def with_validation_scores(study: Study, folder: Folder, jobs: list[Job], versions: dict[str, str]) -> Study:
    """Give every finished run a score from the same source: the best one that all of them have."""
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

    # Results of earlier releases have only the scores that training logged.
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
    if len(shared) == 1:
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
    values = folder.metric_values("valid", folder.texts("valid"))
    found = (values.read(versions, folder.trial(job, "valid")[0].headlines) for job in jobs)
    return [next((float(each.mean()) for each in by_name.values()), None) for by_name in found]


def _validate_alike(configs: list[Config]) -> bool:
    """Whether training's validation scored the same examples, and saw all that differs in how the runs decode."""
    if len({config.validation.examples for config in configs}) > 1:
        return False
    decoding = {(config.validation.greedy, config.decode) for config in configs}
    return len(decoding) == 1 or not any(greedy for greedy, _ in decoding)


def _assign(study: Study, jobs: list[Job], scores: list[float | None]) -> bool:
    """Give the runs these scores, unless one is missing."""
    known = [score for score in scores if score is not None]
    if len(known) < len(jobs):
        return False
    for job, score in zip(jobs, known, strict=True):
        study[job.variant].validation[job.config.seed] = score
    return True
