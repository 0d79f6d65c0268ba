"""What earlier versions wrote, read as today's. It is converted in memory, and no checkpoint is ever rewritten."""

import json
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from jaxsumm.config import Config, flatten, from_dict, load_config
from jaxsumm.config.comparing import as_overrides, by_key, differences
from jaxsumm.config.loading import Command, nearest_preset
from jaxsumm.terminal import say

# The value that a run which lacks the key had. A key that 0.1.0 did not have needs a row as soon as its default is not
# how jaxsumm behaved without it. A row never changes: ablations name their folders by what differs from it.
BEFORE_THE_KEY: dict[str, Any] = {
    "clip_each_member": False,
}


def completed(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings by dotted key, with each key that they lack at the value that it then had."""
    return by_key(Config()) | _released()[None] | BEFORE_THE_KEY | flatten(stored)


def stored_config(stored: Mapping[str, Any]) -> Config:
    return from_dict(completed(stored))


def record_from_format_1(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {**fields, "command": None, "versions": {**fields["versions"], "reading": "1"}}


def released_command(stored: Config, like: Command | None) -> Command:
    """0.1.0 recorded no command. Its presets are kept here, so what a run added to one can be worked out.

    The preset is that of `like` if 0.1.0 had it, or else the nearest.
    """
    presets = _released()
    preset = like.preset if like and like.preset in presets else nearest_preset(stored, presets)
    return Command(preset, tuple(differences(stored, completed(presets[preset]))))


def as_store_was_prepared(asked: Iterable[tuple[Config, Command]], stored: Mapping[str, Any]) -> list[Config]:
    """A store that 0.1.0 prepared for a preset still serves it, with the values that the preset had then."""
    if not stored:
        return [config for config, _ in asked]
    configs, all_kept = [], dict[str, Any]()
    for config, command in asked:
        then = by_key(_released().get(command.preset, {}))
        changed = differences(config, by_key(config) | dict(stored), ignoring=command.keys)
        kept = {key: value for key, (_, value) in changed.items() if key in then and value == then[key]}
        configs.append(load_config(config, kept) if kept else config)
        all_kept |= kept
    if all_kept:
        say(
            f"This store is from jaxsumm 0.1.0, so it keeps {as_overrides(all_kept)}. "
            "Prepare the corpus in a new folder to get the preset's present values."
        )
    return configs


@cache
def _released() -> dict[str | None, dict[str, Any]]:
    settings = json.loads(Path(__file__).with_name("settings-0.1.0.json").read_bytes())
    return {name: settings["defaults"] | changes for name, changes in {None: {}, **settings["presets"]}.items()}
