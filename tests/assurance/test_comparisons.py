"""`evaluate` with baselines, repeated calibrations, other levels and safety actions."""

import copy
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import safeimitate as si
from experiments._ledge import Blind, Ledge, cut_off, walk
from safeimitate.baselines import Baseline, BaselineSet, RankedScore
from tests.fixtures import toy


def risk(episode):
    return episode.observations[: len(episode), 0]


def never(episode):
    return False


class Higher(gym.ObservationWrapper):
    def observation(self, observation):
        return observation + 0.5


def run(monitors, episodes=20, faults=None, **options):
    return si.evaluate(Ledge, walk, faults or {"higher": Higher}, monitors, episodes, **{"seed": 0} | options)


def test_intervals_cover_the_guarantee_over_repeated_calibrations():
    """Nine episodes give thresholds whose false-alarm rates are 0.2 on average, and vary widely."""
    options = {"calibrations": 3, "calibration_episodes": 9, "alpha": 0.2, "failed": never}
    lines = pd.concat(
        si.evaluate(Ledge(), walk, None, RankedScore(risk), 40, seed=seed, **options).overall
        for seed in range(40)
    )
    assert lines.false_alarm.mean() == pytest.approx(0.2, abs=3.1 * 0.095 / np.sqrt(len(lines)))
    assert (lines.false_alarm_worst > lines.false_alarm).mean() > 0.8
    misses = ((lines.false_alarm_low > 0.2) | (lines.false_alarm_high < 0.2)).sum()
    assert misses <= binom.ppf(0.999, len(lines), 0.05)


def test_monitors_and_baselines_share_episodes_and_calibrations(monitor):
    calls = []
    plain = RankedScore(lambda episode: calls.append(episode.seed) or risk(episode))
    before, options = monitor.guarantee, {"calibrations": 3, "calibration_episodes": 40, "failed": never}
    monitors = {"own": monitor, "plain": plain, "twin": copy.copy(plain), "lax": monitor.at_level(0.4)}
    rows = run(monitors, baselines=["pca_t2", "timer"], **options).rows
    assert monitor.guarantee is before and not plain.is_calibrated
    assert len(calls) == 2 * (3 * 40 + 2 * 20) and len(set(calls)) == 3 * 40 + 20
    assert list(rows.monitor.unique()) == [*monitors, "pca_t2", "timer"] and len(rows) == 6 * 3 * 2 * 20
    alarms = rows.assign(alarm=rows.alarm_step.notna()).pivot_table(
        "alarm", ["fault", "seed"], ["monitor", "calibration"]
    )
    assert alarms["plain"].equals(alarms["twin"]) and alarms["plain"].nunique(axis=1).max() == 2
    assert alarms["lax"].mean().mean() > alarms["own"].mean().mean() + 0.15
    assert alarms["pca_t2"].loc["higher"].mean().mean() > 0.3 and not alarms["timer"].any().any()
    assert set(rows.seed) == set(run(monitor).rows.seed)


def test_baselines_learn_from_the_demonstrations_and_need_no_monitor():
    def caught(**options):
        found = run(None, baselines="nearest_state", calibration_episodes=30, **options)
        assert "calibration" not in found.rows
        return found.overall.caught[0]

    far = [si.Episode(np.full((3, 1), height), [0, 0]) for height in np.linspace(1, 1.5, 200)]
    assert caught(demos=far) < 0.2 < caught()


def test_workers_give_the_same_comparison(monitor, workers):
    def rows():
        return run(monitor, 8, baselines=BaselineSet("pca_t2"), calibrations=2, calibration_episodes=25).rows

    serial = rows()
    with workers():
        pd.testing.assert_frame_equal(rows(), serial)


def test_a_monitor_that_cannot_be_calibrated_is_repeated_and_a_blind_one_catches_nothing():
    class Fixed:
        def score(self, episode):
            return SimpleNamespace(alarm=risk(episode) > 0.9, statistic=risk(episode))

    class Blinded(Fixed):
        def calibrate(self, episodes, alpha):
            raise si.BlindCalibrationError("It sees nothing.")

    with pytest.warns(UserWarning, match="counts as raising no alarm"):
        found = run({"fixed": Fixed(), "blind": Blinded()}, calibrations=2, calibration_episodes=5).overall
    assert found.caught[0] == found.caught_worst[0] == run(Fixed()).overall.caught[0] > found.caught[1] == 0


def test_another_level_is_what_the_monitor_at_that_level_would_do():
    class Broken(gym.ObservationWrapper):
        def observation(self, observation):
            return observation * (np.nan if len(self.unwrapped.ran) == 12 else 1)

    def drifting(env):
        return gym.wrappers.TransformObservation(env, lambda seen: seen + 0.01 * len(env.ran), toy.SEEN)

    def evaluated(**options):
        return si.evaluate(toy.Toy, toy.expert, faults, monitors, 12, seed=0, **options)

    faults = {"drift": drifting, "broken": Broken}
    baseline = Baseline("autoregression").fit(toy.episodes(5, 50)).calibrate(toy.episodes(30, 51), 0.1)
    monitors = {"own": toy.monitor().at_level(0.1), "baseline": baseline}
    found, least = evaluated(), 1 / (toy.monitor().guarantee.ranked + 1)
    columns = ["alarm_step", "false_alarm", "caught", "delay", "warned"]
    for level in 0.07, 0.3:
        pd.testing.assert_frame_equal(
            found.at_level(level).rows[columns], evaluated(alpha=level).rows[columns]
        )
    assert not found.at_level(0.3).rows.alarm_step.equals(found.rows.alarm_step)
    with pytest.warns(UserWarning, match=rf"Left out 'baseline' at {least:g} \(its lowest level is 0.0625"):
        sweep = found.sweep([0.3, least])
    assert sweep[["monitor", "alpha"]].to_numpy().tolist() == [
        ["own", least],
        ["own", 0.3],
        ["baseline", 0.3],
    ]
    assert sweep.caught[0] >= 0.5  # what is not finite alarms at any level
    for level, message in (least / 2, "enough ranked episodes"), (0.6, "up to a level of 0.5"):
        with pytest.raises(ValueError, match=message):
            found.at_level(level)
    with pytest.raises(ValueError, match="need the p-values"):
        si.Evaluation(found.rows).sweep()


def test_safety_actions_guard_the_same_seeds(monitor):
    actions = {"rescue": si.Constant(1), "halt": si.Halt(), "none": None}
    found = run({"m": monitor}, 120, {"blind": Blind}, on_alarm=actions, backup=lambda _: 1)
    rows = found.rows.set_index(["monitor", "fault", "seed"]).sort_index()
    risks = np.array([Ledge().reset(seed=seed)[0][0] for seed in rows.loc["m", "nominal"].index.tolist()])
    alarm, failed = risks > cut_off(monitor), rows.loc["m", "nominal"].failed.to_numpy(bool)
    expected = {
        "m + rescue": failed & ~alarm,
        "m + halt": failed | alarm,
        "m + none": failed,
        "unguarded": failed,
    }
    for name, fails in expected.items():
        np.testing.assert_array_equal(rows.loc[name, "nominal"].failure_rate, fails, name)
    np.testing.assert_array_equal(rows.loc["m + halt", "nominal"].intrusion, alarm)
    np.testing.assert_array_equal(rows.loc["m + rescue"].rescued, rows.loc["m"].rescued)
    pairs = found.compare("failure_rate", by="fault").set_index(["fault", "other"])
    assert pairs.p_holm["nominal", "unguarded"] < 0.01 and (pairs.p_holm["blind"] == 1).all()
    safe = run({"m": monitor}, 120, {"blind": Blind}, on_alarm=actions["halt"], halt_is_safe=True).overall
    assert safe.failure_rate[1] == found.overall.failure_rate[1]


def test_safety_actions_need_outcomes():
    with pytest.raises(ValueError, match="no known outcome"):
        si.evaluate(toy.Toy, toy.expert, None, toy.monitor(), 2, on_alarm=si.Halt())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baselines": ["forest"]}, "no baseline 'forest'"),
        ({"baselines": "timer", "monitors": {"timer": RankedScore(risk)}, "calibrations": 2}, "both called"),
        ({"baselines": "timer", "calibration_episodes": 5}, "at least 9 calibration episodes"),
        ({"demos": []}, "demos are for the baselines"),
        ({"calibration_episodes": 50}, "needs calibrations"),
        ({"calibrations": 0}, "calibrations must"),
        ({"calibrations": 2, "calibration_episodes": 5}, "Cannot calibrate 'monitor'"),
        ({"calibrations": 2, "monitors": si.SafetyMonitor()}, "not fitted"),
        ({"alpha": 2}, "alpha must"),
        ({"alpha": 0.1, "monitors": SimpleNamespace(score=print)}, "no at_level"),
        ({"on_alarm": si.Halt(), "monitors": SimpleNamespace(score=print)}, "needs a SafetyMonitor"),
    ],
)
def test_bad_input(monitor, options, message):
    with pytest.raises(ValueError, match=message):
        run(**{"monitors": monitor} | options)
