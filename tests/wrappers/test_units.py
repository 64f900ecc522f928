"""Wrappers that change units between an environment and its guard."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

import safeimitate as si
from safeimitate.sb3 import VecSafetyWrapper
from safeimitate_envs import TASKS
from tests.fixtures import toy
from tests.fixtures.vectors import MODERN, modern

pytestmark = pytest.mark.filterwarnings("error:The monitor will see")

ONE = np.float32(1)


def plain():
    return gym.make("Pendulum-v1", max_episode_steps=30)


def rescale_action(env):
    return gym.wrappers.RescaleAction(env, -ONE, ONE)


def rescale_observation(env):
    if MODERN:
        return gym.wrappers.RescaleObservation(env, -ONE, ONE)
    env = gym.wrappers.TransformObservation(env, lambda seen: seen / np.float32([1, 1, 8]))
    env.observation_space = spaces.Box(-1, 1, (3,))
    return env


CHANGES = [gym.wrappers.NormalizeObservation, rescale_action, rescale_observation]


@functools.cache
def demos():
    return si.rollout(plain(), TASKS["Pendulum"].expert, 40, seed=0)


def fitted(episodes, *given):
    with toy.hasty():
        return si.SafetyMonitor(*given, signals=["state"], seed=0).fit(episodes[:20]).calibrate(episodes[20:])


@pytest.fixture(scope="module", params=["given", "inferred"])
def monitor(request):
    return fitted(demos(), *((plain().observation_space, plain().action_space) * (request.param == "given")))


def guards(make):
    """Each way to guard what ``make`` makes: a wrapper, and the environment to give it."""
    yield si.SafetyWrapper, make()
    yield VecSafetyWrapper, DummyVecEnv([plain, make][::-1])
    yield VecSafetyWrapper, SubprocVecEnv([make], start_method="fork")
    if MODERN:
        yield si.VectorSafetyWrapper, gym.vector.SyncVectorEnv([make])
        yield si.VectorSafetyWrapper, gym.vector.AsyncVectorEnv([make], context="fork")


@pytest.mark.parametrize("change", CHANGES)
def test_other_units_are_refused_in_every_member(monitor, change):
    for wrapper, env in guards(lambda: gym.wrappers.RecordEpisodeStatistics(change(plain()))):
        with pytest.raises(ValueError, match="outside the guard"):
            wrapper(env, monitor)
        env.close()


@modern
def test_vector_wrappers_that_change_units_are_refused(monitor):
    wrappers, envs = gym.wrappers.vector, gym.vector.SyncVectorEnv([plain] * 2)
    rescaled = (kind(envs, -ONE, ONE) for kind in (wrappers.RescaleAction, wrappers.RescaleObservation))
    for inner in wrappers.NormalizeObservation(envs), *rescaled:
        with pytest.raises(ValueError, match="outside the guard"):
            si.VectorSafetyWrapper(inner, monitor)


def test_wrappers_that_keep_the_units_are_accepted(monitor):
    def make():
        return gym.wrappers.NormalizeReward(gym.wrappers.ClipAction(plain()))

    for wrapper, env in guards(make):
        assert wrapper(env, monitor).monitor is monitor
        env.close()
    assert VecSafetyWrapper(VecNormalize(DummyVecEnv([plain]), norm_obs=False), monitor).reset().shape == (
        1,
        3,
    )


@pytest.mark.parametrize("change", CHANGES)
def test_outside_the_guard_they_change_no_verdict(monitor, change):
    episode, env = demos()[0], change(si.SafetyWrapper(plain(), monitor))
    env.reset(seed=episode.seed)
    actions = episode.actions / (2 if change is rescale_action else 1)
    statistics = [env.step(action)[-1]["safety"]["statistic"] for action in actions]
    np.testing.assert_allclose(statistics, monitor.score(episode).statistic, atol=1e-2)


@pytest.mark.parametrize("change", CHANGES[1:])
def test_a_monitor_fitted_through_a_rescaling_needs_it(change):
    env = change(plain())
    episodes = si.rollout(env, lambda seen: env.action_space.sample(), 40, seed=0)
    given = fitted(episodes, env.observation_space, env.action_space)
    for own in given, fitted(episodes):
        assert si.SafetyWrapper(env, own).monitor is own
    with pytest.raises(ValueError, match="units differ"):
        si.SafetyWrapper(plain(), given)


def frozen():
    """Normalisers that have learned the demonstrations' moments, each with the wrapper that guards it."""
    pairs = [(VecSafetyWrapper, VecNormalize(DummyVecEnv([plain]), training=False))]
    if MODERN:
        pairs.append((si.SafetyWrapper, gym.wrappers.NormalizeObservation(plain())))
        pairs[-1][1].update_running_mean = False
    for _, env in pairs:
        env.obs_rms.update(np.concatenate([episode.observations for episode in demos()]))
    return pairs


def test_frozen_statistics_are_refused_unless_the_demonstrations_went_through_them(monitor):
    normalise = frozen()[0][1].normalize_obs
    through = fitted([episode.replace(observations=normalise(episode.observations)) for episode in demos()])
    for wrapper, env in frozen():
        assert wrapper(env, through).monitor is through
        with pytest.raises(ValueError, match="had not changed"):
            wrapper(env, monitor)
