"""Confidence intervals over episodes that are independent only if their seeds differ."""

import numpy as np

Estimate = tuple[float, float, float]
UNKNOWN = (np.nan, np.nan, np.nan)


def mean_interval(values: np.ndarray, cells: np.ndarray, seeds: np.ndarray, confidence: float) -> Estimate:
    """The average of the cells' means of values from 0 to 1, and its interval.

    It is Clopper and Pearson's interval at the sample size that would give the variance seen between seeds
    (Korn and Graubard 1998). For yes-or-no values in one cell, each on its own seed, that is the exact one.
    """
    from scipy.special import betaincinv, ndtri, stdtrit

    if not len(values):
        return UNKNOWN
    cells, seeds = (np.unique(codes, return_inverse=True)[1] for codes in (cells, seeds))
    sizes, groups, tail = np.bincount(cells), seeds.max() + 1, (1 - confidence) / 2
    means = np.bincount(cells, values) / sizes
    mean, weights = float(means.mean()), 1 / (len(sizes) * sizes[cells])
    binary, size = np.isin(values, (0, 1)).all(), float(groups)
    variance = np.square(np.bincount(seeds, weights * (values - means[cells]))).sum()
    if groups > 1 and variance > 1e-20 and not (binary and len(sizes) == 1 and groups == len(values)):
        size = mean * (1 - mean) / variance * (groups - 1) / groups
        if binary:  # never more certain than independent episodes would be
            size = min(size, 1 / np.square(weights).sum())
        size *= (ndtri(tail) / stdtrit(groups - 1, tail)) ** 2
    events = mean * size
    low = betaincinv(events, size - events + 1, tail) if mean > 0 else 0.0
    high = betaincinv(events + 1, size - events, 1 - tail) if mean < 1 else 1.0
    return mean, float(low), float(high)


def median_interval(values: np.ndarray, seeds: np.ndarray, confidence: float) -> Estimate:
    """The median of values that are not negative, between two of them; with too few, between 0 and infinity.

    The ranks are the sign test's, widened by the extent to which values on one seed agree.
    """
    from scipy.stats import binom

    if not len(values):
        return UNKNOWN
    median = float(np.median(values))
    signs = np.sign(values - median)
    sums = np.bincount(np.unique(seeds, return_inverse=True)[1], signs)
    spread = np.square(signs).sum()
    size = max(len(sums), int(len(values) / max(1, np.square(sums).sum() / spread))) if spread else len(sums)
    rank = int(binom.ppf((1 - confidence) / 2, size, 0.5)) * len(values) // size
    ordered = np.concatenate([[0], np.sort(values), [np.inf]])
    return median, float(ordered[rank]), float(ordered[-1 - rank])
