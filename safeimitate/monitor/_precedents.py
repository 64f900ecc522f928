"""The state signal's memory of a weak policy's own failures.

Such a policy's successes are about as novel as its failures, so distance from the demonstrations cannot tell
them apart. Whether a state lies nearer to its past failures than to its past successes often can.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from safeimitate._compile import inlined
from safeimitate.detectors import neighbour_distance

NEIGHBOURS = 3
_KEPT = 768
_FEWEST, _LEAST_SHARE = 5, 0.05  # of the calibration episodes; rarer failures teach too little


class Precedents(NamedTuple):
    """Standardised states, (columns, n), drawn from successful and from failed rollouts. n may be 0."""

    successes: np.ndarray
    failures: np.ndarray


def no_precedents(columns: int) -> Precedents:
    return Precedents(np.zeros((columns, 0), np.float32), np.zeros((columns, 0), np.float32))


def worth_keeping(failed: int, episodes: int) -> bool:
    return failed >= max(_FEWEST, _LEAST_SHARE * episodes)


def keep_precedents(
    successes: Sequence[np.ndarray], failures: Sequence[np.ndarray], rng: np.random.Generator
) -> Precedents:
    """From each episode's standardised states. Equal numbers of both make their distances comparable."""
    both = np.concatenate(successes), np.concatenate(failures)
    count = min(_KEPT, *map(len, both))
    drawn = (states[rng.choice(len(states), count, replace=False)] for states in both)
    return Precedents(*(np.ascontiguousarray(states.T, np.float32) for states in drawn))


@inlined
def peril(precedents: Precedents, state: np.ndarray, point: np.ndarray, work: np.ndarray) -> float:
    """The log of how much nearer ``state`` is to past failures than to past successes."""
    for j in range(len(state)):
        point[j] = state[j]
    to_successes = neighbour_distance(precedents.successes, point, NEIGHBOURS, work)
    to_failures = neighbour_distance(precedents.failures, point, NEIGHBOURS, work)
    return np.log((to_successes + 1e-3) / (to_failures + 1e-3))
