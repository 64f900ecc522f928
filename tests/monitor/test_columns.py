"""Named columns that come in another order than at fit."""

import numpy as np
import pytest

import safeimitate as si
from safeimitate.monitor.data._columns import in_order
from tests.fixtures import toy

PROBE = toy.biased(toy.episodes(1, 9)[0])
PROBE.proposed_actions = PROBE.actions + np.float32([0.1, 0])


def named(episode, sensors="xyz", actions="uv"):
    seen, taken = ["xyz".index(name) for name in sensors], ["uv".index(name) for name in actions]
    return si.Episode(
        episode.observations[:, seen],
        episode.actions[:, taken],
        proposed_actions=None if episode.proposed_actions is None else episode.proposed_actions[:, taken],
        sensor_names=list(sensors),
        action_names=list(actions),
    )


def mixed(episodes):
    return [named(episode, *(("zxy", "vu") if index % 2 else ())) for index, episode in enumerate(episodes)]


def test_fit_calibrate_and_score_go_by_name(tmp_path):
    mine, demos = toy.Jerk(), toy.episodes(12, 0)
    expected = toy.quick(signals=[*si.SIGNALS, toy.Jerk()]).score(PROBE)
    toy.quick(mixed(demos), mixed(toy.episodes(19, 1)), signals=[*si.SIGNALS, mine]).save(
        tmp_path / "monitor"
    )
    monitor = si.SafetyMonitor.load(tmp_path / "monitor", signals=mine)
    assert monitor.sensor_names == ["x", "y", "z"]
    elsewhere = PROBE.replace(sensor_names=["a", "b", "c"])
    for episode in named(PROBE, "yzx", "vu"), named(PROBE, actions="vu"), PROBE, elsewhere:
        np.testing.assert_allclose(monitor.score(episode).statistic, expected.statistic, rtol=1e-6)
    with pytest.raises(ValueError, match="trained on"):
        monitor.calibrate([named(demos[0], "yzx", "vu"), *toy.episodes(19, 1)])


def test_a_monitor_s_default_names_count_too():
    episode = named(PROBE, "zxy").replace(sensor_names=["obs[2]", "obs[0]", "obs[1]"])
    assert np.array_equal(toy.monitor().in_order(episode).observations, PROBE.observations)


@pytest.mark.parametrize(
    ("at_fit", "later", "message"),
    [
        ("xyz", {"sensor_names": list("xwz")}, r"observations.*missing \['y'\], unknown \['w'\]"),
        ("xyz", {"action_names": list("vw")}, r"actions.*missing \['u'\]"),
        ("xxz", {"sensor_names": list("xzx")}, "ambiguous"),
        ("xxz", {"sensor_names": list("xzz")}, "ambiguous"),
    ],
)
def test_names_that_partly_overlap_or_are_ambiguous_are_refused(at_fit, later, message):
    demos = [named(demo).replace(sensor_names=list(at_fit)) for demo in toy.episodes(12, 0)]
    monitor, odd = toy.quick(demos), demos[0].replace(**later)
    assert len(monitor.score(demos[0])) == toy.STEPS
    for call in (
        lambda: monitor.fit([*demos, odd]),
        lambda: monitor.calibrate([odd]),
        lambda: monitor.score(odd),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_names_follow_the_parts_of_a_dict_whose_space_sorts_its_keys():
    def split(episode, order=(0, 1)):
        parts = {"wrist": episode.observations[:, order], "arm": episode.observations[:, 2:]}
        return si.Episode(parts, episode.actions, sensor_names=[*("xy"[i] for i in order), "z"])

    with toy.hasty():
        monitor = si.SafetyMonitor(seed=0).fit(map(split, toy.episodes(12, 0)))
        monitor.calibrate(map(split, toy.episodes(19, 1)))
    broken = toy.changed(toy.episodes(1, 9)[0], "observations", (0, 1), np.nan)
    assert [monitor.score(split(broken, order)).sensor_name for order in ((0, 1), (1, 0))] == ["y", "y"]


def test_case_and_surrounding_space_count_only_where_they_tell_names_apart():
    episode = named(PROBE, "zxy", "vu").replace(sensor_names=["Z", " x", "Y "], action_names=["V", "U"])
    aligned = in_order(episode, {"observations": list("xyz"), "actions": list("uv")})
    assert np.array_equal(aligned.observations, PROBE.observations)
    assert np.array_equal(aligned.actions, PROBE.actions)
    twins = in_order(episode.replace(sensor_names=list("ztT")), {"observations": list("tTz")})
    assert np.array_equal(twins.observations, PROBE.observations)
    with pytest.raises(ValueError, match="ambiguous"):
        in_order(episode.replace(sensor_names=list("ZtT")), {"observations": list("tTz")})
