import math

import numpy as np
import pytest
from scipy import stats

from jaxsumm.experiments.statistics import crossed_interval, t_interval
from jaxsumm.experiments.study import Study, System, Texts, Trial

EXAMPLES, TRUE_DIFFERENCE = 100, 1.5


def study_of(**values):
    """`values[name]` has a row of scores for each seed."""
    systems = [
        System(name, None, {seed: Trial([], {"score": np.array(row, float)}) for seed, row in rows.items()})
        for name, rows in values.items()
    ]
    return Study("", "", "test", Texts([], [], True), systems, "reference", [0, 1, 2], [])


@pytest.mark.parametrize(
    ("seeds", "examples", "noise"),
    [(10, 5, 5), (0.01, 20, 2), (0, 0, 15), (1.5, 8, 12)],
    ids=["seeds dominate", "examples dominate", "noise dominates", "all alike"],
)
def test_the_interval_covers_a_known_difference_at_least_95_times_in_100(seeds, examples, noise):
    random, trials, covered = np.random.default_rng(0), 3000, 0

    def system(mean, difficulty):
        own = random.normal(0, seeds, (3, 1)) + random.normal(0, examples, EXAMPLES)
        return dict(enumerate(mean + difficulty + own + random.normal(0, noise, (3, EXAMPLES))))

    for _ in range(trials):
        difficulty = random.exponential(30, EXAMPLES)
        study = study_of(reference=system(0, difficulty), new=system(TRUE_DIFFERENCE, difficulty))
        interval = study.difference("new", "score").interval
        covered += interval.low < TRUE_DIFFERENCE < interval.high
    assert 0.935 < covered / trials < (0.97 if seeds else 0.99)  # Pure noise meets the floor most often.


def test_the_interval_is_students_where_only_one_thing_varies():
    values = np.array([1.0, 2.5, 7.0])
    expected = tuple(stats.ttest_1samp(values, 0).confidence_interval())
    alike = np.tile(values, (4, 1))
    for interval in (
        t_interval(values),
        crossed_interval(values[None]),
        crossed_interval(alike),
        crossed_interval(alike.T),
    ):
        assert (interval.low, interval.high) == pytest.approx(expected)


def test_the_interval_equals_one_worked_out_on_paper():
    # Seed means 3 and 5 give 2 / 2; example means 1, 4 and 7 with noise 2 give (9 - 2 / 2) / 3.
    interval = crossed_interval(np.array([[1.0, 2, 6], [1, 6, 8]]))
    variance = 1 + 8 / 3
    assert interval == pytest.approx((4, stats.t.ppf(0.975, variance / (1 + 4 / 3)) * math.sqrt(variance)))


def test_nothing_holds_between_equal_systems_or_from_one_example():
    assert crossed_interval(np.zeros((3, 5))) == (0, 0)
    assert not crossed_interval(np.zeros((3, 5))).excludes_zero
    assert not crossed_interval(np.array([[4.0], [4.1], [4.2]])).excludes_zero


def test_seeds_are_paired_and_one_seed_never_holds():
    low, high = [1, 2, 3], [11, 12.1, 13]
    study = study_of(
        reference={0: low, 1: low},
        both={1: high, 0: high, 2: low},
        one={1: high},
        other={2: high},
        outside={None: high},
    )
    both, one, other, outside = (study.difference(name, "score") for name in ("both", "one", "other", "outside"))
    assert (both.seeds, both.holds, both.interval.mean) == (2, True, pytest.approx(30.1 / 3))
    assert (one.seeds, one.holds, one.interval.excludes_zero) == (1, False, True)
    assert other is None
    assert outside == both


def test_seeds_that_agree_by_luck_leave_the_interval_as_wide_as_the_examples_make_it():
    random = np.random.default_rng(0)
    for seeds in [2, 3, 5] * 30:
        values = random.normal(0, 15, (seeds, EXAMPLES))
        values -= random.choice([0.99, 1]) * values.mean(1, keepdims=True)
        low, high = stats.ttest_1samp(values.mean(0), 0).confidence_interval()
        assert crossed_interval(values).margin >= (high - low) / 2 - 1e-9
    # Both seeds have the mean 1, and the examples the means 0, 1 and 2.
    assert crossed_interval(np.array([[5.0, -4, 2], [-5, 6, 2]])) == pytest.approx((1, stats.t.ppf(0.975, 2) / 3**0.5))
