"""Splitting many columns into blocks of related ones, each small enough for a full linear model."""

from collections.abc import Sequence

import numpy as np

_PAIRS = 6400  # of columns that share a block, which is what a step costs: up to 80 columns make one block
_SMALLEST = 8
_LANES = 4  # a block's size is a multiple of this, for the processor's vectors
_MOST_COMPARED, _SAMPLE = 1024, 4000  # columns at a time, and rows


def _clusters(parts: Sequence[np.ndarray], columns: np.ndarray, size: int) -> list[list[int]]:
    """The largest branches, of at most ``size`` columns, of a tree by correlation in these sets of rows."""
    if len(columns) <= size:
        return [columns.tolist()]
    from scipy.cluster.hierarchy import linkage

    with np.errstate(invalid="ignore", divide="ignore"):
        likeness = np.mean([np.nan_to_num(np.abs(np.corrcoef(rows[:, columns].T))) for rows in parts], axis=0)
    merges = linkage((1 - likeness).clip(0)[np.triu_indices(len(columns), 1)], "average")
    branches = {at: [column] for at, column in enumerate(columns.tolist())}
    for at, (left, right, _, count) in enumerate(merges.astype(int).tolist(), len(columns)):
        if count <= size:
            branches[at] = branches.pop(left) + branches.pop(right)
    return list(branches.values())


def group(episodes: Sequence[np.ndarray], columns: np.ndarray, most: int) -> np.ndarray:
    """These ``columns`` of (steps, columns) rows as (blocks, size), with up to ``most`` in each.

    Blocks are padded with the number of columns. There are none if ``most`` is too small to be of use.
    """
    if not len(columns) or most < _LANES:
        return np.zeros((0, 0), np.int64)
    size = min(most, max(_PAIRS // len(columns), _SMALLEST))
    if size >= len(columns):
        blocks = [columns.tolist()]
    else:
        size, blocks = size // _LANES * _LANES, []
        parts = np.concatenate(episodes), np.concatenate([np.diff(rows, axis=0) for rows in episodes])
        sample = [rows[:: -(-len(rows) // _SAMPLE)] for rows in parts]
        pieces = np.array_split(columns, -(-len(columns) // _MOST_COMPARED))
        clusters = [own for piece in pieces for own in _clusters(sample, piece, size)]
        for cluster in sorted(clusters, key=len, reverse=True):
            if block := next((own for own in blocks if len(own) + len(cluster) <= size), None):
                block += cluster
            else:
                blocks.append(cluster)
    width = -(-max(map(len, blocks)) // _LANES) * _LANES
    return np.array([sorted(own) + [episodes[0].shape[1]] * (width - len(own)) for own in blocks], np.int64)
