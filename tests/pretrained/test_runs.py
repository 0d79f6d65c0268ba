"""A tiny random T5 through everything that the pointer-generator goes through."""

import json
import re
import shutil

import numpy as np
import pytest

import jaxsumm
from jaxsumm import UserError
from jaxsumm.config import load_config, to_dict
from jaxsumm.pretrained.origin import Origin
from jaxsumm.timing.measure import measure
from jaxsumm.training.run_writer import RunWriter
from tests.run.toy import ended, started
from tests.support import command
from tests.support.runs import json_lines, logged, same_weights
from tests.support.t5 import PIECES, ROWS, peer, write_t5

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


def test_a_character_limit_splits_no_word(run, texts):
    free = jaxsumm.load(run, ["decode.beam_size=1"]).summarize(texts)
    short = jaxsumm.load(run, ["decode.beam_size=1", "decode.max_chars=18"])
    records = short.summarize_records(texts)
    headlines, log_probs = ([record[key] for record in records] for key in ("headline", "log_prob"))
    assert headlines == [f"{headline} "[:19].rpartition(" ")[0] for headline in free] != free
    assert log_probs == pytest.approx(short.log_probs(texts, headlines), abs=1e-3)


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


@pytest.fixture(scope="module")
def export(run, tmp_path_factory):
    out = tmp_path_factory.mktemp("export") / "out"
    command.jaxsumm("export", run, "--out", out, "--checkpoint", "ml")
    return out


def examples_in_card(export):
    return re.findall(r"```python\n(.*?)```", (export / "README.md").read_text("utf-8"), re.DOTALL)


def test_an_export_decodes_alike_in_transformers_alone(export, run, settings, texts):
    peer("transformers")
    texts = [*texts, "The ﬁrm  said: 5² café"]
    script = f"""
import json, sys
sys.modules.update(dict.fromkeys(["sentencepiece", "google.protobuf", "tiktoken"]))
folder, texts = sys.argv[1], json.loads(sys.argv[2])
{examples_in_card(export)[0]}
print(json.dumps([inputs.input_ids.tolist(), model.generate(**inputs).tolist()]))
"""
    with started("-c", script, str(export), json.dumps(texts)) as process:
        result = ended(process)
    assert result.returncode == 0, result.stderr
    read, written = json.loads(result.stdout)
    ours = jaxsumm.load(run, ["decode.beam_size=1"], "ml")
    assert read[:-1] == ours.tokenizer.encode(texts[:-1]).source.tolist()
    pieces = peer("sentencepiece").SentencePieceProcessor(str(export / "spiece.model"))
    assert [token for token in read[-1] if token > 1] == pieces.encode(texts[-1])
    expected = [ids[ids > 1].tolist() for ids in ours.decode(ours.read(texts[:-1]))[:, 0]]
    assert len(set(map(tuple, expected))) > 1
    assert [[token for token in ids if token > 1] for ids in written[:-1]] == expected
    assert settings["model.pretrained"] not in (export / "README.md").read_text("utf-8")


def test_an_export_decodes_alike_in_ctranslate2_and_bans_every_spare_row(export, run, texts, tmp_path):
    from safetensors.numpy import load_file, save_file

    # Every banned row now outscores a piece that the model would write, so a missing ban shows.
    ours, folder = jaxsumm.load(run, ["decode.beam_size=1"], "ml"), shutil.copytree(export, tmp_path / "tempted")
    expected = [ids[ids > 1].tolist() for ids in ours.decode(ours.read(texts))[:, 0]]
    tensors = load_file(folder / "model.safetensors")
    tensors["lm_head.weight"][[0, 2, *range(PIECES, ROWS)]] = 2 * tensors["lm_head.weight"][expected[0][0]]
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    converted = peer("ctranslate2").converters.TransformersConverter(str(folder)).convert(str(tmp_path / "ct2"))
    names = {"folder": folder, "converted": converted, "texts": texts}
    exec(examples_in_card(export)[1], names)
    assert [names["tokenizer"].convert_tokens_to_ids(each.hypotheses[0]) for each in names["results"]] == expected


def test_an_export_is_a_pretrained_model_for_another_run(export, tiny_t5):
    exported, first = Origin.fetch(str(export)), Origin.fetch(str(tiny_t5))
    assert (exported.architecture, exported.pieces) == (first.architecture, first.pieces)
