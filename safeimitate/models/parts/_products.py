"""Products of rows with small matrices, which are most of a step's arithmetic.

The weights are cut into tiles of 32 outputs. The sums of four tiles, or of four rows with one tile, then stay
in the processor's registers. Each sum adds its terms in the same order either way, so a row's result does not
depend on the rows beside it.

A product waits on memory, so learned weights are `quantised` to 16 bits. Kernels read those as integers, in
half the time, and get the very same sums.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from safeimitate._compile import disjoint, inlined
from safeimitate._pinned import derived
from safeimitate.detectors import aligned

BLOCK = 4  # rows that are multiplied together
_TILE = 32
_FINEST = np.float32(2**-14)  # step between two quantised weights


def _steps(weights: np.ndarray) -> np.ndarray:
    """For each output, the least power of two with which its weights fit in 16 bits."""
    largest = np.abs(weights).max(axis=-2, keepdims=True, initial=0)
    return np.ldexp(_FINEST, np.frexp(largest / (_FINEST * 2**15))[1].clip(0))


def quantised(weights: np.ndarray) -> np.ndarray:
    """(..., inputs, outputs) weights, each moved by at most 2⁻¹⁴ of its output's largest, or of 1."""
    steps = _steps(weights)
    return (np.rint(weights / steps).clip(1 - 2**15, 2**15 - 1) * steps).astype(np.float32)


def _cut(weights: np.ndarray, steps: np.ndarray, dtype: type) -> np.ndarray:
    rows = np.concatenate([weights / steps, steps / _FINEST], axis=-2)
    *leading, outputs = rows.shape
    tiles = -(-outputs // _TILE)
    padded = np.pad(rows, [(0, 0)] * len(leading) + [(0, tiles * _TILE - outputs)])
    return aligned(padded.reshape(*leading, tiles, _TILE).swapaxes(-2, -3), dtype)


@derived
def tiled(weights: np.ndarray) -> np.ndarray:
    """(..., members, inputs + 1, outputs) with the bias last, as (..., members, tiles, inputs + 2, 32).

    The new row holds each output's unit.
    """
    return _cut(weights, np.ones_like(_steps(weights)), np.float32)


@derived
def _narrow(weights: np.ndarray) -> Any:
    steps = _steps(weights)
    fits = (steps < 2).all() and np.array_equal(weights, quantised(weights))
    return _cut(weights, steps, np.int16) if fits else None


def packed(layers: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Each layer `tiled`, and in 16 bits if all of them are `quantised`."""
    narrow = tuple(map(_narrow, layers))
    return tuple(map(tiled, layers)) if any(own is None for own in narrow) else narrow


def product_space(tiles: np.ndarray, rows: int = 1) -> np.ndarray:
    """For `multiply`: (rows, members, outputs), with room to spare after the members and the outputs."""
    return aligned(np.zeros((rows, tiles.shape[-4] + 3, tiles.shape[-3] * _TILE)), np.float32)


@functools.partial(disjoint, fastmath={"contract"})  # which keeps the order of the terms
def _four(weights: tuple, inputs: tuple, a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> None:
    (p, q, r, s), (u, v, w, x), n = weights, inputs, len(weights[0]) - 2
    for j in range(_TILE):
        a[j], b[j], c[j], d[j] = p[n, j], q[n, j], r[n, j], s[n, j]
    for i in range(n):
        for j in range(_TILE):
            a[j] += u[i] * p[i, j]
            b[j] += v[i] * q[i, j]
            c[j] += w[i] * r[i, j]
            d[j] += x[i] * s[i, j]
    for j in range(_TILE):
        a[j] *= _FINEST * p[n + 1, j]
        b[j] *= _FINEST * q[n + 1, j]
        c[j] *= _FINEST * r[n + 1, j]
        d[j] *= _FINEST * s[n + 1, j]


@inlined
def _job(tiles: np.ndarray, inputs: np.ndarray, out: np.ndarray, job: int) -> tuple:
    """One row's ``job``-th tile, with its inputs and its sums. Those past the last write to spare room."""
    m: Any = np.int64(np.uint32(job) // np.uint32(tiles.shape[1]))
    t = job - m * tiles.shape[1]
    return tiles[min(m, len(tiles) - 1), t], inputs[min(m, len(inputs) - 1)], out[m, t * _TILE :]


@functools.partial(inlined, forceinline=False)
def multiply(tiles: np.ndarray, inputs: np.ndarray, out: np.ndarray, rows: int) -> None:
    """Write each member's outputs for up to `BLOCK` rows of ``inputs``, (rows, members or 1, inputs)."""
    jobs = tiles.shape[0] * tiles.shape[1]
    for job in range(jobs if rows == BLOCK else 0):
        own, u, a = _job(tiles, inputs[0], out[0], job)
        _, v, b = _job(tiles, inputs[1], out[1], job)
        _, w, c = _job(tiles, inputs[2], out[2], job)
        _, x, d = _job(tiles, inputs[3], out[3], job)
        _four((own, own, own, own), (u, v, w, x), a, b, c, d)
    for row in range(0 if rows == BLOCK else rows):
        given, sums = inputs[row], out[row]
        for job in range(0, jobs, 4):
            p, u, a = _job(tiles, given, sums, job)
            q, v, b = _job(tiles, given, sums, job + 1)
            r, w, c = _job(tiles, given, sums, job + 2)
            s, x, d = _job(tiles, given, sums, job + 3)
            _four((p, q, r, s), (u, v, w, x), a, b, c, d)
