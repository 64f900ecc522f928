"""Faults of the policy itself. They go outside a safety wrapper, which then sees the bad action proposed."""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from safeimitate_envs.faults._actuators import ActionFault
from safeimitate_envs.faults._base import Onset


class BehaviourFault(ActionFault):
    """Replaces the policy's action, and reports the one passed inward as ``info["proposed_action"]``."""

    corrupts_policy = True
    group = "behaviour"
    limits = (0.0, 1.0)

    _proposed: Any = None
    _observation: Any = None

    def replace(self, action: Any) -> Any:
        """The action proposed in place of the policy's."""
        raise NotImplementedError

    def begin(self) -> None:
        self._proposed = None

    def act(self, action: Any) -> Any:
        self._proposed = copy.copy(self.replace(action))
        return self._proposed

    def read(self, observation: Any, info: dict[str, Any]) -> Any:
        self._observation = observation
        if self._proposed is not None:
            info.setdefault("proposed_action", self._proposed)
        return observation


class RandomActions(BehaviourFault):
    """Proposes a random action at the onset, and then with probability ``severity``."""

    def __init__(self, env: gym.Env, severity: float, onset: Onset = 0) -> None:
        super().__init__(env, severity, onset)
        self._space = copy.deepcopy(self._space)  # sampling must not advance the environment's own space

    def begin(self) -> None:
        super().begin()
        self._space.seed(int(self._rng.integers(2**32)))

    def replace(self, action: Any) -> Any:
        return self._space.sample() if self._strikes() else action


class SwappedPolicy(BehaviourFault):
    """``policy`` acts for the share ``severity`` of every 25 steps; at 1, for good."""

    def __init__(
        self, env: gym.Env, severity: float, onset: Onset = 0, *, policy: Callable[[Any], Any]
    ) -> None:
        if not callable(policy):
            raise ValueError(f"policy must be a function from observation to action, got {policy!r}.")
        super().__init__(env, severity, onset, policy=policy)
        self._policy = policy

    def replace(self, action: Any) -> Any:
        return self._policy(self._observation) if self._in_spell() else action


class Stall(BehaviourFault):
    """Proposes ``idle`` for the share ``severity`` of every 25 steps; at 1, for good.

    By default a Box idles at zero, and a Discrete policy repeats its last action.
    """

    def __init__(self, env: gym.Env, severity: float, onset: Onset = 0, *, idle: Any = None) -> None:
        super().__init__(env, severity, onset, idle=idle)
        self._rest = self._idle(idle)

    def replace(self, action: Any) -> Any:
        held = self._proposed if self._rest is None else self._rest
        return held if held is not None and self._in_spell() else action
