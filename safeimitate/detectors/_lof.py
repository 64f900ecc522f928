"""Local outlier factor (Breunig, Kriegel, Ng and Sander 2000)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._compile import kernel
from ._base import Arrays, Detector, Layout, aligned, setting
from ._neighbours import (
    INDEX_LAYOUT,
    MOST_NEIGHBOURS,
    build_index,
    distinct_rows,
    index_is_consistent,
    nearest,
)
from ._scaling import unscaled


@kernel
def _score(
    rows: np.ndarray,
    units: np.ndarray,
    leaves: np.ndarray,
    boxes: np.ndarray,
    k: np.ndarray,
    local: np.ndarray,
) -> np.ndarray:
    distances, numbers = nearest(rows, units, leaves, boxes, k[0])
    scores = np.empty(len(rows))
    for i in range(len(rows)):
        reach = density = 0.0
        for j in range(k[0]):
            reach += max(distances[i, j], local[numbers[i, j], 0])
            density += local[numbers[i, j], 1]
        scores[i] = reach * density / k[0] ** 2
    return scores


@dataclass(eq=False)
class LOF(Detector):
    """How much sparser a row's surroundings are than those of its ``k`` nearest training rows.

    Repeated training rows count once, so that no density is infinite.
    """

    k: int = setting(20, 1, MOST_NEIGHBOURS)

    # Per point: the distance to its k-th neighbour, and its local reachability density.
    _layout: ClassVar[Layout] = {**INDEX_LAYOUT, "local": (np.float32, ("points", 2))}
    _score = staticmethod(_score)

    def _fit(self, rows: np.ndarray) -> Arrays:
        rows = distinct_rows(rows)
        index, points = build_index(rows, max(1, min(self.k, len(rows) - 1)))
        local = np.ones((index["leaves"][:, 0].size, 2))
        if len(points) > 1:
            units, k = unscaled(points.shape[1]), index["k"][0]
            found = nearest(
                points.astype(float), units, aligned(index["leaves"], np.float32), index["boxes"], k + 1
            )
            distances, numbers = (array[:, 1:] for array in found)  # each point finds itself first
            local[: len(points), 0] = distances[:, -1]
            local[: len(points), 1] = 1 / (np.maximum(distances, distances[numbers, -1]).mean(axis=1) + 1e-10)
        return {**index, "local": local}

    @staticmethod
    def _consistent(model: Arrays) -> bool:
        covers_index = len(model["local"]) == model["leaves"][:, 0].size
        return index_is_consistent(model) and covers_index and model["local"][:, 1].min() > 0
