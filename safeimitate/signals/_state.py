"""The state signal: how far an observation lies from the demonstrated ones."""

from typing import Any, NamedTuple, Self

import numpy as np

from safeimitate._compile import inlined, kernel
from safeimitate.detectors import neighbour_distance
from safeimitate.models import BLOCK, Layout, Search, landmark_distance, search, search_space, spread_out
from safeimitate.signals._interface import Data, FittedSignal
from safeimitate.statistic import Reading
from safeimitate.storage import TINY, expect, require

# A bounded number of landmarks keeps a step's cost the same however many demonstrations there are.
_LANDMARKS = 512
_NEIGHBOURS = 3
_STATIC_MARGIN = 3.0  # demonstrated ranges by which a static sensor may drift before it counts as novel


class _Weights(NamedTuple):
    """Only what lies outside [``free_low``, ``free_high``] is novel; both are 0 but for static sensors."""

    free_low: np.ndarray
    free_high: np.ndarray
    start_centre: np.ndarray
    start_spread: np.ndarray
    # Each (columns, n). The last two are a policy's states, which only files of versions 1 and 2 hold.
    landmarks: np.ndarray
    successes: np.ndarray
    failures: np.ndarray


class _Readings(NamedTuple):
    distance: Any
    lasting: Any
    start: Any
    near_failure: Any


@inlined
def _search(weights: _Weights, states: np.ndarray, work: Search) -> None:
    """For the counted part of the first `BLOCK` states."""
    rows = min(BLOCK, len(states))
    for row in range(rows):
        state, point = states[row], work.points[row, 0]
        for j in range(len(state)):
            point[j] = state[j] - min(max(state[j], weights.free_low[j]), weights.free_high[j])
    search(work, rows)


@kernel
def _distances(weights: _Weights, states: np.ndarray, work: Search) -> np.ndarray:
    out = np.empty(len(states))
    for row in range(len(states)):
        if row % BLOCK == 0:
            _search(weights, states[row:], work)
        out[row] = landmark_distance(work, row % BLOCK)
    return out


@inlined
def _step(arguments: tuple, count: int) -> None:
    _, weights, (searched, work), inputs, readings, at = arguments
    for row in range(count):
        if row % BLOCK == 0:
            _search(weights, inputs.states[row:count], searched)
        if inputs.known[row] < 0:
            continue
        out, state, point = readings[row], inputs.states[row], searched.points[row % BLOCK, 0]
        out[at.distance] = landmark_distance(searched, row % BLOCK)
        out[at.lasting] = 0.0 if inputs.latched[row] else out[at.distance]
        for j in range(len(point) if inputs.step[row] == 0 else 0):
            out[at.start] = max(
                out[at.start], abs(point[j] - weights.start_centre[j]) / weights.start_spread[j]
            )
        if weights.failures.size:
            for j in range(len(state)):
                point[j] = state[j]
            to_successes = neighbour_distance(weights.successes, point, _NEIGHBOURS, work)
            to_failures = neighbour_distance(weights.failures, point, _NEIGHBOURS, work)
            out[at.near_failure] = np.log((to_successes + 1e-3) / (to_failures + 1e-3))


class State(FittedSignal):
    name, step, Weights = "state", _step, _Weights

    @classmethod
    def fit(cls, layout: Layout, data: Data, rng: np.random.Generator) -> Self:
        episodes, static = layout.states(data.train), layout.units.static
        states = np.concatenate(episodes)
        least, most = states.min(axis=0), states.max(axis=0)
        margin = _STATIC_MARGIN * (most - least)
        free = np.where(static, least - margin, 0.0), np.where(static, most + margin, 0.0)
        starts = np.array([rows[0] - rows[0].clip(*free) for rows in episodes])
        # A few starts say little about their spread, so it leans towards that of all states.
        spread = starts.std(axis=0) + 0.02 + 1 / len(starts)
        landmarks = spread_out(states - states.clip(*free), _LANDMARKS, rng)
        none = np.zeros((len(static), 0), np.float32)
        return cls(layout, _Weights(*free, starts.mean(axis=0), spread, landmarks, none, none))

    def declare(self) -> Any:
        # One sensor at an error code keeps the distance high for as long as it stays, so it must not pile up.
        return _Readings(
            distance=Reading(floor=0.3, growth=0.0),
            lasting=Reading(steps=12, floor=0.3, limit=3.0),
            start=Reading(floor=1.0),
            near_failure=Reading(steps=[6] * bool(self.weights.failures.size), floor=0.1, kind="failures"),
        )

    def memory(self, slots: int) -> tuple:
        work = np.zeros(self.weights.failures.shape[1] + _NEIGHBOURS, np.float32)
        return search_space(self.weights.landmarks), work

    def novelty(self, states: Any) -> np.ndarray:
        """The signal's own value, for (n, columns) states in standard units."""
        rows = np.array(states, float, order="C").reshape(-1, len(self.weights.landmarks))
        return _distances(self.weights, rows, search_space(self.weights.landmarks))

    def checked(self) -> Self:
        weights, d = self.weights, len(self.layout.owners)
        expect("the state signal", float, (d,), weights.free_low, weights.free_high, weights.start_centre)
        expect("the state signal", float, (d,), weights.start_spread, low=TINY)
        expect("the state signal", np.float32, (d, max(weights.landmarks.size // d, 1)), weights.landmarks)
        expect(
            "a past failure", np.float32, (d, weights.failures.size // d), weights.successes, weights.failures
        )
        require((weights.free_low <= weights.free_high).all(), "a range")
        return self
