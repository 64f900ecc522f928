"""Is one sensor lying, and if so, what is its true value?

Explanations that blame a sensor compete, by how well they predict each next observation, with one in which
every sensor is sound and the dynamics are off.
"""

import itertools

import numpy as np

from safeimitate.models import Simulator
from safeimitate.safety._explanations import (
    MISSING,
    NOISE,
    OFFSET,
    SOUND,
    Explanations,
    advance,
    believed_states,
    error_cost,
)

_ONSETS = (0, 1, 4, 12)  # steps before the alarm
_SUSPECTS = 5
_SURVIVORS, _TRIAL_STEPS = 8, 8
_MARGIN = 4.0  # the log-likelihood by which a faulty sensor must beat sound ones
_PATIENCE = 20  # steps before noise is filtered: at first it looks like any trouble, and it can wait


class Diagnosis:
    """Starts from the latest ``states`` and the ``controls`` executed between them, in standard units."""

    def __init__(self, simulator: Simulator, states: np.ndarray, controls: np.ndarray) -> None:
        self._simulator = simulator
        self._zero = -simulator.units.centre / simulator.units.scale
        states, controls = states[-max(_ONSETS) - 2 :], controls[-max(_ONSETS) - 1 :]
        faults = itertools.product(self._suspects(states, controls), range(OFFSET, MISSING + 1), _ONSETS)
        sensor, shape, before = np.array([(0, SOUND, 0), *faults]).T.copy()
        self._found = Explanations(
            sensor,
            shape,
            age=np.minimum(before, max(len(controls) - 1, 0)) - len(controls),
            mean=np.nan_to_num(states[0, sensor, None]) * [1, 0, 0],
            covariance=np.zeros((len(sensor), 3, 3)),
            inflation=np.ones((len(sensor), states.shape[1])),
            cost=np.where(shape == SOUND, -_MARGIN, 0.0),
            vagueness=np.zeros(len(sensor)),
        )
        self._last, self._steps = states[0], -len(controls)
        for state, control in zip(states[1:], controls, strict=True):
            self.update(state, control)

    def _suspects(self, states: np.ndarray, controls: np.ndarray) -> np.ndarray:
        change, spread, repeat = self._simulator.forecast(states[:-1], controls)
        moved = np.diff(states, axis=0)
        surprise = np.where(moved == 0, np.logaddexp(0, -repeat), error_cost((moved - change) / spread, 1.0))
        recent = 0.8 ** np.arange(len(moved))[::-1] @ np.where(np.isfinite(surprise), surprise, 1e3)
        return np.argsort(-recent)[:_SUSPECTS]

    def update(self, state: np.ndarray, control: np.ndarray) -> None:
        """Take in the next observed ``state``, and the ``control`` that led to it."""
        found = self._found
        told = self._simulator.forecast(believed_states(found, self._last), control)
        advance(found, self._last, state, self._zero, told)
        self._last, self._steps = state, self._steps + 1
        if self._steps == _TRIAL_STEPS:
            kept = np.union1d(0, np.argsort(found.cost)[:_SURVIVORS])
            self._found = Explanations(*(field[kept] for field in found))

    @property
    def abandoned(self) -> bool:
        """Whether it has had its time and blames no sensor."""
        return self._steps >= _TRIAL_STEPS and self.repaired() is None

    def repaired(self) -> np.ndarray | None:
        """The last state with the faulty sensor's estimated value; None if sound sensors explain it best."""
        found = self._found
        best = np.fmin(found.cost, np.inf).argmin()
        # The dynamics are sharpest in familiar states, which must not be reason enough to believe in one.
        misfit = found.cost - found.vagueness
        if not misfit[best] < misfit[0] or (found.shape[best] == NOISE and found.age[best] < _PATIENCE):
            return None
        state = self._last.copy()
        state[found.sensor[best]] = found.mean[best, 0]
        return state
