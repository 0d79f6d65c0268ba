"""The one place that knows which tokenizer, generator and first weights a run's settings stand for."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxsumm import plugins
from jaxsumm.config import Config, ModelConfig
from jaxsumm.data.batches import Examples
from jaxsumm.data.word_vectors import read_word_vectors, require_width, with_word_vectors
from jaxsumm.errors import UserError
from jaxsumm.interfaces import PAD, SPECIAL_COUNT, Batch, Generator, Params, Tokenizer, padded
from jaxsumm.judge import Judge
from jaxsumm.model.encoders import ENCODERS
from jaxsumm.model.ensemble import Ensemble
from jaxsumm.model.generator import Network
from jaxsumm.model.pointer_generator import PointerGenerator
from jaxsumm.pretrained.adapters import ADAPTERS, merged, rank_of, split_base
from jaxsumm.pretrained.architecture import in_precision
from jaxsumm.pretrained.origin import Origin
from jaxsumm.pretrained.t5 import T5
from jaxsumm.terminal import say
from jaxsumm.text import overlap
from jaxsumm.text.cleaning import clean
from jaxsumm.text.pieces import PieceTokenizer
from jaxsumm.text.vocabulary import EOS, UNK, Vocabulary
from jaxsumm.text.words import WordTokenizer

_ENCODER = "model.encoder"
_MEASURED = 2000  # Headlines, for their unknown words and their length in pieces.
# Real tag sets come from the data. Without data, count as Le does.
_LE_TAG_COUNTS = {"pos": 40, "dep": 244}


def origin_of(config: Config, vocabulary: Vocabulary | None = None) -> Origin | None:
    """The pretrained model, if the settings name one. Only without a run's vocabulary is it looked for outside."""
    if not config.model.pretrained:
        return None
    return Origin.from_record(vocabulary.pretrained) if vocabulary else Origin.fetch(config.model.pretrained)


def run_vocabulary(config: Config, examples: Examples) -> Vocabulary:
    """That of `examples`. For a pretrained model it also holds all but the weights, and counts lengths in pieces.

    A corpus is refused if the model could not write most of its headlines' words, however well it learnt.
    """
    vocabulary, sample = examples.vocabulary, range(0, len(examples), len(examples) // _MEASURED + 1)
    if not config.model.pretrained:
        target = examples.batch(np.array(sample), config.data.max_source_tokens, config.data.max_target_tokens).target
        _require_mostly_known(
            np.sum(target == UNK) / np.isin(target, (PAD, EOS), invert=True).sum(),
            "they are neither in the vocabulary nor in their own source. "
            "Check the target column, lower data.min_count or raise data.vocab_size",
        )
        return vocabulary
    vocabulary = replace(
        vocabulary, pretrained=vocabulary.pretrained or Origin.fetch(config.model.pretrained).to_record()
    )
    tokenizer = build_tokenizer(config, vocabulary)
    headlines, sources = [examples.references(index)[0] for index in sample], list(map(examples.source, sample))
    targets = tokenizer.targets(headlines, sources)
    _require_mostly_known(
        _share_lost(headlines, tokenizer.texts(padded(targets), sources)),
        f"{config.model.pretrained} has no pieces for their letters. Train a pointer-generator, such as `default`",
    )
    lengths = [len(ids) - 1 for ids in targets]
    return replace(vocabulary, long_headline=int(np.percentile(lengths, 99, method="higher")))


def _share_lost(headlines: Sequence[str], printed: Sequence[str]) -> float:
    """The share of the headlines' words that do not come back from their own ids."""
    lost = total = 0
    for headline, line in zip(headlines, printed, strict=True):
        words = Counter(overlap.words(clean(headline)))
        lost += (words - Counter(overlap.words(line))).total()
        total += words.total()
    return lost / max(total, 1)


def _require_mostly_known(unknown_share: float, cause: str) -> None:
    if unknown_share > 0.5:
        raise UserError(f"the model cannot write {unknown_share:.0%} of the words of the training headlines: {cause}")


def build_tokenizer(config: Config, vocabulary: Vocabulary) -> Tokenizer:
    if origin := origin_of(config, vocabulary):
        return PieceTokenizer(config.data, vocabulary, origin.pieces, origin.architecture.vocabulary_size)
    return WordTokenizer(config, vocabulary)


def build_generator(config: Config, vocabulary: Vocabulary | None = None) -> Generator:
    """Without a vocabulary, it is as large as the settings allow."""
    model, loss = config.model, config.loss
    if origin := origin_of(config, vocabulary):
        return T5(origin.architecture, origin.special, config.precision, model.frozen_tables, model.lora_rank)
    size = len(vocabulary) if vocabulary else config.data.vocab_size + SPECIAL_COUNT
    counts = {stream: len(tags) for stream, tags in vocabulary.tags.items()} if vocabulary else _LE_TAG_COUNTS
    streams = tuple((stream, counts[stream]) for stream in sorted(model.tags))
    network = Network(model, size, streams, jnp.dtype(config.precision), _encoder_type(model))
    member = PointerGenerator(network, loss.coverage_weight, loss.keyword_weight, loss.denoising_weight)
    return member if model.members == 1 else Ensemble(member, model.members)


def first_base(config: Config, vocabulary: Vocabulary, init: Params | None = None) -> Params:
    """The frozen weights that a new run's adapters are added to. `init` has the weights from `--init`."""
    origin = origin_of(config, vocabulary)
    if not (origin and config.model.lora_rank):
        return {}
    if not init:
        return origin.weights(config.precision)
    return in_precision(split_base(init)[0] if _keeps_adapters(config, init) else merged(init), config.precision)


def first_weights(config: Config, vocabulary: Vocabulary, init: Params | None = None) -> Params:
    """What a new run starts from, besides `first_base`."""
    if init and _keeps_adapters(config, init):
        return split_base(init)[1]
    if config.model.lora_rank:
        return _init_adapters(build_generator(config, vocabulary), np.uint32(config.seed))
    if init:
        return merged(init)
    if origin := origin_of(config, vocabulary):
        return origin.weights()
    params = _init(build_generator(config, vocabulary), np.uint32(config.seed))
    if not config.data.word_vectors:
        return params
    vectors = read_word_vectors(config.data.word_vectors, vocabulary, config.model.embedding_size)
    say(f"Word vectors for {len(vectors):,} of {len(vocabulary.words):,} words.")
    return params | {"embedding": with_word_vectors(np.asarray(params["embedding"]), vectors)}


def vocabulary_after_init(config: Config, vocabulary: Vocabulary, init: Params) -> Vocabulary:
    """The vocabulary from `--init`, with a note if the new run's base will not be the published model."""
    if not (vocabulary.pretrained and config.model.lora_rank) or _keeps_adapters(config, init):
        return vocabulary
    return replace(vocabulary, pretrained={**vocabulary.pretrained, "fine_tuned_base": True})


def base_is_judge(config: Config, vocabulary: Vocabulary) -> bool:
    """Whether the frozen weights under the run's adapters are those of its judge, which then needs no copy."""
    is_same_model = config.model.lora_rank > 0 and config.judge.model == config.model.pretrained
    return is_same_model and not Origin.from_record(vocabulary.pretrained).fine_tuned_base


def judge_from_base(vocabulary: Vocabulary, params: Params) -> Judge:
    return Judge(Origin.from_record(vocabulary.pretrained), {name: params[name] for name in params.keys() - {ADAPTERS}})


def _keeps_adapters(config: Config, init: Params) -> bool:
    """Adapters of another rank cannot be trained further, so they are merged into the weights under them."""
    return rank_of(init) == config.model.lora_rank


def check_buildable(config: Config, vocabulary: Vocabulary | None = None) -> None:
    """Refuse, before any work, a generator that could only fail later."""
    generator = build_generator(config, vocabulary if config.model.pretrained else None)
    if config.model.encoder not in ENCODERS:
        # Weights are made from one token, so their shapes must suit the longest source too.
        ids = np.ones((2, config.data.max_source_tokens), np.int32)
        batch = Batch(ids, dict.fromkeys(config.model.tags, ids), ids)
        with plugins.blamed(config.model.encoder, _ENCODER, "the encoder raised"):
            jax.eval_shape(generator.encode, param_shapes(generator), batch)
    if config.data.word_vectors:
        require_width(config.data.word_vectors, config.model.embedding_size)


def param_shapes(generator: Generator) -> Params:
    return _init.eval_shape(generator, np.uint32(0))


def split_shapes(generator: Generator) -> tuple[Params, Params]:
    """The shapes of the frozen base under any adapters, and those of the generator's other weights."""
    return split_base(param_shapes(generator))


def count_parameters(params: Params) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(params))


@partial(jax.jit, static_argnums=0)
def _init(generator: Generator, seed: ArrayLike) -> Params:
    """Traced once, for the shapes and for every seed."""
    return generator.init(seed)


@partial(jax.jit, static_argnums=0)
def _init_adapters(generator: Generator, seed: ArrayLike) -> Params:
    """The compiler never makes the random base, which is not returned."""
    return split_base(generator.init(seed))[1]


@dataclass(frozen=True)
class _Encoder:
    """Makes an encoder with its own settings, and with `config` and `dtype` if it has fields for them."""

    module: Any
    args: Mapping[str, Any]

    def __call__(self, config: ModelConfig, dtype: DTypeLike) -> nn.Module:
        ours, wanted = {"config": config, "dtype": dtype}, {field.name for field in fields(self.module)}
        return self.module(**{name: ours[name] for name in wanted & ours.keys()} | dict(self.args))


def _encoder_type(config: ModelConfig) -> _Encoder:
    name = config.encoder
    if name not in ENCODERS and not plugins.is_outside(name, _ENCODER):
        raise UserError(f"{_ENCODER} must be one of {', '.join(ENCODERS)}, or package.module:Class, not {name!r}")
    module = ENCODERS.get(name) or plugins.find(name, _ENCODER)
    if not (isinstance(module, type) and issubclass(module, nn.Module)):
        raise UserError(f"{_ENCODER}={name} must be a subclass of flax.linen.Module")
    return _Encoder(module, config.encoder_args)
