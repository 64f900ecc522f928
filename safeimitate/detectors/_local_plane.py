"""Distance to the plane through a row's nearest training rows."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._compile import kernel
from ._base import Arrays, Detector, Layout, setting
from ._neighbours import (
    INDEX_LAYOUT,
    MOST_NEIGHBOURS,
    build_index,
    dot,
    index_is_consistent,
    nearest,
    offsets,
)
from ._scaling import centre_and_scale, standardise, standardise_all, unscaled

# The price of leaning on a far neighbour. Without it the plane is endless, and fills a space of few columns.
_RIDGE = 0.05


@kernel
def _compress(rows: np.ndarray, units: np.ndarray, quartiles: np.ndarray) -> np.ndarray:
    """Linear between a column's quartiles and logarithmic beyond, so that no heavy tail sets the scale."""
    result = np.empty(rows.shape)
    for i in range(len(rows)):
        usable = standardise(rows[i], units, result[i])
        for j in range(rows.shape[1]):
            result[i, j] = (
                np.arcsinh((result[i, j] - quartiles[0, j]) / quartiles[1, j]) if usable else np.inf
            )
    return result


@kernel
def _plane_distance(arms: np.ndarray, factor: np.ndarray) -> float:
    """The root of min wᵀGw over weights that sum to 1, which is 1 / (1ᵀG⁻¹1), by a Cholesky factor of G."""
    k, d = arms.shape
    for a in range(k):
        for b in range(a):
            factor[a, b] = (dot(arms, a, b, d) - dot(factor, a, b, b)) / factor[b, b]
        factor[a, a] = np.sqrt((1 + _RIDGE) * dot(arms, a, a, d) - dot(factor, a, a, a) + 1e-24)
        factor[k, a] = (1 - dot(factor, k, a, a)) / factor[a, a]  # the last line solves L y = 1
    return 1 / np.sqrt(dot(factor, k, k, k))


@kernel
def _score(
    rows: np.ndarray,
    units: np.ndarray,
    leaves: np.ndarray,
    boxes: np.ndarray,
    k: np.ndarray,
    quartiles: np.ndarray,
    compressed_units: np.ndarray,
) -> np.ndarray:
    compressed, d = _compress(rows, units, quartiles), rows.shape[1]
    distances, numbers = nearest(compressed, compressed_units, leaves, boxes, k[0])
    scores, row = np.full(len(rows), np.inf), np.empty(d, np.float32)
    arms, factor = np.empty((k[0], d)), np.empty((k[0] + 1, k[0]))
    for i in range(len(rows)):
        if standardise(compressed[i], compressed_units, row) and distances[i, -1] < np.inf:
            offsets(leaves, numbers[i], row, arms)
            scores[i] = _plane_distance(arms, factor)
    return scores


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
