"""`default` and `small` as a user runs them, at a reduced width."""

import math

import pytest

from jaxsumm import load, load_config, train
from tests.run.toy import ML_ONLY, assert_equal_up_to_rounding, assert_identical, ended, shared_toy, started
from tests.support.runs import json_lines, logged, write_json_lines

PARTS = ("word_counts", "word_shortcut", "keywords", "trail", "denoising")
NARROW = {"model": {"embedding_size": 16, "encoder_size": 16, "decoder_size": 16}, "batch_size": 8}


@pytest.mark.parametrize("name", ["default", "small"])
def test_the_recipe_needs_no_tagger_and_no_vectors(name):
    config = load_config(name)
    assert (config.model.tags, config.data.word_vectors) == ((), None)


def test_the_recipe_grows_with_its_corpus_and_ends_with_rl_where_that_helps():
    sizes = 13_000, 200_000, 3_800_000
    default, small = ([load_config(name, {"corpus_pairs": pairs}) for pairs in sizes] for name in ("default", "small"))
    for configs in default, small:
        assert [config.phases for config in configs] == [("ml",), ("ml", "rl"), ("ml", "rl")]
        assert configs[0].ml.dropout > configs[1].ml.dropout > configs[2].ml.dropout
    assert default[0].model.encoder_size < default[1].model.encoder_size < default[2].model.encoder_size
    assert small[0].model == small[2].model


def test_lengths_vocabulary_and_schedule_follow_from_the_corpus(tmp_path):
    summary = " ".join(["rain", "falls"] * 17)  # Longer than any headline of the papers.
    pairs = [{"source": f"{summary} in town{number}", "target": summary} for number in range(120)]
    for split, rows in {"train": pairs, "valid": pairs[:4]}.items():
        write_json_lines(tmp_path / "corpus" / f"{split}.jsonl", rows)
    lengths = {"ml.epochs": 0.4, "ml.epochs_for_pairs": 15_000, "rl.steps": 1, "model.denoising": True}
    trained = train("small", tmp_path / "corpus", tmp_path / "run", NARROW | lengths | {"decode.batch_size": 4})

    assert trained.vocabulary.words == ("falls", "rain", "in")
    assert trained.config.decode.max_length == load(tmp_path / "run").config.decode.max_length == 51
    assert load(tmp_path / "run", ["decode.max_length=60"]).config.decode.max_length == 60
    assert max(logged(tmp_path / "run", "ml", "loss")) == pytest.approx(0.4 * 5 * 15, abs=1)  # 15,000 is 125 times 120.
    rows = [row for row in json_lines(tmp_path / "run" / "metrics.jsonl") if "loss" in row]
    assert {row["phase"] for row in rows} == {"ml", "rl"}
    assert all(math.isfinite(row["loss"]) for row in rows)
    assert rows[-2]["denoising_loss"] < rows[0]["denoising_loss"]


def test_the_recipe_resumes_bit_for_bit_and_agrees_across_devices(tmp_path_factory, tmp_path):
    toy, parts = shared_toy(tmp_path_factory), [f"model.{part}=true" for part in PARTS]
    settings = *ML_ONLY, *parts, "model.members=2", "model.decoder_size=16", "ml.optimizer=muon", "ml.word_dropout=0.3"
    toy.train(tmp_path / "whole", *settings, "ml.steps=8")
    for steps in 4, 8:
        toy.train(tmp_path / "resumed", *settings, f"ml.steps={steps}")
    assert_identical(tmp_path / "resumed", tmp_path / "whole")

    arguments = toy.arguments(tmp_path / "two", *settings, "ml.steps=8", "micro_batches=2")
    with started("-m", "jaxsumm", *arguments, environment={"JAX_NUM_CPU_DEVICES": "2"}) as process:
        result = ended(process)
    assert result.returncode == 0, result.stderr
    assert_equal_up_to_rounding(tmp_path / "two", tmp_path / "whole")
