"""Isolation forest (Liu, Ting and Zhou 2008): grown by scikit-learn, scored from complete binary trees."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from .._compile import kernel
from ._base import Arrays, Detector, Layout, seed_setting, setting
from ._scaling import standardise

# The forest alone gives one score to everything past its last split. This much is added per e-fold of the
# distance outside the training rows' bounding box.
_GROWTH = 0.1
_SEEDS = 2**31 - 1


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


def _grow(rows: np.ndarray, trees: int, size: int, depth: int, state: int) -> Iterator[Any]:
    """The trees of scikit-learn's ``IsolationForest(random_state=state)``, without its checks and copies."""
    from sklearn import config_context
    from sklearn.tree import ExtraTreeRegressor
    from sklearn.utils.random import sample_without_replacement

    rng, single = np.random.RandomState(state), rows.astype(np.float32)
    grower = ExtraTreeRegressor(max_features=1, max_depth=depth, random_state=rng)
    targets = np.random.default_rng(0).random(size)  # any without ties, so that no node counts as pure
    for seed in rng.randint(_SEEDS, size=trees):
        rng.seed(seed)
        sample = single[sample_without_replacement(len(rows), size, random_state=rng)]
        rng.seed(seed)
        rng.seed(rng.randint(_SEEDS))
        with config_context(skip_parameter_validation=True):
            grower.fit(sample, targets, check_input=False)
        yield grower.tree_


@kernel
def _heap_order(left: np.ndarray, right: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray]:
    """The node in each slot of a complete tree from index 1, and its depth. A leaf fills all beneath it."""
    nodes, depths = np.zeros((2, 2 << depth), np.int64)
    for slot in range(2, len(nodes)):
        parent = nodes[slot // 2]
        child = right[parent] if slot % 2 else left[parent]
        nodes[slot], depths[slot] = max(child, parent), depths[slot // 2] + (child >= 0)
    return nodes, depths


def _complete(tree: Any, depth: int) -> tuple[np.ndarray, ...]:
    """A scikit-learn tree in heap order: the splits' columns and thresholds, the leaves' depths and sizes."""
    nodes, depths = _heap_order(tree.children_left.copy(), tree.children_right.copy(), depth)
    splits, leaves = nodes.reshape(2, -1)
    return tree.feature[splits], tree.threshold[splits], depths[len(splits) :], tree.n_node_samples[leaves]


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
        size = int(min(self.sample_size, len(rows)))
        depth, state = (size - 1).bit_length(), int(np.random.default_rng(self.seed).integers(2**32))
        trees = [_complete(tree, depth) for tree in _grow(rows, self.trees, size, depth, state)]
        features, thresholds, depths, sizes = map(np.column_stack, zip(*trees, strict=True))
        return {
            "box": np.stack([rows.min(axis=0), rows.max(axis=0)]),
            "features": np.maximum(features, 0),
            "values": np.concatenate([thresholds, (depths + _mean_path(sizes)) / _mean_path(size)]),
        }

    @staticmethod
    def _consistent(model: Arrays) -> bool:
        features, values = model["features"], model["values"]
        leaves = len(features)
        is_complete = leaves.bit_count() == 1 and len(values) == 2 * leaves
        return is_complete and features.max() < model["box"].shape[1] and values[leaves:].min() >= 0
