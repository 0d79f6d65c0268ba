"""Train headline and sentence summarisers with JAX.

summarizer = jaxsumm.train("small", data="corpus/", out="runs/mine")  # or jaxsumm.load("runs/mine")
summarizer.summarize(["..."])
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jaxsumm.errors import UserError
from jaxsumm.source_files import ImportWatcher
from jaxsumm.version import __version__

if TYPE_CHECKING:
    from jaxsumm.config import Config, load_config
    from jaxsumm.config.loading import Overrides
    from jaxsumm.data.in_memory import Data
    from jaxsumm.data.store import Store
    from jaxsumm.evaluation import evaluate
    from jaxsumm.experiments.ablation.runner import ablate
    from jaxsumm.experiments.analyses import compare
    from jaxsumm.experiments.report.page import report
    from jaxsumm.exporting import export
    from jaxsumm.info import describe
    from jaxsumm.interfaces import (
        Generator,
        Metric,
        Needs,
        Objective,
        ObjectiveBatch,
        Reward,
        RewardBatch,
        Term,
        Tokenizer,
    )
    from jaxsumm.process import tune_process
    from jaxsumm.run.folder import Location
    from jaxsumm.scores import score
    from jaxsumm.summarizer import Candidate, Summarizer, load
    from jaxsumm.timing.estimates import dry_run
    from jaxsumm.training.train import train

ImportWatcher.install()  # Now, since a user's module may be imported and edited before we are given its name.

# Imported on first use, so that `jaxsumm --help` and `jaxsumm score` never wait for JAX.
_MODULE_OF = {
    "Config": "config",
    **dict.fromkeys(("Tokenizer", "Generator", "Objective", "Reward", "Metric"), "interfaces"),
    **dict.fromkeys(("Needs", "ObjectiveBatch", "Term", "RewardBatch"), "interfaces"),
    "Candidate": "summarizer",
    "Summarizer": "summarizer",
    "ablate": "experiments.ablation.runner",
    "compare": "experiments.analyses",
    "describe": "info",
    "dry_run": "timing.estimates",
    "evaluate": "evaluation",
    "export": "exporting",
    "load": "summarizer",
    "load_config": "config",
    "report": "experiments.report.page",
    "score": "scores",
    "train": "training.train",
    "tune_process": "process",
}

__all__ = [
    "Candidate",
    "Config",
    "Generator",
    "Metric",
    "Needs",
    "Objective",
    "ObjectiveBatch",
    "Reward",
    "RewardBatch",
    "Summarizer",
    "Term",
    "Tokenizer",
    "UserError",
    "__version__",
    "ablate",
    "compare",
    "describe",
    "dry_run",
    "evaluate",
    "export",
    "load",
    "load_config",
    "prepare",
    "report",
    "score",
    "train",
    "tune_process",
]


def prepare(
    data: "Data", config: "Location | Config", out: "Location | None" = None, overrides: "Overrides" = ()
) -> "Store":
    """Tokenise and tag a corpus for a preset, a YAML file or a `Config`: into `out`, or else into the cache."""
    from pathlib import Path

    from jaxsumm.config import load_config
    from jaxsumm.config.loading import command_of, parse_overrides
    from jaxsumm.data.in_memory import as_location
    from jaxsumm.data.prepare import prepare
    from jaxsumm.run.migrations import adapted_to_store

    changes, location = parse_overrides(overrides), as_location(data)
    settings = load_config(config, changes)
    for store in [location, str(Path(out))] if out else [location]:  # The command that made `out` may be repeated.
        [settings] = adapted_to_store([(settings, command_of(config, changes))], store)
    return prepare(location, settings, out)


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'jaxsumm' has no attribute {name!r}")
    return getattr(import_module(f"jaxsumm.{_MODULE_OF[name]}"), name)
