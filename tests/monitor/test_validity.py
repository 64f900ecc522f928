"""The guarantees, each over repeated calibrations and from both sides."""

import copy
import warnings

import numpy as np
import pytest
from scipy.stats import beta, binom

import safeimitate as si
from experiments.false_alarms import channel_peaks, statistic_peaks
from safeimitate.monitor.calibration._drift import find_drift
from safeimitate.monitor.calibration._split import ranked_count
from tests.fixtures import toy

pytestmark = pytest.mark.filterwarnings("ignore::safeimitate.UnfitCloneWarning")


def tolerance(level, ranked, tested, repeats):
    """3.5 standard errors: alarms among ``tested`` episodes are beta-binomial under each calibration."""
    return 3.5 * np.sqrt(level * (1 - level) * (1 + (tested - 1) / (ranked + 2)) / (tested * repeats))


@pytest.mark.parametrize(
    ("discrete", "n", "alpha"), [(False, 19, 0.05), (True, 19, 0.05), (False, 29, 0.2), (False, 70, 0.05)]
)
def test_the_share_of_false_alarms_is_alpha(discrete, n, alpha):
    monitor, alarms = copy.copy(toy.monitor(discrete)), []
    for seed in range(100, 200):
        episodes = toy.episodes(n + 20, seed, discrete, steps=12)
        with toy.hasty(3):  # with 70, the dynamics train on some
            monitor.calibrate(episodes[:n], alpha)
        alarms += [monitor.score(episode).alarm.any() for episode in episodes[n:]]
    assert monitor.guarantee.level == pytest.approx(alpha)
    assert (monitor.guarantee.ranked < n) == (n > 42)  # the signals learned from the others
    assert abs(np.mean(alarms) - alpha) < tolerance(alpha, monitor.guarantee.ranked, 20, 100)


def test_episodes_that_tie_raise_no_alarm_where_sums_round_otherwise():
    # A deterministic task with three starts. The noise stands in for another processor's rounding.
    episodes, rng = toy.episodes(3, 5), np.random.default_rng(0)
    monitor = copy.copy(toy.monitor()).calibrate(episodes * 6 + episodes[:1])
    for episode in episodes * 10:
        seen = episode.observations * (1 + 1e-7 * rng.normal(size=episode.observations.shape))
        assert not monitor.score(episode.replace(observations=seen)).alarm.any()


@pytest.mark.parametrize(
    ("n", "spared", "alpha", "confidence"), [(59, 0, 0.05, 0.95), (59, 2, 0.05, 0.95), (6, 0, 0.2, 0.7)]
)
def test_the_pac_level_holds_at_its_confidence(n, spared, alpha, confidence):
    monitor, alarms, repeats, peaks = copy.copy(toy.monitor()), [], 100, None
    pool = toy.episodes(3000, 99, steps=8)
    for seed in range(100, 100 + repeats):
        monitor.calibrate(toy.episodes(n + spared, seed, steps=8), alpha, confidence=confidence)
        peaks = channel_peaks(monitor, pool) if peaks is None else peaks
        alarms.append(statistic_peaks(monitor, peaks) > monitor.threshold)
    assert monitor.guarantee.ranked == n
    assert alarms[-1].tolist() == [monitor.score(episode).alarm.any() for episode in pool]
    rates = np.mean(alarms, axis=1)
    wrong = beta.sf(alpha, 1, n)
    assert wrong <= 1 - confidence
    assert binom.ppf(1e-3, repeats, wrong) <= np.sum(rates > alpha) <= binom.isf(1e-3, repeats, wrong)
    assert abs(rates.mean() - 1 / (n + 1)) < 3.5 * np.sqrt(
        1 / (n + 1) ** 2 / repeats + 1 / (n + 1) / len(pool)
    )


@pytest.mark.parametrize(("alpha", "confidence"), [(0.05, None), (0.01, None), (0.3, None), (0.05, 0.95)])
def test_training_never_takes_the_episodes_that_the_rank_needs(alpha, confidence):
    needed = si.conformal.required_size(alpha, confidence)
    for n in [*range(needed, needed + 130), 1000, 5000]:
        ranked = ranked_count(n, alpha, confidence)
        level = si.conformal.alarm_level(ranked, alpha, confidence)
        assert needed <= ranked <= n and level <= alpha + 1e-12
        assert confidence or level >= alpha / 2


@pytest.mark.parametrize(("n", "confidence", "supported"), [(19, None, 0.053), (59, 0.95, 0.051)])
def test_one_episode_too_few_is_refused(n, confidence, supported):
    monitor, episodes = copy.copy(toy.monitor()), toy.episodes(n, 5)
    assert monitor.calibrate(episodes, confidence=confidence).guarantee.level == 1 / (n + 1)
    for few in episodes[1:], [episodes[0].replace(failed=True), *episodes[1:]]:
        with pytest.raises(ValueError, match=f"at least {n} .* got {n - 1}.* alpha >= {supported}"):
            monitor.calibrate(few, confidence=confidence)
    assert monitor.calibrate(episodes[1:], supported, confidence=confidence).guarantee.ranked == n - 1


def test_the_share_of_stretches_that_alarm_is_alpha():
    monitor, alarms, length = copy.copy(toy.monitor()), [], 40
    runs = toy.episodes(60, 5, steps=length * 40, spread=0.1)
    for run in runs:
        monitor.calibrate(
            si.Episode(run.observations[: 30 * length], run.actions[: 30 * length]), 0.2, stretch=length
        )
        trace = monitor.score(run)
        alarms += list(trace.statistic[30 * length :].reshape(10, length).max(axis=1) > trace.threshold)
    assert "stretch of 40 steps" in str(monitor.guarantee) and "exchangeable" in str(monitor.guarantee)
    assert abs(np.mean(alarms) - 0.2) < tolerance(0.2, monitor.guarantee.ranked, 10, len(runs))


def test_the_p_value_restarts_with_each_stretch_but_an_alarm_holds(tmp_path):
    long, run = toy.episodes(2, 5, steps=400, spread=0.1)
    copy.copy(toy.monitor()).calibrate(long, stretch=20).save(tmp_path / "monitor")
    monitor = si.SafetyMonitor.load(tmp_path / "monitor")
    run = toy.changed(run, "observations", (300, 0), np.nan)
    trace = monitor.score(run)
    rises = np.flatnonzero(np.diff(trace.p_value) > 0) + 1
    assert len(rises) and not (rises % 20).any() and rises.max() <= trace.first_alarm
    assert trace.alarm[trace.first_alarm :].all()
    toy.assert_same(toy.live(monitor, run), trace)
    with pytest.raises(ValueError, match="at least 19 stretches of 50 steps, got 8"):
        monitor.calibrate(long, stretch=50)


def test_cross_fitting_alarms_at_most_as_often_as_alpha():
    alarms, repeats = [], 80
    for seed in range(repeats):
        episodes = toy.episodes(14 + 30, seed, steps=10)
        with toy.hasty(2):
            monitor = si.SafetyMonitor(seed=seed).cross_fit(episodes[:14], 0.2, folds=2)
        alarms += [monitor.score(episode).alarm.any() for episode in episodes[14:]]
    assert monitor.guarantee.bound == pytest.approx(0.4 + 1 / 8) and "not proven" in str(monitor.guarantee)
    # Judges that agree alarm at alpha. Independent ones alarm when two ranks from 0 to 7 sum to at most 2.
    least = 6 / 64
    assert least - tolerance(least, 14, 30, repeats) < np.mean(alarms) < 0.2 + tolerance(0.2, 14, 30, repeats)


@pytest.mark.parametrize("discrete", [False, True])
def test_the_action_set_misses_a_share_alpha_of_the_expert_s_steps(discrete):
    shares, repeats, alpha = [], 16, 0.3
    for seed in range(repeats):
        episodes = toy.episodes(95 + 25, seed, discrete, steps=6)
        if discrete:  # an expert that is not always predictable
            rng = np.random.default_rng(seed)
            episodes = [e.replace(actions=(e.actions + rng.integers(-1, 2, 6)).clip(-1, 1)) for e in episodes]
        with toy.hasty():
            monitor = si.SafetyMonitor(seed=seed).fit(episodes[:95])
        steps = [step for e in episodes[95:] for step in zip(e.observations, e.actions, strict=False)]
        shares.append(np.mean([action not in monitor.action_set(seen, alpha) for seen, action in steps]))
    # Risk control charges the new episode its worst loss, which costs up to 1 / (n + 1) of the level.
    error = 3.5 * np.std(shares, ddof=1) / np.sqrt(repeats)
    assert (
        error < 0.08
        and alpha - 1 / (monitor.fit_report.held_out + 1) - error < np.mean(shares) < alpha + error
    )


@pytest.mark.parametrize(("n", "count"), [(19, 4), (60, 1), (60, 18), (200, 4)])
def test_the_drift_test_keeps_its_level(n, count):
    rng, repeats = np.random.default_rng(0), 600
    p = np.array(
        [find_drift([(str(j), rng.exponential(size=n)) for j in range(count)])[0] for _ in range(repeats)]
    )
    assert np.sum(p <= 0.01) <= binom.isf(1e-3, repeats, 0.01)
    assert binom.ppf(1e-3, repeats, 0.05) <= np.sum(p <= 0.1) <= binom.isf(1e-3, repeats, 0.1)


@pytest.mark.parametrize(
    "shape",
    [np.linspace(0, 3, 60), np.repeat([0, 2], 30), np.repeat([0, 3, 0, 3, 0, 3], 10)],
    ids=str.split("trend step batches"),
)
def test_the_drift_test_finds_and_names_drift(shape):
    rng = np.random.default_rng(0)
    found = [
        find_drift([("steady", rng.normal(size=60)), ("moving", shape + rng.normal(size=60))])[1]
        for _ in range(100)
    ]
    assert found.count(["moving"]) >= 90


def test_the_guarantee_reports_drift():
    monitor, episodes = copy.copy(toy.monitor()), toy.episodes(26, 5)
    assert not monitor.calibrate(episodes).guarantee.drift and "No drift" in str(monitor.guarantee)
    moving = [
        e.replace(observations=e.observations + np.array([0, 0, 0.1 * i])) for i, e in enumerate(episodes)
    ]
    assert "obs[2]" in monitor.calibrate(moving).guarantee.drifting
    assert "They drift" in str(monitor.guarantee)


def test_an_unfit_clone_is_reported_and_a_fit_one_is_not():
    monitor = copy.copy(toy.monitor())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        monitor.calibrate(si.rollout(toy.Toy(), monitor.policy, 19, seed=1))
    assert not monitor.guarantee.unlike_demonstrations
    astray = si.rollout(toy.Toy(), lambda seen: np.full(2, 3.0), 19, seed=1)
    failing = [episode.replace(failed=index >= 19) for index, episode in enumerate(toy.episodes(30, 5))]
    for episodes in astray, failing:
        with pytest.warns(si.UnfitCloneWarning, match="unlike the demonstrations") as caught:
            monitor.calibrate(episodes)
        assert caught[0].filename == __file__ and "unlike the demonstrations" in str(monitor.guarantee)
