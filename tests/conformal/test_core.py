import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from safeimitate import conformal

levels = st.integers(1, 99).map(lambda percent: percent / 100)
confidences = st.sampled_from([None, 0.5, 0.9, 0.95, 0.999])


@given(st.integers(0, 2_000), st.integers(1, 99))
def test_the_plain_rank_is_exact_in_spite_of_floating_point(n, percent):
    assert conformal.allowed_exceedances(n, percent / 100) == percent * (n + 1) // 100
    assert conformal.allowed_exceedances(99, percent / 100) == percent


@given(levels, confidences)
def test_the_required_size_is_the_least_that_works(alpha, confidence):
    n = conformal.required_size(alpha, confidence)
    assert conformal.allowed_exceedances(n, alpha, confidence) >= 1
    assert conformal.allowed_exceedances(n - 1, alpha, confidence) == 0


def test_too_few_scores_are_refused_with_the_number_needed():
    with pytest.raises(ValueError, match=r"at least 99 calibration episodes, got 40.*alpha >= 0.025\.$"):
        conformal.alarm_level(40, 0.01)


@given(st.integers(10, 900), confidences)
def test_the_alpha_that_a_refusal_suggests_is_accepted(n, confidence):
    with pytest.raises(ValueError) as refusal:
        conformal.alarm_level(n, 1e-4, confidence)
    assert conformal.alarm_level(n, float(re.findall(r">= (.*)\.$", str(refusal.value))[0]), confidence) > 0


@pytest.mark.parametrize("bad", [0, 1, 5, -0.1, np.nan, "0.05", True])
def test_levels_are_checked(bad):
    with pytest.raises(ValueError, match="alpha must be"):
        conformal.alarm_level(100, bad)
    with pytest.raises(ValueError, match="confidence must be"):
        conformal.alarm_level(100, 0.1, bad)


def test_p_values_count_ties_and_treat_nan_as_infinite():
    p = conformal.p_values([1, 2, 2, np.inf], [[0, 2], [3, np.nan]])
    assert p.tolist() == [[1.0, 0.8], [0.4, 0.4]]
    with pytest.raises(ValueError, match="ascending"):
        conformal.p_values([2, 1], 0)


def test_p_values_meet_the_level_to_the_last_bit():
    for n in range(1, 300):
        k = np.arange(1, n + 1)
        assert np.array_equal(conformal.p_values(np.arange(n), n - k + 0.5), k / (n + 1))


def assert_rate(events, rate):
    assert stats.binomtest(int(np.sum(events)), len(events), rate).pvalue > 1e-3


@pytest.mark.parametrize("n", [19, 50, 199])
def test_the_plain_guarantee_holds_and_is_tight(n):
    draws, level = np.random.default_rng(n).random((4_000, n + 1)), conformal.alarm_level(n, 0.05)
    assert 0.05 - 1 / (n + 1) < level <= 0.05
    assert_rate([conformal.p_value(np.sort(row[1:]), row[0]) <= level for row in draws], level)


@pytest.mark.parametrize("n", [59, 300])
def test_the_pac_guarantee_holds_and_one_more_rank_would_break_it(n):
    k = conformal.allowed_exceedances(n, 0.05, 0.95)
    # For uniform scores, the true rate above the k-th largest is distributed as the k-th smallest.
    rates = np.sort(np.random.default_rng(n).random((4_000, n)))
    most = stats.binom.ppf(0.999, 4_000, 0.05)
    assert (rates[:, k - 1] > 0.05).sum() <= most < (rates[:, k] > 0.05).sum()


def test_risk_control_holds_where_pooling_steps_does_not():
    rng, controlled, pooled = np.random.default_rng(0), [], []
    for _ in range(1_500):
        *groups, new = [rng.normal(rng.normal(), 0.2, rng.integers(20, 60)) for _ in range(13)]
        controlled.append(np.mean(new > conformal.risk_threshold(groups, 0.1)))
        pooled.append(np.mean(new > np.quantile(np.concatenate(groups), 0.9)))
    margin = 3 * np.sqrt(0.1 * 0.9 / 1_500)  # a loss in [0, 1] varies no more than a coin
    assert 0.1 - 1 / 13 < np.mean(controlled) < 0.1 + margin < np.mean(pooled)


def test_risk_control_weighs_episodes_equally_and_refuses_too_few():
    assert conformal.risk_threshold([[9], np.arange(8), [0]], 0.5) == 7
    with pytest.raises(ValueError, match="at least 9 held-out episodes, got 3"):
        conformal.risk_threshold([[1], [2], [3]], 0.1)
    with pytest.raises(ValueError, match="no scores"):
        conformal.risk_threshold([[1], [], [3]], 0.5)


@pytest.mark.parametrize(("k", "n"), [(0, 10), (3, 10), (10, 10), (40, 1_000)])
def test_binomial_bounds_are_clopper_and_pearsons(k, n):
    assert conformal.binomial_interval(k, n, 0.9) == pytest.approx(stats.binomtest(k, n).proportion_ci(0.9))
    upper = stats.binomtest(k, n, alternative="less").proportion_ci(0.9).high
    assert conformal.binomial_upper_bound(k, n, 0.9) == pytest.approx(upper)


def test_no_trials_bound_nothing_and_too_many_events_are_refused():
    assert conformal.binomial_interval(0, 0) == (0, 1)
    with pytest.raises(ValueError, match="cannot exceed"):
        conformal.binomial_interval(3, 2)
