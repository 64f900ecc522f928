"""The clone, as users call it."""

import threading
from typing import Any

import numpy as np

from safeimitate._compile import kernel
from safeimitate._pinned import Pinned, pin
from safeimitate.cloning._clone import Beliefs, act, beliefs
from safeimitate.cloning._networks import Networks
from safeimitate.cloning._units import Units
from safeimitate.spaces import Actions, Sensors


@kernel
def _act(pinned: Pinned) -> None:
    act(*pinned.value)


class _Desk:
    """The buffers for one batch size."""

    def __init__(self, policy: "ClonedPolicy", rows: int) -> None:
        self.observations = np.zeros((rows, policy.sensors.size))
        self.actions = np.zeros((rows, policy.actions.size))
        self.beliefs = beliefs(policy.units, policy.networks)
        self.pinned = pin((policy.units, policy.networks, self.observations, self.beliefs, self.actions))
        self.observation, self.action = self.observations[:1].reshape(-1), self.actions[:1].reshape(-1)


class ClonedPolicy:
    """The joint decision of the two ensembles: deterministic, stateless, and safe across threads."""

    def __init__(self, sensors: Sensors, actions: Actions, units: Units, networks: Networks) -> None:
        self.sensors, self.actions, self.units, self.networks = sensors, actions, units, networks
        self.observation_space, self.action_space = sensors.space, actions.space
        self._threads = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.sensors, self.actions, self.units, self.networks)

    def _think(self, observation: Any) -> _Desk:
        try:
            desk = self._threads.desk
        except AttributeError:
            desk = self._threads.desk = _Desk(self, 1)
        self.sensors.write(observation, desk.observation)
        _act(desk.pinned)
        return desk

    def __call__(self, observation: Any) -> Any:
        """The action for one observation."""
        return self.actions.decode(self._think(observation).action)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Any, None]:
        """``(action, None)`` for one observation or a batch, as in Stable-Baselines3. It never samples."""
        if not self.sensors.is_batch(observation):
            return np.asarray(self(observation)), None
        return self.actions.decode(self.act_on_rows(self.sensors.encode(observation))), None

    def act_on_rows(self, observations: np.ndarray) -> np.ndarray:
        """(n, dimensions) actions for observations that are already (n, columns) numbers."""
        desk = _Desk(self, len(observations))
        desk.observations[...] = observations
        _act(desk.pinned)
        return desk.actions

    def deliberate(self, observation: Any) -> tuple[Beliefs, np.ndarray]:
        """The ensembles' beliefs, valid until this thread's next call, and the action as numbers."""
        desk = self._think(observation)
        return desk.beliefs, desk.action.copy()

    def distributions(self, observation: Any) -> list[np.ndarray]:
        """What each ensemble believes: one array per action dimension, with one row per ensemble.

        A row holds the probabilities of a choice, or the mean and standard deviation of a continuous action.
        """
        out, units = self._think(observation).beliefs, self.units
        if self.actions.categorical:
            return np.split(out.centre[:2].copy(), np.cumsum(units.classes)[:-1], axis=1)
        means = units.action_centre + units.action_scale * out.centre[:2]
        return list(np.stack([means.T, (units.action_scale * np.sqrt(out.variance[:2])).T], axis=2))
