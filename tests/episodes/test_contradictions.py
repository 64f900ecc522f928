"""Flags, axes and jumps that disagree: the file is read rightly, or refused."""

import gymnasium as gym
import numpy as np
import pytest

from safeimitate.episodes import load_episodes, rollout
from safeimitate_envs import TASKS

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def load(tmp_path):
    def load(arrays, **options):
        np.savez(tmp_path / "a.npz", **arrays)
        return load_episodes(tmp_path / "a.npz", **options)

    return load


def approaches(lengths):
    """Runs from afar to a goal at the origin, end to end, and which row is the last of each."""
    rng, runs = np.random.default_rng(0), []
    for length in lengths:
        way = np.maximum(1 - np.arange(length) / 30, 0)[:, None] * rng.uniform(5, 9, 2)
        runs.append(way + rng.normal(0, 0.02, way.shape))
    seen = np.concatenate(runs)
    return {"observations": seen, "actions": -seen}, np.isin(np.arange(len(seen)), np.cumsum(lengths) - 1)


def sizes(episodes):
    return [len(episode) for episode in episodes]


def test_terminals_that_only_say_that_the_goal_is_near(load):
    arrays, last = approaches([50] * 12)
    near = np.abs(arrays["observations"]).max(axis=1) < 0.5
    following = np.roll(arrays["observations"], -1, axis=0)
    for more in (
        {"terminals": near, "timeouts": last},
        {"terminals": near},
        {"dones": near | last},
        {"terminals": np.arange(600) % 50 == 35, "timeouts": last},
        {"terminals": near, "timeouts": last, "next_observations": following},
    ):
        episodes = load(arrays | more)
        assert sizes(episodes) == [50] * 12 and len(episodes[0].observations) == 50


@pytest.mark.parametrize(("shift", "how"), [(1, "late"), (-1, "early")])
def test_flags_one_row_off_are_moved_and_stated_boundaries_refused(load, shift, how):
    lengths = [40, 55, 47, 61, 38, 52, 44, 50]
    arrays, last = approaches(lengths)
    with pytest.warns(UserWarning, match=f"one row {how}"):
        episodes = load(arrays | {"terminals": np.roll(last, shift)})
    assert sizes(episodes) == lengths and all(episode.terminated for episode in episodes)
    numbers = np.searchsorted(np.cumsum(lengths)[:-1] + shift, np.arange(len(last)), side="right")
    with pytest.raises(ValueError, match=f"boundaries are one row {how}"):
        load(arrays | {"episode": numbers})


def test_time_outs_that_drift_or_are_missing(load):
    arrays, _ = approaches([51] * 12)
    with pytest.warns(UserWarning, match="miss the time limit"):
        assert sizes(load(arrays | {"timeouts": np.arange(612) % 50 == 49})) == [51] * 12
    near = np.abs(arrays["observations"]).max(axis=1) < 0.5
    with pytest.warns(UserWarning, match="miss the time limit"):
        drifting = {"timeouts": np.arange(612) % 50 == 49, "terminals": near & (np.arange(612) > 51)}
        assert sizes(load(arrays | drifting)) == [51] * 12
    lengths = [60, 35, 60, 60, 41, 60, 52, 60]
    arrays, last = approaches(lengths)
    last[last] = np.less(lengths, 60)
    with pytest.warns(UserWarning, match="miss the time limit"):
        episodes = load(arrays | {"terminals": last})
    assert sizes(episodes) == lengths and [e.truncated for e in episodes] == [n == 60 for n in lengths]


@pytest.mark.parametrize("name", ["timeouts", "dones", "episode_terminals"])
def test_flags_that_have_nothing_to_do_with_the_resets_are_refused(load, name):
    arrays, last = approaches([40, 55, 47, 61, 38, 52, 44, 58])
    with pytest.raises(ValueError, match=r"out of step with the resets.*\[39, 94, 141\].*episode_ends"):
        load(arrays | {name: np.arange(len(last)) % 50 == 49})


def test_numbers_that_pass_over_flagged_resets_are_refused(load):
    arrays, last = approaches([50] * 6)
    with pytest.raises(ValueError, match="Row 49 is flagged done and the state then jumps"):
        load(arrays | {"run": np.arange(300) // 150, "dones": last})


def test_a_jump_in_every_episode_is_no_reset(load):
    arrays, last = approaches([50] * 12)
    arrays["observations"][np.arange(600) % 50 >= 25, 0] += 5
    for name in "dones", "timeouts":
        assert sizes(load(arrays | {name: last})) == [50] * 12


@pytest.mark.parametrize("name", ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "Blackjack-v1", "Pendulum"])
def test_sound_flags_are_left_alone(load, name):
    env = TASKS[name].make() if name in TASKS else gym.make(name)
    policy = TASKS[name].expert if name in TASKS else lambda _: env.action_space.sample()
    episodes = rollout(env, policy, 60, seed=0, max_steps=30)
    seen = [np.transpose(e.observations) if name == "Blackjack-v1" else e.observations for e in episodes]
    arrays = {"observations": np.concatenate([each[:-1] for each in seen])}
    arrays["actions"] = np.concatenate([episode.actions for episode in episodes])
    for key, end in ("terminals", "terminated"), ("timeouts", "truncated"):
        arrays[key] = np.concatenate(
            [np.arange(len(e)) == (len(e) - 1 if getattr(e, end) else -1) for e in episodes]
        )
    assert sizes(load(arrays)) == sizes(episodes)


def test_a_final_observation_is_never_the_next_episode_s_first(load):
    arrays, _ = approaches([40, 40, 40])
    following = np.roll(arrays["observations"], -1, axis=0)
    following[79] = 0  # D4RL's qlearning_dataset drops the rows that timed out, and keeps the terminal ones
    episodes = load(arrays | {"next_observations": following, "terminals": np.arange(120) == 39})
    assert [len(episode.observations) for episode in episodes] == [40, 41, 40]


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("kind", ["replay", "unfilled", "wrapped", "rollout"])
def test_stable_baselines_buffers(load, count, kind):
    from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer
    from stable_baselines3.common.env_util import make_vec_env

    env, rng = (
        make_vec_env("CartPole-v1", count, seed=0, env_kwargs={"max_episode_steps": 25}),
        np.random.default_rng(0),
    )
    rows = {"unfilled": 200, "wrapped": 100}.get(kind, 150)
    buffer = ReplayBuffer(rows * count, env.observation_space, env.action_space, n_envs=count)
    seen = env.reset()
    for _ in range(150):
        actions = rng.integers(2, size=count)
        after, rewards, dones, infos = env.step(actions)
        finals = [info.get("terminal_observation", row) for info, row in zip(infos, after, strict=True)]
        buffer.add(seen, finals, actions, rewards, dones, infos)
        seen = after
    names = ("observations", "actions", "rewards", "next_observations", "dones", "timeouts")
    arrays = {name: getattr(buffer, name) for name in names}
    if kind == "rollout":
        empty = vars(RolloutBuffer(rows, env.observation_space, env.action_space, n_envs=count))
        arrays = {
            name: arrays.get(name, value) for name, value in empty.items() if isinstance(value, np.ndarray)
        }
        arrays["episode_starts"] = np.vstack([np.ones(count), buffer.dones[:-1]])
    episodes = load(arrays)
    assert sum(sizes(episodes)) == min(rows, 150) * count
    assert 0 <= len(episodes) - buffer.dones.sum() <= count * (1 + (kind == "wrapped"))
    for episode in episodes:  # the cart moves by its speed, and is pushed as the action says
        x, speed = episode.observations[:, :2].T
        assert np.allclose(np.diff(x), 0.02 * speed[:-1], atol=1e-6)
        assert np.array_equal(np.diff(speed) > 0, episode.actions[: len(x) - 1])
    if kind == "unfilled":
        first = {name: array[:, 0] for name, array in arrays.items()}
        assert sum(sizes(load(first))) == 150
    if kind == "rollout" and count > 1:
        with pytest.raises(ValueError, match="take turns among 3 environments"):
            load({name: array.reshape(-1, *array.shape[2:]) for name, array in arrays.items()})
    if kind != "rollout":
        assert sum(episode.terminated for episode in episodes) == (buffer.dones - buffer.timeouts).sum()


def test_the_time_axis_of_arrays_with_no_flags(load):
    arrays = {name: array.reshape(6, 40, 2) for name, array in approaches([40] * 6)[0].items()}
    assert sizes(load(arrays)) == [40] * 6
    assert sizes(load({name: array.swapaxes(0, 1) for name, array in arrays.items()})) == [40] * 6
    alike = np.linspace(0, 9, 40)[:, None] + np.random.default_rng(0).normal(0, 0.001, (6, 40, 2))
    assert sizes(load({"obs": alike, "actions": alike})) == [40] * 6


def test_axes_that_nothing_tells_apart_are_refused(load):
    noise = np.random.default_rng(0).normal(size=(20, 20, 2))
    with pytest.raises(ValueError, match=r"ends before the last step of its row.*steps and environments"):
        load({"obs": noise, "actions": noise, "dones": noise[..., 0] > 1})
