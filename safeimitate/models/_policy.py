"""The clone, as users call it."""

import threading
from typing import Any

import numpy as np

from safeimitate._compile import inlined
from safeimitate._pinned import Stage, bind
from safeimitate.models._clone import BLOCK, MEMBERS, act, beliefs, believe, consult
from safeimitate.models._interface import Inputs
from safeimitate.models._networks import Networks
from safeimitate.models._units import Units
from safeimitate.spaces import Actions, Sensors
from safeimitate.storage import Arrays, flatten, rebuild


@inlined
def _act(arguments: tuple, count: int) -> None:
    units, networks, observations, work, actions = arguments
    act(units, networks, observations[:count], work, actions)


@inlined
def _believe(arguments: tuple, count: int) -> None:
    units, networks, work, inputs = arguments
    for row in range(count):
        if row % BLOCK == 0:
            consult(units, networks, inputs.plausible[:count], row, work)
        believe(units, row, work)
        for e in range(3):
            for k in range(work.centre.shape[1]):
                inputs.mean[row, e, k], inputs.variance[row, e, k] = work.centre[e, k], work.variance[e, k]


class _Buffers:
    """The buffers for one batch size."""

    def __init__(self, policy: "ClonedPolicy", rows: int) -> None:
        self.observations = np.zeros((rows, policy.sensors.size))
        self.actions = np.zeros((rows, policy.actions.size))
        self.beliefs = beliefs(policy.units, policy.networks)
        self.act = bind(
            Stage(_act, (policy.units, policy.networks, self.observations, self.beliefs, self.actions))
        )
        self.observation, self.action = self.observations[:1].reshape(-1), self.actions[:1].reshape(-1)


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

    def _think(self, observation: Any) -> _Buffers:
        try:
            buffers = self._threads.buffers
        except AttributeError:
            buffers = self._threads.buffers = _Buffers(self, 1)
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
        return self.actions.decode(self.act_on_rows(self.sensors.encode(observation))), None

    def act_on_rows(self, observations: np.ndarray) -> np.ndarray:
        """(n, dimensions) actions for observations that are already (n, columns) numbers."""
        buffers = _Buffers(self, len(observations))
        buffers.observations[...] = observations
        buffers.act(len(observations))
        return buffers.actions

    def deliberate(self, observation: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The ensembles' beliefs, valid until this thread's next call, and the action as numbers."""
        buffers = self._think(observation)
        return buffers.beliefs.centre, buffers.beliefs.variance, buffers.action.copy()

    def stage(self, inputs: Inputs) -> Stage:
        return Stage(
            _believe, (self.units.standard, self.networks, beliefs(self.units, self.networks), inputs)
        )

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
        out, units = self._think(observation).beliefs, self.units
        if self.actions.categorical:
            return np.split(out.centre[:2].copy(), np.cumsum(units.classes)[:-1], axis=1)
        means = units.action_centre + units.action_scale * out.centre[:2]
        return list(np.stack([means.T, (units.action_scale * np.sqrt(out.variance[:2])).T], axis=2))
