import numpy as np
import pytest
from gymnasium import spaces
from threadpoolctl import threadpool_info, threadpool_limits

import safeimitate as si
from safeimitate.models import ClonedPolicy, Steps, train_clone
from safeimitate.models.clone import _ensembles
from safeimitate.models.clone._ensembles import MEMBERS
from safeimitate.models.inputs._units import fit_units
from safeimitate.spaces import Actions, Sensors
from safeimitate_envs import TASKS, failed

PLANE = spaces.Box(-np.inf, np.inf, (2,))
LEVER = spaces.Box(-1.0, 1.0, (1,))


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(_ensembles, "_STAGES", _ensembles._STAGES[:1])


def shown(expert, seed=0):
    """Four episodes of ``expert``, a function of (n, 2) observations."""
    states = np.random.default_rng(seed).normal(size=(4, 200, 2))
    return [si.Episode(rows, expert(rows)) for rows in states]


def clone(first, second, action_space=LEVER, observation_space=PLANE, seed=0):
    sensors, actions = Sensors(observation_space), Actions(action_space)
    halves = [
        [Steps(sensors.encode(e.observations), actions.encode(e.actions), None) for e in half]
        for half in (first, second)
    ]
    units = fit_units(halves[0] + halves[1], np.arange(sensors.size), sensors.owners, actions)
    return ClonedPolicy(sensors, actions, units, train_clone(units, halves, np.random.default_rng(seed)))


def saturating(rows):
    return np.clip(rows[:, :1] * rows[:, 1:], -1, 1)


def test_learns_a_saturating_law(brief):
    policy = clone(shown(saturating), shown(saturating, 1))
    rows = np.random.default_rng(2).normal(size=(500, 2))
    assert np.abs(policy.act_on_rows(rows) - saturating(rows)).mean() < 0.03


def test_learns_choices_in_each_dimension(brief):
    def expert(rows):
        return np.stack([rows[:, 0] * rows[:, 1] > 0, np.digitize(rows[:, 0], [-0.5, 0.5])], axis=1)

    policy = clone(shown(expert), shown(expert, 1), spaces.MultiDiscrete([2, 3]))
    rows = np.random.default_rng(2).normal(size=(500, 2))
    assert ((policy.act_on_rows(rows) == expert(rows)).mean(axis=0) > 0.95).all()


def test_each_ensemble_learns_from_its_own_half_alone(brief):
    policy = clone(shown(lambda rows: 0.3 * rows[:, :1]), shown(lambda rows: -0.3 * rows[:, :1], 1))
    (belief,) = policy.distributions(np.array([1.0, 0.0]))
    assert policy.networks.members == 2 * MEMBERS
    assert belief[:, 0] == pytest.approx([0.3, -0.3], abs=0.02)


def test_the_spread_follows_the_experts_noise(brief):
    def expert(rows):
        noise = np.random.default_rng(abs(int(1e6 * rows[0, 0]))).normal(size=(len(rows), 1))
        return noise * np.where(rows[:, :1] > 0, 0.2, 0.02)

    policy = clone(shown(expert), shown(expert, 1))
    calm, noisy = (policy.distributions(np.array([x, 0.0]))[0][:, 1] for x in (-1, 1))
    assert (calm < 0.04).all() and (noisy > 0.1).all() and (noisy < 0.3).all()


def test_the_seed_alone_decides_and_the_thread_pools_are_left_as_they_were(brief):
    halves = shown(saturating), shown(saturating, 1)
    first, other = (clone(*halves, seed=seed).networks.second for seed in (0, 1))
    with threadpool_limits(2):
        pools = threadpool_info()
        again = clone(*halves).networks.second
        assert threadpool_info() == pools
    assert (first == again).all() and (first != other).any()


def test_only_an_echo_is_blurred():
    rng = np.random.default_rng(0)
    cause = np.sin(np.arange(2000) / 40)
    action = cause + rng.normal(0, 0.001, 2000)
    echo = np.roll(action, 3)
    inputs = np.stack([cause, echo, rng.normal(size=2000), np.zeros(2000)], axis=1).astype(np.float32)
    blur = _ensembles._blur(inputs, action[:, None], [1000, 1000])
    assert blur == pytest.approx([0, 6 * np.diff(echo[3:]).std(), 0, 0], rel=0.1)
    # Episodes of one step have no last action.
    assert not _ensembles._blur(inputs, action[:, None], [1] * 2000).any()


def test_the_clone_steers_despite_an_echo(monkeypatch):
    monkeypatch.setattr(_ensembles, "_STAGES", _ensembles._STAGES[:2])
    task = TASKS["Courier"]
    env = task.make()
    demos = si.rollout(env, task.expert, 40, seed=3)

    def failures():
        policy = clone(demos[:20], demos[20:], env.action_space, env.observation_space)
        return sum(episode.failed for episode in si.rollout(env, policy, 50, seed=4, failed=failed))

    assert failures() <= 4
    monkeypatch.setattr(_ensembles, "_blur", lambda inputs, *_: np.zeros(inputs.shape[1]))
    assert failures() >= 10
