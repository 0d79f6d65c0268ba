"""95% intervals over examples and seeds, and the power of a study. `docs/ablations.md` gives the method."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxsumm.errors import UserError

Values = float | np.ndarray
POWER = 0.8
MAX_SEEDS = 1000


class Interval(NamedTuple):
    mean: float
    margin: float  # Half the interval's width. It is infinite for a single value.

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
    margin = _critical_t(count - 1) * math.sqrt(values.var(ddof=1) / count) if count > 1 else math.inf
    return Interval(float(values.mean()), float(margin))


def t_test(values: Float[np.ndarray, " examples"]) -> float:
    """The two-sided p-value for a mean of 0. It is below 0.05 exactly when `t_interval` excludes 0."""
    from scipy.special import stdtr

    mean, error = abs(values.mean()), math.sqrt(values.var(ddof=1) / len(values))
    return float(2 * stdtr(len(values) - 1, -mean / error) if error else mean == 0)


def crossed_interval(values: Float[np.ndarray, "seeds examples"]) -> Interval:
    """The interval for the mean, with seeds and examples as crossed random effects.

    A value is mean + its seed's effect + its example's effect + noise. With one seed, only examples are counted.
    It is never narrower than the interval over examples alone.
    """
    seeds, examples = values.shape
    if seeds == 1 or examples == 1:
        return t_interval(values.mean(0))
    return Interval(float(values.mean()), float(crossed_margin(*crossed_variances(values), seeds, examples)))


def crossed_variances(values: Float[np.ndarray, "seeds examples"]) -> tuple[float, float, float]:
    """The variances of the seeds' means, of the examples' means, and of the residual noise."""
    (seeds, examples), by_seed, by_example = values.shape, values.mean(1), values.mean(0)
    noise = np.square(values - by_seed[:, None] - by_example + values.mean()).sum() / ((seeds - 1) * (examples - 1))
    return float(by_seed.var(ddof=1)), float(by_example.var(ddof=1)), float(noise)


def crossed_margin(of_seed_means: Values, of_example_means: Values, noise: float, seeds: int, examples: int) -> Values:
    """Half the width of `crossed_interval`, given the three variances."""
    from_seeds = of_seed_means / seeds
    from_examples = np.maximum(of_example_means - noise / seeds, 0) / examples  # `from_seeds` includes the noise.
    variance = from_seeds + from_examples
    with np.errstate(invalid="ignore"):  # With no variance this is NaN, which fmax ignores.
        # Satterthwaite's rule would square these terms, and give too narrow an interval when seeds agree by chance.
        freedom = variance / (from_seeds / (seeds - 1) + from_examples / (examples - 1))
    # Seeds that agree by chance also hide the noise, so the interval over examples is a lower bound.
    return np.fmax(
        _critical_t(freedom) * np.sqrt(variance), _critical_t(examples - 1) * np.sqrt(of_example_means / examples)
    )


def _critical_t(freedom: Values) -> Values:
    from scipy.special import stdtrit

    return stdtrit(freedom, 0.975)


@dataclass(frozen=True)
class Power:
    """A power analysis: the three variance components of a difference, and the size of the study behind them."""

    of_seeds: float
    of_examples: float
    noise: float
    seeds: int
    examples: int

    @classmethod
    def of(cls, values: Float[np.ndarray, "seeds examples"]) -> Self | None:
        """None with fewer than two seeds or examples, or if all values are equal."""
        seeds, examples = values.shape
        if min(seeds, examples) < 2 or not np.ptp(values):
            return None
        of_seed_means, of_example_means, noise = crossed_variances(values)
        parts = max(of_seed_means - noise / examples, 0), max(of_example_means - noise / seeds, 0), noise
        return cls(*parts, seeds, examples)

    @classmethod
    def pooled(cls, rows: Sequence[Self]) -> Self:
        parts = np.mean([(row.of_seeds, row.of_examples, row.noise) for row in rows], axis=0).tolist()
        return cls(parts[0], parts[1], parts[2], max(row.seeds for row in rows), rows[0].examples)

    def smallest_difference(self, seeds: int | None = None) -> float:
        """The smallest true difference that is detected with 80% power, with this study's seeds or with `seeds`."""
        from scipy.optimize import brentq

        seeds = self.seeds if seeds is None else seeds
        if seeds < 2:
            raise UserError(f"detecting a difference needs at least 2 seeds, not {seeds}")
        power, error = self._power(seeds), self._standard_error(seeds)
        return error * brentq(lambda errors: power(errors * error) - POWER, 0, 100)

    def seeds_needed(self, difference: float) -> int | None:
        """The fewest seeds that detect a true `difference` with 80% power, or None if 1,000 are too few."""
        require_difference(difference)
        counts = range(2, MAX_SEEDS + 1)
        index = bisect_left(counts, True, key=lambda seeds: self._power(seeds)(abs(difference)) >= POWER)
        return counts[index] if index < len(counts) else None

    def _standard_error(self, seeds: int) -> float:
        return math.sqrt(self.of_seeds / seeds + (self.of_examples + self.noise / seeds) / self.examples)

    def _power(self, seeds: int) -> Callable[[float], float]:
        """The power as a function of the true difference, averaged over the variances that a study might estimate."""
        from scipy.special import ndtr

        of_seed_means = (self.of_seeds + self.noise / self.examples) * _variance_ratios(seeds, 48)[:, None]
        of_example_means = (self.of_examples + self.noise / seeds) * _variance_ratios(self.examples, 6)
        margins = crossed_margin(of_seed_means, of_example_means, self.noise, seeds, self.examples)
        return lambda difference: float(ndtr((difference - margins) / self._standard_error(seeds)).mean())


def require_difference(difference: float) -> None:
    if not 0 < abs(difference) < math.inf:
        raise UserError(f"a difference to detect must be a number other than 0, such as 0.5, not {difference}")


def _variance_ratios(size: int, count: int) -> Float[np.ndarray, " count"]:
    """Evenly spaced quantiles of the ratio of a sample's variance to the true variance."""
    from scipy.special import chdtri

    return chdtri(size - 1, (np.arange(count) + 0.5) / count) / (size - 1)
