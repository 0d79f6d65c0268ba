"""What jaxsumm 0.1.0 wrote still opens, summarises alike and resumes. Only public names are used here."""

import json

import pytest

import jaxsumm
from tests.released.conftest import EXPECTED, FROZEN
from tests.support.command import attempt
from tests.support.runs import json_lines


def tagger_of(name, request):
    return [f"data.spacy_model={request.getfixturevalue('spacy_model')}"] if name == "tags" else []


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_a_run_gives_the_headlines_that_it_gave(name, request):
    summarizer = jaxsumm.load(FROZEN / name, tagger_of(name, request))
    assert summarizer.summarize(EXPECTED["sentences"]) == EXPECTED["runs"][name]["headlines"]


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_its_own_command_takes_a_run_to_the_end_that_it_would_have_had(released, name, request):
    run, log = EXPECTED["runs"][name], released / name / "metrics.jsonl"
    before = json_lines(log)
    # 0.1.0 logged single steps, which is what a window of one holds.
    jaxsumm.train(run["config"], run["data"], name, [*run["settings"], "log.every=1", *tagger_of(name, request)])
    rows = json_lines(log)
    assert rows[: len(before)] == before
    steps = {(row["phase"], row["step"]) for row in run["later_rows"]}
    assert (rows[-1]["phase"], rows[-1]["step"]) in steps
    later = [row for row in rows[len(before) :] if (row["phase"], row["step"]) in steps]
    for row, expected in zip(later, run["later_rows"], strict=True):
        numbers = {key: value for key, value in expected.items() if key != "phase"}
        assert row["phase"] == expected["phase"]
        assert {key: row.get(key) for key in numbers} == pytest.approx(numbers, rel=1e-3, abs=1e-4)


def test_a_finished_ablation_stays_finished_and_is_reported(released):
    results = {path: path.read_bytes() for path in released.glob("ablation/results/**/*.json")}
    result = attempt("ablate", "suite.yaml", "--data", "corpus", "--out", "ablation")
    assert not result.status, result.err
    assert "2 of 2 runs are finished already" in result.err
    assert "self-critical" in (released / "ablation" / "report.html").read_text()
    assert len(results) == 2
    for path, content in results.items():
        assert path.read_bytes() == content
        assert f"{json.loads(content)['scores']['rougeL']:.2f}" in result.out


def test_an_earlier_phase_can_be_scored(released):
    scores = json.loads(attempt("evaluate", "adversarial", "--checkpoint", "ml", "--split", "valid", "--json").out)
    assert (scores["phase"], scores["step"]) == ("ml", 150)
    last = jaxsumm.load("adversarial", checkpoint="last")
    assert (last.phase, last.step) == ("rl", 5)
    assert "Saved: ml-150, discriminator-10, rl-5" in attempt("summarize", "adversarial", "--checkpoint", "rl-4").err


def test_a_run_counts_its_training_sources_from_its_store(released):
    pairs = json_lines(released / "corpus" / "train.jsonl")[:1] + json_lines(released / "corpus" / "test.jsonl")[:2]
    (released / "mixed.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    (released / "corpus").rename("gone")
    assert jaxsumm.evaluate("members", data="mixed.jsonl").trained_on == 1
