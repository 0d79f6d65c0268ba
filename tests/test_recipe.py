"""`default` and `small` as a user runs them, at a reduced width."""

import math

import pytest

from jaxsumm import load, load_config, train
from tests.support.runs import json_lines, logged, same_weights, write_json_lines

NARROW = {"model": {"embedding_size": 16, "encoder_size": 16, "decoder_size": 16}, "batch_size": 8}


@pytest.mark.parametrize("name", ["default", "small"])
def test_the_recipe_needs_no_tagger_and_no_vectors(name):
    config = load_config(name)
    assert (config.model.tags, config.data.word_vectors) == ((), None)


def test_lengths_vocabulary_and_schedule_follow_from_the_corpus(tmp_path):
    summary = " ".join(["rain", "falls"] * 17)  # Longer than any headline of the papers.
    pairs = [{"source": f"{summary} in town{number}", "target": summary} for number in range(120)]
    for split, rows in {"train": pairs, "valid": pairs[:4]}.items():
        write_json_lines(tmp_path / "corpus" / f"{split}.jsonl", rows)
    lengths = {"ml.epochs": 0.4, "ml.epochs_for_pairs": 15_000, "rl.steps": 1, "decode.samples": 4}
    trained = train("small", tmp_path / "corpus", tmp_path / "run", NARROW | lengths | {"decode.batch_size": 4})

    assert trained.vocabulary.words == ("falls", "rain", "in")
    assert trained.config.decode.max_length == load(tmp_path / "run").config.decode.max_length == 51
    assert load(tmp_path / "run", ["decode.max_length=60"]).config.decode.max_length == 60
    assert max(logged(tmp_path / "run", "ml", "loss")) == pytest.approx(0.4 * 5 * 15, abs=1)  # 15,000 is 125 times 120.
    rows = [row for row in json_lines(tmp_path / "run" / "metrics.jsonl") if "loss" in row]
    assert {row["phase"] for row in rows} == {"ml", "rl"}
    assert all(math.isfinite(row["loss"]) for row in rows)
    assert rows[-2]["denoising_loss"] < rows[0]["denoising_loss"]
    assert same_weights(train("small", tmp_path / "corpus", tmp_path / "run", NARROW | lengths).params, trained.params)
