"""A tiny random T5 in a folder, laid out as transformers saves one."""

import io
import json
import string
from random import Random

import numpy as np
import pytest

from tests.conftest import skip_unless_ci

PIECES, ROWS = 250, 256


def peer(name):
    try:
        return __import__(name)
    except ImportError:
        skip_unless_ci(f"{name} is not installed")


def train_pieces():
    """Like T5's, they lack some ASCII symbols and most other letters, and spell capitals badly."""
    from jaxsumm.demo.corpus import _story

    spm, model = pytest.importorskip("sentencepiece"), io.BytesIO()
    known = "".join(sorted(set(string.printable.strip()) - set("<{}~^\\`"))) + "é«“”‘„′•"
    sentences = [_story(Random(seed))[0] for seed in range(300)]
    spm.SentencePieceTrainer.train(
        sentence_iterator=iter([" ".join(known), *filter(str.isascii, sentences)]),
        model_writer=model,
        vocab_size=PIECES,
        character_coverage=1.0,
        num_threads=1,
        minloglevel=2,
        **{"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1},
    )
    return model.getvalue()


def write_t5(folder, pieces, version="1.1", seed=0):
    """Every size differs from the others, so that no two axes can be mixed up. Gives the tensors."""
    from safetensors.numpy import save_file

    width, heads, head, inner, buckets, layers = 16, 3, 4, 20, 8, {"encoder": 3, "decoder": 2}
    shapes = {"shared": (ROWS, width)} | ({"lm_head": (ROWS, width)} if version == "1.1" else {})
    attention = dict.fromkeys("qkv", (heads * head, width)) | {"o": (width, heads * head)}
    dense = dict.fromkeys(["wi_0", "wi_1"] if version == "1.1" else ["wi"], (inner, width)) | {"wo": (width, inner)}
    for side, count in layers.items():
        shapes[f"{side}.final_layer_norm"] = (width,)
        shapes[f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias"] = (buckets, heads)
        modules = {"SelfAttention": attention, "EncDecAttention": attention, "DenseReluDense": dense}
        for block in range(count):
            for place, module in enumerate(name for name in modules if side == "decoder" or name != "EncDecAttention"):
                start = f"{side}.block.{block}.layer.{place}"
                shapes[f"{start}.layer_norm"] = (width,)
                shapes |= {f"{start}.{module}.{name}": shape for name, shape in modules[module].items()}
    random = np.random.default_rng(seed)
    tensors = {
        f"{name}.weight": random.normal(len(shape) == 1, 1 if ROWS in shape else 0.2, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    config = {
        "model_type": "t5",
        "architectures": ["T5ForConditionalGeneration"],
        "vocab_size": ROWS,
        "d_model": width,
        "num_heads": heads,
        "d_kv": head,
        "d_ff": inner,
        "num_layers": layers["encoder"],
        "num_decoder_layers": layers["decoder"],
        "relative_attention_num_buckets": buckets,
        "relative_attention_max_distance": 9,
        "decoder_start_token_id": 0,
    } | ({"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False} if version == "1.1" else {})
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "spiece.model").write_bytes(pieces)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return tensors
