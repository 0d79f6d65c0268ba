"""The folder of an ablation, on a disk or in a bucket.

suite.json                         the suite as last run: variants, seeds, split, metrics and versions
results/SPLIT/VARIANT/seed-N.json  a finished run's scores and settings, with no corpus text
outputs/SPLIT/                     examples.json, systems.json, and each run's headlines or error
metrics/SPLIT/METRIC/              a metric's value for each example of each row
runs/VARIANT/seed-N/               each finished run, as `train` would have written it
phases/                            each stage: a run up to the end of one phase

A stage is trained once, and copied to every variant that needs it. A checkpoint holds the whole progress of its run,
so `train` can resume the copy with the next phase.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from jaxsumm.config import PHASES, Config, to_dict
from jaxsumm.config.comparing import FREE_KEYS, Differences, Settings, differences
from jaxsumm.config.loading import command_of
from jaxsumm.data.prepare import UsedStore, reads_alike
from jaxsumm.experiments.ablation.suite import Job, Suite
from jaxsumm.experiments.analyses import Measures
from jaxsumm.experiments.files import reading_json, write_json
from jaxsumm.experiments.study import Texts, Trace, Trial
from jaxsumm.run.folder import Run
from jaxsumm.run.migrations import stored_config, upgraded_manifest
from jaxsumm.scores import means_of
from jaxsumm.storage.filesystem import (
    Location,
    copy_file,
    exists,
    files_in,
    in_bucket,
    listing,
    reaching,
    remove,
    write_whole,
)
from jaxsumm.storage.lock import draft_of, has_content, put_in_place
from jaxsumm.terminal import say, with_nulls

Versions = dict[str, str | None]
_UNUSED_BY_GREEDY_DECODING = ("beam_size", "mbr_over_beam", "samples", "temperature", "length_penalty", "judge_weight")
_DEFAULTS = stored_config({})  # These never change, so a new key or default cannot rename a stage.
_PLAIN_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,59}")


@dataclass(frozen=True)
class Stage:
    """A run up to the end of one phase. Settings that have had no effect by then are reset to their defaults."""

    config: Config
    word_vectors: str | None = None  # The digest of their file, which counts instead of its path.

    @property
    def phase(self) -> str:
        return self.config.phases[-1]

    @cached_property
    def name(self) -> str:
        changed = differences(_DEFAULTS, self.config, ignoring=FREE_KEYS)
        settings = {key: value for key, (_, value) in changed.items()}
        if self.word_vectors:
            settings["data.word_vectors"] = self.word_vectors
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
        return f"{self.phase}-seed-{self.config.seed}-{digest[:12]}"


def stages_of(config: Config, word_vectors: str | None = None) -> list[Stage]:
    return [Stage(_up_to(config, phase), word_vectors) for phase in config.phases]


def _up_to(config: Config, last: str) -> Config:
    done = config.phases[: config.phases.index(last) + 1]
    sections: dict[str, Any] = {
        phase: replace(_DEFAULTS.phase(phase), steps=0) for phase in PHASES if phase not in done
    }
    if "discriminator" in done:
        # Its length may follow from `rl.reward`, and `frozen` only affects the RL phase.
        epochs = config.epochs("discriminator") if config.discriminator.steps is None else None
        frozen = config.discriminator.frozen and last == "rl"
        sections["discriminator"] = replace(config.discriminator, epochs=epochs, frozen=frozen)
    if config.validation.metric == "reward" and "rl" not in done:
        sections["validation"] = replace(config.validation, metric="rougeL")  # Likelihood has no reward.
    if config.validation.greedy:
        unused = {key: getattr(_DEFAULTS.decode, key) for key in _UNUSED_BY_GREEDY_DECODING}
        sections["decode"] = replace(config.decode, **unused)
    stage = replace(config, **sections)
    return stage if stage.uses_judge else replace(stage, judge=_DEFAULTS.judge)


class Finished(NamedTuple):
    """The inputs that a finished run or a stored result was made from."""

    path: epath.Path
    settings: dict[str, Any]
    data_fingerprint: str
    word_vectors: str | None  # Their digest, if it was recorded.
    versions: list[Versions]  # One for each phase that it recorded.


class Folder:
    def __init__(self, location: Location) -> None:
        self.path = Run(location).path  # It holds runs, so it must have a name that a run may have.
        self.manifest = self.path / "suite.json"

    @property
    def exists(self) -> bool:
        return exists(self.manifest)

    def run(self, job: Job) -> epath.Path:
        return self.path / "runs" / _job_path(job)

    def recorded(self, key: str) -> dict[str, Any]:
        """One mapping from the manifest of the latest `ablate`. It is empty in a new folder."""
        if not self.exists:
            return {}
        with reading_json(self.manifest) as fields:
            return dict(upgraded_manifest(fields).get(key, {}))

    def stage(self, stage: Stage) -> epath.Path:
        """A stage that was begun without a digest of its word vectors keeps the name that it has."""
        if stage.word_vectors and self.begun(without_digest := Stage(stage.config)):
            return self.stage(without_digest)
        return self.path / "phases" / stage.name

    def begun(self, stage: Stage) -> Run | None:
        """The stage's run, whether it is finished or still a draft."""
        path = self.stage(stage)
        return next((run for run in map(Run, (path, draft_of(path))) if run.exists), None)

    def failure(self, job: Job, split: str) -> epath.Path:
        return self.path / "outputs" / split / f"{_job_path(job)}.error"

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
        metric_versions: Mapping[str, str],
        facts: dict[str, Any],
    ) -> None:
        """Write the manifest and the examples. A metric of an earlier command stays listed while its values exist."""
        stored = {path.name for each in listing(self.path / "metrics") for path in listing(each)}
        metrics = {name: each for name, each in self.recorded("metrics").items() if folder_name(name) in stored}
        plan = {"name": suite.name, "split": split, "seeds": suite.seeds, "reference": suite.reference, **facts}
        plan |= {
            "metrics": metrics | dict(metric_versions),
            "inputs": suite.inputs,
            "grid": suite.grid,
            "variants": {name: to_dict(config) for name, config in suite.variants.items()},
            "commands": self.recorded("commands") | {name: asdict(each) for name, each in suite.commands.items()},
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
        # Results may be published, so they leave out this machine's paths.
        for key in "spacy_model", "word_vectors":
            settings["data"][key] = settings["data"][key] and Path(settings["data"][key]).name
        result |= {"scores": scores, "training": with_nulls(trial.training), **provenance}
        result |= {"word_vectors": job.word_vectors, "config": settings}
        write_json(self._file("results", job, split), result, indent=2)

    def add_scores(self, job: Job, split: str, measures: Measures, judge: str | None) -> None:
        with reading_json(path := self._file("results", job, split)) as result:
            updated = result | {"scores": result["scores"] | with_nulls(means_of(measures))}
        if judge:
            updated |= {"judge_model": judge, "uses_judge": job.config.uses_judge}
        if updated != result:
            write_json(path, updated, indent=2)

    def _file(self, kind: str, job: Job, split: str) -> epath.Path:
        return self.path / kind / split / f"{_job_path(job)}.json"


def _seeds_in(folder: epath.Path, suffix: str = "") -> list[epath.Path]:
    return [path for path in listing(folder) if path.name.startswith("seed-") and path.name.endswith(suffix)]


def _job_path(job: Job) -> str:
    return f"{folder_name(job.variant)}/seed-{job.config.seed}"


def _as_line(text: str) -> str:
    return " ".join(text.split()) + "\n"


def changed_settings(earlier: Settings, now: Config) -> Differences:
    """The differences that make two runs different. Word vectors are left out, since their content is compared."""
    unused = () if now.uses_judge else ("judge.model",)  # Then it only names the judge of the table.
    return differences(earlier, now, ignoring=(*FREE_KEYS, "data.word_vectors", *unused))


def is_finished(path: Location) -> bool:
    """On a disk, a stage or a run appears by a rename. In a bucket it counts once it has its record."""
    return Run(path).exists if in_bucket(path) else has_content(Path(path))


def publish_draft(path: epath.Path) -> None:
    if in_bucket(path):
        publish_copy(Run(draft_of(path)), path)
        remove(draft_of(path))
    else:
        put_in_place(Path(draft_of(path)), Path(path))


def publish_copy(origin: Run, path: epath.Path, **changes: Any) -> None:
    target = path if in_bucket(path) else draft_of(path)
    remove(target)  # A killed process may have left a partial copy.
    copy_run(origin, target, **changes)
    if target != path:
        publish_draft(path)


def copy_run(origin: Run, folder: epath.Path, **changes: Any) -> None:
    """Copy a run, with `changes` to its record. The record is written last, so no reader finds a partial run."""
    for path in files_in(origin.path):
        if path.name != "run.json" and path.name[0] != ".":
            name = path.relative_to(origin.path)
            copy_file(path, folder / name, never_changes=name.parts[0] == "checkpoints")
    record = replace(origin.record, **changes)
    Run(folder).create(replace(record, command=command_of(record.config, {})), origin.vocabulary)


def amend_record(folder: epath.Path, **changes: Any) -> None:
    write_whole(folder / "run.json", replace(Run(folder).record, **changes).to_json())


def folder_name(name: str) -> str:
    """The name of a row or a metric if any file system accepts it, or else its letters and digits plus a hash."""
    if _PLAIN_NAME.fullmatch(name) and not name.endswith((".", ".json", ".txt")):
        return name
    plain = re.findall("[a-z0-9]+", name.lower()[:50])
    return "-".join([*plain, hashlib.sha256(name.encode()).hexdigest()[:8]])
