"""No episode, sensor or signal hides the others, and a calibration says what it can see."""

import copy
import functools

import numpy as np
import pytest

import safeimitate as si
from tests.fixtures import toy

pytestmark = pytest.mark.filterwarnings("ignore::safeimitate.UnfitCloneWarning", "ignore:.*usual range")

STEPS, ONSET = 45, 15
#: A fourth sensor: how much it wanders, and the value and the steps of its rare event.
EVENTS = {"switch": (0, 1, 2), "flag": (0, 1, STEPS), "code": (0.02, -999, 1), "outage": (0.02, -999, 6)}


def episodes(count, seed, event, rare=(), steps=STEPS):
    """The event happens in the episodes ``rare``."""
    (wander, value, lasting), rng, made = EVENTS[event], np.random.default_rng(seed), []
    for index, episode in enumerate(toy.episodes(count, seed, steps=steps)):
        extra = np.cumsum(wander * rng.normal(size=steps + 1))
        if index in rare:
            extra[(first := rng.integers(3, steps - 3)) : first + lasting] = value
        made.append(episode.replace(observations=np.c_[episode.observations, extra]))
    return made


@functools.cache
def fitted(event):
    with toy.hasty(200):
        return si.SafetyMonitor(seed=0).fit(episodes(30, 0, event))


def caught(monitor, event, size=1.5):
    faulty = [
        episode.replace(
            observations=episode.observations + size * np.outer(np.arange(STEPS + 1) >= ONSET, [0, 1, 0, 0])
        )
        for episode in episodes(20, 9, event)
    ]
    return np.mean([monitor.score(episode).first_alarm in range(ONSET, ONSET + 26) for episode in faulty])


@pytest.mark.parametrize("event", EVENTS)
@pytest.mark.parametrize(
    ("count", "promise"), [(19, {}), (40, {}), (59, {"confidence": 0.95}), (7, {"stretch": 12})], ids=str
)
def test_a_rare_event_in_one_sensor_hides_no_fault_in_another(event, count, promise):
    for seed, rare in enumerate([[3], [3, 5], [0, 2, 6]], 1):
        with toy.hasty(30):
            monitor = copy.copy(fitted(event)).calibrate(episodes(count, seed, event, rare, 60), **promise)
        assert caught(monitor, event) >= 0.7


@pytest.mark.parametrize("event", EVENTS)
def test_nor_does_it_with_cross_fitting(event):
    with toy.hasty(150):
        assert caught(si.SafetyMonitor(seed=0).cross_fit(episodes(20, 1, event, [4]), folds=2), event) >= 0.7


@pytest.mark.parametrize("count", [60, 66])
def test_a_policy_unlike_the_demonstrations_hides_no_fault_in_the_pac_form(count):
    def unlike(given):
        return [episode.replace(actions=episode.actions + 0.5) for episode in given]

    faulty = [toy.biased(episode) for episode in unlike(toy.episodes(20, 9))]
    for seed in range(1, 4):
        monitor = copy.copy(toy.monitor()).calibrate(unlike(toy.episodes(count, seed)), confidence=0.95)
        assert "Too few could be spared" in str(monitor.guarantee)
        assert np.mean([monitor.score(episode).alarm.any() for episode in faulty]) >= 0.9


def wrecked(episode):
    """Every sensor wild for the second half."""
    noise = 1e3 * np.random.default_rng(0).normal(size=episode.observations.shape)
    return episode.replace(observations=episode.observations + noise * (np.arange(STEPS + 1) > 8)[:, None])


def test_one_wrecked_episode_hides_nothing_where_the_threshold_can_spare_it():
    for index in range(3):
        given = episodes(100, 1, "code")
        given[index] = wrecked(given[index])
        with toy.hasty(30):
            assert caught(copy.copy(fitted("code")).calibrate(given), "code", size=1.0) >= 0.7


@pytest.mark.parametrize("promise", [{}, {"confidence": 0.6}, {"stretch": 40}], ids=str)
def test_a_blind_calibration_is_refused_with_the_episode_and_the_sensor(promise):
    monitor, given = copy.copy(fitted("code")), episodes(19, 1, "code")
    given[7].observations[20:, 2] += 1e6
    with pytest.raises(
        ValueError, match=r"could not see even.* episode 7, near step 2\d, the sensor obs\[2\]"
    ):
        monitor.calibrate(given, **promise)
    assert not monitor.is_calibrated


def test_a_blind_cross_fit_is_refused():
    given = episodes(20, 1, "code")
    given[7].observations[20:, 2] += 1e6
    with toy.hasty(), pytest.raises(ValueError, match=r"could not see even.* episode 7, .*obs\[2\]"):
        si.SafetyMonitor(seed=0).cross_fit(given, folds=2)


def test_the_first_stretch_keeps_the_promise_and_is_not_blind():
    # Runs start far from where they settle, so a first stretch is unlike any later one.
    monitor, alarms, repeats = copy.copy(toy.monitor()), [], 60
    for seed in range(100, 100 + repeats):
        with toy.hasty(2):
            monitor.calibrate(toy.episodes(9, seed, steps=30, spread=4), 0.2, stretch=10)
        fresh = toy.episodes(20, seed + repeats, steps=10, spread=4)
        alarms.append(np.mean([monitor.score(episode).alarm.any() for episode in fresh]))
    assert (monitor.guarantee.starts, monitor.guarantee.first_bound) == (9, 0.2)
    # No start is held to less than later stretches are, which is cautious.
    assert 0.08 < np.mean(alarms) < 0.2 + 3.5 * np.std(alarms) / np.sqrt(repeats)


def test_too_few_starts_are_extrapolated_and_the_guarantee_says_so():
    monitor, alarms = copy.copy(toy.monitor()), []
    for seed in range(100, 130):
        monitor.calibrate(toy.episodes(3, seed, steps=240), stretch=20)
        alarms += [monitor.score(episode).alarm.any() for episode in toy.episodes(20, seed + 50, steps=20)]
        assert monitor.score(toy.biased(toy.episodes(1, 9)[0])).first_alarm < 20
    assert np.mean(alarms) < 0.05
    assert monitor.guarantee.first_bound == 0.25 and "19 recordings" in str(monitor.guarantee)


def live_share(monitor, sensor, size, shape):
    """Of episodes in which the policy reads the faulty sensor."""

    def fault(t, seen):
        return seen + np.float32(np.eye(3)[sensor] * size * shape(t - 11) * (t >= 12))

    episodes = si.rollout(toy.Toy(steps=37, fault=fault), toy.expert, 40, seed=5)
    return np.mean([monitor.score(episode).alarm.any() for episode in episodes])


@pytest.mark.parametrize("fault", ["jump", "drift", "noise"])
def test_the_sensitivity_holds_for_live_faults(fault):
    monitor, rng = toy.monitor(), np.random.default_rng(0)
    shape = {"jump": lambda age: 1, "drift": lambda age: age, "noise": lambda age: rng.normal()}[fault]
    assert list(monitor.sensitivity) == monitor.sensor_names
    for sensor in range(3):
        found = monitor.sensitivity[sensor]
        small, large = (
            live_share(monitor, sensor, scale * getattr(found, fault), shape) for scale in (0.25, 1.5)
        )
        assert small < 0.4 and large > 0.8 and found.stuck


def test_the_sensitivity_follows_the_level_and_the_signals_and_is_saved(tmp_path):
    monitor = toy.monitor()
    monitor.save(tmp_path / "monitor")
    assert dict(si.SafetyMonitor.load(tmp_path / "monitor").sensitivity) == dict(monitor.sensitivity)
    jumps = [
        each.sensitivity["obs[0]"].jump for each in (monitor.at_level(0.3), monitor, monitor.only("state"))
    ]
    assert jumps[0] <= jumps[1] < jumps[2]
    assert not monitor.only("state").sensitivity["obs[0]"].stuck
    assert "obs[2]" in str(monitor.sensitivity) and "25 steps" in str(monitor.sensitivity)
    with pytest.raises(KeyError):
        monitor.sensitivity["speed"]


def test_the_sensitivity_leaves_out_ignored_sensors_and_own_signals():
    assert list(toy.quick(ignore=[1]).sensitivity) == ["obs[0]", "obs[2]"]
    assert toy.quick(signals=[toy.Jerk()]).sensitivity["obs[0]"] == (np.inf, np.inf, np.inf, False)


def test_one_blip_of_a_flag_hides_no_stuck_or_noisy_sensor():
    monitor, rng = (
        copy.copy(fitted("switch")).calibrate(episodes(19, 1, "switch", [3])),
        np.random.default_rng(0),
    )
    for fault in (lambda x: x[0]), (lambda x: x + 0.3 * rng.normal(size=len(x))):
        place = slice(ONSET, None), 2
        faulty = [
            toy.changed(e, "observations", place, fault(e.observations[place]))
            for e in episodes(20, 9, "switch")
        ]
        assert np.mean([monitor.score(episode).alarm[ONSET + 25] for episode in faulty]) > 0.8


def test_a_discrete_task_is_not_refused_and_folds_may_differ_in_their_channels():
    def walks(count, seed):
        moves = np.random.default_rng(seed).random((count, 15)) < 0.85
        return [
            si.Episode(np.cumsum(own) % 12, np.ones(15, int), seed=100 * seed + i)
            for i, own in enumerate(moves)
        ]

    stuck = episodes(20, 1, "switch")
    stuck[4].observations[:, 3] = -1
    with toy.hasty():
        for seed in range(4):
            assert si.SafetyMonitor(seed=0).fit(walks(20, 9)).calibrate(walks(19, seed)).is_calibrated
        assert si.SafetyMonitor(seed=0).cross_fit(stuck, folds=2).is_calibrated
