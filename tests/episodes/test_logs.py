import json
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from safeimitate.episodes import load_episodes

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

LOG = "episode,step,x,v,action\n7,0,0.5,1250.25,1\n7,1,-0.25,3,0\n2,0,1e-3,4,2\n"
EUROPEAN = LOG.replace(",", ";").replace(".", ",")


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_episodes(tmp_path / "log.csv", **options)

    return load


def content(episodes):
    return [(episode.observations.tolist(), episode.actions.tolist()) for episode in episodes]


@pytest.mark.parametrize(
    "text",
    [
        LOG,
        EUROPEAN,
        EUROPEAN.replace("1250", "1.250"),
        EUROPEAN.replace(";1\n", ";+1\n"),
        "sep=;\n" + EUROPEAN,
        "\ufeff" + LOG.replace("\n", "\r\n"),
        LOG.replace("\n", "\r"),
        LOG.replace(",", "\t"),
        LOG.replace(",", " , "),
        LOG.replace("\n", ",,\n") + ",,,,,,\n\n  \n",
        "Action log, spring\n\n" + LOG,
        "# " + LOG + "# the end\n",
        LOG.replace("1250.25", '"1,250.25"').replace("-0.25", "−0.25"),
        LOG.replace("episode", "Episode ID").replace("action", "Action (N)").replace("7,", "run b,"),
        LOG.replace("\n2,", "\nepisode,step,x,v,action\n2,"),
        "episode,step,x,v,action\n7,1,-0.25,3,0\n2,0,1e-3,4,2\n7,0,0.5,1250.25,1\n",
        "run,episode,x,v,action,done\na b,0,0.5,1250.25,1,\na\xa0b,0,-0.25,3,0,\nc,0,1e-3,4,2,\n",
        "step,x,v,action\n0,0.5,1250.25,1\n1,-0.25,3,0\n0,1e-3,4,2\n",
        ",ep,obs_10,obs_9,act,act_prob\n0,7,1250.25,0.5,1,.1\n1,7,3,-0.25,0,.1\n2,2,4,1e-3,2,.1\n",
        'episode,obs,action\n7,"[0.5, 1250.25]",1\n7,"[-0.25\n  3. ]",0\n2,[1e-3 4],2\n',
    ],
)
def test_one_log_spelled_many_ways(load, text):
    episodes = load(text)
    assert content(episodes) == [([[0.5, 1250.25], [-0.25, 3]], [1, 0]), ([[0.001, 4]], [2])]
    assert episodes[0].actions.dtype.kind == "i"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LOG.replace("-0.25", "-O.25").replace("\n", "\n\n"), "line 5, 'x' is '-O.25'"),
        (LOG.replace("-0.25", ""), "episode 7: observations has NaN at step 1, 'x'"),
        (LOG + "Total,1,0.25,1257,3\n", "line 5, 'episode' is 'Total'"),
        (LOG.replace("7,1", ",1"), "line 3, 'episode' is ''"),
        (LOG + "2,1,0.5\n", "Line 5 has 3 cells"),
        (LOG + "7,1,0,0,0\n", "episode 7, step 1 is followed by 1"),
        ("episode,x,action\n1,0,0\n2,0,0\n1,0,0\n", "episode 1 resume"),
        ("episode,t,x,action\n1,2,0,0\n1,1,0,0\n", "time 2 is followed by 1"),
        ("x,action\n1,0\n2,0\n", "No episode boundaries"),
        (LOG.replace("action", "u"), "No actions found among 'episode'.*action_columns"),
        (LOG.replace(",v,", ",x,"), "Several columns are named 'x'"),
        ("episode;x;action\n1;1,250;0\n", "two ways. Pass decimal"),
        ("episode\tx\taction\n1\t1.250\t0\n", "two ways. Pass decimal"),
        ("episode,x,action\n" + "1,1,0\n" * 9000 + '1,"1,250",0\n', "line 9002.*two ways"),
        ("episode,x,action\n1,0,left\n", "'action' must hold numbers, but line 2 has 'left'"),
        ("episode,x,action\n", "no rows"),
        (LOG.encode("utf-16"), "encoding='utf-16'"),
        ("version https://git-lfs\n", "Git LFS pointer"),
        ("", "empty"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_mistakes_are_named(load, text, message):
    with pytest.raises(ValueError, match=rf"log\.csv.*{message}"):
        load(text)


def test_surprises_far_down_a_long_log(load):
    text = "episode,x,action\n" + "0,1,0\n" * 20_000
    assert content(load(text + "\n1,1.5,0\n"))[1] == ([[1.5]], [0])
    with pytest.raises(ValueError, match="line 20002, 'x' is 'oops'"):
        load(text + "1,oops,0\n")


def test_options(load):
    text = "Versuch;Winkel °;q1;q2;u;r;ok\na;1,250;1;2;0,500;1;1\nb;;3;4;1,500;2;0\n"
    episodes = load(
        text.encode("utf-16"),
        episode_column="versuch",
        observation_columns=["q*", "Winkel °"],
        action_columns="u",
        reward_column="r",
        decimal=",",
        encoding="utf-16",
        allow_nan=True,
        failed=lambda episode: not episode.infos[-1]["ok"],
    )
    assert content(episodes[:1]) == [([[1, 2, 1.25]], [[0.5]])]
    assert episodes[0].sensor_names == ("q1", "q2", "Winkel °")
    assert np.isnan(episodes[1].observations[0, 2])
    assert [(e.failed, e.rewards[0], e.source) for e in episodes] == [
        (False, 1, "log.csv"),
        (True, 2, "log.csv"),
    ]


def test_final_rows_without_an_action(load):
    episodes = load("episode,x,action\n1,0.5,1\n1,1.5,\n2,2.5,0\n2,3.5,\n")
    assert content(episodes) == [([[0.5], [1.5]], [1]), ([[2.5], [3.5]], [0])]


def test_dropped_rows_and_columns_are_reported(load):
    with pytest.warns(UserWarning, match="missing in 1 places, first in episode 7 after step 1"):
        load(LOG + "7,5,0,0,0\n")
    with pytest.warns(UserWarning, match="left out of the observations: 'note'"):
        load("episode,x,note,action\n1,0.5,fine,1\n")


def test_folder_in_natural_order_with_columns_matched_by_name(tmp_path):
    (tmp_path / "run10.csv").write_text("y,x,action\n6,5,0.5\n")
    (tmp_path / "run2.txt").write_text("episode,x,y,action\n0,1,2,0\n1,3,4,1\n")
    pd.DataFrame({"x": [7.5], "y": [8], "action": [1.5]}).to_parquet(tmp_path / "run11")
    for name in ("notes.txt", ".hidden.csv", "~$run10.csv", "config.json"):
        (tmp_path / name).write_text("not, a log")
    episodes = load_episodes(tmp_path)
    assert content(episodes) == [
        ([[1, 2]], [[0]]),
        ([[3, 4]], [[1]]),
        ([[5, 6]], [[0.5]]),
        ([[7.5, 8]], [[1.5]]),
    ]
    assert [episode.source for episode in episodes] == ["run2.txt", "run2.txt", "run10.csv", "run11"]
    (tmp_path / "run12.csv").write_text("x,z,action\n1,2,0\n")
    with pytest.raises(ValueError, match=r"run12\.csv and run2\.txt differ.*'y', 'z'"):
        load_episodes(tmp_path)


@pytest.mark.parametrize("method", ["to_parquet", "to_feather"])
def test_columns_of_lists(tmp_path, method):
    frame = pd.DataFrame(
        {"episode": pd.Categorical(["b", "b", "a"]), "obs": [[1.0, 2], [3, 4], [5, 6]], "action": [0, 1, 0]}
    )
    getattr(frame, method)(tmp_path / "log")
    assert content(load_episodes(tmp_path / "log")) == [([[1, 2], [3, 4]], [0, 1]), ([[5, 6]], [0])]
    getattr(frame.assign(obs=[[1.0, 2], [3], [4, 5, 6]]), method)(tmp_path / "log")
    with pytest.raises(ValueError, match="'obs' must have the same shape"):
        load_episodes(tmp_path / "log")


def test_lerobot_v3(tmp_path):
    features = {
        "observation.state": {"dtype": "float32", "names": {"motors": ["pan", "lift"]}},
        "observation.image": {"dtype": "image"},
        "observation.force": {"dtype": "float32", "names": None},
        "action": {"dtype": "float32", "names": ["grip"]},
    }
    for folder in ("meta", "data/chunk-000"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "meta/info.json").write_text(json.dumps({"features": features, "total_episodes": 2}))
    columns = {
        "observation.state": [[3.0, 4], [1, 2], [5, 6]],
        "observation.image": [{"bytes": b"png", "path": "a"}] * 3,
        "observation.force": [0.2, 0.1, 0.3],
        "action": [2.0, 1, 3],
        "episode_index": [0, 0, 1],
        "frame_index": [1, 0, 0],
        "next.done": [True, True, True],
    }
    pq.write_table(pa.table(columns), tmp_path / "data/chunk-000/file-000.parquet")
    with pytest.warns(UserWarning, match="camera 'observation.image' is left out.*damaged"):
        episodes = load_episodes(tmp_path)
    assert content(episodes) == [([[1, 2, 0.1], [3, 4, 0.2]], [[1], [2]]), ([[5, 6, 0.3]], [[3]])]
    assert episodes[0].sensor_names == ("pan", "lift", "observation.force")
    assert episodes[0].action_names == ("grip",)


@pytest.mark.parametrize("dialect", [",.", ";,", "\t."])
@pytest.mark.parametrize("late", ["", "\n", "# a note\n"])
def test_a_log_of_many_blocks(tmp_path, dialect, late):
    x = [*range(60), *np.arange(60) + 0.25]  # whole numbers at first
    frame = pd.DataFrame(
        {
            "episode": np.arange(120) // 50,
            "obs_0": [f"{v:g}".replace(".", dialect[1]) for v in x],
            "action": 1,
        }
    )
    text = frame.assign(note='two\n"lines"', ok="true").to_csv(sep=dialect[0], index=False) + late
    (tmp_path / "log.csv").write_text(text)
    episodes = load_episodes(tmp_path / "log.csv")
    assert [len(episode) for episode in episodes] == [50, 50, 20]
    assert np.concatenate([episode.observations for episode in episodes]).ravel().tolist() == x
    assert list(episodes[2].infos) == [{"ok": 1}] * 20


@pytest.mark.parametrize("method", ["to_csv", "to_parquet", "to_feather"])
def test_arrays_can_be_changed_in_place(tmp_path, method):
    getattr(pd.DataFrame({"episode": [0], "obs_0": 1, "action": 2, "reward": 3.0}), method)(tmp_path / "log")
    (episode,) = load_episodes(tmp_path / "log")
    assert all(array.flags.writeable for array in (episode.observations, episode.actions, episode.rewards))


def test_long_and_empty_parquet_logs_with_nested_columns(tmp_path):
    rows = np.arange(40_000)
    frame = pd.DataFrame(
        {
            "episode": pd.Categorical(np.where(rows < 30_000, "b", "a")),
            "obs": [{"arm": [row, 0.5], "grip": 1.0} for row in rows.tolist()],
            "action": 0,
        }
    )
    table = pa.Table.from_pandas(frame)
    pq.write_table(table, tmp_path / "log", row_group_size=25_000)
    first, second = load_episodes(tmp_path / "log", observation_columns="obs.*")
    assert np.array_equal(first.observations[:, 0], rows[:30_000])
    assert second.observations[-1].tolist() == [39_999, 0.5, 1]
    pq.write_table(table[:0], tmp_path / "log")
    with pytest.raises(ValueError, match="no rows"):
        load_episodes(tmp_path / "log", observation_columns="obs.*")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("kind", ["csv", "parquet", "feather"])
def test_a_file_s_name_need_not_be_utf_8(tmp_path, kind):
    frame = pd.DataFrame({"episode": 0, "angle": [0.5, 1.5], "action": [0.25, 0.75]})
    getattr(frame, f"to_{kind}")(tmp_path / "log")
    (tmp_path / "log").rename(tmp_path / f"m\udce9sure.{kind}")
    assert load_episodes(tmp_path)[0].actions.tolist() == [[0.25], [0.75]]
