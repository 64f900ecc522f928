"""From raw units to comparable columns."""

import numpy as np

from .._compile import kernel

# Past this many scale units a squared distance overflows single precision.
_OVERFLOW = 1e18
_ENTRIES_AT_ONCE = 2**15  # whole columns, as many as stay in the cache


def centre_and_scale(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean, and a positive unit for it, from finite rows of shape (n, d).

    The unit is the standard deviation, but for two cases in which that is near zero and would let one column
    drown the rest. A column that mostly rests at one value is measured by the size of its departures. A
    constant column borrows the median unit of the others.

    >>> centre_and_scale(np.array([[0.0, 5.0], [4.0, 5.0]]))
    (array([2., 5.]), array([2., 2.]))
    """
    size = np.abs([rows.max(axis=0), rows.min(axis=0)], dtype=float).max(axis=0, initial=1e-290)
    centre, scale = np.empty((2, rows.shape[1]))
    n, width = len(rows), _ENTRIES_AT_ONCE // len(rows) + 1
    for start in range(0, rows.shape[1], width):
        part = slice(start, start + width)
        columns = np.divide(rows.T[part], size[part, None], order="C")  # no square overflows or underflows
        centre[part] = columns.mean(axis=1)
        moving = np.mean(columns != np.partition(columns, n // 2)[:, n // 2, None], axis=1)
        scale[part] = columns.std(axis=1) / np.sqrt(np.clip(2 * moving, 1 / n, 1))
    varies = scale > 1e-13
    scale *= size
    borrowed = np.median(scale[varies]) if varies.any() else 1.0
    return centre * size, np.where(varies, scale, np.maximum(borrowed, 1e-9 * size))


def unscaled(columns: int) -> np.ndarray:
    """The units that leave rows as they are."""
    return np.repeat([[0.0], [1.0]], columns, axis=1)


@kernel
def standardise(row: np.ndarray, units: np.ndarray, out: np.ndarray) -> bool:
    """Write ``(row - centre) / scale`` to ``out``; False if the row is not finite or overflows."""
    usable = True
    for j in range(len(out)):
        value = (row[j] - units[0, j]) / units[1, j]
        usable &= abs(value) < _OVERFLOW
        out[j] = value
    return usable


@kernel
def standardise_all(rows: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Training rows go through the same arithmetic as scored ones, so that a repeated row matches exactly."""
    result = np.empty(rows.shape)
    for i in range(len(rows)):
        standardise(rows[i], units, result[i])
    return result
