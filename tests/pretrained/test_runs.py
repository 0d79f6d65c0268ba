"""A tiny random T5 through everything that the pointer-generator goes through."""

import json
import shutil

import numpy as np
import pytest

import jaxsumm
from jaxsumm import UserError
from jaxsumm.bench.measure import measure
from jaxsumm.config import load_config, to_dict
from jaxsumm.pretrained.origin import Origin
from jaxsumm.training.run_writer import RunWriter
from tests.run.toy import ended, started
from tests.support import command
from tests.support.runs import json_lines, logged, same_weights
from tests.support.t5 import peer, write_t5

SETTINGS = {
    "batch_size": 8,
    "length_buckets": 1,
    "data": {"max_source_tokens": 32, "max_target_tokens": 15},
    "ml": {"steps": 200, "learning_rate": 0.015, "validate_every_examples": 800},
    "decode": {"max_length": 15, "fit_max_length": False, "batch_size": 8},
    "log.every": 1,
}
EVERY_PHASE = {
    "discriminator": {"steps": 2, "embedding_size": 8, "filters": 8, "filter_widths": [2]},
    "rl": {"steps": 2, "reward": "rouge-rp-adv", "kl_weight": 0.1},
}


@pytest.fixture(scope="module")
def settings(tiny_t5, tmp_path_factory):
    """The model's folder is there only while `run` trains."""
    return SETTINGS | {"model.pretrained": str(tmp_path_factory.mktemp("hub") / "tiny")}


@pytest.fixture(scope="module")
def run(settings, tiny_t5, corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("t5") / "run"
    shutil.copytree(tiny_t5, settings["model.pretrained"])
    jaxsumm.train("t5/small", corpus, folder, settings | EVERY_PHASE)
    shutil.rmtree(settings["model.pretrained"])
    return folder


@pytest.fixture(scope="module")
def texts(corpus):
    return [row["source"] for row in json_lines(corpus / "test.jsonl")[:8]]


def test_all_three_phases_train_and_frozen_tables_stay(run, tiny_t5):
    loss, origin = logged(run, "ml", "loss"), Origin.fetch(str(tiny_t5))
    assert loss[200] < loss[1] - 1
    assert list(logged(run, "discriminator", "loss")) == list(logged(run, "rl", "kl")) == [1, 2]
    first, last = origin.weights(), jaxsumm.load(run, checkpoint="last").params
    assert [name for name in sorted(first) if same_weights(first[name], last[name])] == ["output_table", "word_table"]
    facts = jaxsumm.describe(run)
    assert facts["pretrained"]["checksum"] == origin.checksum
    assert facts["parameters"] == jaxsumm.describe("t5/small", {"model.pretrained": str(tiny_t5)})["parameters"]


def test_every_search_works_without_the_model_it_began_from(run, texts):
    summarizer = jaxsumm.load(run)
    assert all(summarizer.summarize(texts))
    assert all(jaxsumm.load(run, ["decode.beam_size=null", "decode.samples=4"]).summarize(texts))
    greedy = jaxsumm.load(run, ["decode.beam_size=1"])
    assert greedy.summarize(["", *texts[:3]]) == ["", *greedy.summarize(texts)[:3]]
    assert all(0 < chance < 1 for chance in summarizer.discriminate(texts, texts))
    for explanation in greedy.explain(greedy.read(texts)):
        assert explanation.attention.shape == (len(explanation.tokens), len(explanation.source_tokens))
        np.testing.assert_allclose(explanation.attention.sum(1), 1, atol=1e-4)


def test_a_beam_reports_the_log_probability_that_its_tokens_have(run, texts):
    """Its caches have moved with their hypotheses, and no hypothesis that was given up has come back."""
    summarizer = jaxsumm.load(run)
    sources = summarizer.read(texts)
    found = summarizer.searcher.search(sources, summarizer.config.decode, 1)
    scored = summarizer._score(sources, [tokens[tokens > 0].tolist() for tokens in found.tokens])
    np.testing.assert_allclose(found.log_probs[:, 0], [each.log_probs.sum() for each in scored], atol=1e-3)


def test_it_resumes_bit_for_bit_without_the_model_it_began_from(run, settings, tiny_t5, corpus, tmp_path, monkeypatch):
    save = RunWriter.save

    def save_and_stop(writer, progress, state):
        save(writer, progress, state)
        raise InterruptedError

    shutil.copytree(tiny_t5, settings["model.pretrained"])
    with monkeypatch.context() as patch, pytest.raises(InterruptedError):  # noqa: PT012
        patch.setattr(RunWriter, "save", save_and_stop)
        jaxsumm.train("t5/small", corpus, tmp_path, settings)
    shutil.rmtree(settings["model.pretrained"])
    assert 0 < max(logged(tmp_path, "ml", "loss")) < 200
    jaxsumm.train("t5/small", corpus, tmp_path, settings)
    assert same_weights(*(jaxsumm.load(each, checkpoint="ml").params for each in (tmp_path, run)))
    assert logged(tmp_path, "ml", "loss") == logged(run, "ml", "loss")


@pytest.mark.parametrize("baseline", ["greedy", "learned"])
def test_init_starts_from_a_run_and_each_baseline_trains_it(run, settings, corpus, tmp_path, baseline):
    changes = {"ml": {"steps": 0}, "model.frozen_tables": False, "rl": {"steps": 8, "baseline": baseline, "alpha": 1}}
    jaxsumm.train("t5/small", corpus, tmp_path, settings | changes, init=run)
    before, after = (jaxsumm.load(*each).params["word_table"] for each in [(run,), (tmp_path, (), "last")])
    assert 0 < abs(after - before).max() < 8 * load_config("t5/small").rl.learning_rate


def test_two_devices_take_the_step_that_one_does(run, tiny_t5, corpus, tmp_path):
    settings = command.as_arguments(SETTINGS | {"model.pretrained": tiny_t5})
    arguments = "train", "t5/small", "--data", corpus, "--out", tmp_path, *settings
    with started("-m", "jaxsumm", *map(str, arguments), environment={"JAX_NUM_CPU_DEVICES": "2"}) as process:
        result = ended(process)
    assert (result.returncode, result.stderr.splitlines()[0]) == (0, "Training on 2 x cpu"), result.stderr
    for name in ("loss", "gradient_norm"):
        assert logged(tmp_path, "ml", name)[1] == pytest.approx(logged(run, "ml", name)[1], rel=1e-4)


def test_it_is_ablated_reported_and_timed(tiny_t5, pieces, corpus, tmp_path):
    settings = SETTINGS | {"model.pretrained": str(shutil.copytree(tiny_t5, tmp_path / "model"))}
    suite = {"seeds": [0], "variants": {"tiny": {"base": "t5/small", **settings}}}
    (tmp_path / "suite.yaml").write_text(json.dumps(suite))
    command.jaxsumm("ablate", tmp_path / "suite.yaml", "--data", corpus, "--out", tmp_path / "study")
    assert "tiny" in jaxsumm.report(tmp_path / "study").read_text("utf-8")
    figures = measure("greedy", to_dict(load_config("t5/small", settings)), 20, 1, None)
    assert figures["examples_per_second"] > 0
    write_t5(tmp_path / "model", pieces, seed=1)
    with pytest.raises(UserError, match="began from other weights"):
        jaxsumm.ablate(tmp_path / "suite.yaml", corpus, tmp_path / "study", ["seeds=2"])


@pytest.mark.parametrize(
    "setting", ["model.coverage=true", "model.members=2", "ml.word_dropout=0.1", "model.tags=[pos]"]
)
def test_a_setting_of_the_pointer_is_refused_by_key(setting):
    with pytest.raises(
        UserError, match=f"only the pointer-generator has {setting.partition('=')[0]},.* Leave that out"
    ):
        load_config("t5/base", [setting])


def test_a_run_that_lacks_its_record_fetches_nothing(run, texts, tmp_path, monkeypatch):
    path = shutil.copytree(run, tmp_path / "run") / "vocabulary.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"pretrained": None}))
    monkeypatch.delattr(Origin, "fetch")
    with pytest.raises(UserError, match="no sound record of its pretrained model"):
        jaxsumm.load(path.parent).summarize(texts)


def test_an_export_decodes_alike_in_transformers_and_ctranslate2(run, settings, texts, tmp_path):
    transformers, ctranslate2, out = peer("transformers"), peer("ctranslate2"), tmp_path / "out"
    command.jaxsumm("export", run, "--out", out, "--checkpoint", "ml")
    ours = jaxsumm.load(run, ["decode.beam_size=1"], "ml")
    expected = [ids[ids > 1].tolist() for ids in ours.decode(ours.read(texts))[:, 0]]
    assert len(set(map(tuple, expected))) > 1
    tokenizer, model = (
        transformers.AutoTokenizer.from_pretrained(out),
        transformers.AutoModelForSeq2SeqLM.from_pretrained(out),
    )
    inputs = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
    assert inputs.input_ids.tolist() == ours.tokenizer.encode(texts).source.tolist()
    assert [ids[ids > 1].tolist() for ids in model.generate(**inputs)] == expected

    translator = ctranslate2.Translator(
        ctranslate2.converters.TransformersConverter(str(out)).convert(str(tmp_path / "ct2"))
    )
    pieces = [tokenizer.convert_ids_to_tokens(ids[ids > 0]) for ids in inputs.input_ids]
    results = translator.translate_batch(
        pieces, beam_size=1, max_decoding_length=15, disable_unk=True, suppress_sequences=[["<pad>"]]
    )
    assert [tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results] == expected
    assert settings["model.pretrained"] not in (out / "README.md").read_text("utf-8")
