"""Each of the papers' 13 models, at a reduced width, on real news."""

import json
import math
import pkgutil
import re
from pathlib import Path

import pytest

from jaxsumm import load_config
from jaxsumm.config.loading import preset_names
from tests.support.command import as_arguments, jaxsumm
from tests.support.runs import json_lines

TAGS = {"": (), "pos": ("pos",), "dep": ("dep",), "pos-dep": ("pos", "dep")}
# Phases, tags, reward and alpha.
PRESETS = {
    **{f"le2020/{name or 'baseline'}": (("ml",), tags, None, None) for name, tags in TAGS.items()},
    **{
        f"le2020/rl-{name}".strip("-"): (("rl",), tags, "rouge-l", 0.4 if tags else 0.82) for name, tags in TAGS.items()
    },
    "xu2019/coverage": (("ml",), (), None, None),
    "xu2019/rouge": (("ml", "rl"), (), "rouge-l", 1),
    "xu2019/rouge-mle": (("ml", "rl"), (), "rouge-l", 0.97),
    "xu2019/rouge-rp": (("ml", "rl"), (), "rouge-rp", 1),
    "xu2019/rouge-rp-adv": (("ml", "discriminator", "rl"), (), "rouge-rp-adv", 1),
}
REDUCED = {
    "batch_size": 8,
    "data": {"max_source_tokens": 24, "max_target_tokens": 7, "vocab_size": 200},
    "model": {"embedding_size": 8, "encoder_size": 8, "decoder_size": 8, "tag_embedding_size": 4, "tag_size": 4},
    "discriminator": {"embedding_size": 4, "filters": 4},
    "decode": {"min_length": 1, "max_length": 7, "batch_size": 8},
}
TEXT = "The central bank of Norway raised its lending rate on Tuesday, dealers said."


def test_the_list_here_is_complete():
    assert sorted(PRESETS) == [name for name in preset_names() if name.startswith(("le2020/", "xu2019/"))]


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_has_its_papers_settings(name):
    config, (phases, tags, reward, alpha) = load_config(name), PRESETS[name]
    assert (config.phases, config.model.tags) == (phases, tags)
    if reward:
        assert (config.rl.reward, config.rl.alpha) == (reward, alpha)
        assert config.rl.baseline == ("greedy" if name.startswith("le") else "learned")
    last, decode = config.phase(phases[-1]), config.decode
    recipe = config.batch_size, last.learning_rate, decode.beam_size, config.loss.average
    assert recipe == ((32, 0.001, None, "token") if name.startswith("le") else (16, 0.0001, 5, "headline"))
    assert last.clip_norm == 2
    assert not any([decode.min_length, decode.length_penalty, decode.block_ngrams, decode.samples, config.ml.dropout])
    assert not config.validation.start_is_candidate
    model, ml = config.model, config.ml
    assert model.members == 1
    assert not any([model.word_counts, model.word_shortcut, model.keywords, model.trail, model.denoising])
    assert not any([ml.word_dropout, ml.label_smoothing, config.data.word_vectors, decode.fit_max_length])
    for phase in map(config.phase, phases):
        assert (phase.optimizer, phase.decay, phase.epochs_for_pairs) == ("adam", "none", None)
        assert phase.warmup == phase.weight_decay == 0


def train_evaluate_and_summarize(preset, phases, news, run, *settings):
    steps = [f"{phase}.steps=2" for phase in phases]
    jaxsumm("train", preset, "--data", news, "--out", run, *as_arguments(REDUCED), *steps, *settings)
    rows = [row for row in json_lines(run / "metrics.jsonl") if "loss" in row]
    assert [(row["phase"], row["step"]) for row in rows] == [(phase, step) for phase in phases for step in (1, 2)]
    assert all(math.isfinite(row["loss"]) for row in rows)

    scores = json.loads(jaxsumm("evaluate", run, "--json"))
    assert (scores["examples"], scores["phase"], scores["step"]) == (8, phases[-1], 2)
    assert all(0 <= scores[name] <= 100 for name in ("rouge1", "rouge2", "rougeL", "repetition_rate"))
    headlines = jaxsumm("summarize", run, stdin=f"{TEXT}\n\n".encode()).splitlines()
    assert [bool(headline) for headline in headlines] == [True, False]


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_trains_evaluates_and_summarizes(name, news, tmp_path, request):
    phases, tags, *_ = PRESETS[name]
    tagger = [f"data.spacy_model={request.getfixturevalue('spacy_model')}"] if tags else []
    train_evaluate_and_summarize(name, phases, news, tmp_path / "run", *tagger)


def test_the_page_on_the_papers_lists_every_preset_and_names_only_functions_that_exist():
    page = (Path(__file__).parents[1] / "docs" / "papers.md").read_text("utf-8")
    assert set(re.findall(r"^\| `(\w+/[\w-]+)`", page, re.MULTILINE)) == set(PRESETS)
    names = re.findall(r"`((?:model|decoding|objectives|losses|rewards|scores|training|experiments)\.[\w.]+)`", page)
    assert len(names) > 30
    for name in names:
        assert callable(pkgutil.resolve_name(f"jaxsumm.{name}"))
