"""Squared distances from rows to points that are stored by column."""

import numpy as np

from .._compile import inlined, kernel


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


@inlined
def dot(lines: np.ndarray, a: int, b: int) -> float:
    """The inner product of two lines of a matrix, in its own precision."""
    total = lines.dtype.type(0)
    for j in range(lines.shape[1]):
        total += lines[a, j] * lines[b, j]
    return total
