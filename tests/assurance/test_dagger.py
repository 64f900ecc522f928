import gymnasium as gym
import numpy as np
import pytest

import safeimitate as si
from experiments._ledge import Ledge, walk
from safeimitate.assurance import _dagger
from safeimitate.assurance._dagger import Round, _Stints, _widened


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


def test_the_expert_takes_turns_from_the_start_while_the_clone_never_succeeds(demos):
    expert = Expert()
    first, last = si.dagger(Line(1), expert, demos, rounds=1, episodes=8, stint=3, pause=1, seed=0)
    assert (first.gate, first.monitor.is_calibrated, first.failure_rate) == (None, False, 1)
    assert last.labels == len(expert.asked) == 72 and last.failure_rate < 0.5 and last.monitor.is_calibrated
    for each in last.demonstrations[len(demos) :]:
        np.testing.assert_array_equal(each.actions, Expert()(each.observations[:-1]))


def nearest_label(episodes):
    seen = np.concatenate([episode.observations[:-1, 0] for episode in episodes])
    taken = np.concatenate([episode.actions for episode in episodes])
    return lambda observation: taken[np.abs(seen - observation).argmin()]


def test_the_user_s_learner_is_trained_and_its_failures_teach_the_risk_signal(demos):
    sizes = []
    learner = lambda episodes: sizes.append(len(episodes)) or nearest_label(episodes)  # noqa: E731
    first, last = si.dagger(Line(0.3), Expert(), demos, learner=learner, rounds=1, lead=8, seed=0)
    assert sizes == [len(demos), len(last.demonstrations)] and "risk" in first.monitor.signals
    assert first.failure_rate > 0.15 and last.failure_rate < 0.05
    assert first.policy([-2.0]) == 0 and last.policy([-2.0]) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rounds": -1}, "rounds must"),
        ({"stint": 0}, "stint must"),
        ({"labels_per_round": 0}, "labels_per_round must"),
        ({"calibration_episodes": 10}, "at least 19"),
        ({"monitor": "file"}, "monitor must"),
        ({"learner": "bc"}, "learner must be"),
        ({"learner": lambda episodes: None}, "must return the policy"),
    ],
)
def test_bad_input(demos, options, message):
    with pytest.raises(ValueError, match=message):
        si.dagger(Line(0), Expert(), demos, **options)


@pytest.mark.parametrize(
    ("rates", "gate"),
    [
        ([0.5, 0.3, 0.1], 0.05),
        ([0.5, 0.45], 0.2),
        ([0.5, 0.2, 0.3, 0.18], 0.8),
        ([0.5, 0.5, 0.5, 0.5], None),
        ([0.5, 0.5, 0.0], 0.05),
        ([None, None], 0.05),
    ],
)
def test_the_gate_widens_while_rounds_bring_no_gain(rates, gate):
    *earlier, last = (Round(None, [], 0, 0, rate, 0.05, None) for rate in rates)
    assert _widened(last, earlier) == pytest.approx(gate)


def test_each_round_with_no_new_labels_widens_the_gate_once(demos, monkeypatch):
    monkeypatch.setattr(_dagger, "_stretches", lambda episode, driven: [])
    options = {"learner": nearest_label, "rounds": 2, "episodes": 1, "lead": 0, "seed": 0}
    template = si.SafetyMonitor(seed=0, signals=["state"])
    first, second, third = si.dagger(Line(0.1), Expert(), demos, template, **options)
    assert third.labels == 0 and [second.gate, third.gate] == [4 * first.gate, 16 * first.gate]
