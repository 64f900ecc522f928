import json
import pickle

import numpy as np
import pytest

from safeimitate.episodes import load_episodes

OBS, ACTS = np.arange(12.0).reshape(6, 2), np.arange(6.0)[:, None]
ENDS, NONE = np.array([0, 1, 0, 0, 1, 0]), np.zeros(6)
NEXT = np.where(ENDS[:, None], -1, OBS + 2)


@pytest.fixture(params=["npz", "hdf5"])
def load(request, tmp_path):
    def load(arrays, **options):
        path = tmp_path / "data.bin"
        if request.param == "npz":
            with open(path, "wb") as file:
                np.savez_compressed(file, **arrays)
        else:
            with pytest.importorskip("h5py").File(path, "w") as file:
                file.update(arrays)
        return load_episodes(path, **options)

    return load


@pytest.mark.parametrize(
    "boundaries",
    [
        {"terminals": ENDS[:, None].astype(float)},
        {"terminals": [0, 1, 0, 0, 0, 0], "timeouts": [0, 0, 0, 0, 1, 0]},
        {"terminals": [1, 0, 1, 1, 0, 0], "episode_terminals": ENDS},
        {"episode_starts": [1, 0, 1, 0, 0, 1]},
        {"episode_ends": [2, 5, 6]},
        {"episode_lengths": [2, 3, 1]},
        {"episode": [7, 7, 3, 3, 3, 5]},
        {"dones": ENDS.astype(bool)},
        {"terminals": NONE, "next_observations": NEXT},
    ],
)
def test_boundaries(load, boundaries):
    episodes = load({"observations": OBS, "actions": ACTS, **boundaries})
    assert [episode.actions[:, 0].tolist() for episode in episodes] == [[0, 1], [2, 3, 4], [5]]
    assert [episode.observations[0, 0] for episode in episodes] == [0, 4, 10]


def test_final_observations_and_endings(load):
    flat = {
        "observations": OBS,
        "actions": ACTS,
        "terminals": [0, 1, 0, 0, 0, 0],
        "timeouts": [0, 0, 0, 0, 1, 0],
    }
    episodes = load(flat | {"next_observations": NEXT})
    assert episodes[1].observations[:, 0].tolist() == [4, 6, 8, -1]
    assert [(e.terminated, e.truncated) for e in episodes] == [(True, False), (False, True), (False, False)]
    after_autoreset = load(flat | {"next_observations": OBS + 2})
    assert after_autoreset[1].observations[:, 0].tolist() == [4, 6, 8]
    assert load(flat | {"observations": np.arange(9.0)})[1].observations.tolist() == [3, 4, 5, 6]


def test_flags_out_of_step(load):
    with pytest.raises(ValueError, match=r"episode 0: next_observations at step 1 .* out of step"):
        load({"observations": OBS, "actions": ACTS, "timeouts": np.roll(ENDS, 1), "next_observations": NEXT})
    t = np.arange(100)
    with pytest.warns(UserWarning, match="one row late"):
        load({"observations": t % 20, "actions": t, "timeouts": (t % 20 == 0) & (t > 0)})


def test_discrete_actions_goal_observations_and_own_names(load):
    arrays = {"observations/goal": OBS, "observations/arm/q": -OBS, "u": ACTS.astype(int), "dones": ENDS}
    episode = load(arrays, action_columns="u")[1]
    assert episode.actions.tolist() == [2, 3, 4]
    assert episode.observation(0)["arm"]["q"].tolist() == [-4, -5]


def test_stacked_and_single_episodes(load):
    stacked = {"obs": np.arange(24.0).reshape(2, 4, 3), "actions": np.ones((2, 3), int)}
    assert [e.observations.shape for e in load(stacked)] == [(4, 3), (4, 3)]
    padded = load(stacked | {"episode_lengths": [3, 2], "rewards": np.ones((2, 3)), "failed": [0, 1]})
    assert [(len(e), len(e.observations), e.failed) for e in padded] == [(3, 4, False), (2, 3, True)]
    assert len(load({"obs": OBS, "actions": ACTS[:5]})[0]) == 5
    assert len(load({"obs": OBS, "actions": ACTS}, episode_column=False)[0]) == 6


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"dones": NONE}, "No episode boundaries"),
        ({"rewards": NONE[:5]}, "rewards has 5 rows, but actions has 6"),
        ({"obs": OBS[:4]}, "observations has 4 rows"),
        ({"dones": ENDS * 2}, "only 0 and 1"),
        ({"episode_ends": [2, 9]}, "do not add up"),
        ({"obs": np.where(OBS == 7, np.nan, OBS)}, "episode 1: observations has NaN at step 1.*allow_nan"),
    ],
)
def test_mistakes_are_named(load, arrays, message):
    with pytest.raises(ValueError, match=rf"data\.bin.*{message}"):
        load({"obs": OBS, "actions": ACTS, "dones": ENDS} | arrays)


def test_pickles_are_never_loaded(tmp_path):
    (tmp_path / "demos.pkl").write_bytes(pickle.dumps([1]))
    for path in (tmp_path / "demos.pkl", tmp_path):
        with pytest.raises(ValueError, match=r"pickle.*save_episodes"):
            load_episodes(path)
    objects = np.array([{}] * 6)
    np.savez(tmp_path / "a.npz", obs=objects, actions=ACTS, dones=ENDS)
    with pytest.raises(ValueError, match="'obs' holds pickled objects"):
        load_episodes(tmp_path / "a.npz")
    np.savez(tmp_path / "a.npz", obs=OBS, actions=ACTS, dones=ENDS, infos=objects)
    assert len(load_episodes(tmp_path / "a.npz")) == 3


def test_robomimic_and_isaac_lab(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "demo.hdf5", "w") as file:
        for n in (10, 2, 1):
            demo = file.create_group(f"data/demo_{n}")
            demo.update({"actions": ACTS + n, "obs/eef": OBS, "obs/actions": ACTS + n - 1, "dones": ENDS})
            if n == 1:
                demo.update({"next_obs/eef": OBS + 2, "next_obs/actions": ACTS + n, "rewards": NONE})
            else:
                demo.attrs["success"] = n == 2
        file["mask/train"] = [b"demo_1"]
    episodes = load_episodes(tmp_path / "demo.hdf5")
    assert [(e.actions[0, 0], len(e), e.failed) for e in episodes] == [
        (1, 6, None),
        (2, 6, False),
        (10, 6, True),
    ]
    assert episodes[0].observations["eef"][:, 0].tolist() == [0, 2, 4, 6, 8, 10, 12]
    assert list(load_episodes(tmp_path / "demo.hdf5", observation_columns="eef")[0].observations) == ["eef"]


@pytest.mark.parametrize(("rows", "message"), [(2**40, "past the limit"), (2**28, "not in this file")])
def test_hdf5_that_only_declares_its_data(tmp_path, rows, message):
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        for name in ("observations", "actions"):
            file.create_dataset(name, (rows,), "f4", chunks=(1024,))
    with pytest.raises(ValueError, match=message):
        load_episodes(tmp_path / "a.h5")


def test_minari_is_not_left_to_import_what_a_file_names(tmp_path):
    (tmp_path / "main_data.hdf5").touch()
    (tmp_path / "metadata.json").write_text(json.dumps({"env_spec": "{}", "data_format": "hdf5"}))
    with pytest.raises(ValueError, match="does not store its spaces"):
        load_episodes(tmp_path)
