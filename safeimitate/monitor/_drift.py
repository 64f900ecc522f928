"""A test of the assumption that calibration episodes are exchangeable."""

import numpy as np
from scipy.special import ndtr
from scipy.stats import rankdata

from safeimitate.monitor._guarantee import DRIFT_LEVEL


def _order_p_value(values: np.ndarray) -> float:
    """Two rank tests against a random order: for a trend (Spearman), and for neighbours being alike."""
    n = len(values)
    ranks = rankdata(np.nan_to_num(values, nan=np.inf)) - (n + 1) / 2
    # With a few episodes, or nearly all of them tied, the normal approximation would cry wolf.
    if n < 8 or np.sum(ranks != np.median(ranks)) < 0.25 * n:
        return 1.0
    trend = np.corrcoef(ranks, np.arange(n))[0, 1] * np.sqrt(n - 1)
    runs = (ranks[1:] @ ranks[:-1] / (ranks @ ranks) + 1 / n) * np.sqrt(n)
    return float(2 * min(2 * ndtr(-abs(trend)), ndtr(-runs)))


def find_drift(series: list[tuple[str, np.ndarray]]) -> tuple[float, list[str]]:
    """One p-value (Bonferroni) for named series of a value per episode, and the names of those that drift."""
    tested = [(name, len(series) * _order_p_value(values)) for name, values in series]
    drifting = dict.fromkeys(name for name, p in tested if p <= DRIFT_LEVEL)
    return min(1.0, *(p for _, p in tested)), list(drifting)
