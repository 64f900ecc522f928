"""Is an actuator faulty, or are the physics changed, and what action then gives the motion that was meant?"""

import functools

import numpy as np

from safeimitate.models import Response, motions
from safeimitate.safety.diagnosis._actuator_filters import Filters, advance, foresee
from safeimitate.safety.diagnosis._plant import Plant

# For each explanation, the prior spreads of γ, g, b and w, and the spreads by which they wander in a step.
_PRIORS = np.array(
    [
        [[0.00, 0.0, 0.0, 0.0], [0.000, 0.000, 0.000, 0.00]],  # no fault
        [[0.35, 0.0, 0.0, 0.0], [0.005, 0.000, 0.000, 0.00]],  # a load, or a weak supply
        [[0.00, 0.0, 0.2, 0.0], [0.000, 0.000, 0.003, 0.00]],  # offsets
        [[0.20, 0.3, 0.1, 0.0], [0.005, 0.005, 0.003, 0.00]],  # each actuator by itself
        [[0.10, 0.0, 0.2, 0.0], [0.005, 0.000, 0.040, 0.00]],  # a force that changes with the state
        [[0.00, 0.0, 0.0, 0.5], [0.000, 0.000, 0.000, 0.01]],  # a force that no actuator could make
    ]
)
_DELAYS = (1, 2, 3, 4, 5)
_REPLAYED = 6  # the most steps before the alarm in which the onset is sought
LOOK_BACK = _REPLAYED + max(_DELAYS)
_MARGIN = 6.0  # the log-likelihood by which a fault must beat none
_LEFT_OVER = 0.4  # the share of the surprise that an explanation may leave
_FRESH = 3  # steps
_GAINS = (0.25, 3.0)
_CANCELLED = 0.5  # the share of a disturbance that another action must cancel


@functools.cache
def _priors(a: int, choices: bool) -> tuple[np.ndarray, ...]:
    """For ``a`` action dimensions: each filter's delay, wander, covariance, and variance of w in paces."""
    priors = _PRIORS[:1] if choices else _PRIORS
    delay = np.array([*[0] * len(priors), *_DELAYS])
    variances = np.zeros((len(delay), 2, 2 + 2 * a))
    variances[: len(priors)] = np.repeat(priors**2, [1, a, a, 1], axis=2)
    first, wander = variances.swapaxes(0, 1)
    return delay, wander.copy(), first[:, :-1, None] * np.eye(1 + 2 * a), first[:, -1:]


def _filters(plant: Plant, response: Response) -> Filters:
    delay, wander, covariance, push_variance = _priors(len(response.low), bool(plant.units.classes[0]))
    h, d = len(delay), len(response.pace)
    return Filters(
        delay,
        wander,
        mean=np.zeros(covariance.shape[:2]),
        covariance=covariance.copy(),
        push=np.zeros((h, d)),
        push_variance=push_variance * response.pace**2,
        inflation=np.ones((h, d)),
        cost=np.zeros(h),
        misfit=np.zeros(h),
    )


class ActuatorFaults:
    """Starts from the latest ``states``, in standard units, and the ``actions`` that ran between them.

    It is true if it believes in a fault.

    Attributes:
        compelling: Whether the actions alone account for a clear surprise, as no faulty sensor would.
    """

    def __init__(self, plant: Plant, response: Response, states: np.ndarray, actions: np.ndarray) -> None:
        self._plant, self._response, self._work = plant, response, plant.motion
        self._filters, self._half = _filters(plant, response), (response.high - response.low) / 2
        self._engaged = False
        self._age = self._since_onset(states[-_REPLAYED - 1 :], actions[-_REPLAYED:])
        self._advance(states, actions, self._age)
        # No explanation could foresee its first step, so what it leaves over is measured in a second pass.
        cost, self._filters.misfit[:] = self._filters.cost.copy(), 0.0
        self._advance(states, actions, 1)
        self._filters.cost[:] = cost
        self._choose(states, actions)

    def _motions(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return motions(self._plant.units, self._response, states, actions, self._work)

    def _since_onset(self, states: np.ndarray, actions: np.ndarray) -> int:
        """How many of the last steps were surprising, by a cumulative sum."""
        change, spread = self._motions(states[:-1], actions)
        surprise = np.log1p(np.square((self._plant.changes(states) - change) / spread) / 4).sum(axis=1)[::-1]
        usual = 0.35 * np.isfinite(spread[-1]).sum()
        return int(np.cumsum(surprise - usual - 0.35 * max(surprise.max() - usual, 0)).argmax()) + 1

    def _advance(self, states: np.ndarray, actions: np.ndarray, steps: int) -> None:
        models, n = (self._plant.units, self._response, self._work, self._plant.copies), len(actions)
        advance(*models, self._filters, states, actions, n - steps, n - self._age)

    def _choose(self, states: np.ndarray, actions: np.ndarray) -> None:
        filters, n = self._filters, len(actions)
        row = int(filters.cost.argmin())
        left, whole = filters.misfit[row], max(filters.misfit[0], 0)
        believed = left <= _LEFT_OVER * whole + 1 and filters.cost[0] > _MARGIN
        # An actuator that seems turned round, or off by half its range, is more likely something else.
        (common, *theta), a = filters.mean[row].tolist(), len(self._half)
        self._row = (
            row if believed and 1 + common + min(theta[:a]) > 0 and max(map(abs, theta[a:])) < 1 else 0
        )
        self.delay, self._state = int(filters.delay[self._row]), states[-1]
        self._pending = actions[[max(t, n - self._age - 1, 0) for t in range(n - self.delay, n)]]
        self.compelling = bool(self._row) and not self.push.any() and left <= _LEFT_OVER * whole - 0.5
        # What a sudden fault has added so far is taken back at once, before it has moved the plant far.
        fresh = self.compelling and not self._engaged and self._age <= _FRESH
        self._excess = (
            (actions[n - self._age :] * (self.gain - 1) + self.offset).sum(axis=0) if fresh else 0.0
        )
        self._engaged |= bool(self._row)

    def update(self, states: np.ndarray, actions: np.ndarray, steps: int) -> None:
        """Take in the last ``steps`` of these steps."""
        self._age += steps
        self._advance(states, actions, steps)
        self._choose(states, actions)

    def __bool__(self) -> bool:
        return bool(self._row)

    @property
    def gain(self) -> np.ndarray:
        theta = self._filters.mean[self._row]
        return (1 + theta[0] + theta[1 : 1 + len(self._half)]).clip(*_GAINS)

    @property
    def offset(self) -> np.ndarray:
        return self._half * self._filters.mean[self._row, 1 + len(self._half) :]

    @property
    def push(self) -> np.ndarray:
        return self._filters.push[self._row]

    def foreseen(self) -> np.ndarray:
        """The state that the next action will meet."""
        plant = self._plant
        return foresee(
            plant.units, self._response, self._work, plant.copies, plant.middle, self._state, self._pending
        )

    def _against_push(self, action: np.ndarray) -> np.ndarray:
        """One Gauss-Newton step towards the motion that ``action`` would have given with no disturbance."""
        response, a = self._response, len(action)
        start, strides = action.clip(response.low, response.high), 0.1 * np.diag(self._half)
        tried = np.concatenate([[start], start + strides, start - strides]).clip(response.low, response.high)
        change, spread = self._motions(self._state[None].repeat(len(tried), axis=0), tried)
        weights = 1 / np.hypot(spread[0], 0.1 * self.push)
        slopes, error = (change[1 : 1 + a] - change[1 + a :]) * weights, self.push * weights
        slopes *= (self._half / (tried[1 : 1 + a] - tried[1 + a :]).diagonal())[:, None]
        step = np.linalg.solve(slopes @ slopes.T + np.eye(a), -slopes @ error)
        better = (start + self._half * step).clip(response.low, response.high)
        left = (self._motions(self._state[None], better[None])[0, 0] - change[0]) * weights + error
        return better if left @ left < (1 - _CANCELLED) * error @ error else action

    def compensated(self, action: np.ndarray) -> np.ndarray:
        """The command that has the effect which ``action`` would have on a sound plant."""
        wanted = (
            self._against_push(action)
            if self.push.any()
            else (action - self._excess - self.offset) / self.gain
        )
        return action + self._plant.compensable * (wanted - action)
