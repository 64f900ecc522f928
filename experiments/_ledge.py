"""A two-step task in which every guarded system's failure rate is known exactly."""

import copy
import functools
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.optimize import bisect

import safeimitate as si

UNGUARDED = 0.2
RESCUES = 5


class Ledge(gym.Env):
    """The observation is a risk u, uniform on [0, 1], and the second action decides the outcome.

    Action 0 fails with probability u⁴. Each of the others fails, independently, with probability ``rescue``.
    """

    def __init__(self, rescue: float = 0.0) -> None:
        self.observation_space = gym.spaces.Box(0, 1, (1,), np.float64)
        self.action_space = gym.spaces.Discrete(1 + RESCUES)
        self.rescue = rescue

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.risk, *self._luck = self.np_random.random(2 + RESCUES).tolist()
        self._steps = 0
        return np.array([self.risk]), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._steps += 1
        fell = self._steps == 2 and self._luck[action] < (self.rescue if action else self.risk**4)
        return np.array([self.risk]), 0.0, fell, self._steps == 2, {"failure": fell}


class Blind(gym.ObservationWrapper):
    """A fault that hides the risk, so that no alarm comes."""

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return np.zeros(1)


class Risk:
    """The observation, as the monitor's only signal."""

    name = "risk"

    def fit(self, episodes: Sequence[si.Episode]) -> None:
        pass

    def reset(self) -> None:
        pass

    def step(self, observation: np.ndarray, action: Any, previous_action: Any) -> float:
        return observation[0]

    def score(self, episode: si.Episode) -> np.ndarray:
        return episode.observations[: len(episode), 0]


def walk(observation: np.ndarray) -> int:
    return 0


def episode_at(risk: float, failed: bool | None = None) -> si.Episode:
    return si.Episode(np.full((3, 1), risk), np.zeros(2, int), failed=failed)


def failures(count: int, rng: np.random.Generator) -> list[si.Episode]:
    """Failed episodes, whose risk has the density 5u⁴."""
    return [episode_at(risk, True).replace(seed=rng.integers(2**40)) for risk in rng.random(count) ** 0.2]


@functools.cache
def _fitted() -> si.SafetyMonitor:
    env = Ledge()
    monitor = si.SafetyMonitor(env.observation_space, env.action_space, seed=0, signals=[Risk()])
    return monitor.fit(si.rollout(env, walk, 30, seed=0, progress=False))


def calibrated(seed: int, alpha: float = 0.1, episodes: int = 250) -> si.SafetyMonitor:
    own = si.rollout(Ledge(), walk, episodes, seed=1 + seed, progress=False)
    return copy.copy(_fitted()).calibrate([each for each in own if not each.terminated], alpha)


def cut_off(monitor: si.SafetyMonitor) -> float:
    """The risk above which the monitor alarms."""

    def side(risk: float) -> float:
        return float(monitor.score(episode_at(risk)).alarm[0]) - 0.5

    return 0.0 if side(0) > 0 else bisect(side, 0, 1, xtol=1e-5)


def failure_rate(monitor: si.SafetyMonitor, rescue: float = 0.0, blind: float = 0.0) -> float:
    """With a rescue on alarm, and the `Blind` fault in this share of episodes."""
    risk = cut_off(monitor)
    return blind * UNGUARDED + (1 - blind) * (risk**5 / 5 + rescue * (1 - risk))


def miss_and_false_alarm_rates(monitor: si.SafetyMonitor) -> tuple[float, float]:
    """The share of failures with no alarm, and of successes with one."""
    risk = cut_off(monitor)
    return risk**5, 1 - (risk - risk**5 / 5) / (1 - UNGUARDED)
