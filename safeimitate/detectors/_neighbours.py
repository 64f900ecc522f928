"""Exact nearest neighbours: points are grouped into compact leaves, and far leaves are skipped whole."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from .._compile import inlined, kernel
from ._base import Arrays, Layout
from ._distances import squared_distances
from ._scaling import standardise

INDEX_LAYOUT: Layout = {
    "leaves": (np.float32, ("leaves", "d", "size")),
    "boxes": (np.float32, (2, "d", "leaves")),
    "k": (np.int64, (1,)),
}

MOST_NEIGHBOURS = 1_000

# Fills the last leaf. It is finite, as stored arrays must be, and infinitely far once squared.
_PADDING = 1e38
_ROWS_AT_ONCE = 128
_MASK = 64  # points are compared with the worst neighbour so far this many at a time
# A point's key is the bits of its squared distance, which sort as such floats do, and then its number.
_NO_POINT = int(np.float32(np.inf).view(np.uint32)) << 32


def build_index(rows: np.ndarray, k: int) -> tuple[Arrays, np.ndarray]:
    """The arrays of ``INDEX_LAYOUT``, and the rows in the order in which the index numbers them."""
    size = 128 if rows.shape[1] <= 32 else 256  # with many columns few leaves can be skipped
    size, pending, groups = min(size, len(rows)), [np.asarray(rows, np.float32)], []
    while pending:
        group = pending.pop()
        if len(group) <= size:
            groups.append(group)
            continue
        cut = -(-len(group) // (2 * size)) * size
        order = np.argpartition(group[:, group[:: len(group) // 64 + 1].var(axis=0).argmax()], cut)
        pending += [group[order[cut:]], group[order[:cut]]]
    leaves = np.full((len(groups), rows.shape[1], size), _PADDING, np.float32)
    for leaf, group in zip(leaves, groups, strict=True):
        leaf[:, : len(group)] = group.T
    boxes = np.stack([(group.min(axis=0), group.max(axis=0)) for group in groups], axis=-1)
    return {"leaves": leaves, "boxes": boxes, "k": np.array([min(k, len(rows))])}, np.concatenate(groups)


def index_is_consistent(model: Arrays) -> bool:
    return 1 <= model["k"][0] <= min(model["leaves"][:, 0].size, MOST_NEIGHBOURS)


def distinct_rows(rows: np.ndarray) -> np.ndarray:
    """The rows without repeats, at the precision in which they are searched."""
    single = np.add(rows, 0, dtype=np.float32)  # -0.0 becomes 0.0
    if len(np.unique(single.view(np.uint32).sum(axis=1))) == len(single):  # checksums sort faster than rows
        return single
    _, first = np.unique(single.view(np.dtype((np.void, single.strides[0]))), return_index=True)
    return single[np.sort(first)]


@inlined
def _nearest_box(boxes: np.ndarray, row: np.ndarray, out: np.ndarray) -> int:
    """The leaf whose box is nearest to a row. ``out`` gets the squared distance to each."""
    for leaf in range(len(out)):
        out[leaf] = 0
    for j in range(len(row)):
        for leaf in range(len(out)):
            gap = max(boxes[0, j, leaf] - row[j], row[j] - boxes[1, j, leaf], np.float32(0))
            out[leaf] += gap * gap
    return int(out.argmin())


@inlined
def _square_of(key: int) -> np.float32:
    return np.uint32(key >> 32).view(np.float32)


@inlined
def _merge(bits: np.ndarray, first: int, best: np.ndarray) -> None:
    """Insert a leaf's points, numbered from ``first``, into the keys of the nearest so far.

    ``best`` descends, and ends in a spare 0. A mask finds the few points that matter, and each of them takes
    its place without a branch, since mispredicted branches would cost more than the distances.
    """
    for start in range(0, len(bits), _MASK):
        worst, closer = np.uint32(best[0] >> 32), np.uint64(0)
        for i in range(_MASK):
            closer |= np.uint64(bits[np.uint64(start + i)] < worst) << np.uint64(i)
        while closer:
            point = start + np.int64(trailing_zeros(closer))  # type: ignore[call-arg]
            closer &= closer - np.uint64(1)
            key = np.int64(bits[np.uint64(point)]) << 32 | first + point
            if key < best[0]:
                for place in range(len(best) - 1):
                    best[place] = min(best[place], max(best[place + 1], key))


@kernel
def nearest(
    rows: np.ndarray, units: np.ndarray, leaves: np.ndarray, boxes: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """The ascending distances, and numbers, of each raw row's k nearest points; infinite on overflow."""
    (count, d, size), at_once = leaves.shape, min(len(rows), _ROWS_AT_ONCE)
    distances, numbers = np.empty((len(rows), k), np.float32), np.empty((len(rows), k), np.int64)
    standard, bounds = np.empty((at_once, d), np.float32), np.empty((at_once, count), np.float32)
    squares = np.full(size + -size % _MASK, np.inf, np.float32)
    best, homes = np.zeros((at_once, k + 1), np.int64), np.empty(at_once, np.int64)
    bits = squares.view(np.uint32)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        block = min(at_once, len(rows) - start)
        for i in range(block):
            best[i, :k] = _NO_POINT
            if standardise(rows[start + i], units, standard[i]):
                homes[i] = _nearest_box(boxes, standard[i], bounds[i]) if count > 1 else 0
                bounds[i, homes[i]] = np.inf
            else:
                homes[i], bounds[i] = -1, np.inf
        # A row meets its nearest leaf first, and then those that may still hold a neighbour. Each leaf serves
        # many rows while it is in the cache.
        for at_home in (True, False):
            for leaf in range(count):
                for i in range(block):
                    if homes[i] == leaf if at_home else bounds[i, leaf] < _square_of(best[i, 0]):
                        squared_distances(leaves[leaf], standard[i], squares)
                        _merge(bits, leaf * size, best[i])
        for i in range(block):
            for j in range(k):
                key = best[i, k - 1 - j]
                distances[start + i, j], numbers[start + i, j] = np.sqrt(_square_of(key)), key & 0xFFFFFFFF
    return distances, numbers


@inlined
def offsets(leaves: np.ndarray, numbers: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
    """Fill each line of ``out`` with the vector from a standardised row to one of the numbered points."""
    for a in range(len(out)):
        leaf, place = divmod(np.uint32(numbers[a]), np.uint32(leaves.shape[2]))
        for j in range(len(row)):
            out[a, j] = np.float64(leaves[leaf, j, place]) - row[j]
