"""What other programs write: nothing is lost or taken for a sensor in silence, and no option is ignored."""

import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from safeimitate.episodes import Episode, load_episodes, save_episodes

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

OBS, ACTS = np.arange(8.0).reshape(4, 2), np.array([[0.5], [0.1], [0.7], [0.3]])
STEPS = [{"obs": obs, "action": action} for obs, action in zip(OBS.tolist(), ACTS.tolist(), strict=True)]


def hdf5(path, arrays):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.update(arrays)
    return path


def lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def content(episodes):
    return [(e.observations[: len(e)].tolist(), e.actions.tolist(), e.failed) for e in episodes]


@pytest.mark.parametrize("to_parquet", [False, True])
@pytest.mark.parametrize(
    "rows",
    [
        [step | {"episode": t // 3, "info": {"is_success": t == 2}} for t, step in enumerate(STEPS)],
        [
            {"steps": STEPS[:3], "success": True, "length": 3},
            {"steps": STEPS[3:], "success": False, "length": 1},
        ],
        [
            {"observations": OBS.tolist(), "actions": ACTS[:3].tolist(), "success": True},
            {"observations": [OBS[3].tolist()] * 2, "actions": ACTS[3:].tolist(), "success": False},
        ],
        [
            {"obs": OBS[:3].tolist(), "actions": ACTS[:3].tolist(), "rewards": [1] * 3, "failure": [0] * 3},
            {"obs": OBS[3:].tolist(), "actions": ACTS[3:].tolist(), "rewards": [0], "failure": [1]},
        ],
    ],
)
def test_a_step_or_an_episode_in_each_row(tmp_path, rows, to_parquet):
    path = lines(tmp_path / "log", rows)
    if to_parquet:
        pd.DataFrame(rows).to_parquet(path)
    expected = [(OBS[:3].tolist(), ACTS[:3].tolist(), False), (OBS[3:].tolist(), ACTS[3:].tolist(), True)]
    assert content(load_episodes(path)) == expected


def test_a_list_for_each_sensor_in_each_row(tmp_path):
    rows = [{"episode": n, "x": [0.5, 0.7, 0.1], "y": [1, 2, 3], "action": [0, 1, 0]} for n in range(2)]
    episodes = load_episodes(lines(tmp_path / "log", rows), observation_columns="*", episode_column="episode")
    assert [(len(episode), list(episode.observations)) for episode in episodes] == [(3, ["x", "y"])] * 2


def test_json_lines_in_a_folder_and_with_a_mistake(tmp_path):
    lines(tmp_path / "tasks.jsonl", [{"task": "lift"}])
    lines(tmp_path / "run.jsonl", [{"arm": {"q": {"a": 1, "b": 2.5}}, "action": 0.5}] * 2)
    assert [e.sensor_names for e in load_episodes(tmp_path)] == [("arm.q.a", "arm.q.b")]
    lines(tmp_path / "run.jsonl", [{"x": 1, "action": 0.5}, {"x": np.nan, "action": 1, "success": True}])
    (episode,) = load_episodes(tmp_path, allow_nan=True)
    assert np.isnan(episode.observations[1]) and episode.failed is False
    (tmp_path / "run.jsonl").write_text('{"x": 1, "action": 1}\n{"x": 1, "act')
    with pytest.raises(ValueError, match=r"run\.jsonl. Line 2 is not JSON"):
        load_episodes(tmp_path)


def test_imitation_s_dataset_from_the_hub(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "README.md").write_text("obs, acts")
    rows = {"obs": [OBS.tolist()] * 2, "acts": [[0, 1, 1]] * 2, "infos": [["{}"] * 3] * 2, "terminal": True}
    pd.DataFrame(rows).to_parquet(tmp_path / "data/train-00000-of-00001.parquet")
    episodes = load_episodes(tmp_path)
    assert [(e.observations.shape, e.actions.tolist(), e.terminated) for e in episodes] == [
        ((4, 2), [0, 1, 1], None)
    ] * 2


@pytest.mark.parametrize("version", [2, 3])
def test_diffusion_policy_s_zarr(tmp_path, version):
    root = pytest.importorskip("zarr").open_group(tmp_path / "a.zarr", mode="w", zarr_format=version)
    arrays = {
        "data/state": OBS,
        "data/action": ACTS,
        "data/img": np.ones((4, 8, 8, 3)),
        "meta/episode_ends": [3, 4],
    }
    for name, array in arrays.items():
        root[name] = np.asarray(array)
    (tmp_path / "zipped").mkdir()
    packed = shutil.make_archive(tmp_path / "zipped/a.zarr", "zip", tmp_path / "a.zarr")
    for path in tmp_path / "a.zarr", packed, tmp_path / "zipped":
        with pytest.warns(UserWarning, match="leaves out 'img'"):
            assert [e.observations.tolist() for e in load_episodes(path)] == [
                OBS[:3].tolist(),
                OBS[3:].tolist(),
            ]
    both = load_episodes(packed, observation_columns=["state", "img"])[0].observations
    assert {name: part.shape for name, part in both.items()} == {"state": (3, 2), "img": (3, 8, 8, 3)}


def test_zarr_s_pickle_codec_is_never_run(tmp_path, monkeypatch):
    root = pytest.importorskip("zarr").open_group(tmp_path, mode="w", zarr_format=2)
    root["obs"], root["action"], root["episode_ends"] = OBS, ACTS, np.array([4])
    monkeypatch.setattr("numcodecs.Pickle.decode", lambda *_: pytest.fail("unpickled"))
    layout = json.loads((tmp_path / "obs/.zarray").read_text())
    for change in {"filters": [{"id": "pickle"}]}, {"compressor": {"id": "pickle"}}:
        (tmp_path / "obs/.zarray").write_text(json.dumps(layout | change))
        with pytest.raises(ValueError, match="pickle"):
            load_episodes(tmp_path)


def test_mimic_s_annotations_and_isaac_s_empty_demos(tmp_path):
    demo = {"obs/pos": OBS, "obs/datagen_info/target_eef_pose/arm": OBS, "obs/success": [0, 0, 0, 1]}
    demo |= {"actions": ACTS, "processed_actions": -ACTS, "shaped": np.ones(4)}
    arrays = {f"data/demo_1/{name}": array for name, array in demo.items()}
    path = hdf5(tmp_path / "a.hdf5", arrays | {"data/demo_0/initial_state/pos": OBS[:1]})
    for options in {}, {"observation_columns": "*"}:
        (episode,) = load_episodes(path, **options)
        assert (list(episode.observations), episode.failed) == (["pos"], False)
    (episode,) = load_episodes(path, observation_columns="datagen_info/*", reward_column="shaped")
    assert list(episode.observations) == ["datagen_info"] and episode.rewards.tolist() == [1] * 4


def test_aloha_s_wheels_and_compressed_cameras(tmp_path):
    jpeg = io.BytesIO()
    Image.new("RGB", (16, 8), (0, 0, 250)).save(jpeg, "JPEG")
    padded = np.tile(np.frombuffer(jpeg.getvalue() + bytes(9), np.uint8), (4, 1))
    arrays = {"observations/qpos": OBS, "observations/images/top": padded, "compress_len": np.ones((1, 4))}
    (episode,) = load_episodes(
        hdf5(tmp_path / "episode_0.hdf5", arrays | {"action": ACTS, "base_action": OBS})
    )
    assert episode.actions.tolist() == np.hstack([ACTS, OBS]).tolist()
    frames = episode.observations["images"]["top"]
    assert frames.shape == (4, 8, 16, 3) and np.allclose(frames, [250, 0, 0], atol=5)


@pytest.mark.parametrize("name", ["gripper_action", "action_gripper", "act_speed"])
def test_what_may_be_an_action_is_not_guessed(tmp_path, name):
    columns = {"episode": np.zeros(4, int), "obs_0": OBS[:, 0], "action": ACTS[:, 0], name: OBS[:, 1]}
    pd.DataFrame(columns).to_csv(tmp_path / "a.csv")
    np.savez(tmp_path / "a.npz", **columns, action_low=[-1.0], action_prob=ACTS)
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=f"'{name}' could be part of the action, beside 'action'\\. "):
            load_episodes(path)
        assert load_episodes(path, action_columns=["action", name])[0].actions.shape == (4, 2)


def test_a_name_alone_neither_hides_a_sensor_nor_makes_one(tmp_path):
    sensors = dict.fromkeys(["Id", "level_0", "next_gate", "lengths"], ACTS[:, 0]) | {"row": [3, 1, 2, 0]}
    notes = {"index": range(4), "seed": 7, "next_Id": 0.5, "action_prob": 0.5, "info.cost": 0.5}
    frame = pd.DataFrame({"episode": 0, **sensors, **notes, "action": 1})
    frame.to_csv(tmp_path / "a.csv")
    (episode,) = load_episodes(tmp_path / "a.csv")
    assert set(episode.sensor_names) == set(sensors) and set(episode.infos[0]) == set(notes)
    asked = load_episodes(tmp_path / "a.csv", observation_columns="next_*")[0]
    assert asked.sensor_names == ("next_gate", "next_Id")
    frame.assign(fault=0).to_csv(tmp_path / "a.csv")
    with pytest.warns(UserWarning, match="left out of the observations: 'fault'"):
        assert "fault" not in load_episodes(tmp_path / "a.csv")[0].sensor_names


def test_an_option_that_cannot_be_obeyed_is_refused(tmp_path):
    save_episodes(Episode(OBS, ACTS), tmp_path / "saved")
    np.savez(tmp_path / "imitation.npz", obs=OBS, acts=ACTS[:3], indices=np.array([], int))
    demos = hdf5(tmp_path / "demos", {"data/demo_0/obs": OBS, "data/demo_0/actions": ACTS})
    nested = lines(tmp_path / "nested", [{"steps": STEPS}])
    for path, options in [
        (tmp_path / "saved", {"observation_columns": "x"}),
        (tmp_path / "saved", {"episode_column": False}),
        (tmp_path / "imitation.npz", {"step_column": "t"}),
        (tmp_path / "imitation.npz", {"reward_column": "cost"}),
        (demos, {"episode_column": "run"}),
        (demos, {"encoding": "cp1252"}),
        (nested, {"episode_column": "run"}),
        (nested, {"decimal": ","}),
    ]:
        assert load_episodes(path)
        with pytest.raises(ValueError, match=f"{next(iter(options))} (does not apply|names)"):
            load_episodes(path, **options)


@pytest.mark.parametrize("name", ["a.csv", "a.txt", "a.jsonl"])
def test_text_is_read_in_one_encoding_or_refused(tmp_path, name):
    text = '{"Température": 1.5, "action": 1}' if name == "a.jsonl" else "Température,action\n1.5,1\n"
    (tmp_path / name).write_bytes(text.encode("cp1252"))
    pd.DataFrame({"Température": [2.5], "action": 1}).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(ValueError, match=r"is not utf-8 text.*encoding='cp1252'"):
        load_episodes(tmp_path)
    assert [e.sensor_names for e in load_episodes(tmp_path, encoding="cp1252")] == [("Température",)] * 2


@pytest.mark.parametrize(
    ("name", "start", "message"),
    [
        ("kuka-train.tfrecord-00000-of-00008", b"\x10\0", "TFRecord.*RLDS.*tensorflow_datasets"),
        ("run", b"\x89MCAP0\r\n", "MCAP.*CSV or Parquet"),
        ("run.bag", b"#ROSBAG V2.0\n", "ROS bag.*rosbags"),
        ("run_0.db3", b"SQLite format 3\0", "ROS 2 bag.*rosbags"),
        ("log.json", b'[\n {"action": 1}]', "JSON array.*JSON lines"),
        ("log.csv.gz", b"\x1f\x8b", "compressed"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, name, start, message):
    (tmp_path / name).write_bytes(start + bytes(64))
    (tmp_path / "metadata.yaml").write_text("version: 5")
    for path in tmp_path / name, tmp_path:
        with pytest.raises(ValueError, match=message):
            load_episodes(path)
