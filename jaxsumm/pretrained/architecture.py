"""A T5's sizes and the layout of its weights, to and from the `config.json` and tensors of transformers."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxsumm.interfaces import Params

INPUT_TABLE, OUTPUT_TABLE = "shared.weight", "lm_head.weight"

# Each field's key in `config.json`, and its value there when the key is left out.
_KEYS: dict[str, tuple[str, Any]] = {
    "vocabulary_size": ("vocab_size", 32128),
    "width": ("d_model", 512),
    "heads": ("num_heads", 8),
    "head_width": ("d_kv", 64),
    "inner_width": ("d_ff", 2048),
    "encoder_layers": ("num_layers", 6),
    "buckets": ("relative_attention_num_buckets", 32),
    "max_distance": ("relative_attention_max_distance", 128),
    "epsilon": ("layer_norm_epsilon", 1e-6),
    "feed_forward": ("feed_forward_proj", "relu"),
}
# The keys that would change the model if they had another value. Any of them may be left out.
_FIXED: dict[str, list[Any]] = {
    "pad_token_id": [0],
    "decoder_start_token_id": [0],
    "eos_token_id": [1, [1]],
    "quantization_config": [],
    "auto_map": [],
}
# The same, for each `feed_forward_proj` that is supported. Both names of GELU mean its tanh approximation.
_FEED_FORWARD: dict[str, dict[str, list[Any]]] = {
    "relu": {"dense_act_fn": ["relu"], "is_gated_act": [False]},
    "gated-gelu": {"dense_act_fn": ["gelu_new", "gelu_pytorch_tanh"], "is_gated_act": [True]},
}


@dataclass(frozen=True)
class Architecture:
    vocabulary_size: int
    width: int
    heads: int
    head_width: int
    inner_width: int
    encoder_layers: int
    decoder_layers: int
    buckets: int
    max_distance: int
    epsilon: float
    feed_forward: str  # "relu" in T5 1.0, "gated-gelu" in 1.1.
    scales_output: bool  # T5 1.0 divides the decoder's output by the square root of its width.
    tied: bool  # Whether the input and output share an embedding table, as in T5 1.0.

    @property
    def gated(self) -> bool:
        return self.feed_forward == "gated-gelu"

    def flops(self, source: float) -> tuple[float, float, float]:
        """FLOPs to encode one of `source` tokens, to run the decoder's layers for one step, and to project it."""
        attended = self.heads * self.head_width
        own = 2 * self.width * (4 * attended + (2 + self.gated) * self.inner_width)
        pair, attending = 4 * self.width * attended, 4 * source * attended
        encoding = self.encoder_layers * (own + attending) + self.decoder_layers * pair
        return encoding, self.decoder_layers * (own + pair + attending), 2 * self.width * self.vocabulary_size

    @classmethod
    def from_transformers(cls, config: Mapping[str, Any], tied: bool) -> "Architecture":
        """Transformers 5 writes `tie_word_embeddings: true` for every T5, so `tied` must come from the weights."""
        sizes = {name: type(default)(config.get(key, default)) for name, (key, default) in _KEYS.items()}
        decoder_layers = int(config.get("num_decoder_layers") or sizes["encoder_layers"])
        scales_output = bool(config.get("scale_decoder_outputs", config.get("tie_word_embeddings", True)))
        architecture = cls(**sizes, decoder_layers=decoder_layers, scales_output=scales_output, tied=tied)
        if architecture.feed_forward not in _FEED_FORWARD:
            raise ValueError(f"its feed_forward_proj is {architecture.feed_forward!r}, not relu or gated-gelu")
        for key, supported in (_FIXED | _FEED_FORWARD[architecture.feed_forward]).items():
            if config.get(key) not in (None, *supported):
                usual = f"only {supported[0]!r} is supported" if supported else "that is not supported"
                raise ValueError(f"its {key} is {config[key]!r}, and {usual}")
        return architecture

    def to_transformers(self) -> dict[str, Any]:
        return {key: getattr(self, name) for name, (key, _) in _KEYS.items()} | {
            "model_type": "t5",
            "architectures": ["T5ForConditionalGeneration"],
            "is_encoder_decoder": True,
            "num_decoder_layers": self.decoder_layers,
            "tie_word_embeddings": self.scales_output,
            "scale_decoder_outputs": self.scales_output,
        }


def params_from_tensors(architecture: Architecture, tensor: Callable[[str], np.ndarray], precision: str) -> Params:
    """Each tensor is converted as it is read, so the host holds little more than the result."""

    def stack(layers: list[list[str]], dtype: np.dtype) -> np.ndarray:
        return np.array([np.concatenate([tensor(part).astype(dtype) for part in parts]).T for parts in layers])

    weights = {path: tensor(name).astype(_dtype_of(path, precision)) for path, name in _unstacked(architecture)}
    weights |= {path: stack(layers, _dtype_of(path, precision)) for path, layers in _stacked(architecture)}
    return unflatten_dict(weights, sep="/")


def in_precision(params: Params, precision: str) -> Params:
    weights = flatten_dict(params, sep="/")
    return unflatten_dict({path: each.astype(_dtype_of(path, precision)) for path, each in weights.items()}, sep="/")


def _dtype_of(path: str, precision: str) -> np.dtype:
    """The scales of norms and the biases of positions are tiny, and stay in float32."""
    return jnp.dtype(precision if path.endswith(("kernel", "table")) else "float32")


def matrices_in_kernels(architecture: Architecture) -> dict[tuple[str, str], int]:
    """For each side and each of its dense layers, how many of the original matrices stand side by side in it."""
    counts = {tuple(path.split("/")): len(layers[0]) for path, layers in _stacked(architecture)}
    return {(side, name): count for (side, _, name, kind), count in counts.items() if kind == "kernel"}


def tensors_from_params(architecture: Architecture, params: Params) -> dict[str, np.ndarray]:
    weights = flatten_dict(params, sep="/")
    tensors = {name: weights[path] for path, name in _unstacked(architecture)}
    for path, layers in _stacked(architecture):
        for parts, joined in zip(layers, np.asarray(weights[path]), strict=True):
            tensors |= zip(parts, np.split(joined.T, len(parts)), strict=True)
    return {name: np.ascontiguousarray(array) for name, array in tensors.items()}


def tensor_names(architecture: Architecture) -> set[str]:
    stacked = {name for _, layers in _stacked(architecture) for parts in layers for name in parts}
    return stacked | {name for _, name in _unstacked(architecture)}


def _unstacked(architecture: Architecture) -> Iterator[tuple[str, str]]:
    yield "word_table", INPUT_TABLE
    if not architecture.tied:
        yield "output_table", OUTPUT_TABLE
    for side in ("encoder", "decoder"):
        yield f"{side}/positions", f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        yield f"{side}/norm/scale", f"{side}.final_layer_norm.weight"


def _stacked(architecture: Architecture) -> Iterator[tuple[str, list[list[str]]]]:
    """Each parameter that is stacked over layers, and for each layer the tensors that are concatenated in it."""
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
        for index, (sublayer, kernels) in enumerate(sublayers.items()):
            starts = [f"{side}.block.{number}.layer.{index}" for number in range(count)]
            yield f"{side}/layers/{sublayer}_norm/scale", [[f"{start}.layer_norm.weight"] for start in starts]
            for kernel, theirs in kernels.items():
                module, parts = theirs.split(": ")
                names = [[f"{start}.{module}.{part}.weight" for part in parts.split()] for start in starts]
                yield f"{side}/layers/{kernel}/kernel", names
