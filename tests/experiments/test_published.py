import numpy as np
import pytest

from jaxsumm.config import load_config
from jaxsumm.config.loading import preset_names
from jaxsumm.experiments.ablation.suite import load_suite
from jaxsumm.experiments.published import CLAIMS, Finding, findings, published_for
from jaxsumm.experiments.report.score_tables import claims
from jaxsumm.experiments.statistics import Interval
from jaxsumm.experiments.study import Difference, Study, System, Texts, Trial

BY_TEXT = {claim.text: claim for claim in CLAIMS}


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
    same += ["decode.judge_weight=1", "judge.model=lab/judge"]
    assert published_for(load_config("le2020/rl-pos-dep", same)).model == "RL pos+deptag s2s"
    controls = {"xu2019-reduced": ["more-likelihood"], "xu2019-retest": ["more-likelihood", "rouge-rp-adv-beta-1"]}
    for suite in "le2020-reduced", "le2020-retest", *controls:
        variants = load_suite(suite).variants
        assert [name for name, config in variants.items() if not published_for(config)] == controls.get(suite, [])


@pytest.mark.parametrize(
    ("text", "published", "mean", "margin", "seeds", "verdict"),
    [
        ("RL helps", 2.5, 1.0, 0.9, 3, "held, below the paper's"),
        ("RL helps", 2.5, 1.0, 1.1, 3, "inconclusive, below the paper's"),
        ("RL helps", 2.5, 1.0, 1.6, 3, "inconclusive"),
        ("RL helps", 2.5, 3.0, 0.1, 1, "inconclusive"),
        ("RL helps", 2.5, -3.0, 0.1, 1, "inconclusive"),
        ("RL comes within a point of both tags", -0.7, -0.4, 0.5, 3, "held"),
        ("RL comes within a point of both tags", -0.7, -1.6, 0.5, 3, "failed"),
        ("RL comes within a point of both tags", -0.7, -1.1, 0.5, 3, "inconclusive"),
        ("The penalty cuts repeats", -9.0, -8.5, 1.0, 3, "held"),
        ("The penalty cuts repeats", -9.0, 2.0, 1.0, 3, "failed"),
        ("The penalty cuts repeats", -9.0, -5.0, 6.0, 3, "inconclusive"),
        ("RL learns in fewer steps", None, -0.5, 0.4, 3, "failed"),
        ("RL learns in fewer steps", None, -0.5, 0.6, 3, "inconclusive"),
    ],
)
def test_a_verdict_follows_the_interval(text, published, mean, margin, seeds, verdict):
    assert Finding(BY_TEXT[text], "a", "b", published, Difference(Interval(mean, margin), seeds)).verdict == verdict


def system(name, preset, score, curve, *settings):
    trials = {seed: Trial([], {"rougeL": np.array([score, score + 4.0])}) for seed in (0, 1)}
    log = [{"step": 10 * place, "valid_rouge2": value} for place, value in enumerate(curve, 1)]
    return System(name, load_config(preset, ["model.encoder_size=8", *settings]), trials, {0: log, 1: log})


def study_of(*systems):
    return Study("", "news", "test", Texts([], [], True), list(systems), systems[0].name, [0, 1], [])


def test_claims_are_found_by_the_methods_of_the_variants():
    plain = system("plain", "le2020/baseline", 40, [5, 10, 15, 20, 20, 20])
    rewarded = system("rewarded", "le2020/rl", 39, [7, 14, 0, 0, 0, 0])
    study = study_of(rewarded, plain, system("ours", "default", 50, []))
    found = [(each.claim.text, each.published, each.ours.interval.mean, each.verdict) for each in findings(study)]
    assert found == [
        ("RL helps", pytest.approx(28.54 - 26.02), -1, "failed"),
        ("RL learns in fewer steps", None, 3, "held"),
    ]
    assert "| RL helps | rewarded − plain | ROUGE-L | +2.52 |" in claims(study).as_markdown()
    assert claims(study_of(rewarded, plain, system("plain again", "le2020/baseline", 30, []))) is None


def test_rl_is_compared_with_as_many_updates_of_likelihood_where_a_study_has_them():
    rows = [system("base", "xu2019/coverage", 40, []), system("rewarded", "xu2019/rouge", 42, [])]
    for more, expected in ([], ("base", 2)), ([system("more", "xu2019/rouge", 43, [], "rl.alpha=0")], ("more", -1)):
        (found,) = findings(study_of(*rows, *more))
        assert (found.against, found.ours.interval.mean) == expected
        assert found.published == pytest.approx(23.89 - 21.78)
