"""The learned models on batches of imagined states, for safety actions that look ahead or diagnose."""

from collections.abc import Callable

import numpy as np

from safeimitate._compile import kernel
from safeimitate.models._clone import Beliefs, act, beliefs
from safeimitate.models._dynamics import Dynamics, Forecast, forecast, forecast_space
from safeimitate.models._networks import Networks
from safeimitate.models._units import Units, tame


@kernel
def _forecasts(
    units: Units, dynamics: Dynamics, states: np.ndarray, controls: np.ndarray, work: Forecast
) -> np.ndarray:
    out = np.empty((3, len(states), states.shape[1]))
    for row in range(len(states)):
        tame(states[row])
        forecast(units, dynamics, states, controls, row, row, work)
        for j in range(states.shape[1]):
            out[0, row, j], out[1, row, j], out[2, row, j] = work.change[j], work.spread[j], work.repeat[j]
    return out


@kernel
def _decisions(units: Units, networks: Networks, states: np.ndarray, work: Beliefs) -> np.ndarray:
    actions = np.empty((len(states), len(units.classes)))
    act(units, networks, states, work, actions)
    return actions


class Simulator:
    """States are (n, columns) in standard units. It has scratch space, so each slot needs its own.

    ``novelty`` gives such states' distances from the demonstrated ones.
    """

    def __init__(self, units: Units, clone: Networks, dynamics: Dynamics, novelty: Callable) -> None:
        self.novelty = novelty
        self.units, self.pace, self._clone, self.dynamics = units, dynamics.pace, clone, dynamics
        self._beliefs, self._forecast = beliefs(units, clone), forecast_space(dynamics)
        state = np.zeros((1, len(units.columns)))
        self._standard = units.standard
        # Compile now, not at the first alarm.
        self.forecast(state, units.controls(self.act(state)))
        novelty(state)

    def _states(self, states: np.ndarray) -> np.ndarray:
        return np.array(states, float, order="C").reshape(-1, len(self.pace))

    def act(self, states: np.ndarray) -> np.ndarray:
        """The clone's actions, (n, dimensions) in raw units."""
        return _decisions(self._standard, self._clone, self._states(states), self._beliefs)

    def forecast(self, states: np.ndarray, controls: np.ndarray) -> np.ndarray:
        """The change, its spread and the log-odds of a repeat, (3, n, columns), from no history."""
        states = self._states(states)
        each = np.empty((len(states), len(self.units.classes)))
        each[...] = controls
        return _forecasts(self.units, self.dynamics, states, each, self._forecast)
