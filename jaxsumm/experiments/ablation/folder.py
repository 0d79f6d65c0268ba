"""An ablation on disk.

suite.json                         the suite as last run: variants, seeds, split and versions
results/SPLIT/VARIANT/seed-N.json  a finished run's scores and settings, with no corpus text
outputs/SPLIT/                     examples.json, systems.json, and each run's headlines or error
runs/VARIANT/seed-N/               each finished run, as `train` would have written it
phases/                            each phase, trained once
"""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxsumm.config import Config, to_dict
from jaxsumm.config.command import Command
from jaxsumm.config.comparing import FREE_KEYS, differences, in_words
from jaxsumm.data.prepare import UsedStore, reads_alike
from jaxsumm.errors import UserError
from jaxsumm.experiments.ablation.stages import Stage, stages_of
from jaxsumm.experiments.ablation.suite import Job, Suite, blamed_on
from jaxsumm.experiments.files import local_folder, reading_json, write_json
from jaxsumm.experiments.study import Study, System, Texts, Trace, Trial, first_words_system
from jaxsumm.run.folder import Location, Run
from jaxsumm.run.metrics import read_metrics
from jaxsumm.run.migrations import completed, stored_config
from jaxsumm.run.resuming import as_begun
from jaxsumm.storage.paths import listing
from jaxsumm.storage.writing import write_whole

_PLAIN_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,59}")


class Folder:
    def __init__(self, location: Location) -> None:
        self.path = local_folder(location)
        self._manifest = self.path / "suite.json"

    @property
    def exists(self) -> bool:
        return self._manifest.is_file()

    def run(self, job: Job) -> Path:
        return self.path / "runs" / _place(job)

    def stage(self, stage: Stage) -> Path:
        return self.path / "phases" / stage.name

    def begun(self, stage: Stage) -> Run | None:
        """The stage, finished or under way."""
        places = self.stage(stage), self.stage(stage).with_name(f".{stage.name}.draft")
        return next((run for run in map(Run, places) if run.exists), None)

    def failure(self, job: Job, split: str) -> Path:
        return self.path / "outputs" / split / f"{_place(job)}.error"

    def is_scored(self, job: Job, split: str) -> bool:
        return self._file("results", job, split).exists() and self._file("outputs", job, split).exists()

    def require_ours_or_empty(self) -> None:
        if self.path.exists() and not self.exists:
            ours = self.path.is_dir() and all(entry.match(".*.unfinished") for entry in self.path.iterdir())
            if not ours and not self.exists:  # Another share may have begun just now.
                raise UserError(f"{self.path} holds something other than an ablation; choose a new folder for --out")

    def as_begun(self, suite: Suite) -> Suite:
        """Each variant goes on with its own settings where its preset or a default has changed since it began."""
        plan, variants = self._plan(), dict(suite.variants)
        for name, config in suite.variants.items():
            if stored := next((found[0] for found in self._finished(name)), plan["variants"].get(name)):
                begun, command = replace(stored_config(stored), seed=config.seed), plan["commands"].get(name)
                begun_by = Command.from_dict(command) if command else None
                variants[name] = as_begun(config, suite.commands[name], begun, begun_by, f"The variant {name}")
        return replace(suite, variants=variants)

    def used_store(self, config: Config) -> UsedStore | None:
        """The store that the runs here with these data settings began on."""
        for path in listing(self.path / "phases"):
            if path.is_dir() and (run := Run(path)).exists and reads_alike(run.config.data, config.data):
                return run.record.used_store
        return None

    def require_same_variant(self, name: str, config: Config, fingerprint: str | None) -> None:
        """A name keeps its meaning once it has a finished run. Before that it may be mended."""
        for earlier, data in self._finished(name):
            if found := differences(completed(earlier), config, ignoring=(*FREE_KEYS, "seed")):
                raise UserError(
                    f"{self.path} holds another variant named {name}: {in_words(found)}. "
                    "Repeat the command that made it, rename the variant, or choose another --out"
                )
            if fingerprint not in (None, data):
                raise self.other_data()

    def other_data(self) -> UserError:
        return UserError(f"{self.path} holds runs on other data than --data; give their corpus, or another --out")

    def require_same_examples(self, split: str, texts: Texts) -> None:
        has_headlines = any((self.path / "outputs" / split).glob("*/seed-*.json")) or self.outside_headlines(split)
        earlier = self._texts(split) if has_headlines else texts
        if (earlier.sources, earlier.references) != (texts.sources, texts.references):
            raise UserError(f"{self.path} holds scores on another {split} set; choose another --out")

    def outside_headlines(self, split: str) -> dict[str, list[str]]:
        path = self.path / "outputs" / split / "systems.json"
        if not path.exists():
            return {}
        with reading_json(path) as fields:
            return dict(fields["headlines"])

    def begin(
        self, suite: Suite, split: str, texts: Texts, systems: dict[str, list[str]], facts: dict[str, Any]
    ) -> None:
        variants = {name: to_dict(config) for name, config in suite.variants.items()}
        commands = self._plan()["commands"] | {name: asdict(command) for name, command in suite.commands.items()}
        plan = {"name": suite.name, "split": split, "seeds": suite.seeds, "reference": suite.reference}
        write_json(self._manifest, plan | facts | {"variants": variants, "commands": commands}, indent=2)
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
        # Results get published, and where this machine keeps its tagger is no part of them.
        settings["data"]["spacy_model"] = Path(job.config.data.spacy_model).name
        result |= {"scores": scores, "training": trial.training, **provenance, "config": settings}
        write_json(self._file("results", job, split), result, indent=2)

    def study(self) -> Study:
        """All that there is so far, for the suite and the split of the latest `ablate`."""
        with reading_json(self._manifest) as manifest:
            split, seeds, notes = manifest["split"], manifest["seeds"], list[str]()
            with blamed_on(str(self._manifest)):
                configs = {name: stored_config(settings) for name, settings in manifest["variants"].items()}
            suite = Suite(manifest["name"], configs, seeds, manifest["reference"], {}, manifest["first_words"])
            systems, texts = {name: System(name, config) for name, config in configs.items()}, self._texts(split)
            outdated: dict[str, list[Job]] = {"the code": [], "their reward": []}
            for job in suite.jobs:
                versions = self._read_into(systems[job.variant], job, split)
                if any(made["code"] != manifest["code"] for made in versions):
                    outdated["the code"].append(job)
                if versions and versions[-1]["reward"] != manifest["rewards"][job.variant]:
                    outdated["their reward"].append(job)
            for what, jobs in outdated.items():
                if jobs:
                    notes.append(f"Made with another version of {what} than is now in use: {_listed(jobs)}.")
            outside = [System.from_headlines(*row, texts) for row in self.outside_headlines(split).items()]
            rows = [*systems.values(), first_words_system(manifest["first_words"], texts), *outside]
            return Study(suite.name, manifest["corpus"], split, texts, rows, suite.reference, seeds, notes)

    def _read_into(self, system: System, job: Job, split: str) -> list[dict[str, str | None]]:
        """Add what there is of one run, and give the versions that trained its phases."""
        seed, runs = job.config.seed, [Run(self.run(job)), *map(self.begun, reversed(stages_of(job.config)))]
        if furthest := next((run for run in runs if run and run.exists), None):
            system.logs[seed] = read_metrics(furthest)
        if not self.is_scored(job, split):
            if self.failure(job, split).exists():
                system.failures[seed] = self.failure(job, split).read_text("utf-8", errors="replace")
            return []
        with reading_json(self._file("results", job, split)) as result:
            training, versions = result["training"], list(result["versions"].values())
        with reading_json(self._file("outputs", job, split)) as outputs:
            measures = {name: np.array(values, np.float64) for name, values in outputs["measures"].items()}
            traces = [Trace(*trace) for trace in outputs["traces"]]
            system.trials[seed] = Trial(outputs["headlines"], measures, traces, training)
        return versions

    def _finished(self, name: str) -> Iterator[tuple[dict[str, Any], str]]:
        """The settings and data of each. A result may outlive its run, and a run may not be scored yet."""
        scored = set()
        for path in self.path.glob(f"results/*/{_folder_name(name)}/seed-*.json"):
            scored.add(path.stem)
            with reading_json(path) as result:
                yield dict(result["config"]), result["data_fingerprint"]
        for path in self.path.glob(f"runs/{_folder_name(name)}/seed-*"):
            if path.name not in scored:
                record = Run(path).record
                yield to_dict(record.config), record.data_fingerprint

    def _plan(self) -> dict[str, dict[str, Any]]:
        if not self.exists:
            return {"variants": {}, "commands": {}}
        with reading_json(self._manifest) as fields:
            return {"variants": dict(fields["variants"]), "commands": dict(fields.get("commands", {}))}

    def _texts(self, split: str) -> Texts:
        with reading_json(self.path / "outputs" / split / "examples.json") as fields:
            return Texts(**fields)

    def _file(self, kind: str, job: Job, split: str) -> Path:
        return self.path / kind / split / f"{_place(job)}.json"


def _place(job: Job) -> str:
    return f"{_folder_name(job.variant)}/seed-{job.config.seed}"


def _folder_name(name: str) -> str:
    """The name itself if every file system takes it as it is; otherwise what is plain in it, and a hash."""
    if _PLAIN_NAME.fullmatch(name) and not name.endswith((".", ".json", ".txt")):
        return name
    plain = re.findall("[a-z0-9]+", name.lower()[:50])
    return "-".join([*plain, hashlib.sha256(name.encode()).hexdigest()[:8]])


def _as_line(text: str) -> str:
    return " ".join(text.split()) + "\n"


def _listed(jobs: list[Job]) -> str:
    seeds: dict[str, list[str]] = {}
    for job in jobs:
        seeds.setdefault(job.variant, []).append(str(job.config.seed))
    return "; ".join(f"{name} (seed {', '.join(each)})" for name, each in seeds.items())
