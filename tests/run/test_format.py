"""Format 3 of a run and format 1 of a store, spelled out without jaxsumm's readers.

If a change fails here, people's runs and stores no longer mean what they did: raise the format's version, and keep
reading this one.
"""

import json
import zlib

import numpy as np
import orbax.checkpoint as ocp
import pytest

from jaxsumm import load, load_config, prepare
from jaxsumm.config import flatten
from jaxsumm.data.store import Store
from tests.run.toy import shared_toy

_PHASE = "steps epochs learning_rate warmup decay weight_decay clip_norm validate_every_examples patience"
_READING = (
    "source_column target_column encoding valid_size test_size split_seed ldc_source ldc_agencies ldc_filter "
    "mask_digits tokenized max_source_tokens max_target_tokens"
)
# A new key with a default leaves old runs readable. One that is renamed or removed does not.
SETTINGS = {
    "": "seed batch_size micro_batches length_buckets precision",
    "data.": f"{_READING} vocab_size min_count spacy_model",
    "model.": "embedding_size encoder encoder_size decoder_size attention coverage input_feeding output tags "
    "tag_embedding_size tag_size",
    "loss.": "average coverage_weight",
    "ml.": f"{_PHASE} dropout word_dropout label_smoothing",
    "discriminator.": f"{_PHASE} embedding_size filters filter_widths frozen",
    "rl.": f"{_PHASE} reward beta baseline baseline_learning_rate samples alpha alpha_ramp_examples",
    "decode.": "beam_size samples temperature min_length max_length length_penalty block_ngrams batch_size",
    "validation.": "metric examples greedy start_is_candidate",
    "log.": "every tensorboard",
    "checkpoint.": "every_steps every_seconds",
}
WEIGHTS = {
    "generator": "embedding decoder.attention.key.kernel decoder.attention.query.kernel decoder.bridge_cell.kernel "
    "decoder.bridge_hidden.kernel decoder.combine.bias decoder.combine.kernel decoder.gate.bias decoder.gate.kernel "
    "decoder.lstm.bias decoder.lstm.kernel decoder.to_embedding.kernel "
    + " ".join(
        f"encoder.lstm.{direction}.{name}"
        for direction in ("forward", "backward")
        for name in ("input.bias", "input.kernel", "recurrent", "start")
    ),
    "discriminator": "embedding.embedding article.filters_0.bias article.filters_0.kernel headline.filters_0.bias "
    "headline.filters_0.kernel logit.bias logit.kernel",
    "baseline": "bias kernel",
}
PROGRESS = "steps_per_epoch step finished best_step best_score validations_since_best training_seconds"
PROGRESS += " window awaits_validation"

PAIRS = {"train": [("Rain falls on rain", "Rain"), ("Sun falls", "Sun falls")], "valid": [("Café rain", "rain")]}
STORE = {
    "forms.json": [" Rain", " falls", " on", " rain", " Sun", " Café"],
    "words.json": ["rain", "falls", "on", "sun", "café"],
    "form_words.bin": np.array([0, 1, 2, 0, 3, 4], "<i4"),
    "ranking.json": {
        "words": ["falls", "rain", "sun", "on"],
        "counts": [3, 3, 2, 1],
        "spellings": ["falls", "rain", "Sun", "on"],
    },
    "train/sources.values": np.array([0, 1, 2, 3, 4, 1], "<i4"),
    "train/sources.offsets": np.array([0, 4, 6], "<i8"),
    "train/targets.values": np.array([0, 4, 1], "<i4"),
    "train/targets.offsets": np.array([0, 1, 3], "<i8"),
    "train/texts.values": np.frombuffer(b"Rain falls on rain\xffRainSun falls\xffSun falls", "u1"),
    "train/texts.offsets": np.array([0, 23, 42], "<i8"),
    "valid/sources.values": np.array([5, 3], "<i4"),
    "valid/sources.offsets": np.array([0, 2], "<i8"),
    "valid/targets.values": np.array([3], "<i4"),
    "valid/targets.offsets": np.array([0, 1], "<i8"),
    "valid/texts.values": np.frombuffer(b"Caf\xc3\xa9 rain\xffrain", "u1"),
    "valid/texts.offsets": np.array([0, 15], "<i8"),
}
MANIFEST = {
    "format_version": 1,
    "tokenized": True,
    "recall_bytes": None,
    "sizes": {"train": 2, "valid": 1},
    "notes": [],
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return shared_toy(tmp_path_factory).unbroken()


def read_json(path):
    return json.loads(path.read_text("utf-8"))


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def read_part(checkpoint, name):
    return flatten(ocp.PyTreeCheckpointer().restore(checkpoint / name))


def test_a_run_keeps_its_files_and_keys(run):
    logs = "metrics.jsonl", "examples.jsonl"
    assert names_in(run) == {"run.json", "vocabulary.json", *logs, "trained_on.npz", "checkpoints"}
    record, vocabulary = read_json(run / "run.json"), read_json(run / "vocabulary.json")
    assert set(record) == {"format", "config", "data", "store", "data_fingerprint", "init", "versions", "command"}
    assert set(record["command"]) == {"preset", "keys"}
    assert {section + key for section, keys in SETTINGS.items() for key in keys.split()} <= set(
        flatten(record["config"])
    )
    assert {"jaxsumm", "code", "python", "jax", "tagger", "reward"} <= set(record["versions"])
    facts = {"tokenized", "tagger", "long_headline", "capitals", "by_character"}
    assert set(vocabulary) == {"format_version", "words", "spellings", "tags", *facts}
    assert (record["format"], vocabulary["format_version"]) == (3, 1)
    first, *rest = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    assert (first["phase"], first["step"]) == ("ml", 1)
    assert all("loss" in row or any(key.startswith("valid_") for key in row) for row in rest)


def test_a_checkpoint_keeps_its_notes_arrays_and_checksums(run):
    last = run / "checkpoints" / "rl-00000010"
    assert names_in(last) == {"checkpoint.json", "optimizers", "start", "length_controller", *WEIGHTS}
    notes = read_json(last / "checkpoint.json")
    assert notes.pop("checksum") == f"{zlib.crc32(json.dumps(notes, sort_keys=True).encode()):08x}"
    assert set(notes) == {"progress", "checksums"}
    assert set(notes["progress"]) == {"phases", "log_bytes", "example_bytes", "base"}
    assert notes["progress"]["log_bytes"] == (run / "metrics.jsonl").stat().st_size
    phases = notes["progress"]["phases"]
    assert {name: set(fields) for name, fields in phases.items()} == {
        name: set(PROGRESS.split()) for name in ("ml", "discriminator", "rl")
    }
    expected = {part: set(names.split()) for part, names in WEIGHTS.items()}
    moments = {f"{part}.{moment}.{name}" for part in expected for name in expected[part] for moment in ("mu", "nu")}
    expected["optimizers"] = moments | {f"{part}.count" for part in WEIGHTS}
    expected["length_controller"] = {"integral"}
    for part, names in expected.items():
        arrays = read_part(last, part)
        assert set(arrays) == names
        content = (
            f"{name} {array.dtype} {array.shape}".encode() + array.tobytes() for name, array in sorted(arrays.items())
        )
        assert notes["checksums"][part] == f"{zlib.crc32(b''.join(content)):08x}"

    best = read_part(run / "checkpoints" / f"rl-{phases['rl']['best_step']:08d}", "generator")
    assert len(best["embedding"]) == 4 + len(read_json(run / "vocabulary.json")["words"])
    assert all((array == best[name]).all() for name, array in flatten(load(run).params).items())


def test_a_store_is_written_in_format_1(tmp_path):
    for split, pairs in PAIRS.items():
        for suffix, lines in zip(("src", "tgt"), zip(*pairs, strict=True), strict=True):
            (tmp_path / f"{split}.{suffix}").write_text("\n".join(lines) + "\n", "utf-8")
    store = prepare(str(tmp_path), load_config("tiny", ["data.tokenized=true"])).path
    assert {path.relative_to(store).as_posix() for path in store.rglob("*.*")} == {
        "store.json",
        *STORE,
        *(f"{split}/digests.bin" for split in PAIRS),
    }
    for name, content in STORE.items():
        if isinstance(content, np.ndarray):
            assert (store / name).read_bytes() == content.tobytes(), name
        else:
            assert read_json(store / name) == content
    manifest = read_json(store / "store.json")
    assert set(_READING.split()) <= set(manifest.pop("settings"))
    assert isinstance(manifest.pop("fingerprint"), str)
    assert isinstance(manifest.pop("reading_version"), int)
    assert manifest.pop("files").items() >= {name: (store / name).stat().st_size for name in STORE}.items()
    assert manifest.items() >= MANIFEST.items()


def test_a_store_in_format_1_is_read(tmp_path):
    manifest = MANIFEST | {"fingerprint": "0", "settings": {"max_source_tokens": 48, "max_target_tokens": 15}}
    for name, content in (STORE | {"store.json": manifest}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(
            content.tobytes() if isinstance(content, np.ndarray) else json.dumps(content).encode()
        )
    store = Store(tmp_path)
    vocabulary = store.vocabulary(load_config("tiny"))
    for split, pairs in PAIRS.items():
        examples = store.examples(split, vocabulary)
        assert [(examples.source_text(row), *examples.references(row)) for row in range(len(examples))] == pairs
    batch = store.examples("train", vocabulary).batch(np.array([0]), 5, 3)
    assert (batch.source.tolist(), batch.target.tolist()) == ([[5, 4, 7, 5, 0]], [[5, 3, 0]])
