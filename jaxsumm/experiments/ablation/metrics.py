"""The metrics that a study is asked for beside ROUGE, and their values for each example of each row.

Values are filed by the metric's version and the texts that it scored, so stale ones are never found, and reading
them imports nothing.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from jaxsumm import plugins
from jaxsumm.experiments.ablation.names import folder_name
from jaxsumm.experiments.ablation.suite import Suite
from jaxsumm.experiments.analyses import MEASURES, Measures
from jaxsumm.experiments.files import reading_json, write_json
from jaxsumm.experiments.study import Texts
from jaxsumm.run.folder import software_versions
from jaxsumm.scores import ROUGE_NAMES, LoadedMetric, MetricSpec, load_metric, load_metrics, metric_name, score_each
from jaxsumm.storage.filesystem import exists


class Column(NamedTuple):
    metric: LoadedMetric
    version: str


def metric_columns(suite: Suite, asked: Sequence[MetricSpec]) -> dict[str, Column]:
    """By name: the metrics that were asked for, then those that choose a variant's best checkpoint."""
    metrics: list[tuple[LoadedMetric, Mapping[str, Any]]] = [
        (metric, {}) for metric in load_metrics([*suite.metrics, *load_metrics(asked)])
    ]
    validations = [config.validation for config in suite.variants.values()]
    for spec, args in dict.fromkeys((each.metric, each.metric_args) for each in validations):
        if spec != "reward":
            metrics.append((load_metric(spec, args, "validation.metric"), args))
    columns: dict[str, Column] = {}
    for metric, args in metrics:
        spec = metric.spec if isinstance(metric.spec, str) else plugins.name_of(metric.spec)
        name, full_name = column_names(spec, args)
        is_outside = plugins.is_outside(metric.spec, "validation.metric")
        column = Column(metric, f"{spec} {plugins.version(metric.spec) if is_outside else software_versions()['code']}")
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
    folder: epath.Path
    texts: Texts

    def read(self, versions: Mapping[str, str], headlines: list[str]) -> Measures:
        """Those that there are."""
        found = {}
        for name, version in versions.items():
            if exists(path := self._file(name, version, headlines)):
                with reading_json(path) as fields:
                    found[name] = np.array(fields["values"], np.float64).reshape(len(headlines))
        return found

    def score(self, columns: Mapping[str, Column], headlines: list[str]) -> Measures:
        """Only what is missing is computed."""
        for name, (metric, version) in columns.items():
            if not exists(path := self._file(name, version, headlines)):
                scores = score_each(headlines, self.texts.references, metrics=[metric], sources=self.texts.sources)
                write_json(path, {"values": scores[metric.name].tolist()})
        return self.read({name: column.version for name, column in columns.items()}, headlines)

    def _file(self, name: str, version: str, headlines: list[str]) -> epath.Path:
        return self.folder / folder_name(name) / f"{_digest([version, self._examples, headlines])}.json"

    @cached_property
    def _examples(self) -> str:
        return _digest([self.texts.sources, self.texts.references])


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:24]
