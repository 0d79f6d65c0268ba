"""The pretrained model that a run begins from."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from jaxsumm.errors import UserError
from jaxsumm.interfaces import Params, SpecialIds
from jaxsumm.pretrained.architecture import INPUT_TABLE, OUTPUT_TABLE, Architecture, params_from_tensors, tensor_names
from jaxsumm.pretrained.files import ModelFiles, require_extra
from jaxsumm.pretrained.t5 import T5
from jaxsumm.pretrained.tokenizer_files import count_pieces, read_pieces
from jaxsumm.text.pieces import special_ids

# Tied tensors are saved once, under any of their names.
_INPUT_TABLES = (INPUT_TABLE, "encoder.embed_tokens.weight", "decoder.embed_tokens.weight", OUTPUT_TABLE)
# The first T5 checkpoints hold this tensor, which no implementation reads.
_UNUSED_TENSOR = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"
_FLOAT_TYPES = ("F16", "BF16", "F32", "F64")


@dataclass(frozen=True)
class Origin:
    """Where the weights came from, with the model's sizes and tokenizer. A run keeps this, so it needs no hub."""

    name: str
    revision: str | None  # The hub's commit.
    checksum: str  # SHA-256 of the safetensors files, one after another.
    architecture: Architecture
    pieces: bytes = field(repr=False)  # The SentencePiece model.
    fine_tuned_base: bool = False  # The base under the run's adapters came from `--init`, and has been trained since.

    @classmethod
    def fetch(cls, name: str) -> "Origin":
        files = ModelFiles(name)
        with files.reading("config.json"):
            config = files.json("config.json")
            if (kind := config.get("model_type")) != "t5":
                raise files.error(f"it is a model of type {kind!r}, and only T5 (1.0, 1.1 or flan) can be trained")
            Architecture.from_transformers(config, tied=False)  # Refuse before the long download.
        with files.reading("tokenizer"):
            pieces = read_pieces(files)
            count = count_pieces(pieces)
        with files.reading("weights"):
            tensors = _Tensors(paths := files.weights())
            architecture = Architecture.from_transformers(config, tensors.tied)
            tensors.require_only(tensor_names(architecture))
            checksum = _checksum(paths)
        if count > architecture.vocabulary_size:
            raise files.error(
                f"its tokenizer has {count:,} pieces, but the model only {architecture.vocabulary_size:,}"
            )
        return cls(files.name, files.revision, checksum, architecture, pieces)

    def weights(self, precision: str = "float32") -> Params:
        files = ModelFiles(self.name, self.revision)
        with files.reading("weights"):
            if _checksum(paths := files.weights()) != self.checksum:
                raise files.error("its weights have changed since the run began")
            params = params_from_tensors(self.architecture, _Tensors(paths).read, precision)
        found = flatten_dict(params, sep="/")
        expected = jax.eval_shape(T5(self.architecture, self.special).init, 0)
        for path, leaf in flatten_dict(expected, sep="/").items():
            if found[path].shape != leaf.shape:
                raise files.error(f"{path} has the shape {found[path].shape}, but config.json implies {leaf.shape}")
        return params

    @property
    def special(self) -> SpecialIds:
        return special_ids(self.piece_count, self.architecture.vocabulary_size)

    @cached_property
    def piece_count(self) -> int:
        return count_pieces(self.pieces)

    def to_record(self) -> dict[str, Any]:
        return asdict(self) | {"pieces": base64.b64encode(self.pieces).decode()}

    @classmethod
    def from_record(cls, record: Any) -> "Origin":
        require_extra()
        try:
            sizes = Architecture(**record["architecture"])
            # The round trip checks each size and converts it to its type.
            architecture = Architecture.from_transformers(sizes.to_transformers(), bool(sizes.tied))
            origin = cls(**record | {"architecture": architecture, "pieces": base64.b64decode(record["pieces"])})
            if origin.piece_count > architecture.vocabulary_size:
                raise ValueError("it has more pieces than the model")
        except (ValueError, TypeError, KeyError, RuntimeError, OverflowError) as error:
            raise UserError(f"the run's vocabulary.json has no sound record of its pretrained model: {error}") from None
        return origin


class _Tensors:
    def __init__(self, paths: Sequence[Path]) -> None:
        from safetensors import safe_open

        shards = [safe_open(path, "numpy") for path in paths]
        self._shards = {name: shard for shard in shards for name in shard.keys()}  # noqa: SIM118
        for name, shard in self._shards.items():
            if (dtype := shard.get_slice(name).get_dtype()) not in _FLOAT_TYPES:
                raise ValueError(f"{name} has the type {dtype}, and quantized weights are not supported")

    def require_only(self, expected: set[str]) -> None:
        """A tensor that went unread, such as an adapter's, would make ours a different model from the one saved."""
        if unknown := sorted(self._shards.keys() - expected - {*_INPUT_TABLES, _UNUSED_TENSOR}):
            raise ValueError(f"there is a tensor {unknown[0]}, which the T5 of config.json does not have")
        for name in self._shards.keys() & set(_INPUT_TABLES) - {INPUT_TABLE, OUTPUT_TABLE}:
            if not np.array_equal(self.read(name), self.read(INPUT_TABLE)):
                raise ValueError(f"{name} is an embedding table of its own, where T5 has one for both sides")

    def read(self, name: str) -> np.ndarray:
        if name == INPUT_TABLE:
            name = next((other for other in _INPUT_TABLES if other in self._shards), name)
        if name not in self._shards:
            raise ValueError(f"there is no {name}, which a T5 with an encoder and a decoder has")
        return self._shards[name].get_tensor(name)

    @property
    def tied(self) -> bool:
        if OUTPUT_TABLE not in self._shards:
            return True
        return np.array_equal(self.read(INPUT_TABLE), self.read(OUTPUT_TABLE))


def _checksum(paths: Sequence[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()
