import numpy as np
import pytest

from jaxsumm.config import load_config
from jaxsumm.config.loading import preset_names
from jaxsumm.experiments.ablation.suite import load_suite
from jaxsumm.experiments.analyses import TAG_CLASSES, by_length, error_to_gold, length_groups, measure, tag_shares
from jaxsumm.experiments.published import published_for
from jaxsumm.experiments.statistics import t_interval
from jaxsumm.scores import repetition_ratio, score

LE_GOLD = (49, 12.5, 12.9, 1.6, 1.3, 1.5, 2.5, 10.6, 4)
LE_TABLE_2 = {
    10.521: (43.4, 13.8, 10.8, 1.4, 1.3, 1.6, 3.5, 8.9, 11.3),
    2.074: (50.4, 14.5, 12.1, 1.3, 1.3, 1.1, 3.9, 8.1, 2.1),
    1.596: (49.8, 14.5, 12, 1.7, 1.3, 1.1, 3.7, 8.9, 1.9),
    2.728: (51.4, 14.7, 12.6, 1.6, 1.1, 1, 3.7, 7.9, 1.8),
    1.711: (50, 14.1, 11.9, 1.3, 1.6, 1.2, 4.1, 9.1, 1.6),
    1.281: (49.9, 14.3, 12.4, 1.3, 1.5, 1.2, 3.6, 9, 2.2),
}


@pytest.mark.parametrize(("error", "shares"), LE_TABLE_2.items())
def test_the_error_to_gold_is_that_of_les_table_2(error, shares):
    row, gold = (dict(zip(TAG_CLASSES, values, strict=True)) for values in (shares, LE_GOLD))
    assert error_to_gold(row, gold) == pytest.approx(error, abs=5e-4)


def test_a_tag_of_no_class_counts_only_in_the_total():
    shares = tag_shares(["NN", "NNPS", "VBZ", "JJR", ",", "-LRB-", "SYM", "WDT", "PRP$", "RP"])
    assert shares == dict.fromkeys(TAG_CLASSES, 0) | {"NN": 20, "VB": 10, "JJ": 10, "SYM": 30}


def test_measures_equal_values_worked_out_on_paper():
    headlines, references = ["Bank bank cuts the", "", "Oil falls"], [["bank cuts rates"], ["rain"], ["oil falls"]]
    sources = ["A BANK cuts rates", "Rain fell", "Oil fell"]
    means = {name: values.mean() for name, values in measure(headlines, sources, references).items()}
    assert means["length"] == 2
    assert means["copied"] == pytest.approx(100 * 4 / 6)
    assert means["repetition_rate"] == pytest.approx(100 / 6)
    assert means["function_word_endings"] == pytest.approx(100 / 3)
    assert means["rouge_rp"] == pytest.approx((0.75 * 400 / 7 + 100) / 3)
    reported = score(headlines, references) | {"repetition_ratio": repetition_ratio(headlines, references)}
    assert {name: means[name] for name in reported} == pytest.approx(reported)


@pytest.mark.parametrize(
    ("headline", "dangles"),
    [
        ("SALE OF THE .", True),
        ("talks to", True),
        ("Buys Nestle S.A.", False),
        ("Ends sit-in", False),
        ("Sales up", False),
    ],
)
def test_a_function_word_ending_is_a_whole_last_word(headline, dangles):
    assert measure([headline], ["x"], [["x"]])["function_word_endings"][0] == 100 * dangles


def test_a_pooled_rate_has_the_spread_that_a_bootstrap_finds():
    random = np.random.default_rng(0)
    lengths = random.integers(2, 20, 300)
    repeats = random.binomial(lengths - 1, 0.3)
    headlines = [
        " ".join(["x"] * (r + 1) + list("abcdefghijklmnopqrs"[: n - r - 1]))
        for n, r in zip(lengths, repeats, strict=True)
    ]
    values = measure(headlines, ["x"] * 300, [["x"]] * 300)["repetition_rate"]
    draws = random.integers(0, 300, (3000, 300))
    bootstrap = 100 * repeats[draws].sum(1) / lengths[draws].sum(1)
    assert t_interval(values).margin == pytest.approx(1.96 * bootstrap.std(), rel=0.05)


def test_an_example_counts_once_in_its_length_group():
    lengths, values = np.array([3.0] * 6 + [9.0] * 5 + [20.0]), np.arange(12.0)
    assert length_groups(lengths) == [3, 9, 20]
    one_seed = by_length(values[None], lengths[None], [3, 9, 20])
    assert one_seed == {0: t_interval(values[:6]), 1: t_interval(values[6:11])}
    assert by_length(np.tile(values, (5, 1)), np.tile(lengths, (5, 1)), [3, 9, 20]) == one_seed


def test_published_scores_go_with_a_papers_method_at_any_size():
    presets = [name for name in preset_names() if name.startswith(("le2020/", "xu2019/"))]
    rows = {name: published_for(load_config(name, {"model.encoder_size": 8})) for name in presets}
    assert len({row.model for row in rows.values()}) == 13
    assert rows["le2020/rl-pos"].scores == {"rouge1": 30.82, "rouge2": 12.19, "rougeL": 29.12}
    assert published_for(load_config("xu2019/rouge-rp-adv", {"rl.beta": 1})) is None
    assert published_for(load_config("default")) is None


@pytest.mark.parametrize(
    "change",
    [
        *("loss.coverage_weight=0", "loss.coverage_weight=100", "loss.average=token", "discriminator.frozen=true"),
        *("rl.samples=4", "decode.beam_size=1", "decode.length_penalty=1", "decode.min_length=8"),
        *("ml.weight_decay=0.1", "discriminator.filter_widths=[3]", "rl.alpha_ramp_examples=100"),
    ],
)
def test_a_changed_method_gets_no_papers_name(change):
    assert published_for(load_config("xu2019/rouge-rp-adv", [change])) is None


def test_a_setting_with_no_effect_or_another_spelling_leaves_the_method_as_it_is():
    same = ["loss.coverage_weight=0", "rl.beta=1", "rl.samples=1", "decode.beam_size=1", "model.tags=[dep, pos]"]
    assert published_for(load_config("le2020/rl-pos-dep", same)).model == "RL pos+deptag s2s"
    controls = {"xu2019-reduced": ["more-likelihood"], "xu2019-retest": ["more-likelihood", "rouge-rp-adv-beta-1"]}
    for suite in "le2020-reduced", "le2020-retest", *controls:
        variants = load_suite(suite).variants
        assert [name for name, config in variants.items() if not published_for(config)] == controls.get(suite, [])
