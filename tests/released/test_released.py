"""What earlier releases wrote still opens, summarises alike and resumes. Only public names are used here."""

import json
import re

import pytest

import jaxsumm
from tests.released.conftest import EXPECTED_OF, RELEASES
from tests.support.command import attempt
from tests.support.runs import json_lines

every_run = pytest.mark.parametrize(
    ("release", "name"), [(release, name) for release, expected in EXPECTED_OF.items() for name in expected["runs"]]
)


def needs_of(name, request):
    """The settings that a run needs on this machine. It skips the test if a library is missing."""
    if name == "t5":
        pytest.importorskip("sentencepiece")
    return [f"data.spacy_model={request.getfixturevalue('spacy_model')}"] if name == "tags" else []


def words(headline):
    """The smallest models write nonsense, which has no one right way to be printed."""
    return re.findall(r"\w+", headline.lower())


def assert_same_rows(rows, expected_rows):
    for row, expected in zip(rows, expected_rows, strict=True):
        numbers = {key: expected[key] for key in expected.keys() - {"phase", "wall_seconds", "examples_per_second"}}
        assert row["phase"] == expected["phase"]
        assert {key: row.get(key) for key in numbers} == pytest.approx(numbers, rel=1e-3, abs=1e-4)


@every_run
def test_a_run_gives_the_headlines_that_it_gave(release, name, request):
    summarizer, expected = jaxsumm.load(RELEASES[release] / name, needs_of(name, request)), EXPECTED_OF[release]
    assert summarizer.summarize(expected["sentences"]) == expected["runs"][name]["headlines"]


@every_run
def test_its_own_command_takes_a_run_to_the_end_that_it_would_have_had(released, release, name, request):
    run, log = EXPECTED_OF[release]["runs"][name], released / name / "metrics.jsonl"
    before = json_lines(log)
    window = ["log.every=1"] if release == "0.1.0" else []  # It logged single steps, not means.
    jaxsumm.train(run["config"], run["data"], name, [*run["settings"], *window, *needs_of(name, request)])
    rows = json_lines(log)
    assert rows[: len(before)] == before
    steps = {(row["phase"], row["step"]) for row in run["later_rows"]}
    assert (rows[-1]["phase"], rows[-1]["step"]) in steps
    assert_same_rows([row for row in rows[len(before) :] if (row["phase"], row["step"]) in steps], run["later_rows"])


@pytest.mark.parametrize("release", ["850907c"])
def test_seeds_that_were_stopped_side_by_side_reach_the_end_that_they_would_have_had(released, release):
    phases = {path.name.lstrip(".").removesuffix(".draft") for path in released.glob("ablation/phases/*seed*/")}
    study, failed = jaxsumm.ablate("suite.yaml", "corpus", "ablation", side_by_side=True)
    assert not failed
    assert {path.name for path in released.glob("ablation/phases/[!.]*/")} == phases
    for run, expected in EXPECTED_OF[release]["study"].items():
        variant, seed = run.split("/seed-")
        trial = study[variant].trials[int(seed)]
        assert list(map(words, trial.headlines)) == list(map(words, expected["headlines"]))
        assert trial.measures["characters"].tolist() == list(map(len, trial.headlines))
        assert_same_rows(json_lines(released / "ablation/runs" / run / "metrics.jsonl")[-2:], expected["last_rows"])


@pytest.mark.parametrize("release", ["850907c"])
def test_a_store_is_what_its_corpus_gives_today(released, release):
    record = json.loads((released / "default" / "run.json").read_text())
    assert jaxsumm.prepare("store", "default").sizes == {"train": 180, "valid": 10, "test": 10}
    assert jaxsumm.prepare("corpus", "default", "again").fingerprint == record["data_fingerprint"]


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
