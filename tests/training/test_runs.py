"""Whole runs through `train`: validation, the best checkpoint, early stopping, a user's reward and `--init`."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from rouge_score.rouge_scorer import RougeScorer

from jaxsumm import UserError, describe, evaluate, load, train
from tests.support.runs import SETTINGS, counting_compilations, json_lines, logged, same_weights

SEEN = []


def mischief(batch):
    """Pays for what ROUGE dislikes."""
    SEEN.append(batch)
    pairs = zip(batch.output_tokens, batch.reference_tokens, strict=True)
    return [1 - len(set(output) & set(reference)) / len(reference) for output, reference in pairs]


def not_a_number(batch):
    return np.full(len(batch.outputs), np.nan)


def too_few(batch):
    return [1.0]


@pytest.fixture(scope="module", autouse=True)
def importable_rewards():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "my_rewards", sys.modules[__name__])
        yield


def test_checkpoints_are_chosen_by_the_rouge_of_free_decoding(trained_run, corpus):
    summarizer, pairs = load(trained_run), json_lines(corpus / "valid.jsonl")
    scorer, headlines = RougeScorer(["rougeL"], True), summarizer.summarize([pair["source"] for pair in pairs])
    scores = [scorer.score(pair["target"], headline) for pair, headline in zip(pairs, headlines, strict=True)]
    validations = logged(trained_run, "ml", "valid_rougeL")
    assert list(validations) == [100, 200]
    assert summarizer.step == max(validations, key=validations.get)
    assert validations[summarizer.step] == pytest.approx(100 * np.mean([each["rougeL"].fmeasure for each in scores]))
    assert validations[summarizer.step] > 60


def test_the_log_has_the_first_step_and_a_fixed_interval_after_it(trained_run):
    assert list(logged(trained_run, "ml", "loss")) == [1, *range(10, 201, 10)]


@pytest.fixture(scope="module")
def spoiled(corpus, tmp_path_factory):
    """Likelihood, then a policy phase that makes the headlines worse."""
    run = tmp_path_factory.mktemp("spoiled") / "run"
    policy = {"steps": 500, "reward": "my_rewards:mischief", "learning_rate": 0.02, "patience": 2}
    settings = {"ml.steps": 60, "rl": policy, "rl.validate_every_examples": 160, "validation.start_is_candidate": True}
    return SimpleNamespace(run=run, summarizer=train("tiny", corpus, run, SETTINGS | settings))


def test_a_users_reward_is_what_the_policy_learns(spoiled):
    rewards = logged(spoiled.run, "rl", "reward")
    assert rewards[20] > rewards[1] + 0.15


def test_a_users_reward_gets_each_output_beside_its_own_source_and_reference(spoiled, corpus):
    pairs, batch = {(pair["source"], pair["target"]) for pair in json_lines(corpus / "train.jsonl")}, SEEN[0]
    assert set(zip(batch.sources, batch.references, strict=True)) <= pairs
    for texts, tokens in [
        (batch.sources, batch.source_tokens),
        (batch.outputs, batch.output_tokens),
        (batch.references, batch.reference_tokens),
    ]:
        assert [list(filter(str.isalnum, text.lower())) for text in texts] == [
            list(filter(str.isalnum, "".join(words))) for words in tokens
        ]


def test_a_phase_stops_when_its_patience_runs_out(spoiled):
    assert list(logged(spoiled.run, "rl", "valid_rougeL")) == [10, 20]
    progress = describe(spoiled.run)["progress"]["rl"]
    assert (progress["step"], progress["finished"]) == (20, True)


def test_the_best_checkpoint_outlives_a_worse_phase(spoiled):
    before = logged(spoiled.run, "ml", "valid_rougeL")[60]
    assert max(logged(spoiled.run, "rl", "valid_rougeL").values()) < before - 5
    assert (spoiled.summarizer.phase, spoiled.summarizer.step) == ("rl", 0)
    assert evaluate(spoiled.run, "valid").scores["rougeL"] == before


def test_a_run_compiles_nothing_twice_for_one_shape(corpus, tmp_path):
    settings = {"ml.steps": 3, "ml.validate_every_examples": 16, "ml.decay": "cosine", "decode.max_length": 3}
    with counting_compilations() as compiled:
        train("tiny", corpus, tmp_path / "run", SETTINGS | settings)
    assert len(logged(tmp_path / "run", "ml", "valid_rougeL")) == 3
    assert set(compiled.values()) == {1}, compiled


@pytest.mark.parametrize(("function", "problem"), [("not_a_number", "nan"), ("too_few", r"shape \(1,\)")])
def test_a_broken_reward_stops_the_run_by_name(trained_run, corpus, tmp_path, function, problem):
    settings = SETTINGS | {"ml.steps": 0, "rl.steps": 5, "rl.reward": f"my_rewards:{function}"}
    with pytest.raises(UserError, match=f"rl.reward=my_rewards:{function}: .*{problem}"):
        train("tiny", corpus, tmp_path / "run", settings, init=trained_run)


def test_a_sum_with_a_lambda_logs_each_term_and_picks_the_checkpoint(trained_run, corpus, tmp_path):
    reward = {"rouge-rp": 1, (lambda batch, limit: [len(words) <= limit for words in batch.output_tokens]): 0.5}
    settings = SETTINGS | {"ml.steps": 0, "rl.steps": 1, "rl.reward": reward, "rl.reward_args.limit": 5}
    train("tiny", corpus, tmp_path / "run", settings, init=trained_run)
    total, rouge, brief = (logged(tmp_path / "run", "rl", f"reward{part}")[1] for part in ("", "/rouge-rp", "/lambda"))
    assert min(rouge, brief) > 0
    assert total == pytest.approx(rouge + 0.5 * brief, rel=1e-4)
    best_score = describe(tmp_path / "run")["progress"]["rl"]["best_score"]
    assert best_score == pytest.approx(logged(tmp_path / "run", "rl", "valid_reward")[1], rel=1e-4)


def test_init_starts_from_the_trained_generator_and_leaves_its_run_alone(trained_run, corpus, tmp_path):
    parent = load(trained_run)
    child = train("tiny", corpus, tmp_path / "run", SETTINGS | {"ml.steps": 1, "ml.learning_rate": 1e-30}, trained_run)
    assert same_weights(child.params, parent.params)
    assert same_weights(load(trained_run).params, parent.params)


def test_init_keeps_its_vocabulary_on_a_new_corpus(trained_run, corpus, tmp_path):
    (tmp_path / "new").mkdir()
    for split in "train", "valid":
        text = (corpus / f"{split}.jsonl").read_text("utf-8")
        (tmp_path / "new" / f"{split}.jsonl").write_text(text.replace("Tuesday", "Frostday"), "utf-8")
    child = train("tiny", tmp_path / "new", tmp_path / "run", SETTINGS | {"ml.steps": 1}, init=trained_run)
    assert child.vocabulary.words == load(trained_run).vocabulary.words
    assert "tuesday" in child.vocabulary.words
    assert logged(tmp_path / "run", "ml", "loss")[1] < 0.5 * logged(trained_run, "ml", "loss")[1]


def test_init_from_another_architecture_names_the_keys_to_set(trained_run, corpus, tmp_path):
    with pytest.raises(UserError, match=r"set model.coverage=false$"):
        train("tiny", corpus, tmp_path / "run", SETTINGS | {"model.coverage": True}, init=trained_run)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["ml.steps=0", "rl.steps=0"], "nothing to train"),
        (["ml.steps=0", "rl.reward=rouge-rp-adv"], "rl.reward=rouge-rp-adv needs a trained generator"),
        (["model.encoder=transformer"], "model.encoder must be one of bilstm"),
        (["rl.reward=my_rewards:absent"], "rl.reward=my_rewards:absent: .* has no function"),
        (["model.tags=pos", "data.spacy_model=./absent"], "python -m spacy download"),
    ],
)
def test_what_could_only_fail_later_is_refused_before_any_work(corpus, tmp_path, settings, message):
    with counting_compilations() as compiled, pytest.raises(UserError, match=message):
        train("tiny", corpus, tmp_path / "run", settings)
    assert not compiled
    assert not (tmp_path / "run").exists()


def test_samples_that_could_not_fit_are_refused_by_key_before_any_phase(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxsumm.training.memory.device_bytes", lambda: 8e9)
    with pytest.raises(UserError, match=r"a device has 8\.0\. Lower rl.samples \(256\) or decode.max_length \(1,000\)"):
        train("tiny", corpus, tmp_path / "run", ["rl.samples=256", "decode.max_length=1000"])
    assert not list(tmp_path.glob("run/checkpoints/*"))


def test_kl_starts_at_zero_and_a_run_with_it_resumes_bit_for_bit(trained_run, corpus, tmp_path):
    settings = SETTINGS | {"ml.steps": 0, "rl.kl_weight": 0.1, "rl.learning_rate": 0.01, "log.every": 1}
    for out, lengths in {"whole": [4], "resumed": [2, 4]}.items():
        for steps in lengths:
            train("tiny", corpus, tmp_path / out, settings | {"rl.steps": steps}, init=trained_run)
    kl = logged(tmp_path / "whole", "rl", "kl")
    assert (abs(kl[1]) < 1e-6, kl[4] > 0.01) == (True, True)
    assert logged(tmp_path / "resumed", "rl", "kl") == kl
