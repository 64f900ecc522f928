import gymnasium as gym
import joblib
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from safeimitate.episodes import rollout
from safeimitate.policies import as_policy

OBS = np.array([0.5, -0.5, 2.0], np.float32)


class Counter:
    def __init__(self):
        self.count = 0

    def act(self, observation):
        self.count += 1
        return self.count

    __call__ = act

    def reset(self):
        self.count = 0


@pytest.mark.parametrize("bound", [False, True])
def test_forks_of_a_stateful_policy_are_independent(bound):
    policy = as_policy(Counter().act if bound else Counter())
    twin = policy.fork()
    assert [policy(0), policy(0), twin(0)] == [1, 2, 1]
    policy.reset()
    assert [policy(0), twin(0)] == [1, 2]
    assert as_policy(policy) is policy


def test_call_wins_over_predict_unless_a_mode_is_asked_for():
    class Both:
        def __call__(self, observation):
            return "call"

        def predict(self, observation, state=None, episode_start=None, deterministic=True):
            return deterministic, None

    assert as_policy(Both())(0) == "call"
    assert as_policy(as_policy(Both()), deterministic=False)(0) is False


def test_sb3_model_brings_its_normalisation():
    env = VecNormalize(DummyVecEnv([lambda: gym.make("Pendulum-v1")]))
    env.obs_rms.mean += 3
    model = PPO("MlpPolicy", env, seed=0)
    raw, scaled = (model.predict(obs, deterministic=True)[0] for obs in (OBS, env.normalize_obs(OBS)))
    assert raw != scaled
    assert as_policy(model, deterministic=True).fork()(OBS) == scaled
    assert as_policy(model.predict, deterministic=True)(OBS) == scaled
    assert as_policy(model.policy, deterministic=True, normalize=env)(OBS) == scaled
    assert as_policy(model, deterministic=True, normalize=False)(OBS) == raw
    assert as_policy(model).fork().wrapped is model
    assert as_policy(model)(OBS) != as_policy(model)(OBS)


def test_recurrent_state_is_carried_reset_and_not_shared():
    model = pytest.importorskip("sb3_contrib").RecurrentPPO("MlpLstmPolicy", "Pendulum-v1", seed=0)
    policy = as_policy(model, deterministic=True)
    first, second = policy(OBS), policy(OBS)
    assert first != second
    assert policy.fork()(OBS) == first
    for episode in rollout(gym.make("Pendulum-v1"), policy, 2, seed=0, max_steps=2):
        assert episode.actions[0] == model.predict(episode.observation(0), deterministic=True)[0]


def test_what_is_no_policy_is_refused():
    class Regressor:
        def predict(self, rows):
            return np.zeros(2)

    with pytest.raises(ValueError, match=r"PPO\.load"):
        as_policy("model.zip")
    with pytest.raises(ValueError, match=r"VecNormalize\.load"):
        as_policy(abs, normalize="stats.pkl")
    with pytest.raises(ValueError, match=r"must return \(action, state\)"):
        as_policy(Regressor())(OBS)


@pytest.mark.filterwarnings("error:Running in one process")
def test_normalisation_travels_to_workers():
    env = VecNormalize(DummyVecEnv([lambda: gym.make("Pendulum-v1")]))
    env.obs_rms.mean += 3
    model = PPO("MlpPolicy", env, seed=0)
    with joblib.parallel_config(backend="threading"):
        last = rollout(gym.make("Pendulum-v1"), model, 4, deterministic=True, max_steps=1, n_jobs=2)[-1]
    assert last.actions[0] == model.predict(env.normalize_obs(last.observation(0)), deterministic=True)[0]
    assert model.get_env() is env
