"""Angle-based outlier detection over the nearest neighbours (Kriegel, Schubert and Zimek 2008)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._compile import kernel
from ._base import Arrays, Detector, Layout, setting
from ._distances import dot
from ._neighbours import (
    INDEX_LAYOUT,
    MOST_NEIGHBOURS,
    build_index,
    distinct_rows,
    index_is_consistent,
    nearest,
    offsets,
)
from ._scaling import standardise


@kernel
def _angle_variance(arms: np.ndarray) -> float:
    pairs = total = squares = 0.0
    for a in range(len(arms)):
        for b in range(a):
            product = dot(arms, a, b)
            pairs, total, squares = pairs + 1, total + product, squares + product * product
    return max(squares / pairs - (total / pairs) ** 2, 0.0) if pairs else 0.0


@kernel
def _score(
    rows: np.ndarray, units: np.ndarray, leaves: np.ndarray, boxes: np.ndarray, k: np.ndarray
) -> np.ndarray:
    distances, numbers = nearest(rows, units, leaves, boxes, k[0])
    d = rows.shape[1]
    scores, row, arms = np.full(len(rows), np.inf), np.empty(d, np.float32), np.empty((k[0] - 1, d))
    for i in range(len(rows)):
        if not (standardise(rows[i], units, row) and distances[i, -1] < np.inf):
            continue
        # A row makes no angle with itself. Either way, k - 1 of the k points found are used.
        offsets(leaves, numbers[i, int(distances[i, 0] == 0) :], row, arms)
        for a in range(len(arms)):
            square = dot(arms, a, a) + 1e-60
            for j in range(d):
                arms[a, j] /= square
        # Far away the variance is lost to rounding; this floor keeps falling with the distance.
        floor = 1e-12 / (np.float64(distances[i, -1]) ** 4 + 1e-60)
        scores[i] = -np.log(_angle_variance(arms) + floor)
    return scores


@dataclass(eq=False)
class ABOD(Detector):
    """-log of the variance of <a, b> / (|a|² |b|²) over pairs of vectors to the ``k`` nearest training rows.

    Repeated training rows count once, and a row is never its own neighbour.
    """

    k: int = setting(10, 3, MOST_NEIGHBOURS - 1)

    _layout: ClassVar[Layout] = INDEX_LAYOUT
    _score = staticmethod(_score)
    _consistent = staticmethod(index_is_consistent)

    def _fit(self, rows: np.ndarray) -> Arrays:
        return build_index(distinct_rows(rows), self.k + 1)[0]
