import numpy as np
import pytest
from scipy import stats

from jaxsumm import UserError
from jaxsumm.experiments.statistics import Power, crossed_interval

EXAMPLES = 100
# The standard deviations of a seed's effect, an example's, and the noise.
KINDS = {"seeds dominate": (3, 2, 5), "examples dominate": (0.1, 20, 2), "noise": (0, 0, 15), "all alike": (1.5, 8, 12)}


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
