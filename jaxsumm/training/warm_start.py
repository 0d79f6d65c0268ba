"""Start from another run's generator: `--init`."""

import jax

from jaxsumm.config import Config, load_config, to_dict
from jaxsumm.config.command import Command
from jaxsumm.config.comparing import as_overrides, differences
from jaxsumm.config.sizing import with_model_size_of
from jaxsumm.errors import UserError
from jaxsumm.run.folder import Record
from jaxsumm.run.migrations import released_command
from jaxsumm.summarizer import Summarizer
from jaxsumm.training.state import Weights

_NAMING_KEYS = ("model.encoder", "model.encoder_args", "model.pretrained")  # A run never chooses what is loaded.


def with_architecture_of(parent: Record, config: Config, command: Command) -> Config:
    """Where both commands leave the model to one preset, it is the parent's: the preset may have changed."""
    theirs, parent_command = parent.config, parent.command or released_command(parent.config, command)
    config = with_model_size_of(config, theirs)
    if command.preset == parent_command.preset:
        changed = differences(theirs, config, ignoring=(*command.keys, *parent_command.keys, *_NAMING_KEYS))
        config = load_config(config, {key: value for key, (value, _) in changed.items() if key.startswith("model.")})
    _require_same_architecture(config, theirs)
    return config


def _require_same_architecture(config: Config, parent: Config) -> None:
    ours, theirs = to_dict(config)["model"], to_dict(parent)["model"]
    for settings in ours, theirs:
        settings["tags"].sort()
    unread = () if theirs["tags"] else ("model.tag_size", "model.tag_embedding_size")
    if found := differences({"model": theirs}, {"model": ours}, ignoring=(*unread, "model.frozen_tables")):
        needed = as_overrides({key: value for key, (value, _) in found.items()})
        raise UserError(f"--init holds another kind of generator; to start from it, set {needed}")


def warm_start(parent: Summarizer) -> Weights:
    return {"generator": jax.device_get(parent.params)}
