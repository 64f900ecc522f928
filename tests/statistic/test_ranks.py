"""The proofs of docs/guarantee.md, on made-up peaks with heavy tails, rare events and ties."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta, binom, kstest

from safeimitate.conformal import alarm_level, allowed_exceedances
from safeimitate.monitor.calibration._borrowed import sharpened
from safeimitate.monitor.calibration._ranking import _rank
from safeimitate.statistic import Reading, Scales, Statistic, heights, lay_out, raise_peaks, records, steepen
from safeimitate.statistic._ranking import Ranking, thresholds

CHANNELS = 6  # for each kind


def blank(kinds, weights=()):
    readings = [(CHANNELS * k, k, k, Reading(sensor=np.arange(CHANNELS), floor=0.1)) for k in range(kinds)]
    channels = lay_out(readings)
    ones = np.ones((2, len(channels.rate)))
    return Statistic.unranked(channels, weights[:kinds], Scales(np.array([5]), 0.3 * ones, ones[None]))


def draw(tails, rng, n, kinds):
    shape = (n, 2, CHANNELS * kinds)
    if tails == "heavy":
        return rng.pareto(np.linspace(0.5, 4, shape[2]), shape)
    if tails == "rare":
        return rng.random(shape) + 9999 * (rng.random(shape) < 0.01)
    if tails == "together":  # a stumble shows in every channel
        return (1 + rng.random(shape)) * rng.pareto(1.0, (n, 1, 1))
    return rng.integers(0, 4, shape).astype(float)


def calibrated(peaks, kinds, alpha, confidence=None, weights=()):
    statistic = blank(kinds, weights).ranked(level=alarm_level(len(peaks), alpha, confidence))
    found = [(own, np.zeros(2, bool)) for own in peaks]
    return _rank(statistic, found, statistic.channels.least_width, alpha, confidence)[0]


def by_kind(statistic, peaks):
    found = heights(peaks, *statistic.scales[1:], statistic.channels.least_width)
    return found.reshape(len(peaks), -1, CHANNELS).max(axis=2)


def alarms(statistic, peaks):
    """By episode and kind."""
    return by_kind(statistic, peaks) > statistic.rule.critical[0]


def flagged(peaks, kinds, alpha, weights):
    """How many of the episodes alarm when each in turn is the new one."""
    each = (calibrated(np.delete(peaks, i, 0), kinds, alpha, None, weights) for i in range(len(peaks)))
    return sum(alarms(statistic, peaks[[i]]).any() for i, statistic in enumerate(each))


@given(
    st.sampled_from(["heavy", "rare", "together", "tied"]),
    st.integers(1, 3),
    st.integers(1, 8),
    st.integers(0, 999),
    st.sampled_from([(), (3, 1, 3), (3, 9, 3), (1, 9, 3)]),
)
def test_of_any_twenty_episodes_no_more_alarm_than_alpha_allows(tails, kinds, allowed, seed, weights):
    # Whichever is the new one is a matter of chance, so this bound is the whole guarantee.
    assert (
        flagged(draw(tails, np.random.default_rng(seed), 20, kinds), kinds, allowed / 20, weights) <= allowed
    )


@given(st.integers(0, 999), st.sampled_from([(3,), (3, 9), (3, 1), (3, 9, 3), (1, 1, 1)]))
def test_the_thresholds_are_those_of_the_order_in_the_proof(seed, weights):
    scores = np.random.default_rng(seed).exponential(1.0, (13, len(weights)))
    higher = (scores[None] > scores[:, None]).sum(axis=1)
    higher[:, 0] -= (scores[:, 0] > 2) & (higher[:, 0] == 1)
    order = np.lexsort((-scores.ravel(), (higher / weights).ravel())).argsort().reshape(scores.shape)
    for new, own in enumerate(scores):
        table = thresholds(Ranking.of(np.delete(scores, new, 0)[:, None], weights))[0, :, ::-1]
        assert np.array_equal((own[:, None] > table).any(axis=0), order[new].min() <= np.arange(12))


@pytest.mark.parametrize("tails", ["heavy", "rare", "together"])
@pytest.mark.parametrize(("n", "kinds"), [(19, 1), (19, 2), (59, 1), (79, 2)])
def test_the_rate_is_nearly_alpha(tails, n, kinds):
    rng, repeats = np.random.default_rng(n), 300
    rates = [
        alarms(calibrated(draw(tails, rng, n, kinds), kinds, 0.05), draw(tails, rng, 200, kinds))
        for _ in range(repeats)
    ]
    rates = np.any(rates, axis=2).mean(axis=1)
    error = 3.5 * rates.std() / np.sqrt(repeats)
    # Scoring each episode without the new one is cautious, and so is sharing among kinds that alarm together.
    assert 0.05 / kinds * 0.7 - error < rates.mean() < 0.05 + error


@pytest.mark.parametrize("tails", ["heavy", "rare"])
@pytest.mark.parametrize(("n", "kinds"), [(29, 1), (29, 3), (60, 2)])
def test_the_pac_form_fails_as_rarely_as_it_says(tails, n, kinds):
    rng, repeats, alpha, confidence = np.random.default_rng(n), 400, 0.1, 0.8
    pool = draw(tails, rng, 20_000, kinds)
    scores = by_kind(blank(kinds), pool)
    each = (
        calibrated(draw(tails, rng, n, kinds), kinds, alpha, confidence, (3, 9, 3)) for _ in range(repeats)
    )
    wrong = sum((scores > statistic.rule.critical[0]).any(axis=1).mean() > alpha for statistic in each)
    exact = binom.cdf(allowed_exceedances(n, alpha, confidence) - 1, n, alpha)
    assert exact <= 1 - confidence
    assert binom.ppf(1e-3, repeats, exact / 2) <= wrong <= binom.isf(1e-3, repeats, exact * 1.15)


@pytest.mark.parametrize("tails", ["heavy", "rare", "together"])
@pytest.mark.parametrize(("n", "exceedances"), [(6, 1), (16, 1), (16, 3)])
def test_the_calmer_half_may_set_the_steepness_at_no_cost_to_the_pac_bound(tails, n, exceedances):
    rng, rates = np.random.default_rng(n), []
    pool = draw(tails, rng, 4000, 1)
    for _ in range(400):
        peaks = draw(tails, rng, n, 1)
        statistic = sharpened(blank(1), peaks, np.zeros(n, bool))
        channels, scales = statistic.channels, statistic.scales[1:]
        own, fresh = (
            steepen(channels, heights(part, *scales, channels.least_width)).max(axis=1)
            for part in (peaks, pool)
        )
        rates.append(np.mean(fresh > np.sort(own)[-exceedances]))
    assert np.ptp(channels.steepness) > 0
    assert kstest(rates, beta(exceedances, n + 1 - exceedances).cdf).pvalue > 1e-3


@pytest.mark.parametrize(("weights", "expected"), [((), 0.025), ((3, 9), (0.015, 0.035))])
def test_a_light_tail_keeps_its_share_beside_a_heavy_one(weights, expected):
    rng = np.random.default_rng(0)

    def both(n):
        return np.concatenate([draw("heavy", rng, n, 1), 10 + rng.random((n, 2, CHANNELS))], axis=2)

    shares = np.mean(
        [alarms(calibrated(both(199), 2, 0.05, None, weights), both(500)) for _ in range(60)], axis=(0, 1)
    )
    np.testing.assert_allclose(shares, expected, atol=3.5 * np.sqrt(0.025 * (1 / 200 + 1 / 500) / 60))


@pytest.mark.parametrize("n", [39, 59, 79])
def test_one_odd_episode_does_not_blind_the_faults_where_they_have_one_turn(n):
    peaks = np.random.default_rng(n).random((n, 2, 2 * CHANNELS))
    usual = calibrated(peaks, 2, 0.05, None, (3, 9)).rule.critical[0]
    peaks[0, 0, 0] = 1000
    faults, failures = calibrated(peaks, 2, 0.05, None, (3, 9)).rule.critical[0]
    assert usual[0] < faults == 2 and failures == pytest.approx(usual[1], abs=0.02)


@given(st.integers(0, 999), st.integers(0, 2))
def test_records_leave_each_episode_out_and_never_fall(seed, outliers):
    peaks = draw(["heavy", "tied"][seed % 2], np.random.default_rng(seed), 1 + seed % 7, 1)
    overall, others = records(peaks, outliers)
    for i, own in enumerate(others):
        assert np.array_equal(own, records(np.delete(peaks, i, 0), outliers)[0]) and (own <= overall).all()


def test_persistence_counts_for_more_than_size():
    channels = lay_out([(0, 0, 0, Reading(steps=8))])

    def peak(values):
        peaks, readings = np.zeros((1, 1)), np.array(values, float)[:, None]
        raise_peaks(channels, readings, np.zeros(len(values), int), np.zeros((3, 1)), peaks)
        return peaks.item()

    assert peak([2.0]) == 0.25  # under the limit of 4, a plain moving average
    assert peak([1e3]) < peak([1e12]) < peak([3.0] * 3) < peak([1e3] * 20) / 50
