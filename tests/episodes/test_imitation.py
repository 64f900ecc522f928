import json

import gymnasium as gym
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from safeimitate.episodes import as_episodes, load_episodes
from safeimitate.policies import as_policy


def test_directory_named_npz_is_read_in_shard_order(tmp_path):
    folder = tmp_path / "final.npz"
    folder.mkdir()
    for name, start in (("b.arrow", 0.0), ("a.arrow", 5.0)):
        table = pa.table(
            {"obs": [[[start], [start + 1]]], "acts": [[1]], "infos": [["{"]], "terminal": [True]}
        )
        with pa.ipc.new_stream(folder / name, table.schema) as writer:
            writer.write(table)
    (folder / "state.json").write_text(
        json.dumps({"_data_files": [{"filename": f"{n}.arrow"} for n in "ba"]})
    )
    (folder / "dataset_info.json").write_text("{}")
    episodes = load_episodes(folder)
    for shard in folder.glob("*.arrow"):  # the episodes must not be views of the mapped files
        np.memmap(shard, mode="r+")[:] = 0
    assert [episode.observations.tolist() for episode in episodes] == [[[0], [1]], [[5], [6]]]
    assert episodes[0].failed is None and episodes[0].infos is None


@pytest.mark.parametrize("task", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1"])
def test_against_the_real_package(task, tmp_path, monkeypatch):
    pytest.importorskip("imitation")
    from imitation.algorithms.bc import BC
    from imitation.data import rollout, serialize
    from stable_baselines3.common.vec_env import DummyVecEnv

    env, rng = DummyVecEnv([lambda: gym.make(task)]), np.random.default_rng(0)
    trainer = BC(observation_space=env.observation_space, action_space=env.action_space, rng=rng)
    trajectories = rollout.generate_trajectories(trainer.policy, env, rollout.make_min_episodes(3), rng)
    serialize.save(tmp_path / "final.npz", trajectories)
    lazy = serialize.load(tmp_path / "final.npz")
    monkeypatch.setattr("jsonpickle.decode", None)
    for data in (trajectories, tmp_path / "final.npz", tmp_path, lazy, lazy[:]):
        for episode, trajectory in zip(as_episodes(data), trajectories, strict=True):
            assert np.array_equal(episode.observations, trajectory.obs)
            assert np.array_equal(episode.actions, trajectory.acts)
            assert np.array_equal(episode.rewards, trajectory.rews)
    observation = trajectories[0].obs[0]
    expected = trainer.policy.predict(observation, deterministic=True)[0]
    assert as_policy(trainer, deterministic=True)(observation) == expected
    assert as_policy(trainer.policy)(observation) in env.action_space


@pytest.mark.parametrize(
    ("obs", "message"),
    [
        ([[4.0], [5], [6], [7]], "Episode 1 has 4 obs and 1 acts"),
        ([[4.0], [np.nan]], "episode 1.* NaN at step 1"),
    ],
)
def test_a_mistake_in_a_later_trajectory(tmp_path, obs, message):
    columns = {
        "obs": [[[1.0], [2], [3]], obs],
        "acts": [[0, 1], [1]],
        "infos": ["", ""],
        "terminal": [True] * 2,
    }
    pd.DataFrame(columns).to_feather(tmp_path / "demos")
    with pytest.raises(ValueError, match=message):
        load_episodes(tmp_path / "demos")
