from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from safeimitate_envs import TASKS


@pytest.fixture(params=TASKS)
def task(request):
    task = TASKS[request.param]
    if task.name == "Acrobot" and gym.__version__ < "1" and np.__version__ >= "2":
        pytest.skip("gymnasium 0.29's own Acrobot needs numpy 1")
    if task.env_id not in gym.registry:
        pytest.skip(f"{task.env_id} needs a newer gymnasium")
    for folder, package in (("box2d", "Box2D"), ("mujoco", "mujoco")):
        if folder in gym.spec(task.env_id).entry_point:
            pytest.importorskip(package)
    return task


@pytest.fixture(scope="session")
def play():
    def play(env, policy, seed, steps=1000):
        observation, info = env.reset(seed=seed)
        observations, infos, total = [observation], [info], 0.0
        for _ in range(steps):
            observation, reward, terminated, truncated, info = env.step(policy(observation))
            observations.append(observation)
            infos.append(info)
            total += reward
            if terminated or truncated:
                break
        truth = [info.get("true_observation", seen) for info, seen in zip(infos, observations, strict=True)]
        return SimpleNamespace(
            observations=np.array(observations), truth=np.array(truth), infos=infos[1:], total=total
        )

    return play
