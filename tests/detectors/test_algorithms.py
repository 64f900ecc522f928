"""Each detector against its definition or another implementation."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats
from scipy.spatial.distance import cdist
from sklearn import ensemble, neighbors, svm

from safeimitate import detectors
from safeimitate.detectors._gaussian_sum import soft_minimum
from safeimitate.detectors._local_plane import _RIDGE, _plane_distance
from safeimitate.detectors._rkde import _gram, _robust_weights

RNG = np.random.default_rng(0)
TRAIN = stats.zscore(RNG.normal(size=(700, 5)) @ RNG.normal(size=(5, 5)))
QUERIES = 1.2 * TRAIN[:80] + RNG.normal(0, 0.1, (80, 5))


@given(st.integers(1, 200), st.integers(1, 18), st.integers(1, 30), st.sampled_from([2, 1_000]))
def test_neighbour_distance_with_and_without_ties(n, d, k, values):
    row, *points = np.random.default_rng(n).integers(values, size=(n + 1, d)).astype(np.float32)
    found = detectors.neighbour_distance(np.transpose(points).copy(), row, k, np.empty(n + k, np.float32))
    assert found == pytest.approx(np.sort(cdist([row], points)[0])[:k].mean(), rel=1e-5)


def test_neighbour_distance_guards_its_arrays():
    columns, work = np.zeros((2, 9), np.float32), np.empty(12, np.float32)
    for bad in np.nan, -np.nan, np.inf, 1e30:
        assert detectors.neighbour_distance(columns, np.float32([0, bad]), 3, work) == np.inf
    for row, scratch in (work[:3], work), (work[:2], work[:9]):
        with pytest.raises(ValueError, match="needs"):
            detectors.neighbour_distance(columns, row, 3, scratch)


@pytest.mark.parametrize("k", [1, 5, 150])
def test_knn_is_exact_by_scan_and_by_index(k):
    expected = np.sort(cdist(QUERIES, TRAIN))[:, :k].mean(axis=1)
    np.testing.assert_allclose(detectors.KNN(k).fit(TRAIN).anomaly_score(QUERIES), expected, rtol=1e-5)


def test_lof_is_scikit_learns():
    expected = -neighbors.LocalOutlierFactor(novelty=True).fit(TRAIN).score_samples(QUERIES)
    np.testing.assert_allclose(detectors.LOF().fit(TRAIN).anomaly_score(QUERIES), expected, rtol=1e-4)


@pytest.mark.parametrize("rows", [QUERIES, TRAIN[:20]])
def test_abod_is_the_variance_of_weighted_angles(rows):
    expected = []
    for row in rows:
        arms = sorted((arm for arm in TRAIN - row if arm.any()), key=np.linalg.norm)[:10]
        expected.append(-np.log(np.var([a @ b / (a @ a) / (b @ b) for a, b in combinations(arms, 2)])))
    np.testing.assert_allclose(detectors.ABOD().fit(TRAIN).anomaly_score(rows), expected, atol=1e-3)


@pytest.mark.parametrize("size", [2, 50, 256])
def test_the_forest_is_scikit_learns_inside_the_training_range(size):
    state = int(np.random.default_rng(3).integers(2**32))
    expected = -ensemble.IsolationForest(max_samples=size, random_state=state).fit(TRAIN).score_samples(TRAIN)
    found = detectors.IsolationForest(sample_size=size, seed=3).fit(TRAIN).anomaly_score(TRAIN)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_loda_finds_the_odds_between_two_densities_and_the_gap():
    X = np.concatenate([np.linspace(0, 1, 900), np.linspace(2, 3, 100)])[:, None]
    dense, gap, thin = detectors.LODA(seed=0).fit(X).anomaly_score([[0.5], [1.5], [2.5]])
    assert thin - dense == pytest.approx(np.log(9), abs=0.1)
    assert gap > thin + 2


def test_ocsvm_is_the_log_of_scikit_learns_score():
    expected = svm.OneClassSVM(nu=0.5, gamma=4 / 5).fit(TRAIN).score_samples(QUERIES) / (0.5 * len(TRAIN))
    np.testing.assert_allclose(
        detectors.OCSVM().fit(TRAIN).anomaly_score(QUERIES), -np.log(expected), atol=0.01
    )


def test_svdd_solves_the_smallest_ball_problem():
    X = stats.zscore(TRAIN[:40])
    gram = np.exp(-0.2 * cdist(X, X, "sqeuclidean"))
    weights = optimize.minimize(
        lambda w: w @ gram @ w - w @ np.diag(gram),
        np.full(40, 1 / 40),
        bounds=[(0, 1 / (0.3 * 40))] * 40,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-12,
    ).x
    found = np.exp(-detectors.SVDD(nu=0.3, sharpness=1).fit(X).anomaly_score(X))
    np.testing.assert_allclose(found, gram @ weights, atol=2e-3)


def test_rkde_weighs_stray_rows_down():
    rows = np.vstack([RNG.normal(size=(300, 2)), RNG.normal(15, 1, (10, 2))])
    weights = _robust_weights(_gram(rows, 0.05))
    assert weights.sum() == pytest.approx(1)
    assert weights[300:].max() == 0 and (weights[:300] > 0).mean() > 0.95


@pytest.mark.parametrize("max_axes", [2, 24])
def test_egmm_recovers_a_gaussians_log_density(max_axes):
    expected = -stats.multivariate_normal(cov=np.cov(TRAIN.T) + 0.01 * np.eye(5)).logpdf(QUERIES)
    found = detectors.EGMM(1, 20, max_axes, seed=0).fit(TRAIN).anomaly_score(QUERIES)
    assert np.std(found - expected) < 0.05 * np.std(expected)


def test_egmm_sees_the_gap_between_clusters():
    X = RNG.normal(size=(400, 2)) + RNG.choice([-8, 8], (400, 1))
    detector = detectors.EGMM(seed=0).fit(X)
    assert detector.anomaly_score([[0, 0]]) > detector.anomaly_score(X).max()


def test_local_plane_solves_its_least_squares_problem():
    arms = RNG.normal(size=(6, 9))
    gram = arms @ arms.T + _RIDGE * np.diag((arms**2).sum(axis=1))
    assert _plane_distance(arms, np.empty((7, 6))) == pytest.approx(np.linalg.inv(gram).sum() ** -0.5)


def test_local_plane_tells_along_from_across():
    line = np.linspace(-1, 1, 21)[:, None] * [1, 1]
    between, beside = detectors.LocalPlane().fit(line).anomaly_score([[0.05, 0.05], [0.05, -0.05]])
    assert beside > 4 * between


@given(st.lists(st.floats(0, 1e4, width=32), min_size=1, max_size=70))
def test_soft_minimum_is_logsumexp(energies):
    expected = -special.logsumexp(np.negative(energies))
    assert soft_minimum(np.abs(np.float32(energies))) == pytest.approx(expected, abs=1e-4)
