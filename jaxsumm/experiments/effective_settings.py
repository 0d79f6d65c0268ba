"""The settings that affect a run."""

from typing import Any

from jaxsumm.config import PHASES, Config, flatten, to_dict
from jaxsumm.config.checks import idle_keys
from jaxsumm.config.comparing import FREE_KEYS


def effective_settings(config: Config) -> dict[str, Any]:
    """The settings by dotted key. Two configs with the same effective settings give the same headlines."""
    settings = flatten(to_dict(config))
    idle = idle_keys(config, settings)
    if idle.pop("validation.metric", None):
        settings["validation.metric"] = "rougeL"  # It is used when there is no reward.
    unused = (*FREE_KEYS, *(f"{phase}." for phase in PHASES if not config.runs(phase)))
    return {key: value for key, value in settings.items() if key not in idle and not key.startswith(unused)}
