"""A run goes on with its own settings, whatever has become of its preset and of the defaults since it began."""

import json
from collections.abc import Mapping
from os import PathLike
from typing import Any

from jaxsumm.config import Config, from_dict, load_config
from jaxsumm.config.comparing import as_overrides, by_key, differences
from jaxsumm.config.loading import Command, command_of, sized_for, with_model_size_of
from jaxsumm.config.schema import GOAL_KEYS, SELECTION_KEYS
from jaxsumm.run.folder import Record
from jaxsumm.run.migrations import released_command
from jaxsumm.terminal import say


def resolve_command(
    source: str | PathLike[str] | Config, changes: Mapping[str, Any], begun: Record | None
) -> tuple[Config, Command]:
    """The settings that a `train` command stands for, in a folder that holds the run `begun` or none."""
    config = load_config(source, changes)
    if begun is None:
        return config, command_of(source, changes)
    if begun.init:
        config = with_model_size_of(config, begun.config)
    command = command_of(source, changes, like=begun.command or released_command(begun.config, None))
    return as_begun(config, command, begun.config, begun.command, "The run"), command


def as_begun(config: Config, command: Command, begun: Config, begun_by: Command | None, name: str) -> Config:
    """`config`, but with the value of `begun` wherever both commands left a key to the same preset.

    Any difference that remains was asked for, and is the caller's to allow or refuse.
    """
    config, begun_by = sized_for(config, begun.corpus_pairs), begun_by or released_command(begun, command)
    # Any `rl.*` key used to set `rl.min_pairs`, so a command that now leaves it alone may be the same command.
    asked_for = (*command.keys, *({*begun_by.keys} - {"rl.min_pairs"}), "data.spacy_model", "log.wandb")
    asked_for += ("decode.batch_size",)  # Older runs stored 32 where they meant automatic.
    if any(key in asked_for for key in differences(begun, config).keys() & GOAL_KEYS):
        asked_for += SELECTION_KEYS  # They follow from the reward and the objective.
    if begun.corpus_pairs and "rl.min_pairs" in command.keys:  # It asks for the phase, which `begun` may have skipped.
        asked_for += ("rl.steps",)
    found = differences(begun, config, ignoring=asked_for) if command.preset == begun_by.preset else {}
    # No preset names a `module:name` or a URL, and a run must not choose the code that is imported.
    kept = {key: then for key, (then, _) in found.items() if not _names_code(then)}
    if not kept:
        return config
    say(f"{name} keeps its own settings where its preset or a default has changed since: {as_overrides(kept)}")
    return from_dict(by_key(config) | kept)


def _names_code(value: Any) -> bool:
    return ":" in json.dumps(value, separators=(",", "="))
