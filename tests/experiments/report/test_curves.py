import re

import pytest

import jaxsumm
from jaxsumm.experiments.report import curves
from jaxsumm.experiments.study import Study, System, Texts


def test_a_log_gets_a_panel_for_each_part_that_it_has_and_no_empty_figure():
    log = [{"phase": "rl", "step": 1, "loss": 0.1, "rouge_l": 0.3, "reward/rouge-l": 0.3, "reward/$brief$": 0.5}]
    system = System("model", jaxsumm.load_config("tiny"), logs={0: log})
    study = Study("", "", "valid", Texts([], [], False), [system], None, [0], [])
    texts = re.findall(r"<!-- (\D+) -->", curves.reward_parts(study).files["svg"].decode())
    assert texts == ["RL step", "ROUGE-L", "RL step", "$brief$"]
    assert curves.rl_policy(study) is None


def test_the_likelihood_curve_leaves_out_the_other_terms_of_the_loss():
    config = jaxsumm.load_config("xu2019/rouge-mle", {"loss.coverage_weight": 100})
    log = [
        {"phase": "ml", "step": 1, "loss": 83.8, "coverage_loss": 0.8},
        {"phase": "ml", "step": 2, "loss": 73.5, "ml_loss": 3.5, "coverage_loss": 0.7},
        {"phase": "discriminator", "step": 1, "loss": 0.6},
        {"phase": "rl", "step": 1, "loss": 2.0, "ml_loss": 63.4},
        {"phase": "rl", "step": 2, "loss": 2.0, "ml_loss": 3.3, "coverage_loss": 0.6},
    ]
    plotted = {row["step"]: row["ml_loss"] for row in curves.generator_rows(log, config) if "ml_loss" in row}
    assert plotted == pytest.approx({1: 3.8, 2: 3.5, 4: 3.3})
