"""One rule gives an episode its outcome, however the episode was made."""

import json
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from safeimitate.episodes import Episode, as_episodes, load_episodes, rollout, save_episodes

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

OBS, ACTS = np.array([[0.5], [0.1], [0.7]]), np.array([[0.2], [0.4], [0.3]])
REPORTS = [
    ({"failure": [0, 1, 0]}, True),
    ({"failed": [False] * 3}, False),
    ({"success": [0, 1, 0]}, False),
    ({"success": [0.0] * 3}, True),
    ({"is_success": [0, 0, 1]}, False),
    ({"is_success": [1, 1, 0]}, True),
    ({"is_success": [None, None, True]}, False),
    ({"Episode Success": [None, None, 0]}, True),
    ({"success": [1] * 3, "fail": [0, 0, 1]}, True),
    ({"success": [0] * 3, "failure": [0] * 3}, False),
    ({"failure": [None, None, "collision"]}, True),
    ({"outcome": ["Success"] * 3}, False),
    ({"outcome": [None, None, "timeout"]}, True),
    ({"success": [None] * 3}, None),
    ({"success": [0] * 3, "halted": [0, 0, 1]}, None),
    ({"failure": [0] * 3, "halted": [0, 0, 1]}, None),
    ({"failure": [0, 1, 1], "halted": [0, 0, 1]}, True),
]


class Reporter(gym.Env):
    observation_space = action_space = gym.spaces.Box(0, 1, (1,), float)

    def __init__(self, infos):
        self.infos = infos

    def reset(self, **_):
        self.t = 0
        return OBS[0], {}

    def step(self, action):
        self.t += 1
        return OBS[self.t % 3], 0.0, False, self.t == 3, self.infos[self.t - 1]


def made(way, columns, path):
    infos = [{key: column[t] for key, column in columns.items() if column[t] is not None} for t in range(3)]
    frame = pd.DataFrame({"episode": 0, "x": OBS[:, 0], "action": ACTS[:, 0], **columns})
    if way == "constructor":
        return Episode(OBS, ACTS, infos=infos)
    if way == "rollout":
        return rollout(Reporter(infos), lambda obs: obs, 1)[0]
    if way == "imitation":
        return as_episodes(SimpleNamespace(obs=OBS, acts=ACTS, terminal=True, infos=np.array(infos)))[0]
    if way == "minari":
        fields = {"observations": OBS, "actions": ACTS, "rewards": np.zeros(3), "terminations": False}
        return as_episodes(SimpleNamespace(**fields, infos=columns))[0]
    if way == "saved":
        save_episodes(Episode(OBS, ACTS, infos=infos), path)
    elif way == "json":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, way)(path)
    (episode,) = load_episodes(path)
    assert episode.observations.tolist() == OBS.tolist()
    return episode


@pytest.mark.parametrize(
    "way", ["constructor", "rollout", "imitation", "minari", "saved", "json", "to_csv", "to_parquet"]
)
def test_every_way_in_follows_the_rule(way, tmp_path):
    for columns, failed in REPORTS:
        episode = made(way, columns, tmp_path / "log")
        assert (episode.failed, episode.halted) == (failed, "halted" in columns), columns
        assert episode.replace(seed=1).failed is failed
    for name in "intervention", "complementary_info.is_intervention":
        assert made(way, {name: [0, 1, 0]}, tmp_path / "log").intervened
        assert not made(way, {name: [0, 0, 0]}, tmp_path / "log").intervened


def test_the_user_s_word_decides_but_a_halt_is_no_success():
    infos = [{"is_success": False}] * 3
    assert Episode(OBS, ACTS, infos=infos, failed=False).failed is False
    assert Episode(OBS, ACTS, failed=False, halted=True).failed is None
    assert Episode(OBS, ACTS, infos=infos, halted=True).failed is None
    halting = Reporter([{}, {}, {"safety": {"halted": True, "intervened": True}}])
    for env, verdict, failed in (Reporter(infos), None, True), (halting, False, None), (halting, True, True):
        assert rollout(env, abs, 1, failed=lambda _, verdict=verdict: verdict)[0].failed is failed


def test_a_guard_s_reports_count_in_a_loop_of_one_s_own():
    quiet, acted = ({"safety": {"intervened": flag, "halted": False}} for flag in (False, True))
    assert Episode(OBS, ACTS, infos=[quiet, acted, quiet]).intervened
    assert not Episode(OBS, ACTS, infos=[quiet] * 3).intervened


@pytest.mark.parametrize("name", ["success", "infos/is_success"])
@pytest.mark.parametrize("flags", [[1, 0], [0, 0, 1, 0, 0, 0]])
def test_arrays_with_a_flag_per_episode_or_per_step(tmp_path, name, flags):
    flat = {"obs": np.tile(OBS, (2, 1)), "actions": np.tile(ACTS, (2, 1))}
    stacked = {"obs": np.stack([OBS] * 2), "actions": np.ones((2, 3)), name: np.reshape(flags, (2, -1))}
    for arrays in flat | {"episode_ends": [3, 6], name: flags}, stacked:
        np.savez(tmp_path / "a.npz", **arrays)
        assert [episode.failed for episode in load_episodes(tmp_path / "a.npz")] == [False, True]


def test_an_outcome_on_the_final_row_that_has_no_action(tmp_path):
    (tmp_path / "a.csv").write_text("episode,x,action,success\n1,.5,1,\n1,.6,,1\n2,.5,1,\n2,.7,,0\n")
    episodes = load_episodes(tmp_path / "a.csv", observation_columns="*")
    assert [(e.failed, e.sensor_names) for e in episodes] == [(False, ("x",)), (True, ("x",))]


@pytest.mark.parametrize(("name", "value"), [("success", 0.4), ("outcome", 1), ("result", "meh")])
def test_what_is_no_flag_is_refused_until_the_user_says(tmp_path, name, value):
    (tmp_path / "a.csv").write_text(f"episode,x,action,{name}\n1,0.5,1,{value}\n")
    with pytest.raises(ValueError, match=f"'{name}' is named like an outcome, but holds '?{value}.*failed="):
        load_episodes(tmp_path / "a.csv")
    assert load_episodes(tmp_path / "a.csv", failed=lambda e: e.infos[0][name] == value)[0].failed


def test_success_that_its_writer_never_sets_says_nothing(tmp_path):
    for name in "walk.hdf5", "walk_failed.hdf5":
        with pytest.importorskip("h5py").File(tmp_path / name, "w") as file:
            file.update({"data/demo_0/obs/x": OBS, "data/demo_0/actions": ACTS})
            file["data/demo_0"].attrs["success"] = False
    for folder in "lerobot/meta", "lerobot/data":
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "lerobot/meta/info.json").write_text(json.dumps({"features": {"observation.state": {}}}))
    columns = {"observation.state": OBS.tolist(), "action": ACTS.tolist(), "next.success": False}
    pd.DataFrame(columns).to_parquet(tmp_path / "lerobot/data/file.parquet")
    for name in "walk.hdf5", "lerobot":
        with pytest.warns(UserWarning, match="success flag is never set"):
            assert load_episodes(tmp_path / name)[0].replace(seed=0).failed is None
        assert load_episodes(tmp_path / name, failed=lambda _: None)[0].failed
    assert load_episodes(tmp_path / "walk_failed.hdf5")[0].failed
