"""The clone, as users call it."""

import threading
from typing import Any

import numpy as np

from safeimitate._pinned import Stage, link
from safeimitate.models.clone._ensembles import MEMBERS, believe, decide, standardise
from safeimitate.models.clone._interface import Inputs
from safeimitate.models.inputs._units import Units
from safeimitate.models.parts._networks import Networks, activations
from safeimitate.models.parts._products import BLOCK
from safeimitate.spaces import Actions, Sensors
from safeimitate.storage import Arrays, flatten, rebuild

_BUFFERED = 2**14  # numbers of a batch at a time, which then stay in the processor's cache


class _Buffers:
    """One thread's."""

    def __init__(self, policy: "ClonedPolicy") -> None:
        units, size = policy.units, policy.sensors.size + 6 * policy.units.action_features
        rows = BLOCK * max(_BUFFERED // (BLOCK * size), 1)
        self.observations, states = (
            np.zeros((rows, policy.sensors.size)),
            np.zeros((rows, len(units.columns))),
        )
        self.mean, self.variance = np.zeros((2, rows, 3, units.action_features))
        self.actions = np.zeros((rows, policy.actions.size))
        self.observation, self.action = self.observations[0], self.actions[0]
        self.act = link(
            [
                Stage(standardise, (units, self.observations, states)),
                policy._believing(states, self.mean, self.variance),
                Stage(decide, (units, self.mean, self.actions)),
            ]
        )


class ClonedPolicy:
    """The built-in `Clone`: two ensembles' joint decision, deterministic, stateless and thread-safe."""

    def __init__(self, sensors: Sensors, actions: Actions, units: Units, networks: Networks) -> None:
        self.sensors, self.actions, self.units, self.networks = sensors, actions, units, networks
        self.observation_space, self.action_space = sensors.space, actions.space
        self._threads = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.sensors, self.actions, self.units, self.networks)

    def __deepcopy__(self, memo: dict) -> "ClonedPolicy":
        return self  # it never changes, so every slot's copy of a policy that holds it can share it

    def _buffers(self) -> _Buffers:
        try:
            return self._threads.buffers
        except AttributeError:
            self._threads.buffers = _Buffers(self)
            return self._threads.buffers

    def _think(self, observation: Any) -> _Buffers:
        buffers = self._buffers()
        self.sensors.write(observation, buffers.observation)
        buffers.act(1)
        return buffers

    def __call__(self, observation: Any) -> Any:
        """The action for one observation."""
        return self.actions.decode(self._think(observation).action)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Any, None]:
        """``(action, None)`` for one observation or a batch, as in Stable-Baselines3. It never samples."""
        if not self.sensors.is_batch(observation):
            return np.asarray(self(observation)), None
        return self.actions.decode(self.act_on_rows(self.sensors.rows(observation))), None

    def act_on_rows(self, observations: np.ndarray) -> np.ndarray:
        """(n, dimensions) actions for observations that are already (n, columns) numbers."""
        buffers, actions = self._buffers(), np.empty((len(observations), self.actions.size))
        for first in range(0, len(actions), rows := len(buffers.actions)):
            part = observations[first : first + rows]
            buffers.observations[: len(part)] = part
            buffers.act(len(part))
            actions[first : first + rows] = buffers.actions[: len(part)]
        return actions

    def deliberate(self, observation: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The ensembles' beliefs, valid until this thread's next call, and the action as numbers."""
        buffers = self._think(observation)
        return buffers.mean[0], buffers.variance[0], buffers.action.copy()

    def _believing(self, states: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> Stage:
        return Stage(believe, (self.units, activations(self.networks, BLOCK), states, mean, variance))

    def stage(self, inputs: Inputs) -> Stage:
        return self._believing(inputs.plausible, inputs.mean, inputs.variance)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return flatten(networks=self.networks)

    @classmethod
    def from_arrays(cls, sensors: Sensors, actions: Actions, units: Units, arrays: Arrays) -> "ClonedPolicy":
        sizes = 2 * MEMBERS, len(units.columns), units.policy_outputs
        return cls(
            sensors, actions, units, rebuild(Networks, arrays, "networks").checked("the clone", *sizes)
        )

    def distributions(self, observation: Any) -> list[np.ndarray]:
        """What each ensemble believes: one array per action dimension, with one row per ensemble.

        A row holds the probabilities of a choice, or the mean and standard deviation of a continuous action.
        """
        (mean, variance, _), units = self.deliberate(observation), self.units
        if self.actions.categorical:
            return np.split(mean[:2].copy(), np.cumsum(units.classes)[:-1], axis=1)
        means = units.action_centre + units.action_scale * mean[:2]
        return list(np.stack([means.T, (units.action_scale * np.sqrt(variance[:2])).T], axis=2))
