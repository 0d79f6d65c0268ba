"""Compare two sets of settings, and describe how they differ."""

import json
from collections.abc import Mapping
from typing import Any

from jaxsumm.config.checks import idle_keys
from jaxsumm.config.schema import PHASES, Config, flatten, to_dict

# These affect logging or memory use, but not what a run learns. `corpus_pairs` only acts through other keys.
FREE_KEYS = (
    "accept_code",
    "log.",
    "checkpoint.",
    "micro_batches",
    "decode.batch_size",
    "data.spacy_model",
    "corpus_pairs",
)

Settings = Config | Mapping[str, Any]
Differences = dict[str, tuple[Any, Any]]


def by_key(settings: Settings) -> dict[str, Any]:
    """The settings by dotted key, with their values as they would be read back from JSON."""
    return flatten(to_dict(settings) if isinstance(settings, Config) else json.loads(json.dumps(settings, default=str)))


def differences(first: Settings, second: Settings, ignoring: tuple[str, ...] = ()) -> Differences:
    """Both values of each key that differs. A key that one side lacks is null there. `log.` ignores that section."""
    firsts, seconds = by_key(first), by_key(second)
    sections = tuple(name for name in ignoring if name.endswith("."))
    return {
        key: (firsts.get(key), seconds.get(key))
        for key in firsts | seconds
        if firsts.get(key) != seconds.get(key) and key not in ignoring and not key.startswith(sections)
    }


def effective_settings(config: Config) -> dict[str, Any]:
    """The settings by dotted key. Two configs with the same effective settings give the same headlines."""
    settings = flatten(to_dict(config))
    idle = idle_keys(config, settings)
    if idle.pop("validation.metric", None):
        settings["validation.metric"] = "rougeL"  # It is used when there is no reward.
    if not config.uses_judge:
        del settings["judge.model"]
    unused = (*FREE_KEYS, *(f"{phase}." for phase in PHASES if not config.runs(phase)))
    return {key: value for key, value in settings.items() if key not in idle and not key.startswith(unused)}


def in_words(found: Differences, first: str = "there", second: str = "here") -> str:
    return "; ".join(
        f"{key} is {json.dumps(one)} {first} and {json.dumps(other)} {second}" for key, (one, other) in found.items()
    )


def as_overrides(settings: Mapping[str, Any]) -> str:
    """Format settings as a user would type them on the command line."""
    return " ".join(f"{key}={json.dumps(value, separators=(',', ':'))}" for key, value in settings.items())
