"""Each detector against its definition or another implementation."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats
from scipy.spatial.distance import cdist
from sklearn import ensemble, mixture, neighbors, svm

from safeimitate import detectors
from safeimitate.detectors._gaussian_sum import soft_minimum
from safeimitate.detectors._local_plane import _RIDGE, _plane_distance
from safeimitate.detectors._mixtures import RIDGE, fit_mixtures
from safeimitate.detectors._neighbours import build_index, distinct_rows, nearest
from safeimitate.detectors._rkde import _gram, _robust_weights
from safeimitate.detectors._scaling import unscaled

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
def test_knn_is_exact(k):
    expected = np.sort(cdist(QUERIES, TRAIN))[:, :k].mean(axis=1)
    np.testing.assert_allclose(detectors.KNN(k).fit(TRAIN).anomaly_score(QUERIES), expected, rtol=1e-5)


@given(st.integers(1, 600), st.integers(1, 40), st.integers(1, 70), st.sampled_from([2, 1_000]))
def test_the_index_finds_the_nearest_points_at_any_size_with_and_without_ties(n, d, k, values):
    rng = np.random.default_rng(n)
    rows, (index, points) = (
        rng.integers(values, size=(7, d)),
        build_index(rng.integers(values, size=(n, d)), k),
    )
    found, numbers = nearest(rows.astype(float), unscaled(d), index["leaves"], index["boxes"], min(k, n))
    distances = cdist(rows, points)
    np.testing.assert_allclose(found, np.sort(distances)[:, :k], rtol=1e-5)
    np.testing.assert_allclose(found, np.take_along_axis(distances, numbers, axis=1), rtol=1e-5)
    assert np.diff(np.sort(numbers)).all()


def test_only_equal_rows_count_as_repeats():
    assert distinct_rows(np.array([[1, 2], [2, 1], [0.0, 1], [-0.0, 1]])).tolist() == [[1, 2], [2, 1], [0, 1]]
    assert len(distinct_rows(np.array([[0.0, 1], [-0.0, 1]]))) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_column_of_zeros_borrows_its_unit_at_any_precision(dtype):
    units = detectors.centre_and_scale(np.array([[0, 0], [4, 0]], dtype))
    assert np.array_equal(units, [[2, 0], [2, 2]])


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


def test_each_mixture_is_the_one_that_scikit_learn_finds_for_its_sample():
    rng = np.random.default_rng(1)
    rows = np.vstack(
        [rng.normal(c, 1, (n, 3)) @ rng.normal(size=(3, 3)) / 9 + c for c, n in enumerate([90, 211])]
    )
    factors, costs, unseen_losses = fit_mixtures(rows, np.array([1, 2]), np.random.default_rng(0))
    energies = costs + (
        np.einsum("ij,cja->iac", np.pad(rows, ((0, 0), (0, 1)), constant_values=1), factors) ** 2
    ).sum(1)
    samples = np.random.default_rng(0).integers(len(rows), size=(2, len(rows)))
    for own, drawn, loss in zip(np.split(energies, [1], axis=1), samples, unseen_losses, strict=True):
        peer = mixture.GaussianMixture(own.shape[1], reg_covar=RIDGE, random_state=0).fit(rows[drawn])
        expected = -peer.score_samples(rows) - 1.5 * np.log(2 * np.pi)
        np.testing.assert_allclose(-special.logsumexp(-own, axis=1), expected, atol=0.05)
        assert loss == pytest.approx(np.delete(expected, drawn).mean(), abs=0.05)


def test_egmm_copes_with_a_tight_cluster_far_out_in_many_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(9_000, 60))
    X[:3] = 1e6 + rng.normal(size=(3, 60))
    detector = detectors.EGMM(seed=0).fit(X)
    assert detector.anomaly_score(X[3:]).max() < detector.anomaly_score(X[:1] / 2) < np.inf


@pytest.mark.parametrize("k", [1, 6, 31, 32, 70])
def test_local_plane_solves_its_least_squares_problem(k):
    arms = np.random.default_rng(k).normal(size=(k, 9))
    gram = arms @ arms.T + _RIDGE * np.diag((arms**2).sum(axis=1))
    found = _plane_distance(np.float32(arms), np.empty((k + 1, k)))
    assert found == pytest.approx(np.linalg.inv(gram).sum() ** -0.5, rel=1e-4)


def test_local_plane_tells_along_from_across():
    line = np.linspace(-1, 1, 21)[:, None] * [1, 1]
    between, beside = detectors.LocalPlane().fit(line).anomaly_score([[0.05, 0.05], [0.05, -0.05]])
    assert beside > 4 * between


@given(st.lists(st.floats(0, 1e4, width=32), min_size=1, max_size=70))
def test_soft_minimum_is_logsumexp(energies):
    expected = -special.logsumexp(np.negative(energies))
    assert soft_minimum(np.abs(np.float32(energies))) == pytest.approx(expected, abs=1e-4)
