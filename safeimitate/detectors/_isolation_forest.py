"""Isolation forest (Liu, Ting and Zhou 2008): grown by scikit-learn, scored from complete binary trees."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from .._compile import kernel
from ._base import Arrays, Detector, Layout, seed_setting, setting
from ._scaling import standardise

# The forest alone gives one score to everything past its last split. This much is added per e-fold of the
# distance outside the training rows' bounding box.
_GROWTH = 0.1


@kernel
def _score(
    rows: np.ndarray, units: np.ndarray, box: np.ndarray, features: np.ndarray, values: np.ndarray
) -> np.ndarray:
    width, trees = features.shape
    scores = np.full(len(rows), np.inf)
    row, nodes = np.empty(rows.shape[1], np.float32), np.empty(trees, np.uint32)
    for i in range(len(rows)):
        if not standardise(rows[i], units, row):
            continue
        nodes[:] = 1
        level = 1
        while level < width:  # all trees descend together, so that their memory reads overlap
            for tree in range(trees):
                node = nodes[tree]
                nodes[tree] = node + node + np.uint32(row[features[node, tree]] > values[node, tree])
            level *= 2
        path = outside = 0.0
        for tree in range(trees):
            path += values[nodes[tree], tree]
        for j in range(len(row)):
            outside += max(box[0, j] - row[j], row[j] - box[1, j], 0.0) ** 2
        scores[i] = 2.0 ** (-path / trees) + _GROWTH * np.log1p(np.sqrt(outside))
    return scores


def _mean_path(size: Any) -> np.ndarray:
    """c(n): the mean depth at which a tree would go on to isolate one of ``size`` rows."""
    harmonic = np.log(np.maximum(size - 1, 1)) + np.euler_gamma
    return np.where(size > 2, 2 * harmonic - 2 * (size - 1) / size, size - 1)


def _complete(tree: Any, depth: int) -> tuple[np.ndarray, np.ndarray]:
    """A scikit-learn tree in heap order from index 1; a shallow leaf fills every slot beneath it."""
    levels, path = [np.zeros(1, int)], np.zeros(1)
    children = np.column_stack([tree.children_left, tree.children_right])
    for _ in range(depth):
        below = children[levels[-1]]
        path = (path[:, None] + (below >= 0)).ravel()
        levels.append(np.where(below >= 0, below, levels[-1][:, None]).ravel())
    splits = np.concatenate([levels[0], *levels[:-1]])
    path = (path + _mean_path(tree.n_node_samples[levels[-1]])) / _mean_path(tree.n_node_samples[0])
    return np.maximum(tree.feature[splits], 0), np.concatenate([tree.threshold[splits], path])


@dataclass(eq=False)
class IsolationForest(Detector):
    """How quickly random splits isolate a row, in ``trees`` trees grown on ``sample_size`` rows each.

    Inside the training range the score is the paper's, between 0 and 1. Outside it keeps growing.
    """

    trees: int = setting(100, 1, 10_000)
    sample_size: int = setting(256, 2, 65_536)
    _: KW_ONLY
    seed: int | None = seed_setting()

    # Node by node, so that the upper levels of all the trees share a few cache lines.
    _layout: ClassVar[Layout] = {
        "box": (np.float32, (2, "d")),
        "features": (np.uint32, ("leaves", "trees")),
        "values": (np.float32, ("nodes", "trees")),  # thresholds, then the leaves' relative path lengths
    }
    _score = staticmethod(_score)

    def _fit(self, rows: np.ndarray) -> Arrays:
        from sklearn import ensemble

        size = int(min(self.sample_size, len(rows)))
        state = int(np.random.default_rng(self.seed).integers(2**32))
        forest = ensemble.IsolationForest(n_estimators=self.trees, max_samples=size, random_state=state)
        trees = [_complete(tree.tree_, (size - 1).bit_length()) for tree in forest.fit(rows).estimators_]
        features, values = map(np.column_stack, zip(*trees, strict=True))
        return {"box": np.stack([rows.min(axis=0), rows.max(axis=0)]), "features": features, "values": values}

    @staticmethod
    def _consistent(model: Arrays) -> bool:
        features, values = model["features"], model["values"]
        leaves = len(features)
        is_complete = leaves.bit_count() == 1 and len(values) == 2 * leaves
        return is_complete and features.max() < model["box"].shape[1] and values[leaves:].min() >= 0
