"""Extremely randomised trees as plain arrays: scikit-learn grows them, and a kernel walks them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from safeimitate._compile import inlined
from safeimitate._pinned import derived
from safeimitate.storage import expect, require

_TRIED, _MOST_TRIED = 0.4, 48  # features at each split


class Forest(NamedTuple):
    """A row of ``splits`` is a feature, a threshold and the two children, so that one read fetches a node.

    A leaf is its own child, and every walk takes ``depth`` steps.
    """

    splits: np.ndarray
    values: np.ndarray  # (nodes, outputs)
    roots: np.ndarray
    depth: int

    @classmethod
    def of(cls, trees: Sequence[Any], outputs: int = 1) -> "Forest":
        """From scikit-learn's fitted trees, or from none."""
        splits, values, roots = [np.zeros((0, 4))], [np.zeros((0, outputs))], [0]
        for tree in (own.tree_ for own in trees):
            nodes = np.arange(tree.node_count)
            children = (np.where(side < 0, nodes, side) for side in (tree.children_left, tree.children_right))
            splits.append(np.c_[tree.feature.clip(0), tree.threshold, roots[-1] + np.transpose([*children])])
            values.append(tree.value[..., 0])
            roots.append(roots[-1] + len(nodes))
        depth = max((own.tree_.max_depth for own in trees), default=0)
        joined = (np.ascontiguousarray(np.concatenate(part), np.float32) for part in (splits, values))
        return cls(*joined, np.array(roots[:-1], np.int64), int(depth))  # type: ignore[call-arg, arg-type]

    def checked(self, what: str, features: int, outputs: int) -> "Forest":
        """As read from a file: refused unless `walk` stays in bounds."""
        nodes = self.splits.size // 4
        expect(what, np.float32, (nodes, 4), self.splits)
        expect(what, np.float32, (nodes, outputs), self.values)
        expect(what, np.float32, (nodes,), self.splits[:, 0], low=0, high=features - 1)
        expect(what, np.float32, (nodes, 2), self.splits[:, 2:], low=0, high=nodes - 1)
        expect(what, np.int64, (self.roots.size,), self.roots, low=0, high=nodes - 1)
        leaves = (self.splits[:, 2] == np.arange(nodes)).sum()
        require(self.depth <= 64 and 2 * leaves - len(self.roots) == nodes, what)
        return self


def grow(
    features: np.ndarray, targets: np.ndarray, weights: Any, rng: np.random.Generator, **sizes: int
) -> Any:
    """A fitted regressor, whose ``estimators_`` make a `Forest`. ``sizes`` are scikit-learn's options."""
    from sklearn.ensemble import ExtraTreesRegressor

    tried = int(np.clip(_TRIED * features.shape[1], min(features.shape[1], 3), _MOST_TRIED))
    forest = ExtraTreesRegressor(max_features=tried, random_state=rng.integers(2**31), n_jobs=1, **sizes)
    return forest.fit(features, targets, weights)


@derived
def _links(splits: np.ndarray) -> np.ndarray:
    """``splits`` as one row of integers: each feature, its threshold's bits, and where the children begin."""
    links = (splits * np.array([1, 0, 4, 4])).astype(np.uint32)
    links[:, 1] = splits[:, 1].view(np.uint32)
    return links.ravel()


def walking(forest: Forest) -> tuple[np.ndarray, np.ndarray]:
    """What `walk` reads, and its scratch space."""
    return _links(forest.splits), np.zeros(len(forest.roots), np.uint32)


@inlined
def walk(forest: Forest, features: np.ndarray, work: tuple, out: np.ndarray) -> None:
    """The trees' mean outputs. They descend side by side, so that their reads from memory overlap."""
    links, nodes = work
    for tree in range(len(nodes)):
        nodes[tree] = 4 * forest.roots[tree]
    for _ in range(forest.depth):
        for tree in range(len(nodes)):
            at = np.uint64(nodes[tree])
            above = features[links[at]] > np.uint32(links[at + np.uint64(1)]).view(np.float32)
            nodes[tree] = links[at + np.uint64(2 + above)]
    for k in range(len(out)):
        total = 0.0
        for tree in range(len(nodes)):
            total += forest.values[nodes[tree] >> np.uint32(2), k]
        out[k] = total / len(nodes)
