"""The state signal: how far an observation lies from the demonstrated ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from safeimitate._compile import inlined
from safeimitate.detectors import neighbour_distance

# A bounded number of landmarks keeps a step's cost the same however many demonstrations there are.
_LANDMARKS = 512
_CANDIDATES = 20_000
_STATIC_MARGIN = 3.0  # demonstrated ranges by which a static sensor may drift before it counts as novel


class Novelty(NamedTuple):
    """Landmarks (columns, n) among the demonstrated states, and where demonstrations start.

    Only what lies outside [``free_low``, ``free_high``] counts; both are 0 unless the sensor is static.
    """

    landmarks: np.ndarray
    free_low: np.ndarray
    free_high: np.ndarray
    start_centre: np.ndarray
    start_spread: np.ndarray

    def distances(self, states: np.ndarray) -> np.ndarray:
        """The state signal for (n, columns) standardised states."""
        columns, count = self.landmarks.shape
        point, work = np.zeros(columns, np.float32), np.zeros(count + 1, np.float32)
        return np.array([state_distance(self, state, point, work) for state in np.ascontiguousarray(states)])


def _spread_out(states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Half at random, which follows the density; half farthest first, which covers what is rare."""
    states = states[rng.permutation(len(states))[:_CANDIDATES]].astype(np.float32)
    gaps, chosen = np.full(len(states), np.inf), []
    for index in range(min(_LANDMARKS, len(states))):
        chosen.append(index if index < _LANDMARKS // 2 else int(gaps.argmax()))
        offsets = states - states[chosen[-1]]
        gaps = np.minimum(gaps, np.einsum("ij,ij->i", offsets, offsets))
    return np.ascontiguousarray(states[chosen].T)


def counted(novelty: Novelty, states: np.ndarray) -> np.ndarray:
    """The part of standardised states that the state signal looks at."""
    return states - states.clip(novelty.free_low, novelty.free_high)


def fit_novelty(episodes: Sequence[np.ndarray], static: np.ndarray, rng: np.random.Generator) -> Novelty:
    """From each demonstration's standardised states."""
    states = np.concatenate(episodes)
    least, most = states.min(axis=0), states.max(axis=0)
    margin = _STATIC_MARGIN * (most - least)
    free = np.where(static, least - margin, 0.0), np.where(static, most + margin, 0.0)
    novelty = Novelty(states, *free, least, most)
    starts = counted(novelty, np.array([rows[0] for rows in episodes]))
    # A few starts say little about their spread, so it leans towards that of all states.
    spread = starts.std(axis=0) + 0.02 + 1 / len(starts)
    return Novelty(_spread_out(counted(novelty, states), rng), *free, starts.mean(axis=0), spread)


@inlined
def state_distance(novelty: Novelty, state: np.ndarray, point: np.ndarray, work: np.ndarray) -> float:
    """The distance to the nearest landmark. Leaves the counted part of ``state`` in ``point``."""
    for j in range(len(state)):
        point[j] = state[j] - min(max(state[j], novelty.free_low[j]), novelty.free_high[j])
    return neighbour_distance(novelty.landmarks, point, 1, work)


@inlined
def start_distance(novelty: Novelty, point: np.ndarray) -> float:
    """How far the most unusual sensor of a first observation lies from the demonstrated starts."""
    farthest = 0.0
    for j in range(len(point)):
        farthest = max(farthest, abs(point[j] - novelty.start_centre[j]) / novelty.start_spread[j])
    return farthest
