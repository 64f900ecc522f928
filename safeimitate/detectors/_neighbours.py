"""Exact nearest neighbours: points are grouped into compact leaves, and far leaves are skipped whole."""

import numpy as np

from .._compile import kernel
from ._base import Arrays, Layout
from ._scaling import standardise

INDEX_LAYOUT: Layout = {
    "leaves": (np.float32, ("leaves", "d", "size")),
    "boxes": (np.float32, (2, "d", "leaves")),
    "k": (np.int64, (1,)),
}

MOST_NEIGHBOURS = 1_000

# Fills the last leaf. It is finite, as stored arrays must be, and infinitely far once squared.
_PADDING = 1e38
_ROWS_AT_ONCE = 64


def build_index(rows: np.ndarray, k: int, size: int | None = None) -> tuple[Arrays, np.ndarray]:
    """The arrays of ``INDEX_LAYOUT``, and the rows in the order in which the index numbers them."""
    size = size or (128 if rows.shape[1] <= 32 else 256)  # with many columns few leaves can be skipped
    size, pending, groups = min(size, len(rows)), [rows.astype(np.float32)], []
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
    single = rows.astype(np.float32) + np.float32(0)  # -0.0 becomes 0.0
    _, first = np.unique(single.view(np.dtype((np.void, single.strides[0]))), return_index=True)
    return single[np.sort(first)]


@kernel
def squared_distances(columns: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
    """Write the squared distances from ``row`` (d,) to the points in ``columns`` (d, n) to ``out[:n]``."""
    d, n = columns.shape
    for i in range(n):
        out[i] = 0
    # Many columns a pass, because loading and storing `out` costs more than the arithmetic.
    for j in range(0, d - 7, 8):
        r0, r1, r2, r3 = row[j], row[j + 1], row[j + 2], row[j + 3]
        r4, r5, r6, r7 = row[j + 4], row[j + 5], row[j + 6], row[j + 7]
        for i in range(n):
            a, b = columns[j, i] - r0, columns[j + 1, i] - r1
            c, e = columns[j + 2, i] - r2, columns[j + 3, i] - r3
            f, g = columns[j + 4, i] - r4, columns[j + 5, i] - r5
            h, m = columns[j + 6, i] - r6, columns[j + 7, i] - r7
            out[i] += a * a + b * b + c * c + e * e + f * f + g * g + h * h + m * m
    for j in range(d - d % 8, d - 3, 4):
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
def _bounds(boxes: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
    out[:] = 0
    for j in range(len(row)):
        for leaf in range(len(out)):
            gap = max(boxes[0, j, leaf] - row[j], row[j] - boxes[1, j, leaf], np.float32(0))
            out[leaf] += gap * gap


@kernel
def _merge(squares: np.ndarray, first: int, best: np.ndarray, numbers: np.ndarray) -> None:
    """Insert a leaf's points, numbered from ``first``, into the ascending list of the nearest so far."""
    worst, closer = best[-1], np.uint32(0)
    for i in range(len(squares)):
        closer = np.uint32(closer + np.uint32(squares[i] < worst))
    for i in range(len(squares) if closer else 0):
        if squares[i] < worst:
            place = len(best) - 1
            while place and best[place - 1] > squares[i]:
                best[place], numbers[place] = best[place - 1], numbers[place - 1]
                place -= 1
            best[place], numbers[place] = squares[i], first + i
            worst = best[-1]


@kernel
def nearest(
    rows: np.ndarray, units: np.ndarray, leaves: np.ndarray, boxes: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """The ascending distances, and numbers, of each raw row's k nearest points; infinite on overflow."""
    count, d, size = leaves.shape
    best, numbers = np.full((len(rows), k), np.inf, np.float32), np.zeros((len(rows), k), np.int64)
    at_once = min(len(rows), _ROWS_AT_ONCE)
    standard, bounds = np.empty((at_once, d), np.float32), np.empty((at_once, count), np.float32)
    squares = np.empty(size, np.float32)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        stop = min(start + _ROWS_AT_ONCE, len(rows))
        for i in range(start, stop):
            row, bound = standard[i - start], bounds[i - start]
            if not standardise(rows[i], units, row):
                bound[:] = np.inf
                continue
            _bounds(boxes, row, bound)
            home = bound.argmin()
            squared_distances(leaves[home], row, squares)
            _merge(squares, home * size, best[i], numbers[i])
            bound[home] = np.inf
        for leaf in range(count):  # each leaf serves many rows while it is in the cache
            for i in range(start, stop):
                if bounds[i - start, leaf] < best[i, k - 1]:
                    squared_distances(leaves[leaf], standard[i - start], squares)
                    _merge(squares, leaf * size, best[i], numbers[i])
    return np.sqrt(best), numbers


@kernel
def offsets(leaves: np.ndarray, numbers: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
    """Fill each line of ``out`` with the vector from a standardised row to one of the numbered points."""
    for a in range(len(out)):
        leaf, place = divmod(numbers[a], leaves.shape[2])
        for j in range(len(row)):
            out[a, j] = np.float64(leaves[leaf, j, place]) - row[j]


@kernel
def dot(lines: np.ndarray, a: int, b: int, length: int) -> float:
    """The inner product of the starts of two lines of a matrix."""
    total = 0.0
    for j in range(length):
        total += lines[a, j] * lines[b, j]
    return total
