"""The rule for resuming, which `train` and `ablate` share.

A preset or a default may have changed since a run began. If the earlier command and this one both leave a key to the
same preset, the run keeps its own value. Any other difference is one that the user asked for, and is refused.
"""

import json
from collections.abc import Mapping
from os import PathLike
from typing import Any

from jaxsumm import plugins
from jaxsumm.config import Config, from_dict, load_config, to_dict
from jaxsumm.config.comparing import as_overrides, by_key, differences
from jaxsumm.config.loading import Command, command_of, sized_for, with_model_size_of
from jaxsumm.config.schema import GOAL_KEYS, SELECTION_KEYS
from jaxsumm.errors import UserError
from jaxsumm.run.checkpoints import Checkpoints
from jaxsumm.run.folder import Record, Run
from jaxsumm.run.migrations import stored_command
from jaxsumm.terminal import say

# A stored run must not choose what is loaded or where logs are sent, so these always come from today's command.
_NEVER_KEPT = ("data.spacy_model", "judge.model", "log.wandb")
_NEVER_INHERITED = ("model.encoder", "model.encoder_args", "model.pretrained", "model.lora_rank")


def resolve_command(
    source: str | PathLike[str] | Config, changes: Mapping[str, Any], begun: Record | None
) -> tuple[Config, Command]:
    """The settings of a `train` command. `begun` is the record of the run that it resumes, if any."""
    config = load_config(source, changes)
    if begun is None:
        return config, command_of(source, changes)
    if begun.init:
        config = with_model_size_of(config, begun.config)
    command = command_of(source, changes, like=stored_command(begun.config, begun.command, like=None))
    return keep_earlier_settings(config, command, begun.config, begun.command, "The run"), command


def keep_earlier_settings(
    config: Config, command: Command, earlier: Config, earlier_command: Command | None, subject: str
) -> Config:
    """Undo the changes that a preset or a default has made since `earlier`. The caller refuses any that remain."""
    config = sized_for(config, earlier.corpus_pairs)
    earlier_command = stored_command(earlier, earlier_command, like=command)
    chosen = {*command.keys, *earlier_command.keys, *_NEVER_KEPT}
    if chosen & differences(earlier, config).keys() & {*GOAL_KEYS}:
        chosen.update(SELECTION_KEYS)  # They follow from the reward and the objective.
    if earlier.corpus_pairs and "rl.min_pairs" in command.keys:
        chosen.add("rl.steps")  # The user asks for the RL phase, which the earlier run may have skipped.
    if command.preset != earlier_command.preset:
        return config
    changed = differences(earlier, config, ignoring=tuple(chosen))
    kept = {key: value for key, (value, _) in changed.items() if not _names_code(value)}
    if not kept:
        return config
    say(f"{subject} keeps its own settings where its preset or a default has changed since: {as_overrides(kept)}")
    return from_dict(by_key(config) | kept)


def _names_code(value: Any) -> bool:
    """No preset names a `module:name` or a URL, so such a value in a stored run cannot have come from one."""
    return ":" in json.dumps(value, separators=(",", "="))


def with_architecture_of(parent: Record, config: Config, command: Command) -> Config:
    """Apply the rule to the `model.*` keys of the run that `--init` names, and refuse any other architecture."""
    parent_command = stored_command(parent.config, parent.command, like=command)
    config = with_model_size_of(config, parent.config)
    if command.preset == parent_command.preset:
        changed = differences(parent.config, config, ignoring=(*command.keys, *parent_command.keys, *_NEVER_INHERITED))
        config = load_config(config, {key: value for key, (value, _) in changed.items() if key.startswith("model.")})
    _require_same_architecture(config, parent.config)
    return config


def _require_same_architecture(config: Config, parent: Config) -> None:
    ours, theirs = to_dict(config)["model"], to_dict(parent)["model"]
    for settings in ours, theirs:
        settings["tags"].sort()
    unread = () if theirs["tags"] else ("model.tag_size", "model.tag_embedding_size")
    if found := differences(
        {"model": theirs}, {"model": ours}, ignoring=(*unread, "model.frozen_tables", "model.lora_rank")
    ):
        needed = as_overrides({key: value for key, (value, _) in found.items()})
        raise UserError(f"--init holds another kind of generator; to start from it, set {needed}")


def require_code_of(run: Run, config: Config, versions: plugins.Versions) -> None:
    """Refuse an edit of the user's code if the run has used that code. A new name is refused as a changed setting."""
    recorded, renamed = run.record.versions, differences(run.config, config)
    if edited := {kind for kind in plugins.changed_code(recorded, versions) if plugins.KEYS[kind] not in renamed}:
        used = {kind: recorded[kind] for kind in edited & Checkpoints(run).progress().code_used}
        plugins.require_same_code(run.path, used, versions, config.accept_code)
