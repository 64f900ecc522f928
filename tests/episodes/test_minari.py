import dataclasses

import numpy as np
import pytest
from gymnasium import spaces

from safeimitate.episodes import as_episodes, leaves, load_episodes

minari = pytest.importorskip("minari")
pytest.importorskip("h5py")

ARM = spaces.Tuple([spaces.Box(-1, 1, (2,))] * 11)
CAMERA = spaces.Box(0, 255, (32, 32, 3), np.uint8)


@pytest.mark.parametrize("space", [ARM[0], spaces.Dict(arm=ARM, gear=spaces.Discrete(3)), CAMERA])
def test_hdf5_is_read_as_minari_reads_it(tmp_path, space):
    from gymnasium.vector.utils import batch_space
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    storage, steps = MinariStorage.new(tmp_path / "data", space, spaces.Discrete(2)), batch_space(space, 3)
    steps.seed(0)
    infos = {"goal": {"near": np.array([0.0, 1, 2])}}
    last = EpisodeBuffer(
        actions=[0, 1], rewards=[1.0, 2], terminations=[False, True], truncations=[False] * 2, infos=infos
    )
    storage.update_episodes([dataclasses.replace(last, observations=steps.sample()) for _ in range(11)])
    storage.update_metadata({"dataset_id": "toy-v0", "minari_version": minari.__version__})

    def content(episode):
        arrays = leaves((episode.observations, episode.actions, episode.rewards), "")
        return {name: (a.dtype, a.tolist()) for name, a in arrays}, list(episode.infos), repr(episode)

    theirs = as_episodes(minari.MinariDataset(tmp_path / "data"))
    assert list(map(content, load_episodes(tmp_path))) == list(map(content, theirs))
    assert list(theirs[0].infos) == [{"goal": {"near": 1}}, {"goal": {"near": 2}}]


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_text_observations_and_dict_actions(tmp_path, data_format):
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    seen = spaces.Dict(mission=spaces.Text(9), pos=ARM[0], speed=ARM[0])
    storage = MinariStorage.new(
        tmp_path / "data", seen, spaces.Dict(arm=ARM[0], base=ARM[0]), data_format=data_format
    )
    rows = np.arange(6, dtype=np.float32).reshape(3, 2) / 9
    fields = {"rewards": [0.0, 1], "terminations": [False, True], "truncations": [False] * 2}
    fields["observations"] = {"mission": ["lift"] * 3, "pos": rows, "speed": -rows}
    infos = {"success": [True, False, False]}  # the first is that of the reset
    storage.update_episodes(
        [EpisodeBuffer(**fields, actions={"base": rows[1:], "arm": rows[:2]}, infos=infos)]
    )
    with pytest.warns(UserWarning, match="Text is no sensor.*'mission'"):
        (episode,) = load_episodes(tmp_path)
    assert list(episode.observations) == ["pos", "speed"] and episode.failed
    assert episode.infos[0]["mission"] == "lift"
    assert np.array_equal(episode.actions, np.hstack([rows[:2], rows[1:]]))
    (episode,) = load_episodes(tmp_path, observation_columns="pos", action_columns="base")
    assert list(episode.observations) == ["pos"] and np.array_equal(episode.actions, rows[1:])
    with pytest.raises(ValueError, match="reward_column does not apply"):
        load_episodes(tmp_path, reward_column="cost")


def test_one_episode_s_file_is_not_read_as_a_log(shared):
    with pytest.raises(ValueError, match=r"part of a Minari dataset.* Load .*arrow-v0.data\."):
        load_episodes(shared / "data/demos/minari/pendulum/arrow-v0/data/3/part-0.arrow")
