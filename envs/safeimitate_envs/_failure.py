"""What counts as failure, judged on the simulator's true state."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

#: ``rule(simulator, observation, terminated, truncated)`` says whether the task has failed at this step.
Rule = Callable[[Any, np.ndarray, bool, bool], bool]


class ReportFailure(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Sets ``info["failure"]``, which stays True once ``rule`` has been. Goes inside any noise or fault."""

    def __init__(self, env: gym.Env, rule: Rule) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, rule=rule)
        gym.Wrapper.__init__(self, env)
        self._rule, self._simulator, self._failed = rule, env.unwrapped, False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        self._failed = False
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, {**info, "failure": False}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._failed = self._failed or bool(self._rule(self._simulator, observation, terminated, truncated))
        return observation, reward, terminated, truncated, {**info, "failure": self._failed}


def failed(episode: Any) -> bool:
    """Whether a recorded episode of one of the tasks failed; pass it to ``rollout`` as ``failed``."""
    if not any("failure" in info for info in episode.infos or ()):
        raise ValueError(
            'This episode has no info["failure"]. Wrap the environment in ReportFailure, or pass a predicate '
            "of your own as failed."
        )
    return any(info.get("failure") for info in episode.infos)


def fell(simulator: Any, observation: np.ndarray, terminated: bool, truncated: bool) -> bool:
    return terminated


def ran_out_of_time(simulator: Any, observation: np.ndarray, terminated: bool, truncated: bool) -> bool:
    return truncated and not terminated


def not_upright(simulator: Any, observation: np.ndarray, terminated: bool, truncated: bool) -> bool:
    return truncated and (observation[0] < math.cos(0.4) or abs(observation[2]) > 1.5)


def not_landed(simulator: Any, observation: np.ndarray, terminated: bool, truncated: bool) -> bool:
    if not (terminated or truncated):
        return False
    return simulator.game_over or abs(observation[0]) > 0.2 or not observation[6:].any()


def off_target(simulator: Any, observation: np.ndarray, terminated: bool, truncated: bool) -> bool:
    return truncated and math.hypot(*observation[8:10]) > 0.03


def lagged(
    simulator: Any, observation: np.ndarray, terminated: bool, truncated: bool, *, distance: float
) -> bool:
    return truncated and simulator.data.qpos[0] < distance


def fell_or_lagged(
    simulator: Any, observation: np.ndarray, terminated: bool, truncated: bool, *, distance: float
) -> bool:
    flipped = abs(observation[1]) > math.pi / 2
    return terminated or flipped or lagged(simulator, observation, terminated, truncated, distance=distance)


def not_delivered(simulator: Any, observation: np.ndarray, terminated: bool, truncated: bool) -> bool:
    return simulator.crashed or (truncated and not terminated)
