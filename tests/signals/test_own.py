"""Users' signals: several readings, averaging, blame, randomness and a share of α. And a new built-in one."""

import copy
import pickle
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import safeimitate as si
from safeimitate.monitor.fitting import _fit
from safeimitate.signals import BUILT_IN
from tests.fixtures import toy

pytestmark = pytest.mark.filterwarnings("ignore::safeimitate.UnfitCloneWarning")

PROBE = toy.episodes(1, 9)[0]


class Stateless:
    name = "own"

    def fit(self, episodes): ...

    def reset(self): ...


class Gauges(Stateless):
    def __init__(self, named=True, sensor="obs[2]"):
        self.named = named
        self.readings = {"push": si.Reading(), "level": si.Reading(steps=(1, 10), signed=True, sensor=sensor)}

    def step(self, observation, action, previous_action):
        values = {"level": observation[2], "push": np.abs(action).sum()}
        return values if self.named else [values["push"], values["level"]]


class ScoredGauges(Gauges):
    def score(self, episode):
        return {"level": episode.observations[:-1, 2], "push": np.abs(episode.actions).sum(axis=1)}


@pytest.mark.parametrize("signal", [Gauges(), Gauges(named=False, sensor=2), ScoredGauges()])
def test_readings_are_traced_averaged_and_blamed(signal, tmp_path):
    monitor = toy.quick(signals=[signal], calibration=toy.episodes(100, 1))
    episode = toy.changed(PROBE, "observations", (slice(10, None), 2), -1.0)  # as low as a start may be
    trace = monitor.score(episode)
    assert (trace.cause, trace.sensor) == ("own", 2) and 10 <= trace.first_alarm < 25
    assert np.array_equal(trace.readings["own"]["level"], episode.observations[:-1, 2])
    assert np.array_equal(trace.signals["own"], trace.readings["own"]["push"])
    monitor.save(tmp_path / "monitor")
    toy.assert_same(toy.live(si.SafetyMonitor.load(tmp_path / "monitor", signals=[signal]), episode), trace)
    renamed = Gauges(named=False)
    renamed.readings = dict(zip("ab", renamed.readings.values(), strict=True))
    with pytest.raises(ValueError, match="list of readings"):
        si.SafetyMonitor.load(tmp_path / "monitor", signals=[renamed])


def test_averaging_finds_what_single_steps_hide():
    def found(steps):
        signal, rng = Stateless(), np.random.default_rng(0)
        signal.readings, signal.step = {"x": si.Reading(steps=steps)}, lambda seen, *_: seen[2]

        def noisy(count, seed, shift=0):
            made = toy.episodes(count, seed)
            return [
                toy.changed(e, "observations", (..., 2), shift + rng.normal(size=toy.STEPS + 1)) for e in made
            ]

        monitor = toy.quick(noisy(30, 0), noisy(100, 1), signals=[signal])
        return np.mean([monitor.score(episode).alarm.any() for episode in noisy(50, 2, shift=0.8)])

    assert found(1) + 0.25 < found(10) > 0.8


@pytest.mark.parametrize(
    ("readings", "value", "message"),
    [
        ({"a": si.Reading(), "b": si.Reading()}, 1.0, r"each of its readings, \['a', 'b'\]"),
        ({"a": si.Reading()}, {"b": 1.0}, "each of its readings"),
        (None, [1.0, 2.0], "one number per step"),
        (None, None, "one number per step"),
        ({"a": si.Reading(), "b": 3}, 1.0, "must map names to si.Reading"),
        ({"a": si.Reading(sensor="speed")}, 1.0, "no sensor 'speed'"),
        ({"a": si.Reading(steps=())}, 1.0, "No reading"),
    ],
)
def test_mistakes_are_named(readings, value, message):
    signal = Stateless()
    signal.readings, signal.step = readings, lambda *_: value
    with pytest.raises(ValueError, match=message):
        toy.quick(signals=[signal])


@pytest.mark.parametrize("options", [{"steps": 0}, {"steps": [2, 0.5]}, {"smoothing": 0}, {"floor": -1}])
def test_a_bad_reading_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        si.Reading(**options)


def test_an_attribute_that_happens_to_be_called_readings_is_left_alone():
    signal = toy.Jerk()
    signal.readings = {"last": 3.0}
    assert list(toy.quick(signals=[signal]).score(PROBE).readings["jerk"]) == ["value"]


class Sampler(Stateless):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def step(self, observation, action, previous_action):
        return self.rng.exponential()


def test_a_stochastic_signal_keeps_the_promise_live_and_loads(tmp_path):
    monitor, short, alarms = toy.quick(signals=[Sampler()]), toy.episodes(1, 9, steps=4)[0], []
    for seed in range(100, 200):
        monitor.calibrate(toy.episodes(9, seed, steps=4), 0.2)
        alarms.append(np.mean([toy.live(monitor, short)[-1]["alarm"] for _ in range(10)]))
    assert abs(np.mean(alarms) - 0.2) < 3.5 * np.std(alarms) / 10 < 0.07
    monitor.save(tmp_path / "monitor")
    assert si.SafetyMonitor.load(tmp_path / "monitor", signals=[Sampler()]).is_calibrated


class Timer(Stateless):
    def reset(self):
        self.steps = 0

    def step(self, observation, action, previous_action):
        self.steps += 1
        return self.steps


def cut(count, seed):
    lengths = np.random.default_rng(seed).integers(15, 29, count)
    return [episode.excerpt(0, n) for episode, n in zip(toy.episodes(count, seed), lengths, strict=True)]


def test_a_timer_keeps_its_power_beside_the_rest_and_they_beside_it():
    monitor = toy.quick(cut(20, 0), cut(120, 1), signals=[*toy.SIGNALS[:-1], Timer()])
    assert monitor.guarantee.kinds == ["faults", "the signal 'own'"] and "shared" in str(monitor.guarantee)
    traces = [monitor.score(episode) for episode in toy.episodes(40, 2)]
    assert all(trace.alarm.any() for trace in traces) and sum(t.cause == "own" for t in traces) > 32
    for trace in traces:
        assert np.array_equal(trace.alarm, np.maximum.accumulate(trace.statistic) > trace.threshold)
    assert monitor.score(toy.biased(PROBE)).cause == "transition"
    assert not monitor.only("own").guarantee.kinds


def test_cross_fitting_shares_alpha_where_it_can():
    with toy.hasty():
        monitor = si.SafetyMonitor(seed=0, signals=[*si.SIGNALS, Timer()]).cross_fit(cut(20, 0), 0.2, folds=2)
    assert monitor.guarantee.bound == pytest.approx(0.4 + 2 / 11)
    for guard in monitor, monitor.at_level(0.05):
        toy.assert_same(toy.live(guard, toy.biased(PROBE)), guard.score(toy.biased(PROBE)))
    assert monitor.score(PROBE).alarm.any() and not monitor.at_level(0.05).guarantee.kinds


def test_the_clone_is_trained_only_when_needed_and_is_then_the_same():
    with toy.hasty(), mock.patch.object(_fit, "train_clone", wraps=_fit.train_clone) as training:
        monitor = toy.quick(signals=["state", "transition", toy.Jerk()])
        si.rollout(si.SafetyWrapper(toy.Toy(), monitor, si.Halt()), toy.expert, 1, seed=0)
        assert monitor.sensitivity and not monitor.fit_report.errors
        twin = pickle.loads(pickle.dumps(copy.copy(monitor)))
        assert not training.called
        actions = [each.policy(PROBE.observations[0]) for each in (monitor, twin, toy.quick())]
    assert np.array_equal(actions[0], actions[1]) and np.array_equal(actions[0], actions[2])
    assert monitor.fit_report.errors == toy.quick().fit_report.errors != {}


def test_the_architecture_guide_s_signal_is_one_file_and_spares_saved_monitors(tmp_path, monkeypatch):
    guide = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text(encoding="utf-8")
    (tmp_path / "_effort.py").write_text(re.search(r"```py\n(.*?)```", guide, re.S)[1], encoding="utf-8")
    toy.monitor().save(tmp_path / "before")
    monkeypatch.syspath_prepend(tmp_path)
    import _effort

    with mock.patch.dict(BUILT_IN, effort=_effort.Effort):
        toy.quick(signals=["transition", "effort"], calibration=toy.episodes(70, 1)).save(tmp_path / "after")
        monitor, episode = (
            si.SafetyMonitor.load(tmp_path / "after"),
            toy.changed(PROBE, "actions", slice(15, None), 1),
        )
        assert monitor.only("effort").score(episode).cause == "effort"
        toy.assert_same(toy.live(monitor, episode), monitor.score(episode))
        toy.assert_same(
            toy.live(si.SafetyMonitor.load(tmp_path / "before"), episode), toy.monitor().score(episode)
        )
