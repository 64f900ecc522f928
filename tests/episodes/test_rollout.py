import random

import gymnasium as gym
import joblib
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO

from safeimitate.episodes import rollout

pytestmark = pytest.mark.filterwarnings("error:Running in one process")


class Scripted(gym.Env):
    """Counts its steps in one reused buffer, and reports the given infos."""

    observation_space = action_space = gym.spaces.Box(-9, 9, (1,))

    def __init__(self, infos=None):
        self.infos, self.state = infos, np.zeros(1)

    def reset(self, *, seed=None, options=None):
        self.state[:] = 0
        return self.state, {}

    def step(self, action):
        action[:] = -1
        self.state += 1
        t = int(self.state[0])
        info = self.infos[t - 1] if self.infos else {}
        return self.state, 1.0, False, t == len(self.infos or ()), info


def digest(episodes):
    return [(e.seed, e.observations.tobytes(), e.actions.tobytes(), e.failed, e.source) for e in episodes]


def test_buffers_are_copied_and_max_steps_truncates():
    [episode] = rollout(Scripted(), lambda obs: obs * 2, 1, max_steps=3)
    assert episode.observations[:, 0].tolist() == [0, 1, 2, 3]
    assert episode.actions[:, 0].tolist() == [0, 2, 4]
    assert (episode.terminated, episode.truncated, episode.failed) == (False, True, None)


def test_an_endless_episode_is_refused():
    with pytest.raises(ValueError, match=r"not ended after 100,000 steps. Pass max_steps"):
        rollout(Scripted, np.copy, 1)


def test_wrapper_conventions():
    def safety(executed, intervened=False, halted=False):
        return {"safety": {"executed_action": executed, "intervened": intervened, "halted": halted}}

    [calm] = rollout(Scripted([{"proposed_action": [7.0]}, safety([1.0])]), np.copy, 1)
    assert calm.actions[:, 0].tolist() == [7, 1] and calm.proposed_actions is None
    [guarded] = rollout(Scripted([safety([0.0]), safety(5.0, True), safety(None, True, True)]), np.copy, 1)
    assert guarded.actions[:, 0].tolist() == [0, 5, 2]
    assert guarded.proposed_actions[:, 0].tolist() == [0, 1, 2]
    assert guarded.halted and guarded.intervened


def test_failure_is_judged_on_true_observations():
    env = Scripted([{}, {"true_observation": np.array([9.0])}])
    [episode] = rollout(env, np.copy, 1, failed=lambda e: e.observations[:, 0].tolist() == [0, 1, 9])
    assert episode.failed is True and episode.observations[:, 0].tolist() == [0, 1, 2]


def test_seeds():
    env = gym.make("CartPole-v1")

    def run(count, seed):
        return rollout(env, lambda obs: env.action_space.sample(), count, seed=seed, max_steps=4)

    assert digest(run(2, 1)) == digest(run(5, 1))[:2]
    episodes = [episode for seed in (0, 1, 2, 2**32, None, None) for episode in run(20, seed)]
    assert len({episode.observations[0].tobytes() for episode in episodes}) == 120
    assert np.array_equal(env.reset(seed=episodes[-1].seed)[0], episodes[-1].observations[0])


@pytest.mark.parametrize("algorithm", [PPO, DQN])
def test_stochastic_models_repeat_and_leave_global_generators_alone(algorithm):
    env = gym.make("CartPole-v1")
    model = algorithm("MlpPolicy", env, **({"buffer_size": 10} if algorithm is DQN else {"n_steps": 64}))
    model.learn(1)
    model.exploration_rate = 0.5

    def generators():
        return random.getstate(), np.random.get_state()[1].tobytes(), torch.get_rng_state().tolist()

    before = generators()
    serial = rollout(env, model, 6, seed=0)
    with joblib.parallel_config(backend="threading"):
        threaded = rollout(env, model, 6, seed=0, n_jobs=3)
    assert generators() == before
    assert digest(serial) == digest(threaded)


@pytest.mark.parametrize("backend", ["loky", "dask"])
def test_other_processes_give_the_same_episodes(backend, request):
    if backend == "dask":
        distributed = pytest.importorskip("distributed")
        cluster = distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        )
        request.addfinalizer(cluster.close)
        request.addfinalizer(distributed.Client(cluster).close)
    env = gym.make("CartPole-v1")
    model = PPO("MlpPolicy", env, seed=0) if backend == "dask" else None

    def policy(obs):
        own = model.predict(obs)[0] if model else random.getrandbits(1)
        return int(own) ^ env.action_space.sample() ^ np.random.randint(2)

    serial = rollout(env, policy, 9, seed=3, failed=lambda e: len(e) < 20)
    with joblib.parallel_config(backend=backend, n_jobs=2):
        assert digest(rollout(env, policy, 9, seed=3, failed=lambda e: len(e) < 20)) == digest(serial)


def test_a_private_generator_is_never_replayed_by_workers():
    def run(n_jobs):
        noise = np.random.default_rng(0)
        return rollout(Scripted, lambda obs: noise.random(1), 6, seed=0, max_steps=2, n_jobs=n_jobs)

    with pytest.warns(UserWarning, match="Running in one process"):
        assert digest(run(2)) == digest(run(1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"episodes": 0}, "episodes must be"),
        ({"seed": -1}, "seed must be"),
        ({"max_steps": 0}, "max_steps must be"),
        ({"failed": True}, "failed must be a function"),
        ({"failed": lambda e: e.observations > 0}, "one True or False"),
        ({"env": "CartPole-v1"}, r"gym\.make"),
        ({"env": lambda: gym.vector.SyncVectorEnv([Scripted])}, "pass n_jobs"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        rollout(**{"env": Scripted([{}]), "policy": np.copy, "episodes": 1} | arguments)
