"""Distance to the nearest training rows."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._compile import kernel
from ._base import Arrays, Detector, Layout, setting
from ._scaling import standardise


@kernel
def squared_distances(columns: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
    """Write the squared distances from ``row`` (d,) to the points in ``columns`` (d, n) to ``out[:n]``."""
    d, n = columns.shape
    for i in range(n):
        out[i] = 0
    # Four columns a pass, because loading and storing `out` costs more than the arithmetic.
    for j in range(0, d - 3, 4):
        r0, r1, r2, r3 = row[j], row[j + 1], row[j + 2], row[j + 3]
        for i in range(n):
            a, b = columns[j, i] - r0, columns[j + 1, i] - r1
            c, e = columns[j + 2, i] - r2, columns[j + 3, i] - r3
            out[i] += a * a + b * b + c * c + e * e
    for j in range(d - d % 4, d):
        r0 = row[j]
        for i in range(n):
            a = columns[j, i] - r0
            out[i] += a * a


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
    floor, taken, total, distance = np.uint32(0), 0, 0.0, 0.0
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
def _score(rows: np.ndarray, units: np.ndarray, columns: np.ndarray, k: np.ndarray) -> np.ndarray:
    scores = np.full(len(rows), np.inf)
    row, work = np.empty(len(columns), np.float32), np.empty(columns.shape[1] + k[0], np.float32)
    for i in range(len(rows)):
        if standardise(rows[i], units, row):
            scores[i] = neighbour_distance(columns, row, k[0], work)
    return scores


@dataclass(eq=False)
class KNN(Detector):
    """The mean distance to the ``k`` nearest training rows.

    >>> KNN(k=1).fit([[0.0], [2.0]]).anomaly_score([[2.0], [5.0]])
    array([0., 3.])
    """

    k: int = setting(5, 1, 10_000)

    _layout: ClassVar[Layout] = {"columns": (np.float32, ("d", "n")), "k": (np.int64, (1,))}
    _score = staticmethod(_score)

    def _fit(self, rows: np.ndarray) -> Arrays:
        return {"columns": rows.T, "k": np.array([min(self.k, len(rows))])}

    @staticmethod
    def _consistent(model: Arrays) -> bool:
        return 1 <= model["k"][0] <= model["columns"].shape[1]
