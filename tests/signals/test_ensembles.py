import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from scipy.stats import norm
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import safeimitate as si

SEEN = np.array([0.6, -0.8, 2.0], np.float32)
BOX = spaces.Box(-2, 2, (1,))


def model(kind, space, seed=0, policy="MlpPolicy", **options):
    env = gym.make("Pendulum-v1")
    env.action_space = space
    made = kind(policy, env, seed=seed, **options)
    if hasattr(made.policy, "action_net"):
        made.policy.action_net.weight.data *= 100  # as made, it is all but uniform
    return made


def always(action):
    return lambda observation: action


def samples(policy, count=8000):
    return policy.predict(np.tile(SEEN, (count, 1)))[0].reshape(count, -1)


def test_votes_by_hand():
    space = spaces.MultiDiscrete([2, 3], start=[5, -1])
    first, second = [always([5, -1]), always([5, -1])], [always([5, -1]), *[always([5, 1])] * 3]
    assert si.Incongruence(first, second, space).step(SEEN, None, None) == pytest.approx(0.875)
    assert si.Incongruence(first, second, space, si.delta_star).step(SEEN, None, None) == pytest.approx(0.75)
    surprise = si.Incongruence(first, second, space, si.bayesian_surprise)
    assert surprise.step(SEEN, None, None) == pytest.approx(np.log(4))
    assert si.Incongruence(first, first, space).step(SEEN, None, None) == 0


def test_continuous_actions_are_binned_normals():
    signal = si.Incongruence([always([-0.45]), always([0.05])], always([0.3]), BOX)
    edges = np.linspace(-4, 4, 65)
    p, q = np.diff(norm.cdf(edges, -0.2, 0.25)), np.diff(norm.cdf(edges, 0.3, 0.125))
    assert signal.step(SEEN, None, None) == pytest.approx(si.delta_max(p, q), abs=1e-5)


def test_unbounded_actions_take_their_range_from_the_demonstrations():
    pair = always([0.1]), always([0.3])
    signal = si.Incongruence(*pair, spaces.Box(-np.inf, np.inf, (1,)))
    with pytest.raises(ValueError, match="fit"):
        signal.step(SEEN, None, None)
    signal.fit([si.Episode([[0.0], [0.0]], [[-2.0], [2.0]])])
    assert signal.step(SEEN, None, None) == si.Incongruence(*pair, BOX).step(SEEN, None, None)


@pytest.mark.parametrize("space", [spaces.Discrete(4), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)])
def test_choices_have_the_models_own_probabilities(space):
    policy = model(PPO, space)
    found = si.Incongruence(policy, policy.policy, space).distributions(SEEN)
    for pair, drawn in zip(found, samples(policy).astype(int).T, strict=True):
        assert np.allclose(pair, np.bincount(drawn) / len(drawn), atol=0.02)  # 3.5 standard errors


@pytest.mark.parametrize("kind", [PPO, SAC])
def test_continuous_models_have_their_own_spread(kind):
    policy = model(
        kind, BOX, **({"buffer_size": 1} if kind is SAC else {"policy_kwargs": {"log_std_init": -1}})
    )
    (pair,) = si.Incongruence(policy, policy, BOX).distributions(SEEN)
    bins = np.arange(pair.shape[1]) * 4 / 32
    spread = np.sqrt(pair[0] @ bins**2 - (pair[0] @ bins) ** 2)
    assert spread == pytest.approx(np.diff(np.quantile(samples(policy), [0.16, 0.84]))[0] / 2, rel=0.05)


@pytest.mark.parametrize(("kind", "space"), [(DQN, spaces.Discrete(3)), (TD3, BOX)])
def test_models_without_a_distribution_vote_deterministically(kind, space):
    policy = model(kind, space, buffer_size=1)
    policy.exploration_rate = 1.0
    signal = si.Incongruence(policy, always(policy.predict(SEEN, deterministic=True)[0]), space)
    assert max(signal.step(SEEN, None, None) for _ in range(10)) == 0


def test_a_models_normalisation_is_used():
    venv = VecNormalize(make_vec_env("Pendulum-v1"))
    venv.obs_rms.mean += 3
    policy = PPO("MlpPolicy", venv, seed=0)
    policy.policy.action_net.weight.data *= 100
    same = si.as_policy(policy.policy, normalize=venv)
    assert si.Incongruence(policy, same, BOX).step(SEEN, None, None) == 0
    assert si.Incongruence(policy, policy.policy, BOX).step(SEEN, None, None) > 0.001


def test_copies_share_weights_but_not_recurrent_state():
    contrib, space = pytest.importorskip("sb3_contrib"), spaces.Discrete(3)
    policy = model(contrib.RecurrentPPO, space, policy="MlpLstmPolicy", policy_kwargs={"lstm_hidden_size": 8})
    signal = si.Incongruence(policy, always(0), space)
    twin = copy.deepcopy(signal)
    first, second = (signal.step(SEEN, None, None) for _ in range(2))
    signal.reset()
    assert twin.step(SEEN, None, None) == signal.step(SEEN, None, None) == first != second
    policy.policy.action_net.bias.data[1] += 9
    assert twin.step(SEEN, None, None) > 0.9


@pytest.mark.parametrize("name", ["cartpole", "pendulum"])
def test_a_clone_is_a_member(name, request):
    monitor = request.getfixturevalue(name).monitor
    seen, space = monitor.example_observation, monitor.action_space
    own = monitor.policy(seen)
    other = 1 - own if name == "cartpole" else own - 1.5 * np.sign(own)
    near, far = (
        si.Incongruence(monitor.policy, always(x), space).step(seen, None, None) for x in (own, other)
    )
    assert near < far


def test_broken_input_scores_infinity_and_mistakes_are_named():
    policy = model(PPO, BOX)
    assert si.Incongruence(policy, policy, BOX).step(SEEN * np.nan, None, None) == np.inf
    assert si.Incongruence(always(np.nan), always(0), spaces.Discrete(2)).step(SEEN, None, None) == np.inf
    for arguments, message in [
        (([], [policy], BOX), "at least one"),
        ((policy, policy, spaces.Discrete(2)), "acts in"),
        ((["model.zip"], policy, BOX), "Load a saved model"),
        ((policy, policy, BOX, "delta_max"), "measure"),
    ]:
        with pytest.raises(ValueError, match=message):
            si.Incongruence(*arguments)


@pytest.mark.filterwarnings("ignore::safeimitate.UnfitCloneWarning")
def test_it_replaces_the_built_in_signal_and_alarms_where_the_policies_part(pendulum, tmp_path):
    def signal():
        return si.Incongruence(always([0.0]), lambda seen: np.array([seen[2] / 20]), BOX)

    def cut(episodes):
        return [si.Episode(e.observations[-8:], e.actions[-7:]) for e in episodes]

    monitor = si.SafetyMonitor(seed=0, signals=[signal()]).fit(cut(pendulum.demos[:5]))
    monitor.calibrate(cut(pendulum.rollouts[:40])).save(tmp_path / "monitor")
    run = si.SafetyMonitor.load(tmp_path / "monitor", signals=[signal()]).start()
    assert not run.step([1.0, 0, 0], [0.0]).alarm
    assert run.step([1.0, 0, 8], [0.0]).cause == "incongruence"
    assert run.signals == {"incongruence": signal().step([1.0, 0, 8], None, None)}
