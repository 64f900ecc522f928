"""The learned models on batches of imagined states, for safety actions that look ahead or diagnose."""

import numpy as np

from safeimitate._compile import kernel
from safeimitate.models.dynamics._forecast import Dynamics, Forecast, forecast, forecast_space
from safeimitate.models.dynamics._response import Response
from safeimitate.models.inputs._units import Units, tame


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


class Simulator:
    """States are (n, columns) in standard units. It has scratch space, so each thread needs its own.

    Attributes:
        response: What actions do; None unless the monitor was fitted with probes that explore.
    """

    def __init__(self, units: Units, dynamics: Dynamics, response: Response | None) -> None:
        self.units, self.dynamics, self.response = units, dynamics, response
        self._forecast = forecast_space(dynamics)

    def forecast(self, states: np.ndarray, controls: np.ndarray) -> np.ndarray:
        """The change, its spread and the log-odds of a repeat, (3, n, columns), from no history."""
        states = np.array(states, float, order="C").reshape(-1, len(self.units.columns))
        each = np.empty((len(states), len(self.units.classes)))
        each[...] = controls
        return _forecasts(self.units, self.dynamics, states, each, self._forecast)
