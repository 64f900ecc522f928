"""Halting one environment of a vector, although a vector can only step them all.

A brake sits on the environment's own ``step``. Once pulled, it answers one call with a truncation and does
not pass the action on. Autoreset and every wrapper above then do what they do at any truncation.
"""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

Brake = Callable[[np.ndarray], Any]
"""Makes the next step truncate the slots of a mask, without running their actions."""

PULLED = "safeimitate_brake_pulled"
"""The attribute of a vector's member that is set to halt it at its next step."""

# These only keep accounts, and would lose a halted episode if the brake were above them.
_RECORDERS = {"Monitor", "RecordEpisodeStatistics", "RecordVideo", "RolloutInfoWrapper"}


class _MemberBrake:
    def __init__(self, member: Any) -> None:
        env = member
        while isinstance(env, gym.Wrapper) and type(env).__name__ in _RECORDERS:
            env = env.env
        self._member, self._step, self._reset = member, env.step, env.reset
        self._last: tuple = ()
        env.step, env.reset = self.step, self.reset

    def reset(self, **arguments: Any) -> tuple:
        self._member.safeimitate_brake_pulled = False
        self._last = self._reset(**arguments)
        return self._last

    def step(self, action: Any) -> tuple:
        if self._member.safeimitate_brake_pulled:
            self._member.safeimitate_brake_pulled = False
            return copy.deepcopy((self._last[0], 0.0, False, True, self._last[-1]))
        self._last = result = self._step(action)
        return result


def fit_brake(member: gym.Env) -> bool:
    """Give a vector's member its brake, once; True, to show that it was reached."""
    if PULLED not in vars(member):
        setattr(member, PULLED, False)
        _MemberBrake(member)
    return True


class CartPoleBrake:
    """The same for Gymnasium's native CartPole, which restarts the slots that ``prev_done`` marks."""

    def __init__(self, env: Any) -> None:
        self._env, self._step = env, env.step
        self._pulled: np.ndarray | None = None
        env.step = self.step

    def pull(self, slots: np.ndarray) -> None:
        self._pulled = slots

    def step(self, actions: np.ndarray) -> tuple:
        env, pulled, self._pulled = self._env, self._pulled, None
        if pulled is None:
            return self._step(actions)
        before = env.state[:, pulled]
        env.prev_done = env.prev_done | pulled
        observations, rewards, terminated, truncated, infos = self._step(actions)
        env.state[:, pulled], observations[pulled] = before, before.T
        env.prev_done = env.prev_done | pulled
        return observations, rewards, terminated, truncated | pulled, infos
