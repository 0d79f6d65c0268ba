"""Real ablations, at the sizes and on the pairs of `test_presets.py`, so that the two share compiled programs."""

import json
import shutil
import signal
import sys
from unittest import mock

import pytest

import jaxsumm
from jaxsumm.config import flatten
from jaxsumm.experiments.ablation.dry_run import plan
from jaxsumm.experiments.load_study import load_study
from jaxsumm.training.phases import Phase
from tests.support import command
from tests.support.runs import json_lines, same_weights, without_clock
from tests.support.studies import result
from tests.test_presets import REDUCED

SETTINGS = flatten(REDUCED) | {"ml.steps": 2, "discriminator.steps": 2, "rl.steps": 2}
ARGUMENTS = command.as_arguments(SETTINGS)
XU = ["coverage", "rouge", "rouge-mle", "rouge-rp", "rouge-rp-adv"]


@pytest.fixture(scope="module")
def xu(news, tmp_path_factory):
    """Xu's suite with two seeds, in two shares of which the first comes too late. Also gives what each printed."""
    out = tmp_path_factory.mktemp("xu") / "out"
    arguments = "ablate", "xu2019", "--data", news, "--out", out, "seeds=2", *ARGUMENTS
    with mock.patch("jax.clear_caches"):  # All ten runs decode with one program.
        return out, [command.attempt(*arguments, "--share", share) for share in ("2/2", "1/2")]


@pytest.fixture
def steps(monkeypatch):
    """Every training step from now on. The process sends itself SIGTERM during those in `stop_at`."""

    class Steps(list):
        stop_at = ()

    taken, update = Steps(), Phase.update

    def counted(phase, state, step, batch):
        taken.append((phase.name, step))
        if taken[-1] in taken.stop_at:
            signal.raise_signal(signal.SIGTERM)
        return update(phase, state, step, batch)

    monkeypatch.setattr(Phase, "update", counted)
    return taken


def write_suite(folder, **fields):
    (folder / "suite.yaml").write_text(json.dumps(fields))
    return folder / "suite.yaml"


def test_a_share_runs_all_of_xus_suite_if_no_other_does(xu):
    out, (first, last) = xu
    assert (first.status, last.status) == (0, 0), first.err + last.err
    assert first.err.index("coverage, seed 1: train ml") < first.err.index("coverage, seed 0: train ml")
    assert "10 of 10 runs are finished already" in last.err
    assert [first.err.count(text) for text in ("Training on", "Pairs:", ".draft")] == [1, 1, 0]
    assert "report.html" in first.err
    assert [line.split()[:2] for line in last.out.splitlines()[2:7]] == [[name, "2"] for name in XU]
    phases = sorted(path.name.split("-")[0] for path in (out / "phases").glob("[!.]*"))
    assert phases == ["discriminator"] * 2 + ["ml"] * 2 + ["rl"] * 8
    trained = [list(result(out, name)["training"]["phases"]) for name in XU]
    assert trained == [["ml"], ["ml", "rl"], ["ml", "rl"], ["ml", "rl"], ["ml", "discriminator", "rl"]]
    assert "(24.68)" in (out / "tables" / "published.md").read_text("utf-8")
    assert "rouge-rp − rouge" in (out / "tables" / "claims.md").read_text("utf-8")
    assert (out / "tables" / "discriminator.csv").read_text().splitlines()[1].startswith("rouge-rp-adv,")
    assert (out / "figures" / "policy-gradient.pdf").read_bytes().startswith(b"%PDF")


def test_les_suite_runs(news, spacy_model, tmp_path):
    tracked = {}

    class Tracker:
        def __init__(self, run):
            tracked[run.name] = run.group, run.settings["model"]["tags"]

        def __call__(self, row):
            pass

    settings = SETTINGS | {"seeds": 1, "data.spacy_model": spacy_model, "log.callback": Tracker}
    study, failed = jaxsumm.ablate("le2020", news, tmp_path, settings)
    assert not failed
    assert len(tracked) == 8
    assert (tracked["pos/seed-0/ml"], tracked["rl/seed-0/rl"]) == ((tmp_path.name, ["pos"]), (tmp_path.name, []))
    assert "/" not in result(tmp_path, "pos")["config"]["data"]["spacy_model"]
    facts = {system.name: system.trials[0].training for system in study.variants}
    assert [list(each["phases"]) for each in facts.values()] == [["ml"]] * 4 + [["rl"]] * 4
    sizes = [each["parameters"] for each in facts.values()]
    assert sizes[:4] == sizes[4:]
    assert sizes[3] - sizes[0] == (sizes[1] - sizes[0]) + (sizes[2] - sizes[0]) > 0


def test_a_run_from_shared_phases_is_the_run_that_train_gives_alone(xu, news, tmp_path):
    shared, alone = xu[0] / "runs" / "rouge-rp-adv" / "seed-1", tmp_path / "run"
    own, copied = jaxsumm.train("xu2019/rouge-rp-adv", news, alone, SETTINGS | {"seed": 1}), jaxsumm.load(shared)
    assert own.config == copied.config
    assert same_weights((own.params, own.discriminator_params), (copied.params, copied.discriminator_params))
    logs = [without_clock(json_lines(run / "metrics.jsonl")) for run in (shared, alone)]
    assert logs[0] == logs[1]
    assert not same_weights(own.params, jaxsumm.load(shared.with_name("seed-0")).params)
    scores = jaxsumm.evaluate(shared).scores
    assert scores == pytest.approx(
        {name: result(xu[0], "rouge-rp-adv", 1)["scores"][name] for name in scores}, abs=1e-5
    )


def test_an_interrupted_suite_stops_and_ends_with_the_scores_of_an_undisturbed_one(xu, news, tmp_path, steps):
    variants = {name: {"base": f"xu2019/{name}"} for name in ("rouge", "coverage")}
    suite, out = write_suite(tmp_path, variants=variants, seeds=[1]), tmp_path / "out"
    steps.stop_at = [("rl", 1)]
    assert command.attempt("ablate", suite, "--data", news, "--out", out, *ARGUMENTS).status == 128 + signal.SIGTERM
    study = load_study(out)
    assert (study.waiting, study["rouge"].logs[1][-1]["phase"]) == (2, "rl")
    assert list(plan(suite, out, SETTINGS).values()) == [
        "reuse ml, resume rl, score on test",
        "reuse ml, score on test",
    ]

    assert not jaxsumm.ablate(suite, news, out, SETTINGS).failed
    assert steps == [("ml", 1), ("ml", 2), ("rl", 1), ("rl", 2)]
    for name in variants:
        assert result(out, name, 1)["scores"] == result(xu[0], name, 1)["scores"]
    assert same_weights(*(jaxsumm.load(folder / "runs" / "rouge" / "seed-1").params for folder in (out, xu[0])))


def test_a_second_call_trains_nothing_and_adds_an_outside_system(xu, news, tmp_path, steps):
    out, gold = shutil.copytree(xu[0], tmp_path / "out"), tmp_path / "gold.txt"
    references = json.loads((out / "outputs" / "test" / "examples.json").read_text())["references"]
    gold.write_text("".join(f"{each[0]}\r\n" for each in references) + "\n")
    study, _ = jaxsumm.ablate("xu2019", news, out, SETTINGS | {"seeds": 2, "log.every": 7}, systems={"gold": gold})
    assert not steps
    assert not study.warnings
    assert (study["gold"].values("rougeL") == 100).all()
    assert study.difference("gold", "rougeL").holds


def test_results_hold_no_corpus_text(xu, news):
    text = " ".join(path.read_text() for path in (xu[0] / "results").rglob("*.json")).lower()
    headlines = [row[key] for row in json_lines(news / "test.jsonl") for key in ("source", "target")]
    headlines += load_study(xu[0])["rouge"].trials[0].headlines
    pairs = {" ".join(line.lower().split()[:2]) for line in headlines if len(line.split()) > 1}
    assert len(pairs) > 8
    assert not [pair for pair in pairs if pair in text]
    assert len(text) < 10 * 8000  # Ten results, which are mostly their settings.


def test_a_failed_run_stops_no_other_and_its_reward_can_be_fixed(xu, news, tmp_path, steps, monkeypatch):
    out, module = shutil.copytree(xu[0], tmp_path / "out"), tmp_path / "ablated_reward.py"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    variants = {
        "mine": {"base": "xu2019/rouge", "rl.reward": "ablated_reward:reward", "validation.metric": "rouge1"},
        "new": {"base": "xu2019/coverage"},
    }
    suite = write_suite(tmp_path, variants=variants, seeds=1)

    def set_reward(code):
        module.write_text(f"def reward(batch):\n    return {code}\n")
        sys.modules.pop("ablated_reward", None)

    set_reward("1 / 0")
    status, table, messages = command.attempt("ablate", suite, "--data", news, "--out", out, *ARGUMENTS)
    assert status == 1
    assert "0 of 1, 1 failed" in table
    assert "Traceback" not in messages
    assert "mine, seed 0 failed: rl.reward=ablated_reward:reward" in (out / "report.html").read_text("utf-8")
    assert result(out, "new")["scores"] == result(out, "coverage")["scores"]

    set_reward("[len(output) / 100 for output in batch.outputs]")
    assert not jaxsumm.ablate(suite, news, out, SETTINGS).study.warnings
    assert steps == [("rl", 1), ("rl", 2)]  # The broken reward failed before the first update.
    set_reward("[0] * len(batch.outputs)")
    with pytest.raises(jaxsumm.UserError, match=r"the code of rl\.reward has changed"):
        jaxsumm.ablate(suite, news, out, SETTINGS)

    del sys.modules["ablated_reward"]
    assert not load_study(out).warnings
    assert jaxsumm.report(out / "runs" / "mine" / "seed-0").exists()
    assert "ablated_reward" not in sys.modules


def test_tuning_how_to_decode_trains_once_and_never_sees_test(news, tmp_path, steps):
    base = {"base": "le2020/baseline", "settings": {"validation.greedy": True}}
    suite, out = write_suite(tmp_path, **base, grid={"decode.beam_size": [1, 2]}, seeds=1), tmp_path / "out"
    settings = flatten(REDUCED) | {"ml.steps": 2}
    study, _ = jaxsumm.ablate(suite, news, out, settings, split="valid")
    assert steps == [("ml", 1), ("ml", 2)]
    assert sorted(jaxsumm.load(run).config.decode.beam_size for run in out.glob("runs/*/seed-0")) == [1, 2]
    assert study.texts.sources == [row["source"] for row in json_lines(news / "valid.jsonl")]
    assert not list(out.glob("*/test"))
    assert set(plan(suite, out, settings).values()) == {"score on test"}


def test_a_run_in_progress_is_reported_on_validation(news, tmp_path, steps):
    steps.stop_at, run = [("ml", 1)], tmp_path / "run"
    assert command.attempt("train", "le2020/baseline", "--data", news, "--out", run, *ARGUMENTS[:-2]).status == 143
    page = command.jaxsumm("report", run).strip()
    assert page == str(run / "report.html")
    text = (run / "report.html").read_text("utf-8")
    assert "8 validation examples" in text
    assert "not finished" in text
    shutil.rmtree(run / "checkpoints")
    tables = {path: path.read_bytes() for path in [run / "report.html", *(run / "tables").iterdir()]}
    with pytest.raises(jaxsumm.UserError, match=r"earlier report is kept.*no checkpoint yet"):
        jaxsumm.report(run)
    assert tables == {path: path.read_bytes() for path in tables}
    shutil.rmtree(run / "tables")
    text = jaxsumm.report(run).read_text("utf-8")
    assert "no checkpoint yet" in text
    assert "Learning curves" in text
    assert not (run / "tables" / "scores.csv").exists()


def test_a_name_keeps_its_settings_and_its_data(xu, news, tmp_path):
    out, other = shutil.copytree(xu[0], tmp_path / "out"), shutil.copytree(news, tmp_path / "other")
    before = {path: path.read_bytes() for path in out.rglob("*.json")}
    with pytest.raises(jaxsumm.UserError, match=r"named rouge: rl\.steps is 2 there and 3 here"):
        jaxsumm.ablate("xu2019", news, out, SETTINGS | {"rl.steps": 3})
    (other / "train.jsonl").write_bytes(b"".join((news / "train.jsonl").read_bytes().splitlines(True)[1:]))
    for suite in "xu2019", write_suite(tmp_path, base="xu2019/rouge-rp-adv", variants={"new": {}}):
        with pytest.raises(jaxsumm.UserError, match="other data"):
            jaxsumm.ablate(suite, other, out, SETTINGS)
    assert before == {path: path.read_bytes() for path in out.rglob("*.json")}


@pytest.mark.parametrize(
    ("last", "options", "message"),
    [
        ({"rl.reward": "no_such_module:f"}, [], "variant last: rl.reward=no_such_module:f: cannot import"),
        ({"ml.steps": 0, "rl.steps": 0}, [], "variant last: there is nothing to train"),
        ({"data.split_seed": 1}, [], "first and last have different test sets"),
        ({"data.min_count": 10**6}, [], "variant last: data.min_count"),
        ({"model.tags": ["pos"], "data.spacy_model": "no_such_model"}, [], "spacy download no_such_model"),
        ({}, ["--system", "theirs=short.txt"], "short.txt has 1 lines, and needs one for each of the 4 test examples"),
        ({}, ["--system", "first=short.txt"], "two rows are named first"),
        ({}, ["--system", "short.txt"], "NAME=FILE"),
        ({}, ["--share", "0/2"], "I from 1 to N"),
        ({}, ["--share", "2"], "must be I/N"),
        ({}, ["--split", "train"], "must be valid or test"),
        ({}, ["--out", "."], "holds something other than an ablation"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_trained(news, tmp_path, monkeypatch, last, options, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    shutil.copy(news / "train.jsonl", "pairs.jsonl")
    (tmp_path / "short.txt").write_text("one line\n")
    settings = {"data.valid_size": 4, "data.test_size": 4}
    suite = write_suite(tmp_path, base="tiny", settings=settings, variants={"first": {}, "last": last})
    out = [] if "--out" in options else ["--out", "out"]
    status, _, messages = command.attempt("ablate", suite, "--data", "pairs.jsonl", *out, *options)
    assert status == 1
    assert message in messages
    assert not (tmp_path / "out").exists()


def test_a_dry_run_lists_the_work_and_writes_nothing(tmp_path):
    lines = command.jaxsumm("ablate", "xu2019", "--out", tmp_path / "out", "--dry-run").splitlines()
    assert len(lines) == 15
    assert lines[5] == "coverage, seed 1: train ml, score on test"
    assert lines[9] == "rouge-rp-adv, seed 1: reuse ml, train discriminator, train rl, score on test"
    assert not list(tmp_path.iterdir())


def test_two_taggers_do_not_share_one_training(tmp_path):
    grid = {"data.spacy_model": ["en_core_web_sm", "en_core_web_lg"]}
    with pytest.raises(jaxsumm.UserError, match="an ablation for each tagger"):
        plan(write_suite(tmp_path, base="le2020/pos", grid=grid), tmp_path / "out")


def test_variants_that_come_to_the_same_run_are_named_before_training(tmp_path, capsys):
    variants = {"a": {"rl.steps": 0}, "b": {"rl.epochs": 0, "rl.reward": "rouge-1"}, "c": {"rl.reward": "rouge-1"}}
    plan(write_suite(tmp_path, base="tiny", variants=variants), tmp_path / "out")
    assert [line.partition(":")[0] for line in capsys.readouterr().err.splitlines()] == ["b will be identical to a"]
