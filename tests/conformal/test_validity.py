"""The open-set classifier's guarantees, over many calibrations."""

import numpy as np
import pytest
from scipy import stats
from sklearn.naive_bayes import GaussianNB

from safeimitate.conformal import OpenSetClassifier
from safeimitate.conformal._series import SeriesRanks
from safeimitate.detectors import KNN


def draw(rng, size, shares):
    """Overlapping classes; each is wider than the one before, so the last looks unusual as a whole."""
    y = rng.choice(len(shares), size, p=shares)
    return rng.normal(2.0 * y[:, None], 1.0 + y[:, None], (size, 2)), y


def miss_rates(shares, size, repeats=150, **options):
    """Each class's miss rate after each calibration, of shape (repeats, classes)."""
    rng, even = np.random.default_rng(0), np.full(len(shares), 1 / len(shares))
    model = OpenSetClassifier(GaussianNB(), KNN(), **options).fit(*draw(rng, 300, even))
    rates = []
    for _ in range(repeats):
        X, y = draw(rng, 600, even)
        missed = ~model.calibrate(*draw(rng, size, shares)).predict_set(X)[np.arange(len(y)), y]
        rates.append(np.bincount(y, missed) / np.bincount(y))
    return np.array(rates)


@pytest.mark.parametrize("correlation", [-1, 0, 1])
@pytest.mark.parametrize("gate_share", [0, 0.75, 1])
def test_a_new_pair_is_equally_likely_in_every_block(correlation, gate_share):
    covariance = [[1, correlation], [correlation, 1]]
    draws = np.random.default_rng(0).multivariate_normal([0, 0], covariance, (800, 10))
    ranks = [SeriesRanks(pairs[1:], gate_share).ranks(pairs[:1])[0] for pairs in draws]
    assert stats.chisquare(np.bincount(ranks, minlength=11)[1:]).pvalue > 1e-3


def test_ties_make_the_ranks_cautious():
    draws = np.random.default_rng(0).integers(3, size=(1_000, 20, 2)).astype(float)
    ranks = np.array([SeriesRanks(pairs[1:], 0.5).ranks(pairs[:1])[0] for pairs in draws])
    assert all((ranks <= k).sum() <= stats.binom.ppf(0.999, 1_000, k / 20) for k in range(1, 20))


def test_a_score_that_is_nan_ranks_as_infinite():
    pairs, new = np.random.default_rng(0).random((2, 30, 2))
    pairs[3, 1] = new[0, 0] = new[1, 1] = np.nan
    expected = SeriesRanks(np.nan_to_num(pairs, nan=9), 0.5).ranks(np.nan_to_num(new, nan=9))
    assert np.array_equal(SeriesRanks(pairs, 0.5).ranks(new), expected)


def test_every_class_is_covered_even_a_small_unusual_one_and_no_more_than_rounding_allows():
    shares = np.array([0.6, 0.3, 0.1])
    rates = miss_rates(shares, 500, alpha=0.1)
    margin = 3 * stats.sem(rates)
    assert (rates.mean(axis=0) < 0.1 + margin).all()
    assert (rates.mean(axis=0) > 0.1 - 1 / (500 * shares) - margin).all()


@pytest.mark.parametrize("shares", [[0.97, 0.02, 0.01], [0.8, *[0.04] * 5], [0.1] * 10])
def test_the_overall_level_holds_with_rare_classes(shares):
    overall = miss_rates(shares, 100) @ shares
    assert 0.002 < overall.mean() < 0.05 + 3 * stats.sem(overall)


def test_the_pac_form_holds_in_all_classes_at_once_where_the_plain_form_does_not():
    def broken(**options):
        return (miss_rates([0.5, 0.3, 0.2], 200, 100, alpha=0.2, **options) > 0.2).any(axis=1).sum()

    assert 0 < broken(confidence=0.8) <= stats.binom.ppf(0.999, 100, 0.2) < broken()
