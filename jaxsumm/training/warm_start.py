"""Start from more than random weights: another run's generator (`--init`), or word vectors."""

import jax
import numpy as np

from jaxsumm.config import Config, to_dict
from jaxsumm.config.comparing import as_overrides, differences
from jaxsumm.data.word_vectors import read_word_vectors, with_word_vectors
from jaxsumm.errors import UserError
from jaxsumm.model.generator import build_generator
from jaxsumm.summarizer import Summarizer
from jaxsumm.terminal import say
from jaxsumm.text.vocabulary import Vocabulary
from jaxsumm.training.steps import Weights


def require_same_architecture(config: Config, parent: Summarizer) -> None:
    ours, theirs = to_dict(config)["model"], to_dict(parent.config)["model"]
    for settings in ours, theirs:
        settings["tags"].sort()
    unread = () if theirs["tags"] else ("model.tag_size", "model.tag_embedding_size")
    if found := differences({"model": theirs}, {"model": ours}, ignoring=unread):
        needed = as_overrides({key: value for key, (value, _) in found.items()})
        raise UserError(f"--init holds another kind of generator; to start from it, set {needed}")


def warm_start(parent: Summarizer) -> Weights:
    return {"generator": jax.device_get(parent.params)}


def start_from_word_vectors(config: Config, vocabulary: Vocabulary) -> Weights:
    """The seed's usual first weights, but for the embeddings of the words that `data.word_vectors` has."""
    vectors = read_word_vectors(str(config.data.word_vectors), vocabulary, config.model.embedding_size)
    say(f"Word vectors for {len(vectors):,} of {len(vocabulary.words):,} words.")
    params = jax.device_get(jax.jit(build_generator(config, vocabulary).initial_params)(np.uint32(config.seed)))
    return {"generator": params | {"embedding": with_word_vectors(params["embedding"], vectors)}}
