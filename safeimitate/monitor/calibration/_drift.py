"""A test of the assumption that calibration episodes are exchangeable."""

from collections.abc import Sequence

import numpy as np

from safeimitate.episodes import Episode, leaves
from safeimitate.monitor.calibration._guarantee import DRIFT_LEVEL

_MOST_COLUMNS = 1000  # a wider array is a picture


def _order_p_value(values: np.ndarray) -> float:
    """Two rank tests against a random order: for a trend (Spearman), and for neighbours being alike."""
    from scipy.special import ndtr
    from scipy.stats import rankdata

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


def centre_by_task(values: np.ndarray, episodes: Sequence[Episode]) -> np.ndarray:
    """Each episode's row less its task's median. Episodes often come task by task, which is no drift."""
    centred, tasks = values.copy(), np.array([str(episode.task) for episode in episodes])
    with np.errstate(invalid="ignore", over="ignore"):
        for task in set(tasks):
            centred[tasks == task] -= np.median(values[tasks == task], axis=0)
    return centred


def _summary(episode: Episode) -> np.ndarray:
    """Each sensor's mean, and its mean change in a step."""
    arrays = [own for _, own in leaves(episode.observations, "") if isinstance(own, np.ndarray)]
    numbers = [own for own in arrays if own.dtype.kind in "fiub" and own[0].size <= _MOST_COLUMNS]
    rows = np.hstack(
        [np.zeros((len(episode), 0)), *(own.reshape(len(own), -1)[: len(episode)] for own in numbers)]
    )
    return np.append(rows.mean(axis=0), np.abs(np.diff(rows, axis=0)).sum(axis=0) / max(len(rows) - 1, 1))


def logs_drift(episodes: Sequence[Episode]) -> bool:
    """Whether the level or the noise of a sensor changes in this order, within tasks. It needs no model."""
    with np.errstate(invalid="ignore", over="ignore"):
        summaries = [*map(_summary, episodes)]
        if len({*map(len, summaries)}) != 1 or not len(summaries[0]):
            return False
    values = centre_by_task(np.array(summaries), episodes)
    return find_drift([("", column) for column in values.T])[0] <= DRIFT_LEVEL
