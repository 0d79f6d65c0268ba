"""The sizes of a T5, to and from the `config.json` of transformers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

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
    scales_output: bool  # 1.0 does.
    tied: bool  # Whether the output reads the input's word table, as in 1.0.

    @property
    def gated(self) -> bool:
        return self.feed_forward == "gated-gelu"

    def flops(self, source: float) -> tuple[float, float, float]:
        """Of reading one of `source` tokens, of a decoder's layers at one position, and of its projection."""
        attended = self.heads * self.head_width
        own = 2 * self.width * (4 * attended + (2 + self.gated) * self.inner_width)
        pair, attending = 4 * self.width * attended, 4 * source * attended
        encoding = self.encoder_layers * (own + attending) + self.decoder_layers * pair
        return encoding, self.decoder_layers * (own + pair + attending), 2 * self.width * self.vocabulary_size

    @classmethod
    def from_transformers(cls, config: Mapping[str, Any], tied: bool) -> "Architecture":
        """Transformers 5 writes `tie_word_embeddings: true` for every T5, so only the weights can tell `tied`."""
        sizes = {name: type(usual)(config.get(key, usual)) for name, (key, usual) in _KEYS.items()}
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
