"""The `Study` in an ablation's folder. It is made from stored outputs alone: nothing that they name is imported."""

from dataclasses import replace

from jaxsumm.experiments.ablation.folder import Folder, Versions
from jaxsumm.experiments.ablation.ranking import with_validation_scores
from jaxsumm.experiments.ablation.stages import changed_settings, stages_of
from jaxsumm.experiments.ablation.suite import Job, Suite, blamed_on
from jaxsumm.experiments.files import reading_json
from jaxsumm.experiments.runs import shown_examples, thinned_log
from jaxsumm.experiments.study import GridPoint, Study, System, first_words_system
from jaxsumm.run.folder import Run
from jaxsumm.run.migrations import stored_config

_CODE = {
    "code": "the code",
    "pretrained": "their pretrained model",
    "encoder": "their encoder",
    "objective": "their objective",
    "reward": "their reward",
    "metric": "their validation metric",
}


def stored_study(folder: Folder) -> Study:
    """All that there is so far, for the suite and the split of the latest `ablate`."""
    with reading_json(folder.manifest) as manifest:
        with blamed_on(str(folder.manifest)):
            configs = {name: stored_config(settings) for name, settings in manifest["variants"].items()}
        # Of a run's inputs, 0.1.0 recorded only its reward.
        inputs = manifest.get("inputs") or {
            name: {"reward": each} for name, each in manifest.get("rewards", {}).items()
        }
        suite = Suite(manifest["name"], configs, manifest["seeds"], manifest["reference"], inputs=inputs)
        split, trained_on = manifest["split"], manifest.get("trained_on", {})
        variants = {name: System(name, config, trained_on=trained_on.get(name)) for name, config in configs.items()}
        outdated: dict[str, list[Job]] = {kind: [] for kind in _CODE}
        for job in suite.jobs:
            phases, now = (
                _read_into(variants[job.variant], folder, job, split),
                {"code": manifest["code"], **job.inputs},
            )
            for kind, jobs in outdated.items():
                if any(then.get(kind) not in (None, now.get(kind)) for then in phases):
                    jobs.append(job)
        notes = [
            f"Made with another version of {_CODE[kind]} than is now in use: {_listed(jobs)}."
            for kind, jobs in outdated.items()
            if jobs
        ]
        texts = folder.texts(split)
        outside = [System.from_headlines(*row, texts) for row in folder.outside_headlines(split).items()]
        rows = [*variants.values(), first_words_system(manifest["first_words"], texts), *outside]
        study = Study(suite.name, manifest["corpus"], split, texts, rows, suite.reference, suite.seeds, notes)
        study = replace(study, grid=[GridPoint(*point) for point in manifest.get("grid", [])])
        versions = manifest.get("metrics", {})
        return with_validation_scores(_with_metrics(study, folder, versions), folder, suite.jobs, versions)


def _read_into(system: System, folder: Folder, job: Job, split: str) -> list[Versions]:
    """Add what there is of one run, and give the versions that trained its phases."""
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
    values, metrics, notes = folder.metric_values(study.split, study.texts), [], list(study.notes)
    for system in study.systems:
        for trial in system.trials.values():
            trial.measures.update(values.read(versions, trial.headlines))
    for name in versions:
        lacking = [system.name for system in study.scored if not system.has(name)]
        if len(lacking) < len(study.scored):
            metrics.append(name)
            if lacking:
                notes.append(f"Not yet scored with {name}: {', '.join(lacking)}. Give ablate that metric again.")
    return replace(study, metrics=metrics, notes=notes)


def _listed(jobs: list[Job]) -> str:
    seeds: dict[str, list[str]] = {}
    for job in jobs:
        seeds.setdefault(job.variant, []).append(str(job.config.seed))
    return "; ".join(f"{name} (seed {', '.join(each)})" for name, each in seeds.items())
