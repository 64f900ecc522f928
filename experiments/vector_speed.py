"""What do the vector wrappers cost on top of the kernel, while no alarm is on?

The environment replays recorded CartPole episodes and costs next to nothing, so that the wrapper is what is
timed. The kernel's time is taken inside each step and subtracted, as is the environment's.
"""

import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from safeimitate_envs import TASKS
from stable_baselines3.common.vec_env import DummyVecEnv

import safeimitate as si
from experiments._common import parser
from safeimitate.sb3 import VecSafetyWrapper

TASK = TASKS["CartPole"]


class Replay(gym.vector.VectorEnv):
    def __init__(self, observations: np.ndarray) -> None:
        self.frames, self.num_envs, env = observations, observations.shape[1], TASK.make()
        self.single_observation_space, self.single_action_space = env.observation_space, env.action_space
        self.outcome = np.ones(self.num_envs), *np.zeros((2, self.num_envs), bool)

    def reset(self, **_: Any) -> tuple:
        self.rest = iter(self.frames)
        return next(self.rest), {}

    def step(self, actions: Any) -> tuple:
        return next(self.rest), *self.outcome, {}


class VecReplay(DummyVecEnv):
    def __init__(self, observations: np.ndarray) -> None:
        super().__init__([TASK.make] * observations.shape[1])
        self.replay = Replay(observations)

    def reset(self) -> Any:
        return self.replay.reset()[0]

    def step_wait(self) -> Any:
        return *self.replay.step(None)[:3], self.buf_infos


class Stopwatch:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function, self.seconds = function, list[float]()

    def __call__(self, argument: Any) -> Any:
        start = time.perf_counter()
        result = self.function(argument)
        self.seconds.append(time.perf_counter() - start)
        return result


def measure(guarded: Any, inner: Any, actions: np.ndarray, repeats: int) -> dict[str, float]:
    desk = guarded._slots._desk
    desk.judge = kernel = Stopwatch(desk.judge)
    whole, bare = Stopwatch(guarded.step), Stopwatch(inner.step)
    for _ in range(repeats):
        for env, step in (guarded, whole), (inner, bare):
            env.reset()
            for batch in actions:
                step(batch)
    rest = np.median(np.subtract(whole.seconds, kernel.seconds)) - np.median(bare.seconds)
    per_slot = 1e6 / actions.shape[1]
    return {"kernel, µs a slot": per_slot * np.median(kernel.seconds), "wrapper, µs a slot": per_slot * rest}


def main(argv: list[str] | None = None) -> pd.DataFrame:
    args = parser(__doc__, "vector_speed").parse_args(argv)
    env = TASK.make(max_episode_steps=50)
    monitor = si.SafetyMonitor(env.observation_space, env.action_space, seed=0)
    monitor.fit(si.rollout(env, TASK.expert, 30, seed=0))
    episodes = si.rollout(env, monitor.policy, 100, seed=1)
    monitor.calibrate(episodes)
    quiet = [episode for episode in episodes if len(episode) == 50 and not monitor.score(episode).alarm.any()]
    rows, on_alarm = [], si.Fallback(TASK.expert)
    wrapper: Any
    for slots in 8, 64:
        seen, actions = (
            np.stack([vars(e)[name] for e in quiet[:slots]], 1) for name in ("observations", "actions")
        )
        for wrapper, inner in (si.VectorSafetyWrapper, Replay(seen)), (VecSafetyWrapper, VecReplay(seen)):
            times = measure(wrapper(inner, monitor, on_alarm), inner, actions, 2 if args.quick else 40)
            rows.append({"wrapper": wrapper.__name__, "slots": slots, **times})
    table = pd.DataFrame(rows)
    print(table.round(2).to_string(index=False))
    return table


if __name__ == "__main__":
    main()
