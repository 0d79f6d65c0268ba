"""`--init`: start from another run's generator."""

import json

import jax

from jaxsumm.config import Config, to_dict
from jaxsumm.errors import UserError
from jaxsumm.summarizer import Summarizer
from jaxsumm.training.steps import Weights


def require_same_architecture(config: Config, parent: Summarizer) -> None:
    ours, theirs = to_dict(config)["model"], to_dict(parent.config)["model"]
    for settings in ours, theirs:
        settings["tags"].sort()
    if not theirs["tags"]:
        del theirs["tag_size"], theirs["tag_embedding_size"]
    needed = [
        f"model.{key}={json.dumps(value, separators=(',', ':'))}" for key, value in theirs.items() if ours[key] != value
    ]
    if needed:
        raise UserError(f"--init holds another kind of generator; to start from it, set {' '.join(needed)}")


def warm_start(parent: Summarizer) -> Weights:
    return {"generator": jax.device_get(parent.params)}
