import gymnasium as gym
import numpy as np
import pytest

import safeimitate as si
from experiments._ledge import Ledge, walk
from safeimitate.assurance._dagger import _Stints


class Line(gym.Env):
    """Bring x near 0 within 12 steps. The demonstrations start on the right alone."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (1,)), gym.spaces.Box(-1, 1, (1,))

    def __init__(self, left):
        self.left = left

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(1, 3) * (-1 if self.np_random.random() < self.left else 1)
        self.t = 0
        return np.float32([self.x]), {}

    def step(self, action):
        self.x, self.t = self.x + 0.5 * float(action[0]), self.t + 1
        return np.float32([self.x]), 0.0, False, self.t == 12, {"failure": self.t == 12 and abs(self.x) > 0.8}


class Expert:
    def __init__(self):
        self.asked = []

    def __call__(self, observation):
        self.asked.append(observation[0])
        return -np.sign(observation) * (abs(observation) > 0.5).astype(np.float32)


@pytest.fixture(scope="module")
def demos():
    return si.rollout(Line(0), Expert(), 6, seed=0)


def test_the_expert_is_asked_only_after_alarms_and_the_clone_learns(demos):
    expert, template, env = Expert(), si.SafetyMonitor(seed=0), Line(0.3)
    options = {"lead": 10, "stint": 4, "pause": 2, "labels_per_round": 64, "episodes": 100, "seed": 0}
    history = si.dagger(env, expert, demos, template, stop=lambda state: state.failure_rate < 0.05, **options)
    first, last = history[0], history[-1]
    assert first.failure_rate > 0.15 and last.failure_rate < 0.05 and len(history) <= 3
    added = last.demonstrations[len(demos) :]
    assert last.labels == len(expert.asked) == sum(map(len, added)) and last.takeovers == len(added)
    assert max(map(len, added)) == 4 and 64 <= history[1].labels < 64 + 12
    for each in added:
        np.testing.assert_array_equal(each.actions, Expert()(each.observations[:-1]))
    assert last.monitor.fit_report.demonstrations == len(last.demonstrations)
    assert last.monitor.guarantee.alpha == 0.05 and len(demos) == 6 and "not fitted" in repr(template)

    watched = si.SafetyWrapper(env, first.monitor.at_level(first.gate))
    earliest = {each.seed: each for each in reversed(history[1].demonstrations[len(demos) :])}
    for seed, stint in earliest.items():
        observation, _ = watched.reset(seed=seed)
        for _ in range(12):
            following, *_, info = watched.step(first.monitor.policy(observation))
            if info["safety"]["alarm"]:
                break
            observation = following
        assert observation == stint.observations[0]


@pytest.mark.parametrize(("pause", "actions"), [(0, [1, 1]), (1, [1, 0])])
def test_with_no_pause_the_expert_finishes_the_episode(monitor, pause, actions):
    env = si.SafetyWrapper(Ledge(), monitor.at_level(1.0), _Stints(si.Fallback(lambda obs: 1), 1, pause))
    assert si.rollout(env, walk, 1)[0].actions.tolist() == actions


def test_the_expert_drives_while_the_clone_never_succeeds(demos):
    first, last = si.dagger(Line(1), Expert(), demos, rounds=1, episodes=4, seed=0)
    assert (first.gate, first.monitor.is_calibrated, first.failure_rate) == (None, False, 1)
    assert last.labels == 48 and last.failure_rate < 0.5 and last.monitor.is_calibrated


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rounds": -1}, "rounds must"),
        ({"stint": 0}, "stint must"),
        ({"labels_per_round": 0}, "labels_per_round must"),
        ({"calibration_episodes": 10}, "at least 19"),
        ({"monitor": "file"}, "monitor must"),
    ],
)
def test_bad_input(demos, options, message):
    with pytest.raises(ValueError, match=message):
        si.dagger(Line(0), Expert(), demos, **options)
