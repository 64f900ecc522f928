"""Landmarks: a bounded number of states that stand for all, and the distance to the nearest of them."""

from typing import Any, NamedTuple

import numpy as np

from safeimitate._compile import disjoint, inlined
from safeimitate._pinned import derived
from safeimitate.models.parts._products import BLOCK, multiply, packed, product_space, quantised

_CANDIDATES = 20_000


def spread_out(states: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(columns, n): half at random, which follows the density; half farthest first, to cover what is rare."""
    states = states[rng.permutation(len(states))[:_CANDIDATES]].astype(np.float32)
    gaps, chosen = np.full(len(states), np.inf), []
    for index in range(min(count, len(states))):
        chosen.append(index if index < count // 2 else int(gaps.argmax()))
        offsets = states - states[chosen[-1]]
        gaps = np.minimum(gaps, np.einsum("ij,ij->i", offsets, offsets))
    return np.ascontiguousarray(states[chosen].T)


class Search(NamedTuple):
    """The landmark nearest to a point has the least ½‖landmark‖² − landmark · point, which is a product."""

    tiles: np.ndarray
    halves: np.ndarray  # of the squared lengths
    landmarks: np.ndarray  # (n, columns)
    points: np.ndarray  # (`BLOCK`, 1, columns), for the caller to fill
    products: np.ndarray


@derived
def _index(landmarks: np.ndarray) -> Any:
    near = quantised(np.pad(landmarks, [(0, 1), (0, 0)]))
    halves = (0.5 * np.square(near, dtype=float).sum(axis=0)).astype(np.float32)
    return *packed([near[None]]), halves, np.ascontiguousarray(landmarks.T)


def search_space(landmarks: np.ndarray) -> Search:
    """For (columns, n) landmarks."""
    tiles, halves, rows = _index(landmarks)
    points = np.zeros((BLOCK, 1, len(landmarks)), np.float32)
    return Search(tiles, halves, rows, points, product_space(tiles, BLOCK))


@inlined
def search(work: Search, rows: int) -> None:
    """Compare the first ``rows`` points with every landmark."""
    multiply(work.tiles, work.points, work.products, rows)


@disjoint
def landmark_distance(work: Search, row: int) -> float:
    """From a point that was searched to its nearest landmark; infinite if the point is not finite."""
    products, point, least = work.products[row, 0], work.points[row, 0], 2**63 - 1
    for i in range(len(work.halves)):  # integer minima vectorise, and the low half carries the index
        bits: Any = np.int64(np.float32(work.halves[i] - products[i]).view(np.int32))
        least = min(least, (bits ^ ((bits >> 31) & (2**31 - 1))) << 32 | i)
    # The products lose digits by cancellation, so they only choose the landmark.
    nearest, total = work.landmarks[least & (2**32 - 1)], np.float32(0)
    for j in range(len(point)):
        total += (point[j] - nearest[j]) * (point[j] - nearest[j])
    return np.sqrt(total) if total < np.inf else np.inf
