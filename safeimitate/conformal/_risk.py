"""Conformal risk control over groups of scores that are not exchangeable one by one."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from ._ranks import alarm_level


def risk_threshold(groups: Iterable[ArrayLike], alpha: float) -> float:
    """The least threshold that a new group's scores exceed in an expected share of at most ``alpha``.

    Each group holds one episode's step scores, and counts the same whatever its length. NaN counts as
    infinity.

    >>> risk_threshold([[1, 2], [3, 4], [5, 6]], alpha=0.5)
    4.0
    """
    episodes = [np.asarray(group, float).ravel() for group in groups]
    alarm_level(len(episodes), alpha, what="held-out episodes", remedy="Supply more")
    lengths = np.array([len(episode) for episode in episodes])
    if not lengths.all():
        raise ValueError(f"Group {lengths.argmin()} has no scores; leave empty episodes out.")
    scores = np.fmin(np.concatenate(episodes), np.inf)
    descending = np.argsort(scores)[::-1]
    loss = np.cumsum(np.repeat(1 / lengths, lengths)[descending])
    # The new episode is charged the worst loss, 1: (summed loss + 1) / (n + 1) <= alpha.
    budget = alpha * (len(episodes) + 1) - 1
    exceeding = np.searchsorted(loss, budget + 1e-9, side="right")
    return float(scores[descending[min(int(exceeding), len(scores) - 1)]])
