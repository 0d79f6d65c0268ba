import subprocess
import sys
from decimal import Decimal

import numpy as np
import pytest
from rouge_score.rouge_scorer import RougeScorer

from jaxsumm.config.schema import BUILT_IN_REWARDS, RLConfig
from jaxsumm.interfaces import PAD
from jaxsumm.rewards import Reward, RewardBatch
from jaxsumm.rewards.adversarial import rouge_rp_adv
from jaxsumm.text.vocabulary import EOS

ON_IDS = [name for name in BUILT_IN_REWARDS if name.startswith(("rouge", "length"))]  # These read no text.


def ids(letters, width=10):
    """Each letter is a word."""
    return [*map(ord, letters), EOS, *[PAD] * (width - len(letters) - 1)]


def no_texts(name):
    pytest.fail("a built-in reward needs no text")


def parts(name, output, reference, logit=0.0, **settings):
    reward = Reward(RLConfig(reward=name, **settings))
    result = reward(
        RewardBatch.from_ids(np.array([ids(output)]), np.array([ids(reference)]), no_texts, np.float32([logit]))
    )
    return {key: value.item() for key, value in result.items()}


def adversarial(rouge_rp, discriminator, beta):
    return rouge_rp_adv(np.array([rouge_rp]), np.log([discriminator / (1 - discriminator)]), beta).item()


# The headlines of Xu's Tables 1 and 3, with a letter for each word. Xu prints PR(P² + R²) / (P³ + R³), not F1.
@pytest.mark.parametrize(
    ("output", "reference", "printed", "f1", "repetition"),
    [
        pytest.param("abcde", "afdghi", 35.8, 36.36, 0, id="benson"),
        pytest.param("abcdedfd", "dghiejkl", 25, 25.00, 0.25, id="citigroup"),
        pytest.param("ghcijkle", "abcdefg", 26.43, 26.67, 0, id="coverage"),
        pytest.param("ghcmnoke", "abcdefg", 26.43, 26.67, 0, id="rouge-mle"),
        pytest.param("ghcjefgh", "abcdefg", 52.86, 53.33, 0.25, id="rouge"),
        pytest.param("ghcjkle", "abcdefg", 28.57, 28.57, 0, id="rouge-rp"),
        pytest.param("ghcpefqr", "abcdefg", 39.65, 40.00, 0, id="rouge-rp-adv"),
    ],
)
def test_xus_worked_examples(output, reference, printed, f1, repetition):
    result = parts("rouge-rp", output, reference)
    assert 100 * result["rouge_l"] == pytest.approx(f1, abs=0.005)
    assert result["repetition"] == repetition
    assert 100 * result["reward"] == pytest.approx((1 - repetition) * f1, abs=0.005)
    common = result["rouge_l"] * (len(output) + len(reference)) / 2
    p, r = common / len(output), common / len(reference)
    assert 100 * p * r * (p**2 + r**2) / (p**3 + r**3) == pytest.approx(printed, abs=0.05)


# "baab" against "abcd" shares two words, one bigram and a subsequence of two, and half of it is repeats.
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("rouge-1", {"reward": 1 / 2, "rouge_1": 1 / 2}),
        ("rouge-2", {"reward": 1 / 3, "rouge_2": 1 / 3}),
        ("rouge-l", {"reward": 1 / 2, "rouge_l": 1 / 2}),
        ("rouge-rp", {"reward": 1 / 4, "rouge_l": 1 / 2, "rouge_rp": 1 / 4}),
        (
            "rouge-rp-adv",
            {"reward": 3 / 8, "rouge_l": 1 / 2, "rouge_rp": 1 / 4, "discriminator": 3 / 4, "departure": -1 / 8},
        ),
    ],
)
def test_each_reward_comes_with_its_parts(name, expected):
    result = parts(name, "baab", "abcd", logit=np.log(3), beta=1.0)
    assert result == pytest.approx(expected | {"length": 4, "repetition": 1 / 2})


@pytest.mark.parametrize("name", ON_IDS)
@pytest.mark.parametrize("logit", [-1e4, 0, 1e4])
def test_an_empty_output_earns_nothing(name, logit):
    assert parts(name, "", "ab", logit)["reward"] == parts(name, "", "", logit)["reward"] == 0


@pytest.mark.parametrize("name", ON_IDS)
def test_a_batch_of_words_made_by_hand_scores_as_each_pair_of_ids_does(name):
    random = np.random.default_rng(0)
    outputs, references = (["".join(random.choice(list("abcd"), random.integers(7))) for _ in range(40)] for _ in "or")
    logits = random.normal(size=40).astype(np.float32)
    columns = [references, outputs, references]
    batch = RewardBatch(*columns, *([list(text) for text in column] for column in columns), logits)
    result = Reward(RLConfig(reward=name, beta=1.0))(batch)
    for row, pair in enumerate(zip(outputs, references, logits, strict=True)):
        assert {key: values[row] for key, values in result.items()} == parts(name, *pair, beta=1.0)
    nothing = Reward(RLConfig(reward=name))(RewardBatch([], [], [], [], [], [], np.zeros(0)))
    assert {key: values.shape for key, values in nothing.items()} == dict.fromkeys(result, (0,))


def test_the_recipes_rewards_count_words_as_rouge_score_does():
    random, scorer = np.random.default_rng(0), RougeScorer(["rougeL"], use_stemmer=True)
    words = ["model", "models", "learning", "learns", "for", "deep", ":", "\N{HYPHEN}", ","]
    outputs, references = ([random.choice(words, random.integers(1, 9)).tolist() for _ in range(200)] for _ in "or")
    result = Reward(RLConfig(reward={"rouge-stems": 1.0, "length-ratio": 1.0}))(
        RewardBatch([], [], [], [], outputs, references)
    )
    for row, (output, reference) in enumerate(zip(outputs, references, strict=True)):
        ours, theirs = (scorer._tokenizer.tokenize(" ".join(each)) for each in (output, reference))
        f1 = scorer.score(" ".join(reference), " ".join(output))["rougeL"].fmeasure
        assert result["reward/rouge-stems"][row] == pytest.approx(f1 * len({*ours}) / max(len(ours), 1))
        assert result["reward/length-ratio"][row] == pytest.approx(min(len(ours) / max(len(theirs), 1), 1))


def test_beta_2000_all_but_silences_the_discriminator():
    assert adversarial(0.25, 0.01, beta=2000) / 0.25 == pytest.approx(0.999994, abs=5e-7)
    assert adversarial(0.25, 6.25e-8, beta=2000) / 0.25 == pytest.approx(0.5, abs=1e-6)


def test_a_departure_too_small_for_float32_rewards_is_still_logged():
    # RP (RP - D) / (RP + beta² D), at RP = 1/4 and D = 1/2.
    assert parts("rouge-rp-adv", "baab", "abcd")["departure"] == pytest.approx(-1 / 16 / 2_000_000.25, rel=1e-6)


@pytest.mark.parametrize("beta", [1, 3, 10, 2000])
def test_the_adversarial_reward_is_exact_at_any_logit(beta):
    logits = np.array([-1e4, -100, -30, -16.5, -1, 0, 2, 100, 1e4], np.float32)
    rouge_rp = Decimal("0.25")
    verdicts = [1 / (1 + Decimal(-float(logit)).exp()) for logit in logits]
    expected = [float((1 + beta**2) * rouge_rp * d / (rouge_rp + beta**2 * d)) for d in verdicts]
    np.testing.assert_allclose(rouge_rp_adv(np.full(len(logits), 0.25), logits, beta), expected, rtol=1e-12)


def test_a_sum_weighs_its_terms_and_logs_each_before_its_weight():
    result = parts({"rouge-2": -3.0, "rouge-rp": 2.0}, "baab", "abcd")
    assert result["reward"] == pytest.approx(-3 / 3 + 2 / 4)
    assert (result["reward/rouge-2"], result["reward/rouge-rp"]) == pytest.approx((1 / 3, 1 / 4))


def test_rewards_and_scores_start_without_the_heavy_libraries():
    code = "import sys, jaxsumm.rewards.rouge, jaxsumm.scores; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"jax", "rouge_score", "spacy"} & set(modules)


def test_grounded_reads_the_source_without_its_markup_as_the_model_does():
    texts = ["<h1>M&uuml;ller hired 40</h1>"] * 2, ["Müller hires 40", "Müller hires 1"], ["Müller hiring"] * 2
    batch = RewardBatch(*texts, *([text.lower().split() for text in each] for each in texts))
    assert Reward(RLConfig(reward="grounded"))(batch)["reward"].tolist() == [1, 0]


def test_grounded_is_1_or_0_and_the_length_that_is_held_leaves_out_punctuation():
    texts = ["The mill hired 40 ."] * 2, ["Mill hires 40 , , !", "Mill hires 50 more"], ["Mill : hiring"] * 2
    batch = RewardBatch(*texts, *([text.lower().split() for text in each] for each in texts))
    result = Reward(RLConfig(reward="grounded", hold_length=True))(batch)
    assert [result[name].tolist() for name in ("reward", "words", "reference_words")] == [[1, 0], [3, 4], [2, 2]]
