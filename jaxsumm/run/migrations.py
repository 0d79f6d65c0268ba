"""Read what earlier releases wrote as if this one had written it.

Everything is converted in memory. A checkpoint is never rewritten, since ablations hard-link them.
"""

import json
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from jaxsumm.config import Config, flatten, from_dict, load_config
from jaxsumm.config.comparing import as_overrides, by_key, differences
from jaxsumm.config.loading import Command, nearest_preset
from jaxsumm.data.store import settings_of_released_store
from jaxsumm.terminal import say

# For a key that 0.1.0 did not have, the value that gives the behaviour from before it existed. Add a row as soon as
# the key's default differs from that. Never change a row, since the hashes that name an ablation's phases depend on it.
BEFORE_THE_KEY: dict[str, Any] = {
    "clip_each_member": False,
}


def stored_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings by dotted key. A missing key gets the value that it effectively had at the time."""
    return by_key(Config()) | _presets_of_0_1_0()[None] | BEFORE_THE_KEY | flatten(stored)


def stored_config(stored: Mapping[str, Any]) -> Config:
    return from_dict(stored_settings(stored))


def upgraded_record(fields: dict[str, Any], version: int) -> dict[str, Any]:
    """The fields of a `run.json` of this format version, in the current format."""
    if version == 1:  # Release 0.1.0 recorded neither the command nor the version of the corpus readers.
        return fields | {"command": None, "versions": {**fields["versions"], "reading": "1"}}
    return fields  # Format 3 only added settings, and a list of corpora as `data`.


def upgraded_manifest(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of a study's `suite.json`, with those that earlier releases did not write."""
    rewards = fields.get("rewards", {})  # Of a run's inputs, 0.1.0 recorded only the reward's version.
    inputs = fields.get("inputs") or {name: {"reward": version} for name, version in rewards.items()}
    return {"trained_on": {}, "grid": [], "metrics": {}, "commands": {}} | fields | {"inputs": inputs}


def stored_command(config: Config, recorded: Command | None, like: Command | None) -> Command:
    """The command that began a run, with the keys that its user chose as they would be counted today.

    0.1.0 recorded no command, so we infer it from that release's presets. The preset is that of `like` if 0.1.0
    had it, or else the one that `config` differs from least.
    """
    if recorded is None:
        presets = _presets_of_0_1_0()
        preset = like.preset if like and like.preset in presets else nearest_preset(config, presets)
        recorded = Command(preset, tuple(differences(config, stored_settings(presets[preset]))))
    # Up to 0.2.0, setting any `rl.*` key also set `rl.min_pairs`, so that key need not have been the user's choice.
    keys = [key for key in recorded.keys if key != "rl.min_pairs"]
    # Those releases stored `decode.batch_size=32` to mean automatic. Counting it as chosen stops a run from keeping it.
    return Command(recorded.preset, (*keys, "decode.batch_size"))


def adapted_to_store(asked: Iterable[tuple[Config, Command]], location: str) -> list[Config]:
    """If `location` is a store that 0.1.0 prepared for a preset, use the `data.*` values that the preset had then."""
    stored = settings_of_released_store(location)
    if not stored:
        return [config for config, _ in asked]
    configs, all_kept = [], dict[str, Any]()
    for config, command in asked:
        preset = by_key(_presets_of_0_1_0().get(command.preset, {}))
        changed = differences(config, by_key(config) | stored, ignoring=command.keys)
        kept = {key: value for key, (_, value) in changed.items() if key in preset and value == preset[key]}
        configs.append(load_config(config, kept) if kept else config)
        all_kept |= kept
    if all_kept:
        say(
            f"This store is from jaxsumm 0.1.0, so it keeps {as_overrides(all_kept)}. "
            "Prepare the corpus in a new folder to get the preset's present values."
        )
    return configs


@cache
def _presets_of_0_1_0() -> dict[str | None, dict[str, Any]]:
    """Each preset's settings by dotted key. The defaults are under `None`."""
    settings = json.loads(Path(__file__).with_name("settings-0.1.0.json").read_bytes())
    return {name: settings["defaults"] | changes for name, changes in {None: {}, **settings["presets"]}.items()}
