"""Weights in 16 bits, and the search for the nearest landmark."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from safeimitate.models import BLOCK, landmark_distance, multiply, product_space, search, search_space, tiled
from safeimitate.models.parts._products import packed, quantised
from tests.fixtures import toy


def weights(seed):
    """With outputs whose sizes run from far below 1 to far above."""
    return (np.random.default_rng(seed).normal(size=(2, 9, 40)) * np.logspace(-3, 3, 40)).astype(np.float32)


def product(tiles, inputs):
    out = product_space(tiles, BLOCK)
    multiply(tiles, inputs, out, BLOCK)
    return out[:, :2, :40]


@pytest.mark.parametrize("seed", range(5))
def test_quantised_weights_move_little_and_give_the_same_sums_in_16_bits(seed):
    exact, inputs = weights(seed), np.random.default_rng(0).normal(size=(BLOCK, 1, 8)).astype(np.float32)
    exact[0, 0, 0] = np.nextafter(np.float32(2), np.float32(0))  # would round past the largest integer
    near = quantised(exact)
    assert (np.abs(near - exact) <= 2**-14 * np.abs(exact).max(axis=1, keepdims=True).clip(1)).all()
    (tiles,) = packed([near])
    assert tiles.dtype == np.int16
    assert np.array_equal(product(tiles, inputs), product(tiled(near), inputs))
    expected = (inputs[:, 0] @ near[:, :-1] + near[:, -1:]).swapaxes(0, 1)
    np.testing.assert_allclose(product(tiles, inputs), expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("other", [weights(1), quantised(1e3 * weights(1))], ids=["fine", "huge"])
def test_weights_that_16_bits_cannot_hold_stay_as_they_are(other):
    assert {tiles.dtype for tiles in packed([quantised(weights(0)), other])} == {np.dtype(np.float32)}


def test_a_new_monitor_has_its_networks_in_16_bits():
    monitor = toy.monitor()
    for networks in monitor.policy.networks, monitor.simulator().dynamics.networks:
        assert packed(networks)[0].dtype == np.int16


@pytest.mark.parametrize(("columns", "count"), [(1, 1), (2, 512), (17, 33), (376, 512)])
def test_the_distance_to_the_nearest_landmark(columns, count):
    rng = np.random.default_rng(columns)
    landmarks = rng.normal(size=(columns, count)).astype(np.float32)
    work = search_space(landmarks)
    for rows, size in [(1, 1.0), (3, 1e4), (BLOCK, 1e14), *[(BLOCK, 1.0)] * 50]:
        work.points[:] = size * rng.normal(size=work.points.shape)
        search(work, rows)
        found = [landmark_distance(work, row) for row in range(rows)]
        nearest = cdist(work.points[:rows, 0], landmarks.T).min(axis=1)
        np.testing.assert_allclose(found, nearest, rtol=1e-5, atol=2e-4)
    work.points[:3, 0], work.points[1:3, 0, 0] = landmarks[:, -1], (np.nan, np.inf)
    search(work, 3)
    assert [landmark_distance(work, row) for row in range(3)] == [0, np.inf, np.inf]
