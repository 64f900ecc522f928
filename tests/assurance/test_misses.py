import numpy as np
import pytest

import safeimitate as si
from experiments._ledge import Ledge, Risk, cut_off, episode_at, failures, walk
from safeimitate.assurance.runs._outcome import failure_step


def test_the_level_is_the_lowest_that_announces_enough(monitor, tmp_path):
    episodes, before = failures(39, np.random.default_rng(0)), monitor.guarantee
    found = si.calibrate_misses(monitor, [episode_at(0.0, False), *episodes], 0.1, lead=1)
    fourth = sorted(episode.observations[0, 0] for episode in episodes)[3]
    lower = monitor.at_level(found.false_alarms - 1 / (before.ranked + 1))
    assert cut_off(found.monitor) < fourth < cut_off(lower)
    assert found.failures == 39 and monitor.guarantee is before
    assert found.missed == sum(not found.monitor.score(episode).alarm[0] for episode in episodes) <= 3
    assert found.false_alarm_interval[0] < found.false_alarms < found.false_alarm_interval[1]
    found.monitor.save(tmp_path / "m")
    assert str(found) in str(si.SafetyMonitor.load(tmp_path / "m", signals=[Risk()]).guarantee)
    assert "1 steps ahead with probability at most 0.1" in str(found)


def test_the_lead_counts_back_from_the_first_failure(monitor):
    risk = np.linspace(0.1, 0.9, 9)
    infos = [{"failure": t >= 6} for t in range(9)]
    episode = si.Episode(risk[:, None], np.zeros(9, int), infos=infos)
    for lead in (0, 2, 4):
        found = si.calibrate_misses(monitor, [episode], 0.5, lead)
        assert found.monitor.score(episode).first_alarm == 6 - lead


def test_corrupt_readings_are_announced_at_the_lowest_level(monitor):
    found = si.calibrate_misses(monitor, [episode_at(np.nan, True)], 0.5, 1)
    assert (found.false_alarms, found.missed) == (1 / (monitor.guarantee.ranked + 1), 0)


def test_failures_that_look_nominal_cost_everything(monitor):
    with pytest.warns(UserWarning, match="every episode"):
        assert si.calibrate_misses(monitor, [episode_at(0.0, True)], 0.5, 1).false_alarms == 1


def test_a_failure_flag_on_every_row_of_a_log_dates_nothing():
    episode = si.Episode(np.zeros((4, 1)), np.zeros(4), infos=[{"failed": 1}] * 4)
    assert failure_step(episode) == 3 and failure_step(episode.replace(seed=0)) == 0
    assert failure_step(episode.replace(infos=[{"failed": t > 1} for t in range(4)])) == 2


def test_what_cannot_be_guaranteed_is_refused(monitor):
    episodes = failures(20, np.random.default_rng(0))
    own = si.rollout(Ledge(), walk, 100, seed=9)
    halted = si.rollout(si.SafetyWrapper(Ledge(), monitor.at_level(1.0), si.Halt()), walk, 1)
    trained = si.rollout(Ledge(), walk, 30, seed=0, failed=lambda _: True)
    for arguments, message in [
        ((episodes, 0.01, 1), "at least 99 failed episodes, got 20"),
        ((episodes, 0.1, 1, 0.95), "at least 29 failed episodes"),
        ((episodes, 0.1, 2), "20 of the 20 failures come within the first 2 steps"),
        ((episodes, 1.0), "epsilon must"),
        ((episodes, 0.1, -1), "lead must"),
        ((own + own, 0.1, 1), "the same rollout"),
        ((trained, 0.5, 1), "trained on"),
        ((episodes + halted, 0.1, 1), "intervened in episode 20"),
    ]:
        with pytest.raises(ValueError, match=message):
            si.calibrate_misses(monitor, *arguments)
