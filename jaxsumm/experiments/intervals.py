"""95% intervals that count the variation of both examples and seeds. `docs/ablations.md` gives the method."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Values = float | np.ndarray


class Interval(NamedTuple):
    mean: float
    margin: float  # Infinite where there is too little to go on.

    @property
    def low(self) -> float:
        return self.mean - self.margin

    @property
    def high(self) -> float:
        return self.mean + self.margin

    @property
    def excludes_zero(self) -> bool:
        return abs(self.mean) > self.margin


def t_interval(values: Float[np.ndarray, " examples"]) -> Interval:
    """Student's interval for the mean of independent values."""
    count = len(values)
    margin = _t(count - 1) * math.sqrt(values.var(ddof=1) / count) if count > 1 else math.inf
    return Interval(float(values.mean()), float(margin))


def t_test(values: Float[np.ndarray, " examples"]) -> float:
    """The two-sided p of a mean of 0. It is below 0.05 where `t_interval` leaves out 0."""
    from scipy.special import stdtr

    mean, error = abs(values.mean()), math.sqrt(values.var(ddof=1) / len(values))
    return float(2 * stdtr(len(values) - 1, -mean / error) if error else mean == 0)


def crossed_interval(values: Float[np.ndarray, "seeds examples"]) -> Interval:
    """The interval for the mean over all seeds and all examples that might have been drawn.

    A value is mean + its seed's effect + its example's effect + noise. With one seed, only examples are counted.
    It is never narrower than the interval over examples alone.
    """
    seeds, examples = values.shape
    if seeds == 1 or examples == 1:
        return t_interval(values.mean(0))
    return Interval(float(values.mean()), float(crossed_margin(*crossed_variances(values), seeds, examples)))


def crossed_variances(values: Float[np.ndarray, "seeds examples"]) -> tuple[float, float, float]:
    """Those of the seeds' means, of the examples' means, and of the noise that neither explains."""
    (seeds, examples), by_seed, by_example = values.shape, values.mean(1), values.mean(0)
    noise = np.square(values - by_seed[:, None] - by_example + values.mean()).sum() / ((seeds - 1) * (examples - 1))
    return float(by_seed.var(ddof=1)), float(by_example.var(ddof=1)), float(noise)


def crossed_margin(of_seed_means: Values, of_example_means: Values, noise: float, seeds: int, examples: int) -> Values:
    from_seeds = of_seed_means / seeds
    from_examples = np.maximum(of_example_means - noise / seeds, 0) / examples  # `from_seeds` holds the noise already.
    variance = from_seeds + from_examples
    with np.errstate(invalid="ignore"):  # With no variance this is NaN, which fmax passes over.
        # Satterthwaite's rule squares these shares. Three seeds that agree by luck then give too narrow an interval.
        freedom = variance / (from_seeds / (seeds - 1) + from_examples / (examples - 1))
    # Seeds that agree by luck hide the noise too, which the examples still show.
    return np.fmax(_t(freedom) * np.sqrt(variance), _t(examples - 1) * np.sqrt(of_example_means / examples))


def _t(freedom: Values) -> Values:
    from scipy.special import stdtrit

    return stdtrit(freedom, 0.975)
