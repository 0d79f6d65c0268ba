"""Further commands on a finished ablation: that of version 0.1.0, so that little is trained."""

import csv
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy import stats

import jaxsumm
from jaxsumm.experiments.ablation.dry_run import plan
from jaxsumm.experiments.ablation.worker import Schedule
from jaxsumm.experiments.load_study import load_study
from jaxsumm.experiments.report import score_tables
from jaxsumm.run.folder import Run
from jaxsumm.training.interrupts import StopRequest
from jaxsumm.training.request import Request
from tests.released.conftest import released  # noqa: F401
from tests.support import command
from tests.support.runs import json_lines
from tests.support.studies import result

pytestmark = pytest.mark.usefixtures("released")


@pytest.fixture(autouse=True)
def keep_compiled_programs(monkeypatch):
    monkeypatch.setattr("jax.clear_caches", lambda: None)


@pytest.fixture
def write_module(monkeypatch):
    """As a new process would find it."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = set()

    def forget():
        for name in names:
            sys.modules.pop(name, None)

    def write(name, code):
        Path(f"{name}.py").write_text(code)
        names.add(name)
        forget()

    yield write
    forget()


@pytest.fixture
def no_runs(monkeypatch):
    monkeypatch.setattr(Schedule, "run", lambda *_: None)


def extend_suite(text):
    Path("suite.yaml").write_text(Path("suite.yaml").read_text() + text)


def ablate(*overrides, out="ablation", **options):
    return jaxsumm.ablate("suite.yaml", "corpus", out, overrides, **options).study


def write_gold(split, path="gold.txt", encoding="utf-8"):
    Path(path).write_text("".join(f"{row['target']}\n" for row in json_lines(Path(f"corpus/{split}.jsonl"))), encoding)
    return path


def test_an_outside_system_stays_until_it_is_dropped():
    ablate(systems={"gold": write_gold("test")})
    Path("gold.txt").unlink()
    assert (ablate()["gold"].values("rougeL") == 100).all()
    assert "gold" not in [system.name for system in ablate(systems={"gold": ""}).systems]


def test_headlines_given_for_one_split_are_not_scored_on_the_other(no_runs):
    size = min(len(json_lines(Path(f"corpus/{split}.jsonl"))) for split in ("valid", "test"))
    shutil.rmtree("ablation")
    for path in Path("corpus/valid.jsonl"), Path("corpus/test.jsonl"):
        path.write_text("".join(path.read_text().splitlines(True)[:size]))
    ablate(split="valid", systems={"gold": write_gold("valid")})
    with pytest.raises(jaxsumm.UserError, match=r"copy\.txt was given for the validation examples"):
        ablate(systems={"renamed": shutil.copy("gold.txt", "copy.txt")})
    assert json.loads(Path("ablation/suite.json").read_text())["split"] == "valid"
    assert "gold" not in [system.name for system in ablate().systems]
    assert (ablate(systems={"gold": write_gold("test")})["gold"].values("rougeL") == 100).all()


def test_a_systems_file_is_utf8_whatever_the_corpus_is(no_runs):
    Path("theirs.txt").write_text("Café\n" * len(json_lines(Path("corpus/test.jsonl"))), "utf-8")
    options = {"out": "other", "systems": {"theirs": "theirs.txt"}}
    assert set(ablate("data.encoding=cp1252", **options)["theirs"].trials[None].headlines) == {"Café"}
    Path("theirs.txt").write_text("Café\n", "cp1252")
    with pytest.raises(jaxsumm.UserError, match="is not UTF-8"):
        ablate("data.encoding=cp1252", **options)


def test_a_runs_tables_outlive_its_corpus():
    run = Path("ablation/runs/likelihood/seed-0")
    jaxsumm.report(run)
    before = {path: path.read_bytes() for path in [run / "report.html", *(run / "tables").iterdir()]}
    assert run / "tables" / "scores.csv" in before
    shutil.rmtree("cache/stores")
    shutil.rmtree("corpus")
    with pytest.raises(jaxsumm.UserError, match=r"earlier report is kept.*corpus"):
        jaxsumm.report(run)
    assert before == {path: path.read_bytes() for path in before}


def test_a_metric_is_added_to_stored_outputs_and_reported_without_its_code(write_module):
    write_module("study_unit", "UNIT = 1000")
    code = "from study_unit import UNIT\n\n\ndef ratio(outputs, references, sources):\n"
    write_module("study_lab", code + "    return [len(a) / len(b) / UNIT for a, b in zip(outputs, sources)]\n")
    shutil.rmtree("ablation/runs")
    shutil.rmtree("ablation/phases")
    extend_suite("metrics: [chrf]\n")
    arguments = "ablate", "suite.yaml", "--data", "corpus", "--out", "ablation", "--metric", "study_lab:ratio"
    assert "chrF" in command.jaxsumm(*arguments, "--system", f"gold={write_gold('test')}")
    assert not Path("ablation/phases").exists()

    write_module("study_lab", "raise AssertionError('imported')")
    study = load_study("ablation")
    ratios = {
        each.name: np.array([len(a) / len(b) / 1000 for a, b in zip(trial.headlines, study.texts.sources, strict=True)])
        for each in study.systems
        for trial in each.trials.values()
    }
    with Path("ablation/tables/scores.csv").open(encoding="utf-8-sig") as file:
        rows = {row["System"]: row for row in csv.DictReader(file)}
    assert {name: float(row["ratio"]) for name, row in rows.items()} == pytest.approx(
        {name: values.mean() for name, values in ratios.items()}
    )
    assert rows["gold"]["chrF"] == "100"
    assert f"{ratios['gold'].mean():.7f}" in score_tables.scores(study).as_text()
    assert result("ablation", "likelihood")["scores"]["ratio"] == pytest.approx(ratios["likelihood"].mean())
    interval = study.difference("gold", "ratio").interval
    expected = stats.ttest_rel(ratios["gold"], ratios["likelihood"]).confidence_interval()
    assert (interval.low, interval.high) == pytest.approx(tuple(expected))
    assert score_tables.differences(study).header[-2:] == ["chrF", "ratio"]


def test_a_metric_is_scored_again_only_when_it_or_the_headlines_change(write_module):
    code = "from study_unit import UNIT\nCALLS = []\n\n\ndef length(outputs, references, sources):\n"
    write_module("study_lab", code + "    CALLS.append(1)\n    return [UNIT] * len(outputs)\n")
    for unit, is_new in (1, True), (1, False), (2, True):
        write_module("study_unit", f"UNIT = {unit}")
        study = ablate(metrics=["study_lab:length"])
        assert study.metrics == ["study_lab:length"]  # Our own `length` keeps its name.
        assert {each.values("study_lab:length").mean() for each in study.systems} == {unit}
        assert bool(sys.modules["study_lab"].CALLS) == is_new
    study = ablate(systems={"gold": write_gold("test")})
    assert score_tables.scores(study).rows[-1][-2].text == "–"
    assert "Not yet scored with study_lab:length: gold. Give ablate that metric again." in study.warnings


def test_a_function_is_a_metric_and_a_broken_one_is_named():
    def constant(value):
        def level(outputs, references, sources):
            return [value] * len(outputs)

        return level

    assert [ablate(metrics=[constant(value)])["likelihood"].values("level").mean() for value in (3, 4)] == [3, 4]
    with pytest.raises(jaxsumm.UserError, match="must return a list or array of numbers"):
        ablate(metrics=[constant("text")])
    with pytest.raises(jaxsumm.UserError, match="chrf or module:function, not 'bleu'"):
        plan("suite.yaml", "ablation", metrics=["bleu"])


def test_a_run_that_was_trained_further_is_refused_until_it_is_moved_away():
    run = Path("ablation/runs/likelihood/seed-0")
    logged = load_study("ablation")["likelihood"].logs
    jaxsumm.train(jaxsumm.load(run).config, "corpus", run, ["ml.steps=61"])
    for split in "valid", "test":
        with pytest.raises(jaxsumm.UserError, match=r"ml\.steps is 61 there and 60 here\. If it was trained further"):
            ablate(split=split)
    assert load_study("ablation")["likelihood"].logs == logged
    run.rename("longer")
    assert ablate(split="valid")["likelihood"].trials[0].training["phases"]["ml"]["steps"] == 60


def test_word_vectors_count_by_their_content_and_not_by_their_path(monkeypatch, capsys):
    Path("suites").mkdir()
    suite = Path("suite.yaml").read_text().partition("variants:")[0].replace("steps: 60", "steps: 1")
    Path("suites/own.yaml").write_text(suite + "variants: {a: {rl.steps: 0, data.word_vectors: vectors.txt}}")
    first, second = jaxsumm.load("ablation/runs/likelihood/seed-0").vocabulary.words[-2:]
    Path("vectors.txt").write_text(f"{first} 1 2 3 4\n")
    Path("suites/vectors.txt").write_text(f"{first} 1 2 3 4\n{second} 4 3 2 1\n")
    assert not jaxsumm.ablate("suites/own.yaml", "corpus", "out").failed
    assert "Word vectors for 2 of" in capsys.readouterr().err
    monkeypatch.chdir("suites")
    assert list(plan("own.yaml", "../out", split="valid").values()) == ["score on validation"]
    shutil.copy("../vectors.txt", "vectors.txt")
    with pytest.raises(jaxsumm.UserError, match=r"trained with other word vectors than are in vectors\.txt"):
        jaxsumm.ablate("own.yaml", "../corpus", "../out", ["seeds=2"])


def test_a_new_variant_takes_the_phases_and_the_presets_that_the_others_began_with():
    extend_suite("  penalty: {rl.steps: 4, rl.reward: rouge-rp}\n")
    assert list(plan("suite.yaml", "ablation").values()) == [
        "finished",
        "finished",
        "reuse ml, train rl, score on test",
    ]


def test_every_score_says_how_many_of_its_examples_were_trained_on():
    train, test = (Path(f"corpus/{split}.jsonl").read_text().splitlines(True) for split in ("train", "test"))
    Path("corpus/test.jsonl").write_text("".join(train[:3] + test[:2]))
    with pytest.raises(jaxsumm.UserError, match="has 3 of the 5 test sources"):
        ablate(out="leaky")
    Path("corpus/test.jsonl").write_text("".join(train[:2] + test[:3]))
    Path("suite.yaml").write_text(Path("suite.yaml").read_text().partition("  self-critical")[0])
    study = ablate("ml.steps=1", out="leaky")
    assert result("leaky", "likelihood")["trained_on"] == 2
    for shown in study, load_study("leaky/runs/likelihood/seed-0"):
        table = score_tables.scores(shown)
        assert (table.header[-1], table.rows[0][-1].text) == ("Trained on", "2")
        assert [warning for warning in shown.warnings if "of the 5 examples" in warning and "(2)" in warning]


def test_runs_that_share_greedy_validation_are_ranked_as_each_decodes():
    base = yaml.safe_load(Path("suite.yaml").read_text())
    suite = base | {"variants": {"likelihood": {"rl.steps": 0}}, "grid": {"decode.beam_size": [1, 3]}}
    study = jaxsumm.ablate(suite, "corpus", "beams", {"validation.greedy": True, "decode.length_penalty": 5}).study
    expected = {
        run.variant: jaxsumm.evaluate(f"beams/{run.folder}", "valid").scores["rougeL"]
        for run in study.runs_by_validation
    }
    assert len(set(expected.values())) == 2
    assert {run.variant: run.score for run in study.runs_by_validation} == pytest.approx(expected)


@pytest.mark.parametrize("name", ["score", "length", "reward"])
def test_runs_are_ranked_by_the_validation_metric_even_if_its_name_is_taken(write_module, name):
    write_module("mine", f"def {name}(outputs, references, sources):\n    return [0.25] * len(outputs)\n")
    write_module("theirs", "def score(outputs, references, sources):\n    return [7] * len(outputs)\n")
    Path("suite.yaml").write_text(Path("suite.yaml").read_text().partition("  self-critical")[0])
    # The last command has no other metric, so the name `score` changes its meaning.
    for split, metrics in ("test", ["theirs:score"]), ("valid", ["theirs:score"]), ("test", []):
        study = ablate(f"validation.metric=mine:{name}", "ml.steps=1", out="named", split=split, metrics=metrics)
        assert [run.score for run in study.runs_by_validation] == [0.25]
        assert study["likelihood"].values(study.deciding_measure).mean() == 0.25


LAB = """
import flax.linen as nn
import jax

from jaxsumm.interfaces import Needs, Term
from study_unit import UNIT


class Bag(nn.Module):
    width: int

    @nn.compact
    def __call__(self, inputs, mask):
        states = nn.Dense(self.width)(inputs) * mask[..., None]
        return states, (states.mean(1), states.mean(1))


class Risk:
    needs = Needs(samples=2)

    def __call__(self, batch):
        chances = jax.nn.softmax(batch.samples.log_probs.sum(-1))
        return {"risk": Term(-(chances * batch.rewards).sum(-1), batch.real)}


def brief(batch):
    with open("study_unit.py", "a") as file:
        file.write("# Edited while training goes on.\\n")
    return [UNIT / (1 + len(output)) for output in batch.outputs]


def near(outputs, references, sources, words):
    return [-abs(len(output.split()) - words) for output in outputs]
"""
LAB_VARIANT = """\
  lab:
    model: {encoder: "study_lab:Bag", encoder_args: {width: 8}}
    ml.steps: 1
    rl: {steps: 1, objective: "study_lab:Risk", reward: {rouge-l: 1, "study_lab:brief": 0.5}}
    validation: {metric: "study_lab:near", metric_args: {words: 3}}
"""


def test_outside_code_of_each_kind_reaches_one_table_and_goes_out_of_date_with_what_it_imports(write_module):
    write_module("study_lab", LAB)
    write_module("study_unit", "UNIT = 1\n")
    extend_suite(LAB_VARIANT)
    study = ablate()
    assert [len(each.trials) for each in study.variants] == [1, 1, 1]
    assert not [warning for warning in study.warnings if "lab (" in warning]
    for system in study.variants:
        expected = [-abs(len(headline.split()) - 3) for headline in system.trials[0].headlines]
        assert system.values("near words=3").tolist() == [expected]
    assert {"risk", "valid_near"} <= {key for row in study["lab"].logs[0] for key in row}

    run, encoder = "ablation/runs/lab/seed-0", {"model.encoder": "study_lab:Bag"}
    write_module("study_unit", "UNIT = 1\n")
    assert load_study(run, encoder="study_lab:Bag").scored[0].trials[0].headlines == study["lab"].trials[0].headlines

    write_module("study_unit", "UNIT = 1  # A harmless edit.\n")
    with pytest.raises(jaxsumm.UserError, match=r"the code of model\.encoder has changed") as refusal:
        jaxsumm.evaluate(run, overrides=encoder)
    accept = dict([str(refusal.value).split()[-1].split("=")])
    assert jaxsumm.load(run, encoder | accept).summarize(study.texts.sources) == study["lab"].trials[0].headlines
    with pytest.raises(jaxsumm.UserError, match=r"the code of model\.encoder and .* has changed"):
        ablate()
    assert [warning for warning in ablate(str(refusal.value).split()[-1]).warnings if "lab (" in warning] == [
        f"Made with another version of their {kind} than is now in use: lab (seed 0)."
        for kind in ("encoder", "objective", "reward", "validation metric")
    ]
    for folder in "results", "outputs":  # So the run, which the earlier version made, is loaded and scored again.
        shutil.rmtree(f"ablation/{folder}/test/lab")
    assert ablate()["lab"].trials[0].headlines == study["lab"].trials[0].headlines
    assert Request.checked(Run(run).config, accept, None, run, StopRequest()).start  # As for --init.
    write_module("study_lab", "raise AssertionError('imported')")
    page = jaxsumm.report("ablation").read_text("utf-8")
    assert "near words=3" in page
    assert "Validation near" in Path("ablation/figures/learning-curves.svg").read_text("utf-8")
    assert "--encoder study_lab:Bag" in load_study(run).obstacle
