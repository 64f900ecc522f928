"""Each signal: its value, its switch, and the parts that users bring."""

import copy

import numpy as np
import pytest
from scipy.stats import norm

import safeimitate as si
from safeimitate.detectors import DETECTORS
from safeimitate.signals.incongruence._signal import BINS, _between_controls
from tests.fixtures import toy

PROBE = toy.episodes(1, 9)[0]


@pytest.mark.parametrize("discrete", [False, True])
def test_a_trace_has_every_signal_by_name(discrete):
    monitor, episode = toy.monitor(discrete), toy.biased(toy.episodes(1, 9, discrete)[0])
    trace = monitor.score(
        toy.changed(episode, "actions", slice(20, 22), [[1], [-1]] if not discrete else [1, -1])
    )
    assert list(trace.signals) == list(toy.SIGNALS) == [name for name in si.SIGNALS if name in toy.SIGNALS]
    assert all(values.shape == (len(episode),) and values.std() > 0 for values in trace.signals.values())
    assert np.array_equal(trace.statistic, np.max(list(trace.evidence.values()), axis=0))
    assert trace.alarm.dtype == bool and (np.diff(trace.p_value) <= 0).all()
    assert np.array_equal(trace.alarm, trace.p_value <= monitor.guarantee.level)
    assert np.array_equal(trace.alarm, np.maximum.accumulate(trace.statistic) > trace.threshold)
    assert (trace.first_alarm, trace.cause, trace.sensor, trace.sensor_name) == (
        10,
        "transition",
        1,
        "obs[1]",
    )


def test_the_cause_names_the_signal():
    monitor = toy.monitor()
    swerving = toy.changed(PROBE, "actions", 12, [1.0, -1.0])
    assert (monitor.score(swerving).first_alarm, monitor.score(swerving).cause) == (12, "action")
    far = monitor.only("state", "transition").score(toy.episodes(1, 3, spread=10)[0])
    assert (far.first_alarm, far.cause) == (0, "state")


def test_verdicts_do_not_depend_on_later_steps():
    whole = toy.monitor().score(toy.biased(PROBE))
    assert np.array_equal(toy.monitor().score(PROBE).statistic[:10], whole.statistic[:10])


@pytest.mark.parametrize(
    ("name", "field"), [("state", "observations"), ("transition", "observations"), ("action", "actions")]
)
def test_evidence_keeps_growing_far_out(name, field):
    traces = [toy.monitor().score(toy.changed(PROBE, field, (5, 1), size)) for size in (1e1, 1e3, 1e6, 1e9)]
    assert (np.diff([trace.evidence[name][5] for trace in traces]) > 0).all()


@pytest.mark.parametrize("names", [*([name] for name in toy.SIGNALS), ["transition", "state"]])
def test_only_gives_the_monitor_that_never_had_the_others(names, tmp_path):
    calibration, episode = toy.episodes(70, 1), toy.biased(PROBE)
    full = toy.quick(calibration=calibration)
    full.only(*names).save(tmp_path / "monitor")
    alone = toy.quick(calibration=calibration, signals=names).score(episode)
    assert set(alone.signals) == set(names) and alone.cause in (None, *names)
    toy.assert_same(toy.live(si.SafetyMonitor.load(tmp_path / "monitor"), episode), alone, rtol=1e-9)
    assert tuple(full.signals) == toy.SIGNALS
    for wrong in ((), ("jerk",)):
        with pytest.raises(ValueError, match="one or more"):
            full.only(*wrong)


WIDE = {discrete: toy.episodes(1, 4, discrete, steps=80, spread=6)[0] for discrete in (False, True)}


def between_the_clones_halves(monitor, episode):
    return monitor.score(episode).readings["incongruence"]["delta_max"]


def test_incongruence_is_equation_3_on_the_ensembles_probabilities():
    monitor, episode = toy.monitor(True), WIDE[True]
    expected = [si.delta_max(*monitor.policy.distributions(seen)[0]) for seen in episode.observations[:-1]]
    assert max(expected) > 0.05
    np.testing.assert_allclose(between_the_clones_halves(monitor, episode), expected, atol=1e-6)


def test_incongruence_is_equation_3_on_fully_binned_gaussians():
    monitor, episode = toy.monitor(), WIDE[False]
    units, expected = monitor.policy.units, []
    widths = np.minimum(toy.PUSHES.high - toy.PUSHES.low, 8 * units.action_scale) / BINS
    for seen in episode.observations[:-1]:
        each = []
        for pair, centre, width in zip(
            monitor.policy.distributions(seen), units.action_centre, widths, strict=True
        ):
            edges = centre + width * np.arange(-2000, 2001)
            each.append(si.delta_max(*np.diff(norm.cdf(edges, pair[:, :1], np.maximum(pair[:, 1:], width)))))
        expected.append(max(each))
    assert max(expected) > 0.01
    np.testing.assert_allclose(between_the_clones_halves(monitor, episode), expected, atol=1e-5)


def test_a_bin_edge_makes_no_disagreement():
    def between(first, second):
        means = np.array([[first, 0], [second, 0], [0, 0]])
        return _between_controls(np.full(2, 0.25), means, np.zeros((3, 2)), np.ones(2, bool), np.zeros(16))

    assert between(-1e-4, 1e-4) < 1e-3
    assert between(-1.0, 1.0) > 0.3


def check_detector(detector, path, again):
    monitor, episode = toy.quick(detector=detector, signals=["state"]), toy.biased(PROBE)
    trace = monitor.score(episode)
    assert np.median((trace.signals["state"] - monitor.score(PROBE).signals["state"])[10:]) > 0
    monitor.save(path)
    loaded = si.SafetyMonitor.load(path, detector=again)
    for guard in monitor, loaded:
        toy.assert_same(toy.live(guard, episode), trace, rtol=1e-6)
    assert loaded.score(toy.changed(PROBE, "observations", (0, 2), np.nan)).first_alarm == 0
    assert bool(loaded.action_set(np.zeros(3), 0.5)) == bool(monitor.action_set(np.zeros(3), 0.5))


@pytest.mark.parametrize("name", DETECTORS)
def test_a_built_in_detector_is_the_state_signal_and_lives_in_the_file(name, tmp_path):
    check_detector(DETECTORS[name](), tmp_path / "monitor", None)
    assert si.SafetyMonitor.load(tmp_path / "monitor", detector=DETECTORS[name]()).is_calibrated


@pytest.mark.parametrize(
    ("module", "name", "options"),
    [
        ("sklearn.ensemble", "IsolationForest", {"n_estimators": 10}),
        ("sklearn.neighbors", "LocalOutlierFactor", {}),
        ("sklearn.neighbors", "KernelDensity", {}),
        ("sklearn.svm", "OneClassSVM", {}),
        ("sklearn.covariance", "EllipticEnvelope", {}),
        ("sklearn.mixture", "GaussianMixture", {"n_components": 2}),
        ("pyod.models.knn", "KNN", {}),
        ("pyod.models.pca", "PCA", {}),
        ("pyod.models.ecod", "ECOD", {}),  # its scores depend on the other rows of a batch
    ],
)
def test_another_library_s_detector_is_passed_to_load_again(module, name, options, tmp_path):
    kind, path = getattr(pytest.importorskip(module), name), tmp_path / "monitor"
    check_detector(kind(**options), path, kind(**options))
    with pytest.raises(ValueError, match="a detector of your own"):
        si.SafetyMonitor.load(path)
    with pytest.raises(ValueError, match="other values"):
        si.SafetyMonitor.load(path, detector=si.detectors.LODA())


def test_a_user_s_signal_raises_the_alarm_and_is_checked_on_loading(tmp_path):
    mine, path = toy.Jerk(), tmp_path / "monitor"
    monitor = toy.quick(signals=["state", mine])
    episode = toy.changed(PROBE, "actions", 12, [1.0, -1.0])
    trace = monitor.score(episode)
    assert (trace.first_alarm, trace.cause, list(trace.signals)) == (12, "jerk", ["state", "jerk"])
    monitor.save(path)
    for signals in mine, [mine], ["state", monitor.signals["jerk"]]:
        toy.assert_same(toy.live(si.SafetyMonitor.load(path, signals=signals), episode), trace, rtol=1e-6)
    other, stranger = copy.copy(mine), copy.copy(mine)
    other.unit, stranger.name = 2 * mine.unit, "stranger"
    for signals, message in (
        ([], "signal 'jerk' of your own"),
        ([other], "other values"),
        ([toy.Jerk()], "raised AttributeError.*as fitted"),
        ([mine, stranger], "does not use"),
        ([3], "A signal is"),
    ):
        with pytest.raises(ValueError, match=message):
            si.SafetyMonitor.load(path, signals=signals)


def test_a_user_s_signal_adapts_only_on_episodes_that_are_not_ranked(tmp_path):
    class Memory(toy.Jerk):
        starts = frozenset()

        def adapt(self, episodes):
            self.starts = self.starts | {float(episode.observations[0, 0]) for episode in episodes}

        def step(self, observation, action, previous_action):
            return np.nan if float(observation[0]) in self.starts else float(observation[0])

    calibration = toy.episodes(70, 1)
    monitor = toy.quick(calibration=calibration, signals=[Memory()])
    assert monitor.signals["jerk"].starts and monitor.guarantee.non_finite == 0
    monitor.save(tmp_path / "monitor")
    with pytest.raises(ValueError, match="trained on"):
        si.SafetyMonitor.load(tmp_path / "monitor", signals=monitor.signals["jerk"]).calibrate(calibration)
