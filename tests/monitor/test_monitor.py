"""Fitting, the order of calls, and what a refusal leaves."""

import copy
import warnings
from unittest import mock

import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy.stats import betabinom

import safeimitate as si
from tests.fixtures import toy

both = pytest.mark.parametrize("discrete", [False, True])


@pytest.mark.filterwarnings("ignore::safeimitate.UnfitCloneWarning")
@pytest.mark.parametrize("seed", [0, 7, 14])
def test_three_demonstrations_give_a_clone_and_a_monitor_that_works(seed):
    monitor = si.SafetyMonitor(toy.SEEN, toy.PUSHES, seed=seed).fit(toy.episodes(3, seed, steps=60))
    seen = np.concatenate([episode.observations for episode in toy.episodes(10, 5)])
    taken = toy.expert(seen)
    assert np.abs(monitor.policy.predict(seen)[0] - taken).mean() < 0.3 * np.abs(taken).mean()
    monitor.calibrate(si.rollout(toy.Toy(), monitor.policy, 19, seed=1))
    faulty = si.rollout(toy.Toy(fault=toy.Bias()), monitor.policy, 10, seed=2)
    assert sum(monitor.score(episode).first_alarm == 10 for episode in faulty) >= 7


def test_a_seed_fixes_the_file_and_leaves_global_generators_alone(tmp_path):
    before = np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    files = []
    for seed in (3, np.int64(3), 4, None, None):
        with toy.hasty():
            monitor = si.SafetyMonitor(seed=seed).fit(toy.episodes(12, 0)).calibrate(toy.episodes(70, 1))
        monitor.save(tmp_path / "monitor")
        files.append((tmp_path / "monitor").read_bytes())
    assert files[0] == files[1] and len(set(files)) == 4
    assert before == (np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())


def test_failed_demonstrations_are_left_out():
    demos, probe = toy.episodes(12, 0), toy.episodes(1, 9)[0]
    broken = toy.changed(probe, "observations", 3, np.nan).replace(failed=True)
    monitor = toy.quick([*demos, broken])
    assert (monitor.fit_report.demonstrations, monitor.fit_report.failed) == (12, 1)
    assert np.array_equal(monitor.score(probe).statistic, toy.quick(demos).score(probe).statistic)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": -1}, "seed"),
        ({"seed": 0.5}, "seed"),
        ({"seed": 2**200}, "seed"),
        ({"signals": []}, "at least one"),
        ({"signals": None}, "one of"),
        ({"signals": ["stat"]}, "one of"),
        ({"signals": [toy.Jerk]}, "one of"),
        ({"signals": ["state", "state"]}, "name of its own"),
        ({"detector": object()}, "not an anomaly detector"),
        ({"detector": si.detectors.KNN(), "signals": ["action"]}, "state"),
        ({"observation_space": spaces.Sequence(toy.SEEN)}, "Observations must be"),
        ({"observation_space": spaces.Text(3)}, "empty of numbers"),
        ({"action_space": spaces.Tuple([toy.CHOICES])}, "action space must be"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        si.SafetyMonitor(**options)


def test_calls_out_of_order_say_what_comes_first(tmp_path):
    monitor, episodes = si.SafetyMonitor(), toy.episodes(19, 1)
    for call in (
        lambda: monitor.policy,
        lambda: monitor.calibrate(episodes),
        lambda: monitor.action_set(np.zeros(3)),
        lambda: monitor.save(tmp_path / "monitor"),
        monitor.start,
    ):
        with pytest.raises(ValueError, match="not fitted"):
            call()
    monitor = toy.quick()
    with toy.hasty():
        monitor.fit(toy.episodes(5, 2))  # a refit discards the calibration
    for call in (lambda: monitor.guarantee, lambda: monitor.score(episodes[0]), monitor.start):
        with pytest.raises(ValueError, match="not calibrated"):
            call()


def test_refusals_and_interrupts_leave_the_monitor_as_it_was(tmp_path):
    monitor, good = toy.quick(signals=[*si.SIGNALS, toy.Jerk()]), toy.episodes(70, 7)
    monitor.save(tmp_path / "before")
    wide = si.Episode(np.zeros((5, 4)), np.zeros((5, 2)))
    for call, message in (
        (lambda: monitor.fit(good[:2]), "at least 3"),
        (lambda: monitor.fit([*good, wide]), "episode 70.*shape"),
        (
            lambda: monitor.fit([*good, toy.changed(good[0], "actions", 4, np.nan)]),
            "episode 70.*NaN at step 4",
        ),
        (lambda: monitor.fit([*good, toy.changed(good[0], "observations", 4, 1e200)]), "episode 70"),
        (lambda: monitor.calibrate([*good, wide]), "episode 70.*shape"),
        (lambda: monitor.calibrate([]), "at least 19"),
        (lambda: monitor.calibrate([np.zeros(3)]), "Expected Episodes"),
        (lambda: monitor.calibrate(good, alpha=5), "alpha"),
        (lambda: monitor.calibrate(good, alpha=float("nan")), "alpha"),
        (lambda: monitor.calibrate(good, confidence=1), "confidence"),
        (lambda: monitor.calibrate(good, stretch=0), "stretch"),
        (lambda: monitor.cross_fit(good, folds=1), "folds"),
        (lambda: monitor.score(good), "one Episode"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    for last, call in (
        ("fitting._fit.keep_examples", monitor.fit),
        ("calibration._calibrate.describe", monitor.calibrate),
    ):
        interrupt = mock.patch(f"safeimitate.monitor.{last}", side_effect=KeyboardInterrupt)
        with toy.hasty(), interrupt, pytest.raises(KeyboardInterrupt):
            call(good)
    with warnings.catch_warnings(), pytest.raises(si.UnfitCloneWarning):
        warnings.simplefilter("error")
        monitor.calibrate(toy.episodes(19, 8, spread=20))
    monitor.save(tmp_path / "after")
    assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()


def test_calibration_starts_afresh_and_spares_copies_and_runs():
    monitor, probe = toy.quick(), toy.episodes(1, 9)[0]
    first, twin, run = monitor.score(probe), copy.deepcopy(monitor), monitor.start()
    with toy.hasty():
        monitor.calibrate(toy.episodes(70, 2))
        assert not np.array_equal(monitor.score(probe).statistic, first.statistic)
        assert np.array_equal(twin.score(probe).statistic, first.statistic)
        steps = zip(probe.observations, probe.actions, strict=False)
        toy.assert_same([run.step(*step)._asdict() for step in steps], first)
        toy.assert_same(toy.live(monitor.calibrate(toy.episodes(19, 1)), probe), first)


def test_ignored_sensors_change_nothing():
    monitor, probe = toy.quick(ignore="obs[1]"), toy.episodes(1, 9)[0]
    broken = toy.changed(probe, "observations", (slice(None), 1), np.nan)
    toy.assert_same(toy.live(monitor, broken), monitor.score(probe))
    assert monitor.score(toy.changed(probe, "observations", (5, 2), np.nan)).sensor == 2
    for ignore, message in ((["speed"], "no sensor"), ([0, 1, 2], "every sensor")):
        with pytest.raises(ValueError, match=message):
            toy.quick(ignore=ignore)


def test_the_nearest_demonstration_of_a_demonstrated_state_is_itself():
    found = toy.monitor().nearest_demonstration(toy.episodes(60, 0)[17].observations[4])
    assert (found.episode, found.step) == (17, 4) and found.distance < 1e-5


def each(change):
    return lambda n, seed: [change(episode) for episode in toy.episodes(n, seed)]


def scaled(factor, offset=0.0):
    return each(lambda e: e.replace(observations=e.observations.astype(float) * factor + offset))


DEGENERATE = {
    "one step": lambda n, seed: toy.episodes(n, seed, steps=1),
    "one observation": each(lambda e: si.Episode(e.observations[:1], e.actions[:1])),
    "T observations": each(lambda e: e.replace(observations=e.observations[:-1])),
    "one continuous action": each(lambda e: e.replace(actions=np.zeros((toy.STEPS, 2)))),
    "one choice": each(lambda e: e.replace(actions=np.zeros(toy.STEPS, int))),
    "identical episodes": lambda n, seed: toy.episodes(1, 0) * n,
    "nothing varies": lambda n, seed: [si.Episode(np.ones((6, 3)), np.ones((5, 2)))] * n,
    "a constant sensor": scaled([1, 1, 0], 7.0),
    "huge sensors": scaled([1e30, 1e120, 1]),
    "tiny sensors": scaled([1e-30, 1e-120, 1]),
    "a huge offset": scaled(1, 1e9),
    "huge actions": each(lambda e: e.replace(actions=e.actions.astype(float) * 1e60)),
    "whole numbers": each(lambda e: e.replace(observations=(1000 * e.observations).astype(np.int32))),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate_data_works(name, tmp_path):
    make = DEGENERATE[name]
    with toy.hasty():
        si.SafetyMonitor(seed=0).fit(make(12, 0)).calibrate(make(70, 1)).save(tmp_path / "monitor")
    monitor, fresh = si.SafetyMonitor.load(tmp_path / "monitor"), make(40, 2)
    traces = [monitor.score(episode) for episode in fresh]
    assert all(np.isfinite(trace.statistic).all() for trace in traces)
    assert sum(trace.alarm.any() for trace in traces) <= betabinom.isf(1e-3, 40, 2, 38)  # 39 were ranked
    seen = fresh[0].observations.astype(float)
    assert monitor.policy(seen[0]) in monitor.action_space
    far = fresh[0].replace(observations=seen + 100 * (np.ptp(seen, axis=0) + np.abs(seen[0])))
    assert monitor.score(far).first_alarm >= 0 and np.isfinite(monitor.score(far).statistic).all()
    toy.assert_same(toy.live(monitor, far), monitor.score(far))


def test_one_demonstration_is_refused_with_a_remedy():
    with pytest.raises(ValueError, match=r"at least 3 .* got 1 .* 100 steps or longer"):
        si.SafetyMonitor().fit(toy.episodes(1, 0)[0])


def test_choices_stored_as_floats_in_a_column_read_the_same():
    def floats(episodes):
        return [episode.replace(actions=episode.actions[:, None].astype(np.float32)) for episode in episodes]

    monitor = toy.quick(floats(toy.episodes(12, 0, True)), floats(toy.episodes(19, 1, True)), discrete=True)
    probe = toy.episodes(1, 9, True)
    toy.assert_same(toy.live(monitor, *floats(probe)), toy.quick(discrete=True).score(*probe))
    assert monitor.policy(np.zeros(3)) in toy.CHOICES


@both
def test_the_last_observation_gets_no_verdict(discrete):
    monitor, probe = toy.monitor(discrete), toy.episodes(1, 9, discrete)[0]
    for other in (
        probe.replace(observations=probe.observations[:-1]),
        toy.changed(probe, "observations", -1, np.nan),
    ):
        assert np.array_equal(monitor.score(other).statistic, monitor.score(probe).statistic)


@pytest.mark.filterwarnings("ignore:.*far outside its usual range")
@pytest.mark.parametrize("count", [5, 12])
def test_one_wild_value_in_any_demonstration_works_or_is_refused_by_name(count):
    demos = toy.episodes(count, 0)
    for index in range(count):
        wild = [*demos[:index], toy.changed(demos[index], "observations", (5, 1), 1e40), *demos[index + 1 :]]
        try:
            monitor = toy.quick(wild)
        except ValueError as error:
            assert f"episode {index}" in str(error)
        else:
            assert np.isfinite(monitor.score(toy.episodes(1, 9)[0]).statistic).all()


def test_probes_that_do_not_explore_draw_a_warning_and_teach_no_response():
    with toy.hasty(), pytest.warns(UserWarning, match="no exploration noise"):
        monitor = si.SafetyMonitor(seed=0).fit(toy.episodes(12, 0), probes=toy.episodes(12, 5))
    assert monitor.calibrate(toy.episodes(19, 1)).simulator().response is None
