"""Is one sensor lying, and if so, what is its true value?

Every explanation names a sensor, a fault's shape and an onset, and is a small extended Kalman filter on the
learned dynamics. Its state is the true value x, an offset b and a slope p; the sensor reads x + b + p·φ,
where φ is the fault's age for a drift and the raw value for a gain. The other sensors inform x through
their own predicted changes. Explanations compete, by how well they predict each next observation, with one
in which every sensor is sound and the dynamics are off.
"""

import itertools

import numpy as np

from safeimitate.cloning import Simulator

SOUND, OFFSET, DRIFT, GAIN, NOISE, MISSING = range(6)

# Per shape, in standard units: the prior spread of b, of p, and of added noise.
_PRIORS = np.array([[0, 0, 0], [2, 0, 0], [0.05, 0.06, 0], [0, 0.5, 0], [0, 0, 0.3], [0, 0, 0]])
_ONSETS = (0, 1, 4, 12)  # steps before the alarm
_SUSPECTS = 5
_SURVIVORS, _TRIAL_STEPS = 8, 8
_MARGIN = 4.0  # the log-likelihood by which a faulty sensor must beat sound ones
_CAUTION = 4.0  # the other sensors' errors are correlated, so their word counts this many times less
_ADAPTING = 0.15
_PATIENCE = 20  # steps before noise is filtered: at first it looks like any trouble, and it can wait
_DOUBT = 0.4
_UPKEEP = np.array([0, 0, 0.25, 0.25, 0.25, 0])  # per step, for the shapes that can also mimic physics


def _cost(error: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Negative log-likelihood under the Student-t errors that the dynamics were trained with."""
    return 2.5 * np.log1p(error**2 / (4 * variance)) + 0.5 * np.log(variance)


class Diagnosis:
    """Starts from the latest ``states`` and the ``controls`` executed between them, in standard units."""

    def __init__(self, simulator: Simulator, states: np.ndarray, controls: np.ndarray) -> None:
        self._simulator = simulator
        self._zero = -simulator.units.centre / simulator.units.scale
        states, controls = states[-max(_ONSETS) - 2 :], controls[-max(_ONSETS) - 1 :]
        faults = itertools.product(self._suspects(states, controls), range(OFFSET, MISSING + 1), _ONSETS)
        self.sensor, self.shape, before = np.array([(0, SOUND, 0), *faults]).T
        self.age = np.minimum(before, max(len(controls) - 1, 0)) - len(controls)
        count = len(self.sensor)
        self.mean, self.covariance = np.zeros((count, 3)), np.zeros((count, 3, 3))
        self.mean[:, 0] = np.nan_to_num(states[0, self.sensor])
        self.inflation = np.ones((count, states.shape[1]))  # of each sensor's predicted variance
        self.cost = np.where(self.shape == SOUND, -_MARGIN, 0.0)
        self.vagueness = np.zeros(count)  # the part of the cost that is due to a wide predicted spread
        self._last, self.steps = states[0], -len(controls)
        for state, control in zip(states[1:], controls, strict=True):
            self.update(state, control)

    def _suspects(self, states: np.ndarray, controls: np.ndarray) -> np.ndarray:
        change, spread, repeat = self._simulator.forecast(states[:-1], controls)
        moved = np.diff(states, axis=0)
        surprise = np.where(
            moved == 0, np.logaddexp(0, -repeat), _cost((moved - change) / spread, np.ones(1))
        )
        recent = 0.8 ** np.arange(len(moved))[::-1] @ np.where(np.isfinite(surprise), surprise, 1e3)
        return np.argsort(-recent)[:_SUSPECTS]

    def update(self, state: np.ndarray, control: np.ndarray) -> None:
        """Take in the next observed ``state``, and the ``control`` that led to it."""
        self.age += 1
        self.steps += 1
        rows, j = np.arange(len(self.sensor)), self.sensor
        starting = self.age == 0
        self.covariance[starting, 1, 1], self.covariance[starting, 2, 2] = (
            _PRIORS[self.shape[starting], :2].T ** 2
        )

        believed = np.tile(self._last, (2, len(rows), 1))
        nudge = np.sqrt(self.covariance[:, 0, 0]).clip(0.02, 0.5)
        believed[:, rows, j] = self.mean[:, 0], self.mean[:, 0] + nudge
        forecasts = self._simulator.forecast(believed, control).reshape(3, *believed.shape)
        change, spread, repeat = forecasts[:, 0]
        slope = (forecasts[0, 1] - change) / nudge[:, None]
        noisy = (self.shape == NOISE) & (self.age >= 0)
        self.inflation[rows, j] += starting * (_PRIORS[self.shape, 2] / spread[rows, j]) ** 2
        variance = spread**2 * self.inflation

        moved = state - self._last
        errors = np.where((moved == 0) & (repeat > 0), 0.0, moved - change)
        unsure = slope**2 * self.covariance[:, :1, 0]
        others = np.isfinite(errors) & (np.arange(len(state)) != j[:, None])
        errors = np.where(others, errors, 0.0)
        weights = (others & (moved != 0)) / (_CAUTION * (variance + errors**2 / 4))
        before = self.mean[:, 0].copy()
        information = (weights * slope**2).sum(axis=1) + 1e-12
        self._correct(np.eye(3)[0], (weights * slope * errors).sum(axis=1) / information, 1 / information)

        self.mean[:, 0] += change[rows, j] + slope[rows, j] * (self.mean[:, 0] - before)
        self.covariance[:, 0, :] *= 1 + slope[rows, j, None]
        self.covariance[:, :, 0] *= 1 + slope[rows, j, None]
        # The dynamics are never trusted so far that a noisy reading counts for nothing.
        process = np.where(
            noisy, np.maximum(spread[rows, j] ** 2, 0.15 * variance[rows, j]), variance[rows, j]
        )
        self.covariance[:, 0, 0] += process
        missing = (self.shape == MISSING) & (self.age >= 0)
        missing &= (moved[j] == 0) | ~np.isfinite(state[j]) | np.isclose(state[j], self._zero[j], 1e-12, 0)
        errors[rows, j], total = self._read(state[j], variance[rows, j] - process, missing)
        unsure[rows, j] = np.where(missing, 0.0, total - variance[rows, j])

        stuck = np.where(moved == 0, np.logaddexp(0, -repeat), 0.0) + 50 * ~np.isfinite(state)
        stuck[rows[missing], j[missing]] = 0.5  # what an ordinary reading costs on average
        self.cost += (_cost(errors, variance + unsure) + stuck).sum(axis=1)
        self.vagueness += np.log(spread).sum(axis=1)
        seen = (errors**2 * variance / (variance + unsure) / spread**2).clip(0, 25 * self.inflation)
        self.inflation = np.maximum(self.inflation + _ADAPTING * (seen - self.inflation), 1.0)
        # Changed physics can be half explained by a faulty sensor. A true explanation leaves nothing over.
        left_over = np.log(self.inflation).sum(axis=1) - noisy * np.log(self.inflation[rows, j])
        doubt = _DOUBT * np.maximum(left_over - 0.3 * len(state), 0) + _UPKEEP[self.shape]
        self.cost += np.where((self.shape != SOUND) & (self.age >= 0), doubt, 0.0)
        self._last = state
        if self.steps == _TRIAL_STEPS:
            self._keep(np.union1d(0, np.argsort(self.cost)[:_SURVIVORS]))

    def _read(
        self, reading: np.ndarray, noise: np.ndarray, missing: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Correct by the suspect's own reading. Returns that reading's error, and the error's variance."""
        x, b, p = self.mean.T
        gain = self.shape == GAIN
        phi = np.where(gain, x - self._zero[self.sensor], self.age + 1)
        used = ~missing & np.isfinite(reading)
        error = np.where(used, reading - x - b - p * phi, 0.0)
        looks = np.stack([1 + gain * p, np.ones(len(x)), phi], axis=1) * used[:, None]
        total = self._correct(looks, error, noise + 1e-12)
        lost = ~used & (np.abs(self.mean[:, 0]) > 6)  # unobserved, an estimate must not run away
        self.mean[lost, 0] = self.mean[lost, 0].clip(-6, 6)
        self.covariance[~used, 0, 0] = self.covariance[~used, 0, 0].clip(0, 4)
        return error, total

    def _correct(self, looks: np.ndarray, error: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """A Kalman update by one number per explanation, which measures ``looks · (x, b, p)``."""
        shared = (self.covariance * looks[..., None, :]).sum(axis=2)
        total = np.maximum((shared * looks).sum(axis=1), 0) + noise
        self.mean += shared * (error / total)[:, None]
        self.covariance -= shared[:, :, None] * shared[:, None, :] / total[:, None, None]
        self.covariance[:, 0, 0] = np.maximum(self.covariance[:, 0, 0], 0)
        return total

    def _keep(self, rows: np.ndarray) -> None:
        for name in ("sensor", "shape", "age", "mean", "covariance", "inflation", "cost", "vagueness"):
            setattr(self, name, getattr(self, name)[rows])

    @property
    def abandoned(self) -> bool:
        """Whether it has had its time and blames no sensor."""
        return self.steps >= _TRIAL_STEPS and self.repaired() is None

    def repaired(self) -> np.ndarray | None:
        """The last state with the faulty sensor's estimated value; None if sound sensors explain it best."""
        best = int(np.nan_to_num(self.cost, nan=np.inf).argmin())
        # The dynamics are sharpest in familiar states, which must not be reason enough to believe in one.
        misfit = self.cost - self.vagueness
        if not misfit[best] < misfit[0] or (self.shape[best] == NOISE and self.age[best] < _PATIENCE):
            return None
        state = self._last.copy()
        state[self.sensor[best]] = self.mean[best, 0]
        return state
