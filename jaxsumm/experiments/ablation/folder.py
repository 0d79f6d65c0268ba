"""An ablation on a disk or in a bucket.

suite.json                         the suite as last run: variants, seeds, split, metrics and versions
results/SPLIT/VARIANT/seed-N.json  a finished run's scores and settings, with no corpus text
outputs/SPLIT/                     examples.json, systems.json, and each run's headlines or error
metrics/SPLIT/METRIC/              a metric's value for each example of each row
runs/VARIANT/seed-N/               each finished run, as `train` would have written it
phases/                            each phase, trained once
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from jaxsumm.config import Config, to_dict
from jaxsumm.config.loading import Command
from jaxsumm.data.prepare import UsedStore, reads_alike
from jaxsumm.experiments.ablation.metrics import Column, MetricValues
from jaxsumm.experiments.ablation.names import folder_name
from jaxsumm.experiments.ablation.stages import Stage
from jaxsumm.experiments.ablation.suite import Job, Suite
from jaxsumm.experiments.analyses import Measures
from jaxsumm.experiments.files import reading_json, write_json
from jaxsumm.experiments.study import Texts, Trace, Trial
from jaxsumm.run.folder import Location, Run
from jaxsumm.run.migrations import stored_config
from jaxsumm.run.resuming import keep_earlier_settings
from jaxsumm.storage.filesystem import exists, listing, reaching, write_whole
from jaxsumm.storage.lock import draft_of
from jaxsumm.terminal import say

Versions = dict[str, str | None]


class Finished(NamedTuple):
    """What a result or a run says that it was made from."""

    path: epath.Path
    settings: dict[str, Any]
    data_fingerprint: str
    word_vectors: str | None  # Their digest, which 0.1.0 did not record.
    versions: list[Versions]  # Of each phase that it knows of.


class Folder:
    def __init__(self, location: Location) -> None:
        self.path = Run(location).path  # It holds runs, so it must have a name that a run may have.
        self.manifest = self.path / "suite.json"

    @property
    def exists(self) -> bool:
        return exists(self.manifest)

    def run(self, job: Job) -> epath.Path:
        return self.path / "runs" / _place(job)

    def stage(self, stage: Stage) -> epath.Path:
        if stage.word_vectors and self.begun(released := Stage(stage.config)):
            return self.stage(released)  # 0.1.0 named word vectors by their path.
        return self.path / "phases" / stage.name

    def begun(self, stage: Stage) -> Run | None:
        """The stage, finished or under way."""
        place = self.stage(stage)
        return next((run for run in map(Run, (place, draft_of(place))) if run.exists), None)

    def failure(self, job: Job, split: str) -> epath.Path:
        return self.path / "outputs" / split / f"{_place(job)}.error"

    def fail(self, job: Job, split: str, message: str) -> None:
        say(f"{job} failed: {message}")
        write_whole(self.failure(job, split), message)

    def failure_message(self, job: Job, split: str) -> str | None:
        with suppress(FileNotFoundError), reaching(self.path):
            return self.failure(job, split).read_bytes().decode(errors="replace")
        return None

    def is_scored(self, job: Job, split: str) -> bool:
        return exists(self._file("results", job, split)) and exists(self._file("outputs", job, split))

    def has_headlines(self, split: str) -> bool:
        has_seeds = any(_seeds_in(variant, ".json") for variant in listing(self.path / "outputs" / split))
        return has_seeds or bool(self.outside_headlines(split))

    def metric_values(self, split: str, texts: Texts) -> MetricValues:
        return MetricValues(self.path / "metrics" / split, texts)

    def as_begun(self, suite: Suite) -> Suite:
        """Where a preset or a default has changed, a variant goes on as it began, and a new one as the others did.

        An edit of the user's code that was accepted once stays accepted.
        """
        settings, commands, variants = self._earlier("variants"), self._earlier("commands"), dict(suite.variants)
        accepted = {version for each in settings.values() for version in each.get("accept_code", ())}
        for name, asked in suite.variants.items():
            command = suite.commands[name]
            config = variants[name] = replace(asked, accept_code=tuple(sorted({*accepted, *asked.accept_code})))
            own = next((found.settings for found in self.finished(name)), settings.get(name))
            alike = (each for each in settings if each not in commands or commands[each]["preset"] == command.preset)
            if earlier := name if own else next(alike, None):
                begun = replace(
                    stored_config(own or settings[earlier]), seed=config.seed, accept_code=config.accept_code
                )
                begun_by = Command.from_dict(commands[earlier]) if earlier in commands else None
                variants[name] = keep_earlier_settings(config, command, begun, begun_by, f"The variant {name}")
        return replace(suite, variants=variants)

    def used_store(self, config: Config) -> UsedStore | None:
        """The store that the runs here with these data settings began on."""
        for path in listing(self.path / "phases"):
            if path.is_dir() and (run := Run(path)).exists and reads_alike(run.config.data, config.data):
                return run.record.used_store
        return None

    def finished(self, name: str) -> Iterator[Finished]:
        """A variant's results, then its runs. A result may outlive its run, and a run may not be scored yet."""
        for split in listing(self.path / "results"):
            for path in _seeds_in(split / folder_name(name), ".json"):
                with reading_json(path) as result:
                    settings, versions = dict(result["config"]), list(map(dict, result["versions"].values()))
                    yield Finished(path, settings, result["data_fingerprint"], result.get("word_vectors"), versions)
        for path in _seeds_in(self.path / "runs" / folder_name(name)):
            if (run := Run(path)).exists:
                settings, own = to_dict(run.config), run.record.versions
                yield Finished(path, settings, run.record.data_fingerprint, own.get("word_vectors"), [own])

    def texts(self, split: str) -> Texts:
        with reading_json(self.path / "outputs" / split / "examples.json") as fields:
            return Texts(**fields)

    def outside_headlines(self, split: str) -> dict[str, list[str]]:
        path = self.path / "outputs" / split / "systems.json"
        if not exists(path):
            return {}
        with reading_json(path) as fields:
            return dict(fields["headlines"])

    def trial(self, job: Job, split: str) -> tuple[Trial, list[Versions]]:
        """A scored run, and the versions that trained each of its phases."""
        with reading_json(self._file("results", job, split)) as result:
            training, versions = result["training"], list(map(dict, result["versions"].values()))
        with reading_json(self._file("outputs", job, split)) as outputs:
            measures = {name: np.array(values, np.float64) for name, values in outputs["measures"].items()}
            traces = [Trace(*trace) for trace in outputs["traces"]]
            return Trial(outputs["headlines"], measures, traces, training), versions

    def scores(self, job: Job, split: str) -> dict[str, float]:
        if not self.is_scored(job, split):
            return {}
        with reading_json(self._file("results", job, split)) as result:
            return dict(result["scores"])

    def begin(
        self,
        suite: Suite,
        split: str,
        texts: Texts,
        systems: dict[str, list[str]],
        columns: Mapping[str, Column],
        facts: dict[str, Any],
    ) -> None:
        """Earlier commands' metrics stay, for as long as their values do."""
        stored = {path.name for each in listing(self.path / "metrics") for path in listing(each)}
        metrics = {name: each for name, each in self._earlier("metrics").items() if folder_name(name) in stored}
        plan = {"name": suite.name, "split": split, "seeds": suite.seeds, "reference": suite.reference, **facts}
        plan |= {
            "metrics": metrics | {name: column.version for name, column in columns.items()},
            "inputs": suite.inputs,
            "grid": suite.grid,
            "variants": {name: to_dict(config) for name, config in suite.variants.items()},
            "commands": self._earlier("commands") | {name: asdict(each) for name, each in suite.commands.items()},
        }
        write_json(self.manifest, plan, indent=2)
        write_json(self.path / "outputs" / split / "examples.json", asdict(texts))
        write_json(self.path / "outputs" / split / "systems.json", {"headlines": systems})
        write_whole(self.path / "outputs" / split / "sources.txt", "".join(map(_as_line, texts.sources)))

    def save(self, job: Job, split: str, trial: Trial, provenance: dict[str, Any]) -> None:
        measures = {name: values.round(6).tolist() for name, values in trial.measures.items()}
        outputs = {"headlines": trial.headlines, "measures": measures, "traces": trial.traces}
        write_json(self._file("outputs", job, split), outputs)
        scores = {name: round(float(values.mean()), 6) + 0.0 for name, values in trial.measures.items()}
        result = {"variant": job.variant, "seed": job.config.seed, "split": split, "examples": len(trial.headlines)}
        settings = to_dict(job.config)
        # Results get published, and where this machine keeps its files is no part of them.
        for key in "spacy_model", "word_vectors":
            settings["data"][key] = settings["data"][key] and Path(settings["data"][key]).name
        result |= {"scores": scores, "training": trial.training, **provenance}
        result |= {"word_vectors": job.word_vectors, "config": settings}
        write_json(self._file("results", job, split), result, indent=2)

    def add_scores(self, job: Job, split: str, measures: Measures) -> None:
        with reading_json(path := self._file("results", job, split)) as result:
            scores = result["scores"] | {name: float(values.mean()) for name, values in measures.items()}
        if scores != result["scores"]:
            write_json(path, result | {"scores": scores}, indent=2)

    def _earlier(self, key: str) -> dict[str, Any]:
        if not self.exists:
            return {}
        with reading_json(self.manifest) as fields:
            return dict(fields.get(key, {}))

    def _file(self, kind: str, job: Job, split: str) -> epath.Path:
        return self.path / kind / split / f"{_place(job)}.json"


def _seeds_in(folder: epath.Path, suffix: str = "") -> list[epath.Path]:
    return [path for path in listing(folder) if path.name.startswith("seed-") and path.name.endswith(suffix)]


def _place(job: Job) -> str:
    return f"{folder_name(job.variant)}/seed-{job.config.seed}"


def _as_line(text: str) -> str:
    return " ".join(text.split()) + "\n"
