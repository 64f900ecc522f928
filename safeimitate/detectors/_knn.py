"""Distance to the nearest training rows."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._compile import kernel
from ._base import Arrays, Detector, Layout, setting
from ._distances import squared_distances
from ._neighbours import INDEX_LAYOUT, MOST_NEIGHBOURS, build_index, index_is_consistent, nearest


@kernel
def neighbour_distance(columns: np.ndarray, row: np.ndarray, k: int, work: np.ndarray) -> float:
    """The mean distance from ``row`` to its ``k`` nearest points, without allocating.

    ``columns`` is float32 (d, n) and C-contiguous, ``row`` float32 (d,), and ``work`` contiguous float32
    scratch of at least n + k. A row that is not finite, or overflows, gives infinity.
    """
    d, n = columns.shape
    if len(row) != d or len(work) <= n or k < 1 or n < 1:
        raise ValueError("neighbour_distance needs columns (d, n), row (d,), k >= 1 and work of n + k.")
    squared_distances(columns, row, work)
    # Floats that are not negative sort as their bits do, and integer minima vectorise. Each pass finds the
    # least value from `floor` up (smaller ones wrap round to the top) and counts those below, for the ties.
    bits = work.view(np.uint32)
    k = min(k, n)
    floor, taken, total, distance = np.uint32(0), np.int64(0), 0.0, 0.0
    while True:
        gap, below = np.uint32(0xFFFFFFFF), np.uint32(0)
        for i in range(n):
            gap = min(gap, np.uint32(bits[i] - floor))
            below = np.uint32(below + np.uint32(bits[i] < floor))
        total += distance * (min(np.int64(below), k) - taken)
        taken = np.int64(below)
        if taken >= k:
            return total / k
        bits[n] = floor + gap
        distance = np.sqrt(work[n])
        if not distance < np.inf:
            return np.inf
        if taken == k - 1:
            return (total + distance) / k
        floor = np.uint32(bits[n] + np.uint32(1))


@kernel
def _score(
    rows: np.ndarray, units: np.ndarray, leaves: np.ndarray, boxes: np.ndarray, k: np.ndarray
) -> np.ndarray:
    distances, scores = nearest(rows, units, leaves, boxes, k[0])[0], np.empty(len(rows))
    for i in range(len(rows)):
        scores[i] = distances[i].mean()
    return scores


@dataclass(eq=False)
class KNN(Detector):
    """The mean distance to the ``k`` nearest training rows.

    >>> KNN(k=1).fit([[0.0], [2.0]]).anomaly_score([[2.0], [5.0]])
    array([0., 3.])
    """

    k: int = setting(5, 1, MOST_NEIGHBOURS)

    _layout: ClassVar[Layout] = INDEX_LAYOUT
    _score = staticmethod(_score)
    _consistent = staticmethod(index_is_consistent)

    def _fit(self, rows: np.ndarray) -> Arrays:
        return build_index(rows, self.k)[0]
