"""The judge against transformers, and as a metric, a reward and a reranker."""

import numpy as np
import pytest

import jaxsumm
from jaxsumm import RewardBatch, UserError, searching
from jaxsumm.config import load_config
from jaxsumm.judge import load_judge
from jaxsumm.rewards import Reward
from jaxsumm.scores import load_metric
from tests.support.runs import SETTINGS, json_lines, logged
from tests.support.t5 import peer

SOURCE = "Norvale Mills said it bought Ostrand Foods."
TRUE, FALSE = "Norvale Mills buys Ostrand Foods", "Norvale Mills sells Ostrand Foods"


@pytest.fixture(scope="module")
def judge(tiny_t5):
    return load_judge(str(tiny_t5))


@pytest.fixture(scope="module")
def texts(corpus):
    return [row["source"] for row in json_lines(corpus / "test.jsonl")[:8]]


def test_its_log_odds_are_those_that_transformers_gives_the_two_answers(judge, tiny_t5):
    torch, pieces = peer("torch"), peer("sentencepiece").SentencePieceProcessor(str(tiny_t5 / "spiece.model"))
    model = peer("transformers").T5ForConditionalGeneration.from_pretrained(tiny_t5).eval()

    def log_prob(source, headline, answer):
        question = f"Premise: {source}\nHypothesis: {headline}.\nDoes the premise entail the hypothesis? yes or no"
        labels = torch.tensor([pieces.encode(answer)])
        return -model(torch.tensor([[*pieces.encode(question), 1]]), labels=labels).loss.item() * labels.shape[1]

    pairs = [(SOURCE, TRUE), (SOURCE * 3, FALSE), (SOURCE, "Foods"), (SOURCE, TRUE)]
    expected = [log_prob(*pair, "yes") - log_prob(*pair, "no") for pair in pairs]
    assert np.ptp(expected) > 0.5
    np.testing.assert_allclose(judge.log_odds(*zip(*pairs, strict=True)), expected, atol=0.1)  # It is in bfloat16.


def test_it_gives_no_score_to_a_text_that_it_cannot_read_whole(judge):
    sources = [SOURCE * 100, "Компания купила завод.", "公司收购了工厂。", "", SOURCE, SOURCE.replace("Mills", "Muñoz")]
    headlines = [TRUE, TRUE, TRUE, TRUE, "Компания купила завод", TRUE]
    assert np.isnan(judge.log_odds(sources, headlines)).tolist() == [True] * 5 + [False]


def test_a_headline_that_says_nothing_is_not_entailed(judge):
    assert judge.probabilities([SOURCE] * 3, ["", " ", "..."]).tolist() == [0, 0, 0]


def test_capitals_and_a_final_stop_change_nothing(judge):
    assert len(set(judge.log_odds([SOURCE] * 3, [TRUE.lower(), TRUE.upper(), f"{TRUE.lower()}."]))) == 1


def test_the_metric_is_a_percentage_and_the_reward_gives_0_for_no_score(judge, tiny_t5):
    sources, outputs = [SOURCE, "公司收购了工厂。"], [TRUE, TRUE]
    probability = 1 / (1 + np.exp(-judge.log_odds(sources, outputs)[0]))
    metric = load_metric("entailment", judge=str(tiny_t5))
    np.testing.assert_allclose(metric(outputs, [[TRUE]] * 2, sources), [100 * probability, np.nan], atol=1e-9)
    words = [text.split() for text in outputs]
    reward = Reward(load_config("tiny", {"rl.reward": "entailment"}).rl, str(tiny_t5))
    parts = reward(RewardBatch(sources, outputs, outputs, words, words, words))
    np.testing.assert_allclose([parts["reward"], parts["unread"]], [[probability, 0], [0, 1]], atol=1e-7)


def test_the_log_odds_reward_is_clipped_and_marks_its_run(judge, tiny_t5):
    sources, outputs = [SOURCE, SOURCE, "公司收购了工厂。"], [TRUE, "...", TRUE]
    config = load_config("tiny", {"rl.reward": "entailment-odds", "rl.steps": 1})
    words = [text.split() for text in outputs]
    parts = Reward(config.rl, str(tiny_t5))(RewardBatch(sources, outputs, outputs, words, words, words))
    np.testing.assert_allclose(parts["reward"], [judge.log_odds(sources, outputs)[0].clip(-3, 6), -3, -3], atol=1e-6)
    assert config.trains_with_judge


class StandInJudge:
    """It has a fixed opinion of each headline, and remembers what it was asked."""

    def __init__(self, opinions):
        self.opinions, self.asked = opinions, []

    def log_odds(self, sources, headlines):
        self.asked += headlines
        return np.array([self.opinions.get(headline, -5.0) for headline in headlines])


@pytest.fixture
def beams(trained_run, texts):
    return jaxsumm.load(trained_run, ["decode.beam_size=6"]).candidates(texts, 6)


def summarizer_judged_by(stand_in, weight, run, monkeypatch):
    monkeypatch.setattr(searching, "load_judge", lambda name: stand_in)
    return jaxsumm.load(run, {"decode.judge_weight": weight, "decode.beam_size": None, "decode.samples": 0})


@pytest.mark.parametrize("weight", [1, 4])
def test_a_doubted_beam_is_ranked_by_log_probability_and_weighted_log_odds(
    weight, trained_run, texts, beams, monkeypatch
):
    random = np.random.default_rng(0)
    opinions = {each.text: random.uniform(-9, 0) for beam in beams for each in beam}
    summarizer = summarizer_judged_by(StandInJudge(opinions), weight, trained_run, monkeypatch)
    ranked = [sorted(beam, key=lambda each: -each.log_prob - weight * opinions[each.text]) for beam in beams]
    for n in 1, 2, 6:
        assert summarizer.n_best(texts, n) == [[each.text for each in beam[:n]] for beam in ranked]
    assert summarizer.summarize(texts) == [beam[0].text for beam in ranked] != [beam[0].text for beam in beams]


@pytest.mark.parametrize("opinion", [5.0, np.nan])
def test_a_first_choice_that_is_accepted_or_unread_gets_no_second_look(opinion, trained_run, texts, beams, monkeypatch):
    first = [beam[0].text for beam in beams]
    stand_in = StandInJudge({each.text: 99.0 for beam in beams for each in beam} | dict.fromkeys(first, opinion))
    assert summarizer_judged_by(stand_in, 1, trained_run, monkeypatch).summarize(texts) == first == stand_in.asked


def test_it_trains_a_pointer_generator_and_reranks_only_if_the_caller_names_it(
    tiny_t5, trained_run, corpus, texts, tmp_path
):
    settings = {"judge.model": str(tiny_t5), "decode.judge_weight": 1, "validation.examples": 8, "log.every": 1}
    settings |= {"ml.steps": 0, "rl.steps": 2, "rl.reward": {"entailment": 1, "rouge-l": 1}, "rl.kl_weight": 0.1}
    jaxsumm.train(load_config("tiny", SETTINGS), corpus, tmp_path / "run", settings, init=trained_run)
    assert [0 <= value <= 1 for value in logged(tmp_path / "run", "rl", "reward/entailment").values()] == [True] * 2
    with pytest.raises(UserError, match="fetches no model unasked"):
        jaxsumm.load(tmp_path / "run")
    assert all(jaxsumm.load(tmp_path / "run", {"judge.model": str(tiny_t5)}).summarize(texts))
    assert all(jaxsumm.load(tmp_path / "run", {"decode.judge_weight": 0}).summarize(texts))


def test_a_missing_reranker_is_refused_with_the_way_to_do_without_it(trained_run, texts, tmp_path):
    summarizer = jaxsumm.load(trained_run, {"judge.model": str(tmp_path), "decode.judge_weight": 1})
    with pytest.raises(UserError, match=r"has no config\.json.*decode\.judge_weight=0"):
        summarizer.summarize(texts)


def test_it_picks_no_checkpoint_if_it_can_read_no_validation_example(tiny_t5, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(jaxsumm.judge, "_MAX_PIECES", 1)
    settings = {"judge.model": str(tiny_t5), "validation.metric": "entailment", "validation.examples": 8, "ml.steps": 1}
    with pytest.raises(UserError, match="can read none of the validation examples"):
        jaxsumm.train(load_config("tiny", SETTINGS), corpus, tmp_path / "run", settings)


def test_a_missing_judge_is_refused_before_any_training(corpus, tmp_path):
    (tmp_path / "empty").mkdir()
    settings = {"rl.steps": 1, "rl.reward": "entailment", "judge.model": str(tmp_path / "empty")}
    with pytest.raises(UserError, match=r"judge\.model=.*has no config\.json"):
        jaxsumm.train("tiny", corpus, tmp_path / "run", settings)
    assert not list(tmp_path.glob("run/checkpoints/*"))
