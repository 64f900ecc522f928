"""The incongruence signal from two ensembles of a user's own policies."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from safeimitate._compile import kernel
from safeimitate.episodes import Episode, leaves
from safeimitate.incongruence import delta_max
from safeimitate.models import OVERFLOW
from safeimitate.signals._action import LEAST_PROBABILITY
from safeimitate.signals.incongruence._opinions import Member, as_member
from safeimitate.signals.incongruence._signal import BINS, bin_mass
from safeimitate.spaces import Actions


@kernel
def _binned(means: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """Two normal distributions, given in bin widths, as probabilities over the bins that either reaches."""
    spreads = np.minimum(np.maximum(spreads, 1.0), 4.0 * BINS)
    first = np.floor((means - 6 * spreads).min())
    masses = np.empty((2, int((means + 6 * spreads).max() - first) + 1))
    for e in range(2):
        for at in range(masses.shape[1]):
            masses[e, at] = bin_mass(first + at, means[e], spreads[e])
    return masses


class Incongruence:
    """How far two ensembles of policies disagree, in the action dimension where they disagree most.

    As one of a monitor's ``signals``, it takes the place of the built-in "incongruence". Clones and the
    policies of Stable-Baselines3 and imitation give their action distributions; any other gives its action,
    as a vote. A continuous dimension is cut into 32 bins across its bounds, or else its demonstrated range.

    Args:
        first: A list of policies, of any kind that `as_policy` takes. Their weights are shared, not copied.
        second: Another, trained apart from the first.
        action_space: The environment's.
        measure: A function of two probability vectors, such as `delta_star` or `bayesian_surprise`.

    >>> left, right = (lambda observation: 0), (lambda observation: 1)
    >>> signal = Incongruence([left, left], [left, right, right, right], spaces.Discrete(2))
    >>> round(signal.step([0.0], 0, None), 3)
    0.875
    """

    name = "incongruence"

    def __init__(
        self,
        first: Sequence[Any],
        second: Sequence[Any],
        action_space: spaces.Space,
        measure: Callable[[np.ndarray, np.ndarray], Any] = delta_max,
    ) -> None:
        if not callable(measure):
            raise ValueError(f"measure must be a function such as si.delta_max, got {measure!r}.")
        self.measure, self._actions = measure, Actions(action_space)
        self._low, self._high = self._actions.low, self._actions.high
        self._ensembles: list[list[Member]] = []
        for ensemble in first, second:
            policies = ensemble if isinstance(ensemble, list | tuple) else [ensemble]
            if not policies:
                raise ValueError("Each of the two ensembles needs at least one policy.")
            self._ensembles.append([as_member(policy, self._actions) for policy in policies])

    def __deepcopy__(self, memo: dict) -> "Incongruence":
        twin = copy.copy(self)
        twin._ensembles = [[member.fork() for member in members] for members in self._ensembles]
        return twin

    def fit(self, episodes: Sequence[Episode]) -> None:
        """Take the demonstrated range where the action space has no bounds. The policies are not trained."""
        low, high = self._actions.low, self._actions.high
        taken = np.concatenate([self._actions.encode(episode.actions) for episode in episodes])
        self._low = np.where(np.isfinite(low), low, np.minimum(taken.min(axis=0), high))
        self._high = np.where(np.isfinite(high), high, np.maximum(taken.max(axis=0), low))

    def reset(self) -> None:
        for members in self._ensembles:
            for member in members:
                member.reset()

    def distributions(self, observation: Any) -> list[np.ndarray]:
        """Per action dimension, the two ensembles' probabilities as rows. It advances recurrent policies."""
        opinions = [np.array([member(observation) for member in members]) for members in self._ensembles]
        if not all(np.isfinite(ensemble).all() for ensemble in opinions):
            return []
        if self._actions.categorical:
            pairs = np.array([ensemble.mean(axis=0) for ensemble in opinions])
            found = np.split(pairs, np.cumsum(self._actions.classes)[:-1], axis=1)
        else:
            found = list(map(_binned, *self._moments(opinions)))
        return [np.maximum(pair, LEAST_PROBABILITY) for pair in found]

    def _moments(self, opinions: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Each ensemble's mean and spread, (dimensions, 2), in bin widths."""
        low, high = self._low, self._high
        if not np.isfinite(high - low).all():
            raise ValueError("The action space has no bounds, so call fit(demos) first, as a monitor does.")
        width = np.where(high > low, high - low, 1.0) / BINS
        # Past a demonstrated range, actions may still differ. Far past it, the bins must stay few.
        least, most = (
            np.maximum(self._actions.low, low - 8 * BINS * width),
            np.minimum(self._actions.high, high + 8 * BINS * width),
        )
        means, spreads = np.empty((2, len(low), 2))
        for e, ensemble in enumerate(opinions):
            centres = ensemble[:, 0].clip(least, most)
            means[:, e] = (centres.mean(axis=0) - low) / width
            spreads[:, e] = np.sqrt(centres.var(axis=0) + (ensemble[:, 1] ** 2).mean(axis=0)) / width
        return means, spreads

    def step(self, observation: Any, action: Any, previous_action: Any) -> float:
        # Broken input must raise the alarm, not an error inside a policy.
        numbers = (
            np.asarray(part, float) for _, part in leaves(observation, "") if not isinstance(part, str)
        )
        sound = all((np.abs(part) < OVERFLOW).all() for part in numbers)
        pairs = self.distributions(observation) if sound else []
        return float(np.max([self.measure(*pair) for pair in pairs])) if pairs else np.inf
