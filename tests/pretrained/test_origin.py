"""Finding and reading a pretrained model."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import jax
import ml_dtypes
import numpy as np
import pytest

from jaxsumm.errors import UserError
from jaxsumm.pretrained import files
from jaxsumm.pretrained.architecture import tensors_from_params
from jaxsumm.pretrained.origin import Origin
from jaxsumm.pretrained.tokenizer_files import to_tokenizer_json
from tests.support.t5 import ROWS, peer, write_t5

safetensors = pytest.importorskip("safetensors.numpy")
pytest.importorskip("huggingface_hub")

BPE = {"type": "BPE", "vocab": {"<pad>": 0, "</s>": 1, "<unk>": 2}, "merges": []}


@pytest.fixture
def folder(tiny_t5, tmp_path):
    return shutil.copytree(tiny_t5, tmp_path / "t5")


def with_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def with_tensor(folder, name, dtype=np.float32):
    path = folder / "model.safetensors"
    safetensors.save_file(safetensors.load_file(path) | {name: np.ones((ROWS, 16), dtype)}, path)


def with_tokenizer_json(folder, model=(), keep_pieces=False, **changes):
    saved = to_tokenizer_json((folder / "spiece.model").read_bytes(), ROWS) | changes
    saved["model"] |= dict(model)
    with_json(folder, "tokenizer.json", saved)
    if not keep_pieces:
        (folder / "spiece.model").unlink()


def with_json(folder, name, content):
    (folder / name).write_text(json.dumps(content))


def test_shards_of_bfloat16_are_read_and_every_tensor_finds_its_way_back(pieces, tmp_path):
    tensors = {name: array.astype(ml_dtypes.bfloat16) for name, array in write_t5(tmp_path, pieces).items()}
    (tmp_path / "model.safetensors").unlink()
    shards = {name: f"model-{index % 2}.safetensors" for index, name in enumerate(tensors)}
    for shard in set(shards.values()):
        safetensors.save_file({name: tensors[name] for name in tensors if shards[name] == shard}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    origin = Origin.fetch(str(tmp_path))
    back = tensors_from_params(origin.architecture, origin.weights())
    np.testing.assert_equal(back, {name: array.astype(np.float32) for name, array in tensors.items()})


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_a_model_that_transformers_saved_again_is_the_same_model(version, pieces, tmp_path):
    from sentencepiece import SentencePieceProcessor

    first, again, transformers = tmp_path / "first", tmp_path / "again", peer("transformers")
    write_t5(first, pieces, version)
    transformers.T5ForConditionalGeneration.from_pretrained(first).save_pretrained(again)
    transformers.AutoTokenizer.from_pretrained(first).save_pretrained(again)
    (again / "spiece.model").unlink(missing_ok=True)
    before, after = Origin.fetch(str(first)), Origin.fetch(str(again))
    assert before.architecture == after.architecture
    jax.tree.map(np.testing.assert_array_equal, before.weights(), after.weights())
    ids = [SentencePieceProcessor(model_proto=each.pieces).encode("The ﬁrm said: 5² øl") for each in (before, after)]
    assert ids[0] == ids[1]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: with_config(folder, model_type="bart"), "type 'bart', and only T5"),
        (lambda folder: with_config(folder, feed_forward_proj="gated-silu"), "gated-silu"),
        (lambda folder: with_config(folder, d_ff=7), "config.json implies"),
        (lambda folder: with_config(folder, num_layers=4), "no encoder.block.3"),
        (lambda folder: (folder / "config.json").write_text("[]"), "cannot read its config.json"),
        (lambda folder: (folder / "config.json").unlink(), "has no config.json"),
        (lambda folder: (folder / "spiece.model").unlink(), "neither spiece.model"),
        (lambda folder: (folder / "spiece.model").write_text("version https://git-lfs"), "cannot read its tokenizer"),
        (
            lambda folder: (folder / "model.safetensors").write_text("version https://git-lfs"),
            "cannot read its weights",
        ),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "no model.safetensors"),
        (lambda folder: with_config(folder, dense_act_fn="silu"), "dense_act_fn is 'silu'"),
        (lambda folder: with_config(folder, is_gated_act=False), "is_gated_act is False"),
        (lambda folder: with_config(folder, decoder_start_token_id=5), "decoder_start_token_id is 5"),
        (lambda folder: with_config(folder, quantization_config={"load_in_8bit": True}), "quantization_config"),
        (lambda folder: with_config(folder, num_layers=2), "a tensor encoder.block.2"),
        (lambda folder: with_tensor(folder, "lm_head.weight", np.int8), "I8, and quantized"),
        (lambda folder: with_tensor(folder, "lm_head.weight", ml_dtypes.float8_e4m3fn), "F8_E4M3, and quantized"),
        (lambda folder: with_tensor(folder, "lm_head.lora_A.weight"), "a tensor lm_head.lora_A"),
        (lambda folder: with_tensor(folder, "decoder.embed_tokens.weight"), "table of its own"),
        (lambda folder: with_json(folder, "added_tokens.json", {"<hl>": 255}), "added token '<hl>'"),
        (
            lambda folder: with_json(
                folder, "tokenizer_config.json", {"added_tokens_decoder": {255: {"content": "<hl>"}}}
            ),
            "added token '<hl>'",
        ),
        (lambda folder: with_tokenizer_json(folder, added_tokens=[{"id": 255, "content": "<hl>"}]), "token '<hl>'"),
        (lambda folder: with_tokenizer_json(folder, BPE), "a BPE tokenizer"),
        (lambda folder: with_tokenizer_json(folder, BPE, keep_pieces=True), "a BPE tokenizer"),
        (lambda folder: with_tokenizer_json(folder, {"byte_fallback": True}), "byte fallback"),
        (lambda folder: with_tokenizer_json(folder, normalizer={"type": "Lowercase"}), "Lowercase normalizer"),
    ],
)
def test_a_folder_that_is_no_t5_is_refused_with_the_cause(folder, spoil, message):
    spoil(folder)
    with pytest.raises(UserError, match=f"^model.pretrained=.*{message}"):
        Origin.fetch(str(folder)).weights()


def test_weights_that_changed_under_a_run_are_refused(folder, pieces):
    origin = Origin.fetch(str(folder))
    write_t5(folder, pieces, seed=1)
    with pytest.raises(UserError, match="changed since"):
        origin.weights()


def test_a_missing_library_names_the_extra(tiny_t5, monkeypatch):
    monkeypatch.setattr(files, "find_spec", lambda name: name != "sentencepiece")
    with pytest.raises(UserError, match=r"needs sentencepiece.*pip install .*\[pretrained\]"):
        Origin.fetch(str(tiny_t5))


@pytest.fixture
def mock_hub(tiny_t5, tmp_path, monkeypatch):
    """Serves `tiny_t5` as lab/tiny, on the loopback. Once its `refusal` is a status and headers, it answers that."""

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            if self.server.refusal:
                self.body = b""
                self.send_response(self.server.refusal[0])
                for header in self.server.refusal[1].items():
                    self.send_header(*header)
                self.end_headers()
                return
            path, is_known = tiny_t5 / self.path.rsplit("/")[-1], self.path.startswith("/lab/tiny/")
            self.body = path.read_bytes() if is_known and path.exists() else b""
            self.send_response(200 if self.body else 404)
            headers = {"X-Repo-Commit": "c" * 40, "ETag": path.name.encode().hex(), "Content-Length": len(self.body)}
            for header in (headers | {"X-Error-Code": "EntryNotFound" if is_known else "RepoNotFound"}).items():
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        server.refusal, endpoint = None, f"http://127.0.0.1:{server.server_port}"
        constants = {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in constants.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield server
        server.shutdown()


def test_the_hub_gives_a_revision_and_its_cache_serves_offline(mock_hub, tiny_t5, monkeypatch):
    origin = Origin.fetch("lab/tiny")
    assert (origin.name, origin.revision) == ("lab/tiny", "c" * 40)
    assert origin.checksum == Origin.fetch(str(tiny_t5)).checksum
    with pytest.raises(UserError, match="no such model"):
        Origin.fetch("lab/tinny")
    with pytest.raises(UserError, match="no such folder, and it is not a name"):
        Origin.fetch("./models/t5/tiny")
    mock_hub.shutdown()
    mock_hub.server_close()
    monkeypatch.setattr("time.sleep", lambda _: None)  # Between the client's tries.
    assert Origin.fetch("lab/tiny") == origin
    with pytest.raises(UserError, match="hub cannot be reached"):
        Origin.fetch("lab/other")


@pytest.mark.parametrize(
    ("refusal", "message"),
    [
        ((429, {"Retry-After": "240"}), r"rate limiting .* HF_TOKEN"),
        ((401, {"X-Error-Code": "GatedRepo"}), r"is gated.* HF_TOKEN"),
        ((403, {"X-Error-Code": "GatedRepo"}), r"is gated.* HF_TOKEN"),
        ((401, {}), r"private model, set HF_TOKEN"),
        ((503, {}), r"answered HTTP 503"),
    ],
)
def test_a_hub_that_refuses_is_named_without_a_long_wait_and_its_cache_still_serves(
    mock_hub, monkeypatch, refusal, message
):
    origin, waits = Origin.fetch("lab/tiny"), []
    mock_hub.refusal = refusal
    monkeypatch.setattr("time.sleep", waits.append)
    assert Origin.fetch("lab/tiny") == origin
    assert not waits
    with pytest.raises(UserError, match=message):
        Origin.fetch("lab/other")
    assert sum(waits) < 30
