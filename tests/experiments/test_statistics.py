import math

import numpy as np
import pytest
from scipy import stats

from jaxsumm import UserError
from jaxsumm.experiments.statistics import Power, crossed_interval, t_interval
from jaxsumm.experiments.study import Study, System, Texts, Trial

EXAMPLES, TRUE_DIFFERENCE = 100, 1.5
# The standard deviations of a seed's effect, an example's, and the noise.
KINDS = {"seeds dominate": (3, 2, 5), "examples dominate": (0.1, 20, 2), "noise": (0, 0, 15), "all alike": (1.5, 8, 12)}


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


def draw(random, kind, seeds):
    of_seed, of_example, noise = KINDS[kind]
    effects = random.normal(0, of_seed, (seeds, 1)) + random.normal(0, of_example, EXAMPLES)
    return effects + random.normal(0, noise, (seeds, EXAMPLES))


def share_that_holds(kind, seeds, difference, studies=1500):
    random = np.random.default_rng(0)
    return np.mean([crossed_interval(difference + draw(random, kind, seeds)).low > 0 for _ in range(studies)])


def known(kind, seeds=3):
    return Power(*np.square(KINDS[kind]), seeds, EXAMPLES)


@pytest.mark.parametrize("seeds", [2, 3, 10])
@pytest.mark.parametrize("kind", KINDS)
def test_the_smallest_difference_holds_in_four_of_five_simulated_studies(kind, seeds):
    assert share_that_holds(kind, seeds, known(kind).smallest_difference(seeds)) == pytest.approx(0.8, abs=0.035)


def test_the_seeds_needed_are_enough_and_one_fewer_is_not():
    seeds = known("all alike").seeds_needed(5)
    assert share_that_holds("all alike", seeds - 1, 5) < 0.79 < share_that_holds("all alike", seeds, 5)


def test_where_only_seeds_vary_it_is_the_power_of_students_test():
    power = Power(4, 0, 0, 5, EXAMPLES)
    shift = power.smallest_difference() / (2 / 5**0.5)
    assert stats.nct.sf(stats.t.ppf(0.975, 4), 4, shift) == pytest.approx(0.8, abs=0.003)
    assert power.seeds_needed(-1) == 34  # The textbook's sample for half a standard deviation.


def test_no_number_of_seeds_makes_up_for_too_few_examples():
    power = known("examples dominate")  # 2.8 standard errors of 2 are 5.6.
    assert power.smallest_difference(10**6) == pytest.approx(5.66, abs=0.02)
    assert power.seeds_needed(5.5) is None


@pytest.mark.parametrize("kind", ["seeds dominate", "all alike"])
def test_the_variances_are_found_from_studies_of_three_seeds(kind):
    random = np.random.default_rng(1)
    pooled = Power.pooled([Power.of(7 + draw(random, kind, 3)) for _ in range(1000)])
    assert (pooled.of_seeds, pooled.of_examples, pooled.noise) == pytest.approx(np.square(KINDS[kind]), rel=0.2)
    assert pooled.smallest_difference() == pytest.approx(known(kind).smallest_difference(), rel=0.05)


def test_nothing_is_said_of_one_seed_of_equal_systems_or_of_no_difference():
    assert Power.of(np.arange(5.0)[None]) is None
    assert Power.of(np.zeros((3, 5))) is None
    for difference in 0, np.nan, np.inf:
        with pytest.raises(UserError, match="other than 0"):
            known("noise").seeds_needed(difference)
