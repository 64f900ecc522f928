"""Text in an observation reaches policies and safety actions, and is no sensor."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import safeimitate as si
from tests.fixtures import toy
from tests.fixtures.vectors import modern

TEXT = spaces.Text(20, charset="abcdefghijklmnopqrstuvwxyz ")
FORMS = {
    "dict": (lambda x, text: {"mission": text, "x": x}, lambda seen: (seen["x"], seen["mission"])),
    "tuple": (lambda x, text: (text, x), lambda seen: seen[::-1]),
    "nested": (lambda x, text: {"a": {"say": text}, "x": x}, lambda seen: (seen["x"], seen["a"]["say"])),
}


def as_space(tree):
    if isinstance(tree, dict):
        return spaces.Dict({key: as_space(part) for key, part in tree.items()})
    return spaces.Tuple(tree) if isinstance(tree, tuple) else tree


class Told(gym.ObservationWrapper):
    def __init__(self, form, mission="go home", fault=None):
        super().__init__(toy.Toy(fault=fault))
        self.join, self.mission = FORMS[form][0], mission
        self.observation_space = as_space(self.join(toy.SEEN, TEXT))

    def observation(self, observation):
        return self.join(observation, self.mission)


def expert(form, missions):
    def act(observation):
        x, mission = FORMS[form][1](observation)
        missions.append(mission)
        return toy.expert(np.nan_to_num(x))

    return act


def prepared(form, given=True):
    env = Told(form)
    episodes = si.rollout(env, expert(form, []), 32, seed=0)
    with toy.hasty():
        monitor = si.SafetyMonitor(*(env.observation_space, env.action_space) * given, seed=0)
        return monitor.fit(episodes[:12]).calibrate(episodes[12:]), episodes


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_the_whole_path(form, given, tmp_path):
    monitor, episodes = prepared(form, given)
    assert len(monitor.sensor_names) == 3
    monitor.save(tmp_path / "monitor")
    si.save_episodes(episodes, tmp_path / "episodes")
    loaded, missions = si.SafetyMonitor.load(tmp_path / "monitor"), []
    again = loaded.score(si.load_episodes(tmp_path / "episodes")[0])
    assert np.array_equal(again.statistic, monitor.score(episodes[0]).statistic)

    inner = Told(form, "never heard", toy.Bias(size=np.nan))
    env = si.SafetyWrapper(inner, loaded, si.Fallback(expert(form, missions)))
    (episode,) = si.rollout(env, loaded.policy, 1, seed=1)
    toy.assert_same(toy.verdicts_of(episode), monitor.score(episode))
    assert set(missions) == {"never heard"}


@modern
@pytest.mark.parametrize("form", FORMS)
def test_each_slot_s_safety_action_gets_its_own_text(form):
    monitor, missions = prepared(form)[0], []
    inner = gym.vector.SyncVectorEnv([lambda text=text: Told(form, text) for text in ("left", "go right")])
    envs = si.VectorSafetyWrapper(inner, monitor, si.Fallback(expert(form, missions)))
    assert monitor.policy.predict(envs.reset(seed=0)[0])[0].shape == (2, 2)
    envs.step(np.full((2, 2), np.nan))
    assert missions == ["left", "go right"] and type(missions[0]) is str


def test_own_ensembles_pass_over_the_text():
    policy = expert("dict", [])
    signal = si.Incongruence([policy], [policy], toy.PUSHES)
    assert signal.step(Told("dict").reset(seed=0)[0], np.zeros(2), None) == pytest.approx(0)


def test_text_alone_is_refused():
    for space in TEXT, spaces.Dict(mission=TEXT):
        with pytest.raises(ValueError, match="empty of numbers"):
            si.SafetyMonitor(space)


def test_minigrid(tmp_path):
    pytest.importorskip("minigrid")

    def walk(observation):
        assert "goal" in observation["mission"]
        return 1 if observation["image"][3, 5, 0] == 2 else 2  # turn at a wall

    env = gym.make("MiniGrid-Empty-Random-6x6-v0", max_episode_steps=20)
    episodes = si.rollout(env, walk, 50, seed=0)
    with toy.hasty():
        monitor = si.SafetyMonitor(env.observation_space, env.action_space, seed=0).fit(episodes[:20])
        monitor.calibrate(episodes[20:]).save(tmp_path / "monitor")
    assert len(monitor.sensor_names) == 1 + 7 * 7 * 3
    guarded = si.SafetyWrapper(env, tmp_path / "monitor", si.Fallback(walk))
    (episode,) = si.rollout(guarded, lambda observation: 6, 1, seed=1)
    toy.assert_same(toy.verdicts_of(episode), monitor.score(episode))
