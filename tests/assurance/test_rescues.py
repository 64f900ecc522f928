import json
import warnings
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import safeimitate as si
from experiments import _ledge
from safeimitate.assurance import judge_episodes, summarise
from safeimitate.conformal import binomial_interval
from safeimitate_envs import Stall, WeakActuator

RESCUE = ["rescued", "rescuable", "spoiled"]


class Track(gym.Env):
    """Ten steps to cover a distance drawn from 0 to 12. It shows the step, the way left and the distance."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([0, 1, 1]) * self.np_random.uniform(0, 12)
        return self.state, {}

    def step(self, action):
        self.state = self.state + np.array([1, -action[0], 0])
        over = self.state[0] == 10
        return self.state, 0.0, False, over, {"failure": over and self.state[1] > 0}


class At:
    """Alarms at one step, if the distance is above ``least``."""

    def __init__(self, step, least=0):
        self.step, self.least = step, least

    def score(self, episode):
        alarm = (np.arange(len(episode)) >= self.step) & (episode.observations[0, 2] > self.least)
        return SimpleNamespace(alarm=alarm, statistic=alarm)


def at_speed(speed):
    return lambda observation: np.array([speed], float)


def distances(rows):
    return np.array([Track().reset(seed=int(seed))[0][2] for seed in rows.seed])


def test_a_late_warning_rescues_fewer_failures():
    monitors = {"early": At(2), "late": At(9), "choosy": At(2, least=7), "never": At(10)}
    found = si.evaluate(Track(), at_speed(0.5), None, monitors, 60, seed=0, lead=0, backup=at_speed(1))
    for name, (least, reach) in {
        "early": (0, 9),
        "late": (0, 5.5),
        "choosy": (7, 9),
        "never": (0, 5),
    }.items():
        rows = found.rows[found.rows.monitor == name]
        far = distances(rows)
        rescued = np.where(far > 5, (least < far) & (far <= reach), np.nan)
        np.testing.assert_array_equal(rows.rescued, rescued)
        np.testing.assert_array_equal(rows.rescuable, np.where(far > 5, far <= 10, np.nan))
        np.testing.assert_array_equal(rows.spoiled, np.where(far > 5, np.nan, 0))
    early, late = (
        found.table.set_index(["monitor", "fault"]).loc[name, "overall"] for name in ("early", "late")
    )
    assert early.warned == late.warned == 1 and late.rescued < 0.2 < early.rescued < early.rescuable
    interval = binomial_interval(round(early.rescued * early.rescued_n), int(early.rescued_n))
    assert (early.rescued_low, early.rescued_high) == pytest.approx(interval)
    assert "Rescued: failures" in str(found) and "nan" not in str(found).lower()


def test_a_poor_backup_spoils_only_the_successes_that_alarm():
    rows = si.evaluate(Track, at_speed(1), None, At(3, least=6), 40, seed=0, backup=at_speed(0)).rows
    far = distances(rows)
    np.testing.assert_array_equal(rows.spoiled, np.where(far > 10, np.nan, far > 6))


def test_the_backup_escapes_a_fault_of_the_policy_but_not_one_of_the_actuator():
    faults = {"stall": lambda env: Stall(env, 1.0, 1), "weak": lambda env: WeakActuator(env, 0.5, 1)}
    rows = si.evaluate(Track(), at_speed(1), faults, At(4), 40, seed=0, backup=at_speed(1)).rows
    stalled, weak = rows[rows.fault == "stall"], rows[rows.fault == "weak"]
    far = distances(stalled)
    np.testing.assert_array_equal(stalled.rescued, np.where(far > 1, far <= 7, np.nan))
    assert weak.rescued.count() > 10 and weak.rescued.sum() == weak.rescuable.sum() == 0


def test_episodes_are_paired_even_if_the_policy_does_not_repeat_itself():
    rng, seen = np.random.default_rng(0), []

    class Watching(At):
        def score(self, episode):
            seen.append(episode.observations[5, 1])
            return super().score(episode)

    rows = si.evaluate(
        Track(), lambda _: rng.random(1), None, Watching(5), 40, backup=at_speed(1), seed=0
    ).rows
    failed = rows.failed.to_numpy(bool)
    np.testing.assert_array_equal(rows.rescued[failed], np.array(seen)[failed] <= 5)


def test_a_backup_with_memory_starts_afresh_and_knows_the_task():
    class Tiring:
        def reset(self):
            self.left = 3

        def __call__(self, observation):
            self.left -= 1
            return np.array([float(self.left >= 0)])

    policy = Tiring()
    rows = si.evaluate(Track(), policy, None, At(5), 40, seed=0, backup=policy, task="run").rows
    far = distances(rows)
    np.testing.assert_array_equal(rows.rescued, np.where(far > 3, far <= 6, np.nan))
    assert set(rows.task_label) == {"run"}


def test_a_predicate_sees_only_whole_episodes():
    def short(episode):
        return episode.observations[10, 1] > 2

    rows = si.evaluate(
        Track(), at_speed(0), None, At(6, 4), 40, seed=0, failed=short, backup=at_speed(1)
    ).rows
    far = distances(rows)
    np.testing.assert_array_equal(rows.rescued, np.where(far > 2, (far > 4) & (far <= 6), np.nan))


def test_the_share_rescued_is_that_of_the_guarded_system(monitor):
    table = si.evaluate(_ledge.Ledge(0.3), _ledge.walk, None, monitor, 1500, seed=0, backup=lambda _: 1).table
    missed, false_alarms = _ledge.miss_and_false_alarm_rates(monitor)
    for name, truth in {
        "rescued": 0.7 * (1 - missed),
        "rescuable": 0.7,
        "spoiled": 0.3 * false_alarms,
    }.items():
        count = int(table[f"{name}_n"][0])
        low, high = binomial_interval(round(table[name][0] * count), count, 0.999)
        assert low < truth < high, name


def test_workers_give_the_same_rescues(workers):
    def run():
        return si.evaluate(Track, at_speed(0.5), None, At(2, 7), 12, seed=0, backup=at_speed(1)).rows

    serial = run()
    with workers():
        pd.testing.assert_frame_equal(run(), serial)


def test_rescues_are_saved_and_are_absent_without_a_backup(tmp_path):
    found = si.evaluate(Track(), at_speed(0.5), None, At(2), 10, seed=0, backup=at_speed(1))
    found.save(tmp_path / "e.json")
    found.save(tmp_path / "e.csv", rows=True)
    saved = json.loads((tmp_path / "e.json").read_text())["table"][0]["rescued"]
    assert saved == pytest.approx(summarise(pd.read_csv(tmp_path / "e.csv")).rescued[0])
    plain = si.evaluate(Track(), at_speed(0.5), None, At(2), 10, seed=0)
    pd.testing.assert_frame_equal(plain.rows, found.rows.drop(columns=RESCUE))
    assert "rescued" not in plain.table and "rescued" not in str(plain)


def test_what_cannot_be_paired_is_refused():
    class Unseeded(Track):
        def reset(self, *, seed=None, options=None):
            return super().reset()

    class Silent(Track):
        def step(self, action):
            return *super().step(action)[:4], {}

    mistakes = [
        (Unseeded(), at_speed(1), "another observation at step 0"),
        (Silent(), at_speed(1), "no known outcome"),
        (Track(), si.Fallback(at_speed(1)), "no Fallback around it"),
        (Track(), "expert", "A policy is"),
    ]
    for env, backup, message in mistakes:
        with pytest.raises(ValueError, match=message):
            si.evaluate(env, at_speed(0.5), None, At(2), 3, backup=backup)


def test_monitors_see_the_extras_and_logs_need_no_actions():
    class Doubting:
        def __call__(self, observation):
            self.extras = {"doubt": observation[0]}
            return np.ones(1)

    class Listening:
        def score(self, episode):
            doubt = np.ravel(episode.extras["doubt"])
            return SimpleNamespace(alarm=doubt > 3, statistic=doubt)

    rows = si.evaluate(Track(), Doubting(), None, Listening(), 3, backup=at_speed(1)).rows
    assert rows.alarm_step.tolist() == [4, 4, 4]
    logs = [
        si.Episode(np.zeros((steps, 1)), task=task, failed=True, extras={"doubt": np.arange(steps)})
        for task, steps in (("a", 10), ("a", 9), ("b", 10))
    ]
    table = summarise(judge_episodes({"nominal": logs}, Listening()), "task_label")
    assert dict(zip(table.task_label, table.warned, strict=True)) == {"a": 0.5, "b": 1}


def test_a_backup_s_action_of_the_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"The backup .* has shape \(0,\), but its space has shape \(1,\)"):
        si.evaluate(Track(), at_speed(0.5), None, At(2), 2, seed=0, backup=lambda seen: np.zeros(0))


def test_a_fault_that_never_begins_draws_a_warning():
    late = si.Episode(np.zeros((3, 3)), infos=[{"fault_onset": 50}] * 3)
    with pytest.warns(UserWarning, match="Every episode ended before the fault 'late' began"):
        judge_episodes({"late": [late]}, At(2))


def test_a_fault_that_starts_late_and_reports_no_onset_draws_a_warning():
    def evaluated(onset):
        def fault(env):
            return gym.wrappers.TransformObservation(env, lambda seen: seen + (seen[0] >= onset), None)

        return si.evaluate(Track(), at_speed(0.5), {"shift": fault}, At(2), 4, seed=0)

    with pytest.warns(
        UserWarning, match="'shift' reports no onset, so it counts from step 0, but 4 of its 4"
    ):
        evaluated(7)
    with warnings.catch_warnings(action="error"):
        assert (evaluated(0).rows.onset.dropna() == 0).all()
