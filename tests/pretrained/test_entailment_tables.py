"""The metric `entailment` in every command that scores: what is left out, which judge scores, and who is marked."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import jaxsumm
from jaxsumm.config import load_config
from jaxsumm.experiments.ablation.folder import stages_of
from jaxsumm.experiments.load_study import load_study
from jaxsumm.experiments.report import score_tables
from jaxsumm.judge import load_judge
from jaxsumm.run.folder import Run
from tests.support import command
from tests.support.reports import table
from tests.support.runs import SETTINGS, json_lines, write_json_lines
from tests.support.studies import result

UNREADABLE = {"source": "Компания купила завод.", "target": "Plant bought"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jax.clear_caches", lambda: None)


@pytest.fixture(scope="module")
def judge(tiny_t5):
    return str(tiny_t5)


@pytest.fixture
def pairs(corpus):
    """The judge can read all but the last."""
    pairs = [*json_lines(corpus / "test.jsonl")[:4], UNREADABLE]
    write_json_lines(Path("pairs.jsonl"), pairs)
    return pairs


def percentages(judge, pairs, headlines):
    return 100 * load_judge(judge).probabilities([pair["source"] for pair in pairs[:-1]], headlines[:-1])


def run_with(original, settings):
    run = Run(shutil.copytree(original, "run"))
    run.update(replace(run.record, config=load_config(run.config, settings)))
    return "run"


def test_score_and_compare_leave_out_what_the_judge_cannot_read(judge, pairs):
    sources, a = ([pair[side] for pair in pairs] for side in ("source", "target"))
    b = [*a[1:4], a[0], a[4]]
    for name, lines in {"a.txt": a, "b.txt": b, "sources.txt": sources}.items():
        Path(name).write_text("\n".join(lines), "utf-8")
    options = "a.txt", "--sources", "sources.txt", "--metric", "entailment", "--judge", judge
    first, second = percentages(judge, pairs, a), percentages(judge, pairs, b)
    scores = json.loads(command.jaxsumm("score", "a.txt", *options, "--json"))
    assert scores["entailment"] == pytest.approx(first.mean())
    assert (scores["entailment_unscored"], scores["judge_model"]) == (1, judge)
    assert jaxsumm.score(a, a, metrics=["entailment"], sources=sources, judge=judge).items() <= scores.items()

    found = json.loads(command.jaxsumm("compare", "a.txt", "b.txt", *options, "--json"))["entailment"]
    test = stats.ttest_rel(first, second)
    expected = [second.mean(), *test.confidence_interval(), test.pvalue, 1]
    assert [found[key] for key in ("b", "low", "high", "p", "unscored")] == pytest.approx(expected)
    assert "leaves out 1 of the examples" in " ".join(command.jaxsumm("compare", "a.txt", "b.txt", *options).split())


def test_with_no_readable_source_there_is_no_score(judge):
    Path("a.txt").write_text("Plant bought\nPlant sold\n")
    Path("sources.txt").write_text(f"{UNREADABLE['source']}\n" * 2, "utf-8")
    options = "a.txt", "a.txt", "--sources", "sources.txt", "--metric", "entailment", "--judge", judge
    assert json.loads(command.jaxsumm("score", *options, "--json"))["entailment"] is None
    found = json.loads(command.jaxsumm("compare", "a.txt", *options, "--json"))["entailment"]
    assert found == dict.fromkeys(["a", "b", "difference", "low", "high", "p"]) | {"holds": False, "unscored": 2}
    assert "nan" not in command.jaxsumm("compare", "a.txt", *options).split()


def test_evaluate_and_summarize_need_the_judge_named_and_mark_its_choices(judge, pairs, trained_run):
    run = run_with(trained_run, {"judge.model": judge})
    evaluate = "evaluate", run, "--data", "pairs.jsonl", "--metric", "entailment"
    summarize, named = ("summarize", run, "--json", "--metric", "entailment"), f"judge.model={judge}"
    for arguments in evaluate, summarize:
        assert "fetches no model unasked" in command.attempt(*arguments).err

    scores = json.loads(command.jaxsumm(*evaluate, named, "--json", "--per-example", "each.jsonl"))
    rows = json_lines(Path("each.jsonl"))
    expected = percentages(judge, pairs, [row["output"] for row in rows])
    assert scores["entailment"] == pytest.approx(expected.mean())
    assert (scores["entailment_unscored"], scores["uses_judge"], rows[-1]["scores"]["entailment"]) == (1, False, None)
    lines = command.jaxsumm(*summarize, named, stdin="\n".join(pair["source"] for pair in pairs).encode())
    assert [json.loads(line)["entailment"] for line in lines.splitlines()] == pytest.approx([*expected, None])

    assert "‡" not in command.jaxsumm(*evaluate, named)
    marked = command.jaxsumm(*evaluate, named, "decode.judge_weight=1", "decode.beam_size=2").splitlines()
    assert [line.split()[0] for line in marked if "‡" in line] == ["entailment", "‡"]


def test_a_missing_judge_is_refused_before_any_decoding(trained_run, monkeypatch):
    monkeypatch.delattr(jaxsumm.Summarizer, "summarize_examples")
    Path("empty").mkdir()
    with pytest.raises(jaxsumm.UserError, match=r"judge\.model=.*has no config\.json"):
        jaxsumm.evaluate(trained_run, overrides={"judge.model": "empty"}, metrics=["entailment"])


@pytest.mark.parametrize(
    ("settings", "is_inherited"),
    [({"validation.metric": "entailment"}, True), ({"decode.judge_weight": 1, "decode.beam_size": 2}, False)],
)
def test_the_mark_passes_through_init_if_the_judge_affected_the_weights(
    settings, is_inherited, judge, pairs, trained_run, corpus
):
    parent = run_with(trained_run, settings | {"judge.model": judge})
    for child in "child", "grandchild":
        jaxsumm.train("tiny", corpus, child, SETTINGS | {"ml.steps": 1}, init=parent)
        parent = child
    assert jaxsumm.evaluate(parent, data="pairs.jsonl").uses_judge == is_inherited


def test_a_study_has_one_judge_marks_the_rows_that_used_one_and_counts_what_is_left_out(judge, pairs, corpus, tiny_t5):
    shutil.copytree(corpus, "corpus")
    write_json_lines(Path("corpus/test.jsonl"), pairs)
    other = str(shutil.copytree(tiny_t5, Path("other").resolve()))
    settings = SETTINGS | {"ml.steps": 1, "validation.greedy": True}
    variants = {"plain": {}, "judged": {"decode.judge_weight": 1, "decode.beam_size": 2, "judge.model": other}}
    suite = {"base": "tiny", "seeds": 1, "settings": settings, "variants": variants}
    assert not jaxsumm.ablate(suite, "corpus", "study").failed
    variants["plain"]["judge.model"] = judge  # A finished study can be given a judge.
    study, failed = jaxsumm.ablate(suite, "corpus", "study", metrics=["entailment"])
    assert (failed, study.judge, len(list(Path("study/phases").glob("ml-*/")))) == ([], judge, 1)

    plain, judged = (percentages(judge, pairs, study[name].trials[0].headlines) for name in variants)
    for each in score_tables.scores(study), score_tables.differences(study):
        for name, content in each.as_files().items():
            Path("tables").mkdir(exist_ok=True)
            Path(name).write_bytes(content)
        assert [row[0].text for row in each.rows if any("‡" in cell.detail for cell in row)] == ["judged"]
        assert "leaves out 1 of the 5 examples" in each.note
        assert each.as_latex().count(r"$\ddagger$") >= 1
    row = table(Path(), "scores")["judged"]
    assert float(row["Entailment"]) == pytest.approx(judged.mean())
    assert (row["Entailment unscored"], row["Entailment uses_judge"]) == ("1", "1")
    assert study.difference("judged", "entailment").interval.mean == pytest.approx(np.mean(judged - plain))
    stored = result("study", "judged")
    assert (stored["scores"]["entailment_unscored"], stored["judge_model"], stored["uses_judge"]) == (1, judge, True)
    assert not any("NaN" in path.read_text() for path in Path("study/metrics").rglob("*.json"))

    assert load_study("study/runs/judged/seed-0").obstacle.endswith("--judge NAME")
    assert load_study("study/runs/judged/seed-0", judge=other).scored


def test_a_stage_that_the_judge_trains_is_named_for_that_judge():
    def names(judge):
        config = load_config("tiny", {"rl.steps": 1, "rl.reward": "entailment", "judge.model": judge})
        return [stage.name for stage in stages_of(config)]

    (ml, rl), (other_ml, other_rl) = names("a/one"), names("a/two")
    assert ml == other_ml
    assert rl != other_rl
