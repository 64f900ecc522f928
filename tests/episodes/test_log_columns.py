"""Which columns of a log are time, which are sensors, and what the time reveals."""

import numpy as np
import pandas as pd
import pytest

from safeimitate.episodes import load_episodes

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X = [0.5, 0.1, 0.7, 0.3]
CLOCKS = [
    [f"2026-01-02 10:45:03.{ms}" for ms in (800, 850, 900, 950)],
    [f"2026-10-25T{time}" for time in ("02:59:58+02:00", "02:59:59+02:00", "02:00:00+01:00", "01:00:01Z")],
    ["9:59:58", "9:59:59", "10:00:00", "10:00:01"],
    ["23:59:59,8", "23:59:59,9", "00:00:00,0", "00:00:00,1"],
    ["12:59:58 PM", "12:59:59 PM", "1:00:00 PM", "1:00:01 PM"],
    ["12/01/2026 23:59:58", "12/01/2026 23:59:59", "13/01/2026 00:00:00", "13/01/2026 00:00:01"],
    ["1/31/26 23:58", "1/31/26 23:59", "2/1/26 0:00", "2/1/26 0:01"],
    ["30.01.2026", "31.01.2026", "01.02.2026", "02.02.2026"],
    [1_767_350_703_000_000_000 + i for i in (0, 20, 40, 60)],
    [0.0, 0.05, 0.1, 0.15],
]


@pytest.fixture
def load(tmp_path):
    def load(columns, rows=slice(None), **options):
        frame = pd.DataFrame({"Trial": 1, "x": X, **columns, "Action": 0.5})
        frame.iloc[rows].to_csv(tmp_path / "log.csv", index=False)
        return load_episodes(tmp_path / "log.csv", **options)[0]

    return load


@pytest.mark.parametrize("clock", CLOCKS)
def test_time_must_run_forwards_and_can_sort(load, clock):
    assert load({"Time": clock}).observations.ravel().tolist() == X
    with pytest.raises(ValueError, match=r"is followed by .* in 'Time'.*step_column"):
        load({"Time": clock}, [3, 2, 1, 0])
    assert load({"Time": clock}, [3, 2, 1, 0], step_column="Time").observations.ravel().tolist() == X


@pytest.mark.parametrize("clock", CLOCKS)
def test_time_shows_repeated_and_missing_rows(load, clock):
    with pytest.raises(ValueError, match=r"the row at time .* is repeated"):
        load({"Time": clock}, [0, 1, 1, 2, 3])
    with pytest.warns(UserWarning, match="missing in 1 places"):
        load({"Time": clock}, [0, 1, 3])


def test_coarse_and_jittery_clocks_pass(load):
    assert len(load({"Time": [0, 0, 1, 1]})) == 4
    with pytest.warns(UserWarning, match="is repeated"):
        load({"Time": [0, 0, 1, 1]}, [0, 1, 1, 2, 3])
    ticks = np.random.default_rng(0).uniform(0.01, 0.09, 500)
    assert len(load({"x": ticks, "Time": ticks.cumsum()})) == 500


def test_unreadable_times_are_reported(load):
    columns = {"Time": ["10:00:01", "10:00:02", "later", "10:00:04"]}
    with pytest.warns(UserWarning, match="not checked. 'Time' holds 'later'"):
        assert load(columns).sensor_names == ("x",)
    with pytest.raises(ValueError, match="'Time' holds 'later'"):
        load(columns, step_column="Time")


@pytest.mark.parametrize("convert", [lambda t: t, lambda t: t - t[0], lambda t: t.time])
def test_parquet_times(tmp_path, convert):
    times = convert(pd.date_range("2026-01-02 10:00", periods=4, freq="50ms", tz="UTC"))
    pd.DataFrame({"run": 1, "time": times, "x": X, "action": 0}).iloc[::-1].to_parquet(tmp_path / "log")
    with pytest.raises(ValueError, match="is followed by"):
        load_episodes(tmp_path / "log")
    assert load_episodes(tmp_path / "log", step_column="time")[0].observations.ravel().tolist() == X


@pytest.mark.parametrize("name", ["timestamp_ns", "t_sec", "Elapsed", "Time [ms]", "simTime", "Sample", "t"])
@pytest.mark.parametrize("beside", [{}, {"step": range(4)}, {"time": range(4)}])
def test_clocks_are_not_sensors(load, name, beside):
    episode = load({name: [0, 5, 10, 15], **beside})
    assert episode.sensor_names == ("x",) and episode.infos[1][name] == 5


def test_a_column_is_time_only_if_it_behaves_like_time(load):
    rising, wandering = [20.2, 21.2, 22.2, 23.2], [20.2, 21.2, 20.7, 23.2]
    for columns in {"T": wandering}, {"T": 20.0}, {"T": rising, "Time": range(4)}:
        assert load(columns).sensor_names == ("x", "T")
    assert load({"t": wandering, "step": range(4)}).sensor_names == ("x", "t")
    for columns in {"T": rising}, {"t": wandering}:
        with pytest.raises(ValueError, match=r"'[Tt]'.*step_column.*observation_columns"):
            load(columns)
    assert load({"T": rising}, observation_columns="*").sensor_names == ("x", "T")
    assert load({"T": rising, "step": range(4)}, step_column="T").sensor_names == ("x",)
    assert load({"t": wandering}, observation_columns=["x", "t"]).sensor_names == ("x", "t")
    with pytest.warns(UserWarning, match="never advance.*'t'"):
        load({"t": 20.0})


def test_a_usual_name_does_not_displace_sensors(load):
    for name in "State", "obs_distance":
        with pytest.raises(ValueError, match=f"'{name}' could be.*beside 'x'.*observation_columns"):
            load({name: [0, 1, 1, 0]})
    with pytest.warns(UserWarning, match="leaves out 'x'"):
        load({"state_1": 0, "state_2": 1})
    assert load({"obs_0": X}).sensor_names == ("obs_0",)
    assert load({"x": "text", "State": X, "time": range(4)}).sensor_names == ("State",)


@pytest.mark.parametrize("options", [{}, {"action_columns": "Action"}, {"action_columns": "a*"}])
def test_patterns_pass_over_other_roles(load, options):
    columns = {"Time": CLOCKS[0], "State": 1, "reward": 2.0, "seed": 3}
    episode = load(columns, observation_columns="*", **options)
    assert (episode.sensor_names, episode.action_names) == (("x", "State"), ("Action",))
    assert episode.rewards.tolist() == [2] * 4
    with pytest.raises(ValueError, match="matches only 'reward'"):
        load(columns, observation_columns="rew*", **options)


def test_a_folder_s_names_may_differ_in_case(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,action\n1,2,0\n")
    (tmp_path / "b.csv").write_text("Y,X,Action\n2,1,0\n")
    assert [episode.observations.tolist() for episode in load_episodes(tmp_path)] == [[[1, 2]]] * 2
