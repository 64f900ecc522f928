"""Columns that repeat another: the older frames of a stack, or an ``achieved_goal``."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from safeimitate._compile import inlined
from safeimitate.models import Units


class Copies(NamedTuple):
    """Per column, in standard units: it reads ``gain * source + shift``, as of ``lag`` (0 or 1) steps ago.

    ``source`` is -1 for a column of its own. Older frames are chains of copies, which begin at ``root``.
    """

    source: np.ndarray
    root: np.ndarray
    lag: np.ndarray
    gain: np.ndarray
    shift: np.ndarray


def _equal(columns: np.ndarray, others: np.ndarray) -> list[list[int]]:
    """For each of ``columns``, those of ``others`` that equal it in every row."""
    found: dict[bytes, list[int]] = {}
    for j, column in enumerate(others.T):
        found.setdefault(column.tobytes(), []).append(j)
    return [found.get(column.tobytes(), []) for column in columns.T]


def find_copies(units: Units, episodes: Sequence[np.ndarray]) -> Copies:
    """From nominal observations, (steps, all columns) each. A copy may have been made single precision."""
    d = len(units.columns)
    with np.errstate(over="ignore"):
        rows = [own[:, units.columns].astype(np.float32) + np.float32(0) for own in episodes]
    before, after = (
        np.concatenate([np.zeros((0, d)), *(own[part] for own in rows)]) for part in np.s_[:-1, 1:]
    )
    moves, varies = (before != after).any(axis=0), (after != after[:1]).any(axis=0)
    earlier, twins = _equal(after, before), _equal(after, after)
    strides = [j - c for c in np.flatnonzero(moves) for j in earlier[c]]
    stride = max(strides, key=strides.count, default=d)
    source, lag = np.full(d, -1), np.zeros(d, np.int64)
    for c in np.flatnonzero(varies):
        # A goal is the same in every frame of a stack, so only its neighbours tell which way it is passed.
        if c + stride in earlier[c]:
            source[c], lag[c] = c + stride, 1
        elif moves[c] and earlier[c]:
            source[c], lag[c] = earlier[c][0], 1
    for c in np.flatnonzero(varies & (lag == 0)):
        first = min(j for j in twins[c] if not lag[j])
        source[c] = first if first < c else -1
    root = np.where(source < 0, np.arange(d), source)
    for _ in range(d.bit_length()):
        root = root[root]
    shift = (units.centre[source] - units.centre) / units.scale
    return Copies(source, root, lag, units.scale[source] / units.scale, shift)


@inlined
def copied(copies: Copies, c: int, last: np.ndarray, state: np.ndarray) -> float:
    """What the copy ``c`` should read in ``state``."""
    j = copies.source[c]
    return copies.gain[c] * (last[j] if copies.lag[c] else state[j]) + copies.shift[c]


@inlined
def find_echoes(copies: Copies, last: np.ndarray, state: np.ndarray, echoes: np.ndarray) -> None:
    """Mark the copies that agree with their source, and so tell nothing new."""
    for c in range(len(state)):
        echoes[c] = False
        if copies.source[c] >= 0:
            due = copied(copies, c, last, state)
            close = abs(state[c] - due) <= 1e-6 * (1 + abs(due) + abs(copies.shift[c])) + 1e-5
            echoes[c] = close or (np.isnan(due) and np.isnan(state[c]))
