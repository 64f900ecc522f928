"""Intervals and tests over episodes that are independent only if their seeds and calibrations differ."""

from typing import NamedTuple

import numpy as np

Estimate = tuple[float, float, float]
UNKNOWN = (np.nan, np.nan, np.nan)
_LEAST_P_VALUE = 1e-12


class Sample(NamedTuple):
    """One measure's values, with a code for the cell, the seed and the calibration of each."""

    values: np.ndarray
    cells: np.ndarray
    seeds: np.ndarray
    calibrations: np.ndarray

    @property
    def binary(self) -> bool:
        return bool(((self.values == 0) | (self.values == 1)).all())

    def where(self, chosen: np.ndarray) -> "Sample":
        return Sample(*(column[chosen] for column in self))

    def mean(self) -> tuple[float, np.ndarray, np.ndarray]:
        """The average of the cells' means, each value's weight in it, and each one's part in its error."""
        cells = _codes(self.cells)
        sizes = np.bincount(cells)
        means, weights = np.bincount(cells, self.values) / sizes, 1 / (len(sizes) * sizes[cells])
        return float(means.mean()), weights, weights * (self.values - means[cells])


def _codes(labels: np.ndarray) -> np.ndarray:
    return np.unique(labels, return_inverse=True)[1]


def _count(labels: np.ndarray) -> int:
    return len(np.unique(labels))


class _Spread(NamedTuple):
    """An estimated variance, and its degrees of freedom."""

    variance: float
    freedom: int

    @classmethod
    def between(cls, groups: np.ndarray, parts: np.ndarray) -> "_Spread":
        """That of the sum of ``parts``, from how the groups' sums differ."""
        sums = np.bincount(_codes(groups), parts)
        variance = float(len(sums) * sums.var(ddof=1)) if len(sums) > 1 else 0.0
        return cls(variance * (variance > 1e-20), max(len(sums) - 1, 1))


def _reach(tail: float, *spreads: _Spread) -> float:
    """Half the width of an interval that leaves out ``tail`` on each side.

    Seeds and calibrations are crossed, so the variance of a mean is that between seeds plus that between
    calibrations, less their interaction, which both hold. Leaving it in errs on the wide side. Each has its
    own quantile of Student's t (Banerjee's interval): Satterthwaite's pooled one trusts a small variance
    among two or three calibrations, and then misses twice as often as it should.
    """
    from scipy.special import stdtrit

    return float(
        np.sqrt(sum(variance * stdtrit(freedom, tail) ** 2 for variance, freedom in spreads if variance))
    )


def mean_interval(sample: Sample, confidence: float) -> Estimate:
    """The average of the cells' means of values from 0 to 1, and its interval.

    It is Clopper and Pearson's interval at the sample size that would give the variance seen between seeds
    and between calibrations (Korn and Graubard 1998). For yes-or-no values in one cell, each on its own seed,
    that is the exact one.
    """
    from scipy.special import betaincinv, ndtri

    if not len(sample.values):
        return UNKNOWN
    (mean, weights, parts), tail = sample.mean(), (1 - confidence) / 2
    size, repeats = float(_count(sample.seeds)), _count(sample.calibrations)
    by_seed, by_calibration = (_Spread.between(groups, parts) for groups in sample[2:])
    exact = sample.binary and size == len(weights) and _count(sample.cells) == repeats == 1
    if (by_seed.variance or by_calibration.variance) and size > 1 and not exact:
        reach = _reach(tail, by_seed, by_calibration)
        if sample.binary:  # never more certain than independent episodes under one calibration would be
            least = mean * (1 - mean) * np.square(weights).sum() * repeats
            reach = max(reach, _reach(tail, by_seed._replace(variance=least)))
        size = mean * (1 - mean) * (ndtri(tail) / reach) ** 2
    events = mean * size
    low = betaincinv(events, size - events + 1, tail) if mean > 0 else 0.0
    high = betaincinv(events + 1, size - events, 1 - tail) if mean < 1 else 1.0
    return mean, float(low), float(high)


def median_interval(sample: Sample, confidence: float) -> Estimate:
    """The median of values that are not negative, between two of them; with too few, between 0 and infinity.

    The ranks are the sign test's, widened by the extent to which values on one seed, or under one
    calibration, agree.
    """
    from scipy.special import ndtri
    from scipy.stats import binom

    if not (n := len(values := sample.values)):
        return UNKNOWN
    median, tail = float(np.median(values)), (1 - confidence) / 2
    signs = np.sign(values - median)
    sums, spread = np.bincount(_codes(sample.seeds), signs), np.square(signs).sum()
    size = max(len(sums), int(n / max(1, np.square(sums).sum() / spread))) if spread else len(sums)
    if more := (_reach(tail, _Spread.between(sample.calibrations, signs)) / ndtri(tail)) ** 2:
        size = max(int(1 / (1 / size + more / (spread * n))), 1)
    rank = int(binom.ppf(tail, size, 0.5)) * n // size
    ordered = np.concatenate([[0], np.sort(values), [np.inf]])
    return median, float(ordered[rank]), float(ordered[-1 - rank])


def difference_test(first: Sample, second: Sample, confidence: float) -> tuple[float, float, float, float]:
    """The difference of two means over shared seeds and calibrations, its interval, and a two-sided p-value.

    It is a paired t-test with the variance between seeds and between calibrations.
    """
    from scipy.optimize import brentq

    (a, weights, own), (b, other_weights, other) = first.mean(), second.mean()
    both, parts = Sample(*map(np.concatenate, zip(first, second, strict=True))), np.append(own, -other)
    if (seeds := _count(both.seeds)) < 2:
        return a - b, -1.0, 1.0, 1.0
    by_seed, by_calibration = (_Spread.between(groups, parts) for groups in both[2:])
    if both.binary:
        # A few disagreements that all go one way understate the variance, so one more counts each way.
        weight = np.append(weights, other_weights).mean() * _count(both.calibrations)
        by_seed = by_seed._replace(variance=by_seed.variance + 2 * weight**2)
    difference, reach = a - b, _reach((1 - confidence) / 2, by_seed, by_calibration)

    def slack(log_p: float) -> float:
        return _reach(np.exp(log_p) / 2, by_seed, by_calibration) - abs(difference)

    # Even if every seed agrees, their signs are alike by chance this often.
    least = np.log(max(0.5 ** (seeds - 1), _LEAST_P_VALUE))
    log_p = 0.0 if abs(difference) < 1e-12 else least if slack(least) <= 0 else brentq(slack, least, 0)
    return difference, max(difference - reach, -1.0), min(difference + reach, 1.0), float(np.exp(log_p))
