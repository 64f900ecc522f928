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
