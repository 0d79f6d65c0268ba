"""Our weights, to and from the tensors of transformers."""

from collections.abc import Callable, Iterator

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxsumm.interfaces import Params
from jaxsumm.pretrained.architecture import Architecture

INPUT_TABLE, OUTPUT_TABLE = "shared.weight", "lm_head.weight"


def from_transformers(architecture: Architecture, tensor: Callable[[str], np.ndarray]) -> Params:
    def joined(parts: list[str]) -> np.ndarray:
        return np.concatenate([tensor(part) for part in parts]).T

    weights = {path: tensor(name) for path, name in _unchanged(architecture)}
    weights |= {path: np.stack(list(map(joined, layers))) for path, layers in _stacked(architecture)}
    return unflatten_dict({path: np.ascontiguousarray(array, np.float32) for path, array in weights.items()}, sep="/")


def to_transformers(architecture: Architecture, params: Params) -> dict[str, np.ndarray]:
    weights = flatten_dict(params, sep="/")
    tensors = {name: weights[path] for path, name in _unchanged(architecture)}
    for path, layers in _stacked(architecture):
        for parts, joined in zip(layers, np.asarray(weights[path]), strict=True):
            tensors |= zip(parts, np.split(joined.T, len(parts)), strict=True)
    return {name: np.ascontiguousarray(array) for name, array in tensors.items()}


def tensor_names(architecture: Architecture) -> set[str]:
    stacked = {name for _, layers in _stacked(architecture) for parts in layers for name in parts}
    return stacked | {name for _, name in _unchanged(architecture)}


def _unchanged(architecture: Architecture) -> Iterator[tuple[str, str]]:
    yield "word_table", INPUT_TABLE
    if not architecture.tied:
        yield "output_table", OUTPUT_TABLE
    for side in ("encoder", "decoder"):
        yield f"{side}/positions", f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        yield f"{side}/norm/scale", f"{side}.final_layer_norm.weight"


def _stacked(architecture: Architecture) -> Iterator[tuple[str, list[list[str]]]]:
    """Each stacked weight, and for each layer the tensors that stand side by side in it."""
    own = {"self_qkv": "SelfAttention: q k v", "self_out": "SelfAttention: o"}
    source = {"source_q": "EncDecAttention: q", "source_kv": "EncDecAttention: k v", "source_out": "EncDecAttention: o"}
    inner = {
        "inner": f"DenseReluDense: {'wi_0 wi_1' if architecture.gated else 'wi'}",
        "inner_out": "DenseReluDense: wo",
    }
    for side, count, sublayers in (
        ("encoder", architecture.encoder_layers, {"self": own, "inner": inner}),
        ("decoder", architecture.decoder_layers, {"self": own, "source": source, "inner": inner}),
    ):
        for place, (sublayer, kernels) in enumerate(sublayers.items()):
            starts = [f"{side}.block.{number}.layer.{place}" for number in range(count)]
            yield f"{side}/layers/{sublayer}_norm/scale", [[f"{start}.layer_norm.weight"] for start in starts]
            for kernel, theirs in kernels.items():
                module, parts = theirs.split(": ")
                names = [[f"{start}.{module}.{part}.weight" for part in parts.split()] for start in starts]
                yield f"{side}/layers/{kernel}/kernel", names
