"""Start from another run's generator: `--init`."""

import jax

from jaxsumm.config import Config, to_dict
from jaxsumm.config.comparing import as_overrides, differences
from jaxsumm.errors import UserError
from jaxsumm.summarizer import Summarizer
from jaxsumm.training.state import Weights


def require_same_architecture(config: Config, parent: Summarizer) -> None:
    ours, theirs = to_dict(config)["model"], to_dict(parent.config)["model"]
    for settings in ours, theirs:
        settings["tags"].sort()
    unread = () if theirs["tags"] else ("model.tag_size", "model.tag_embedding_size")
    if found := differences({"model": theirs}, {"model": ours}, ignoring=(*unread, "model.frozen_tables")):
        needed = as_overrides({key: value for key, (value, _) in found.items()})
        raise UserError(f"--init holds another kind of generator; to start from it, set {needed}")


def warm_start(parent: Summarizer) -> Weights:
    return {"generator": jax.device_get(parent.params)}
