"""Distance to the plane through a row's nearest training rows."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._compile import inlined, kernel
from ._base import Arrays, Detector, Layout, setting
from ._distances import dot
from ._neighbours import (
    INDEX_LAYOUT,
    MOST_NEIGHBOURS,
    build_index,
    index_is_consistent,
    nearest,
    offsets,
)
from ._scaling import centre_and_scale, standardise, standardise_all, unscaled

# The price of leaning on a far neighbour. Without it the plane is endless, and fills a space of few columns.
_RIDGE = 0.05


@kernel
def _in_quartiles(rows: np.ndarray, units: np.ndarray, quartiles: np.ndarray) -> np.ndarray:
    result = np.empty(rows.shape)
    for i in range(len(rows)):
        usable = standardise(rows[i], units, result[i])
        for j in range(rows.shape[1]):
            result[i, j] = (result[i, j] - quartiles[0, j]) / quartiles[1, j] if usable else np.inf
    return result


def _compress(rows: np.ndarray, units: np.ndarray, quartiles: np.ndarray) -> np.ndarray:
    """Linear between a column's quartiles and logarithmic beyond, so that no heavy tail sets the scale."""
    result = _in_quartiles(rows, units, quartiles)
    return np.arcsinh(result, out=result)  # NumPy's is vectorised, and a kernel's is not


@inlined
def _plane_distance(arms: np.ndarray, gram: np.ndarray) -> float:
    """The root of min wᵀGw over weights that sum to 1, which is 1 / (1ᵀG⁻¹1), by Cholesky's factorisation.

    ``arms`` (k, d) lead to the neighbours. ``gram`` (k + 1, k) is scratch, whose last line becomes L⁻¹1.
    """
    k, total = len(arms), 0.0
    for a in range(k):
        gram[a, a], gram[k, a] = (1 + _RIDGE) * dot(arms, a, a) + 1e-24, 1
        for b in range(a + 1, k):
            gram[b, a] = dot(arms, a, b)
        for b in range(a, k + 1):
            left = gram[b, a]
            for j in range(a):
                left -= gram[a, j] * gram[b, j]
            gram[b, a] = np.sqrt(left) if b == a else left / gram[a, a]
        total += gram[k, a] ** 2
    return 1 / np.sqrt(total) if total > 0 else np.inf


@kernel
def _plane_distances(
    rows: np.ndarray, units: np.ndarray, leaves: np.ndarray, boxes: np.ndarray, k: int
) -> np.ndarray:
    distances, numbers = nearest(rows, units, leaves, boxes, k)
    scores, row = np.full(len(rows), np.inf), np.empty(rows.shape[1], np.float32)
    arms, gram = np.empty((k, len(row)), np.float32), np.empty((k + 1, k))
    for i in range(len(rows)):
        if standardise(rows[i], units, row) and distances[i, -1] < np.inf:
            offsets(leaves, numbers[i], row, arms)
            scores[i] = _plane_distance(arms, gram)
    return scores


def _score(
    rows: np.ndarray,
    units: np.ndarray,
    leaves: np.ndarray,
    boxes: np.ndarray,
    k: np.ndarray,
    quartiles: np.ndarray,
    compressed_units: np.ndarray,
) -> np.ndarray:
    return _plane_distances(_compress(rows, units, quartiles), compressed_units, leaves, boxes, k[0])


@dataclass(eq=False)
class LocalPlane(Detector):
    """The distance from a row to the best blend of its ``k`` nearest training rows, with tails compressed.

    A row between training rows, or a little along their trend, scores lower than one as far off to the side.
    This is the open-set classifier's default gate. It needs clean training rows: each of them scores 0.
    """

    k: int = setting(15, 1, MOST_NEIGHBOURS)

    _layout: ClassVar[Layout] = {
        **INDEX_LAYOUT,
        "quartiles": (np.float64, (2, "d")),  # the median, and the distance between the quartiles
        "compressed_units": (np.float64, (2, "d")),
    }
    _score = staticmethod(_score)

    def _fit(self, rows: np.ndarray) -> Arrays:
        low, median, high = np.percentile(rows, [25, 50, 75], axis=0)
        quartiles = np.stack([median, np.where(high - low > 1e-9, high - low, 1.0)])
        compressed = _compress(rows, unscaled(rows.shape[1]), quartiles)
        units = np.stack(centre_and_scale(compressed))
        index, _ = build_index(standardise_all(compressed, units), self.k)
        return {**index, "quartiles": quartiles, "compressed_units": units}

    @staticmethod
    def _consistent(model: Arrays) -> bool:
        scales = np.minimum(model["quartiles"][1], model["compressed_units"][1])
        return index_is_consistent(model) and scales.min() > 0
