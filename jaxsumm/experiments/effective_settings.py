"""The settings that have a say in a run."""

from typing import Any

from jaxsumm.config import PHASES, Config, flatten, to_dict
from jaxsumm.config.checks import idle_keys
from jaxsumm.config.comparing import FREE_KEYS


def effective_settings(config: Config) -> dict[str, Any]:
    """By dotted key. Two configs that have the same ones write the same headlines."""
    settings = flatten(to_dict(config))
    idle = idle_keys(config, settings)
    if idle.pop("validation.metric", None):
        settings["validation.metric"] = "rougeL"  # It stands in where there is no reward.
    unused = (*FREE_KEYS, *(f"{phase}." for phase in PHASES if not config.runs(phase)))
    return {key: value for key, value in settings.items() if key not in idle and not key.startswith(unused)}
