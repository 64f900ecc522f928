"""The real imitation package, from its rollouts to its BC policy under both wrappers."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from stable_baselines3.common.evaluation import evaluate_policy

import safeimitate as si
from safeimitate.sb3 import VecSafetyWrapper

pytest.importorskip("imitation")

from imitation.algorithms.bc import BC
from imitation.data import rollout, serialize
from imitation.data.wrappers import RolloutInfoWrapper
from imitation.util.logger import configure
from imitation.util.util import make_vec_env

from safeimitate_envs import TASKS

pytestmark = pytest.mark.filterwarnings("ignore::safeimitate.UnfitCloneWarning")

LIMIT = 40


def vector(seed):
    return make_vec_env(
        "CartPole-v1",
        rng=np.random.default_rng(seed),
        n_envs=4,
        max_episode_steps=LIMIT,
        post_wrappers=[lambda env, _: RolloutInfoWrapper(env)],
    )


def trajectories(policy, venv, episodes, **options):
    return rollout.rollout(
        policy, venv, rollout.make_min_episodes(episodes), np.random.default_rng(0), **options
    )


def expert(observations, state, starts):
    return np.array([TASKS["CartPole"].expert(row) for row in observations]), None


def push_right(observations, state, starts):
    return np.ones(len(observations), int), None


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder, venv = tmp_path_factory.mktemp("imitation"), vector(0)
    demos = trajectories(expert, venv, 40)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        trainer = BC(
            observation_space=venv.observation_space,
            action_space=venv.action_space,
            demonstrations=rollout.flatten_trajectories(demos),
            rng=np.random.default_rng(0),
            custom_logger=configure(folder / "log", []),
        )
        trainer.train(n_epochs=8, progress_bar=False)
    monitor = si.SafetyMonitor(seed=0).fit(demos)
    monitor.calibrate(trajectories(trainer.policy, vector(1), 100, deterministic_policy=True))
    return SimpleNamespace(demos=demos, trainer=trainer, monitor=monitor, folder=folder)


def test_a_saved_directory_gives_the_same_monitor(stack):
    serialize.save(stack.folder / "final.npz", stack.demos)
    again = si.SafetyMonitor(seed=0).fit(stack.folder / "final.npz")
    seen = stack.demos[0].obs[3]
    np.testing.assert_equal(again.policy.distributions(seen), stack.monitor.policy.distributions(seen))


def test_its_policy_is_guarded_by_the_single_wrapper(stack):
    env = si.SafetyWrapper(TASKS["CartPole"].make(max_episode_steps=LIMIT), stack.monitor, si.Halt())
    episodes = si.rollout(env, stack.trainer, 40, seed=0, deterministic=True)
    assert sum(episode.halted for episode in episodes) <= 8  # 5 % is promised
    assert all(episode.halted for episode in si.rollout(env, lambda _: 1, 5, seed=0))


def test_its_policy_is_guarded_by_the_sb3_wrapper(stack):
    venv = VecSafetyWrapper(vector(2), stack.monitor, si.Halt())
    _, lengths = evaluate_policy(stack.trainer.policy, venv, 40, return_episode_rewards=True)
    assert len(lengths) == 40 and sum(length < LIMIT for length in lengths) <= 8


def test_its_rollouts_record_halted_episodes(stack):
    venv = VecSafetyWrapper(vector(3), stack.monitor, si.Halt())
    for trajectory in trajectories(push_right, venv, 6, exclude_infos=False):
        assert trajectory.infos[-1]["safety"]["halted"] and trajectory.rews[-1] == 0
        assert np.array_equal(trajectory.obs[-1], trajectory.obs[-2])


def test_its_policy_is_a_fallback_under_both_wrappers(stack):
    on_alarm = si.Fallback(stack.trainer, deterministic=True)
    env = si.SafetyWrapper(TASKS["CartPole"].make(max_episode_steps=LIMIT), stack.monitor, on_alarm)
    single = si.rollout(env, lambda _: 1, 8, seed=0)
    several = trajectories(push_right, VecSafetyWrapper(vector(4), stack.monitor, on_alarm), 8)
    for episodes in single, several:
        assert np.mean([len(episode) for episode in episodes]) > 30  # alone, it falls within 11 steps


def test_its_policy_gives_its_probabilities_to_an_ensemble(stack):
    seen, policy = stack.demos[0].obs[3], stack.trainer.policy
    expected = policy.get_distribution(torch.tensor(seen[None])).distribution.probs.detach().numpy()
    (pair,) = si.Incongruence([stack.trainer], [policy], policy.action_space).distributions(seen)
    assert np.allclose(pair, expected)
