"""How sensors report: angles that wrap around, readings that are held between updates, and rounding."""

from collections.abc import Sequence

import numpy as np

from safeimitate._compile import inlined, kernel

UNROUNDED = 7  # decimals, from which on rounding is lost in single precision
_TURNS = (2 * np.pi, 360.0)
_HELD = 0.3  # of the steps, in which a sensor with a clock of its own repeats
_TOGETHER = 0.4  # the correlation between the updates of sensors on one clock
_FEWEST_UPDATES = 20


@inlined
def wrapped(change: float, period: float) -> float:
    """A change, the short way round. The ``period`` is infinite unless the sensor wraps."""
    return change - np.copysign(period, change) if 2 * abs(change) > period else change


def changes_in(rows: np.ndarray, period: np.ndarray) -> np.ndarray:
    """The `wrapped` changes between (steps, columns) rows."""
    changes = np.diff(rows, axis=0)
    return changes - np.where(2 * np.abs(changes) > period, np.copysign(period, changes), 0.0)


def find_periods(episodes: Sequence[np.ndarray], scale: np.ndarray) -> np.ndarray:
    """Each column's period, for rows in units of ``scale``: infinite unless it wraps around.

    One that wraps moves in small steps, but for leaps from one end of its range to the other. Unless that
    range is a full turn, as a counter's is not, it must leap against its motion, which a glitch does not.
    """
    ends = np.array([end(rows, axis=0) for rows in episodes for end in (np.min, np.max)])
    spans, period = np.ptp(ends, axis=0), np.full(len(scale), np.inf)
    largest = np.max([np.abs(np.diff(rows, axis=0)).max(axis=0, initial=0) for rows in episodes], axis=0)
    for j in np.flatnonzero(largest > 0.75 * spans):
        change = np.concatenate([np.diff(rows[:, j]) for rows in episodes]) / spans[j]
        change = change[change != 0]
        leaps, small = np.flatnonzero(np.abs(change) > 0.7), np.abs(change) < 0.3
        if small.mean() < 0.3 or len(change) - small.sum() > 1.1 * len(leaps):
            continue
        around = change[leaps - 1], change[(leaps + 1) % len(change)]
        onward = np.all([(own * change[leaps] < 0) & (np.abs(own) < 0.3) for own in around], axis=0)
        if turns := [turn for turn in _TURNS if 0.9 * turn < spans[j] * scale[j] < 1.001 * turn]:
            period[j] = turns[0] / scale[j]
        elif len(leaps) >= 3 and onward.mean() > 0.8:
            period[j] = spans[j] * np.median(np.abs(change[leaps] - np.mean(around, axis=0))[onward])
    return period


def are_held(moved: np.ndarray) -> np.ndarray:
    """Which columns are updated only now and then, given whether each step ``moved`` them."""
    return ((~moved).sum(axis=0) > _HELD * len(moved)) & (moved.sum(axis=0) >= _FEWEST_UPDATES)


def find_clocks(moved: np.ndarray) -> np.ndarray:
    """Which columns are updated together, as those of one message are.

    Each has the lowest column of its group, or -1 if it has no company.
    """
    clock, held = np.full(moved.shape[1], -1), np.flatnonzero(are_held(moved))
    if len(held) > 1:
        from scipy.sparse.csgraph import connected_components

        groups = connected_components(np.corrcoef(moved[:, held].T) > _TOGETHER)[1]
        _, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
        clock[held] = np.where(sizes > 1, held[firsts], -1)[groups]
    return clock


@inlined
def rounded(value: float, power: float) -> float:
    """To the nearest multiple of one over ``power``."""
    return np.rint(value * power) / power


@inlined
def decimals_shown(observation: np.ndarray, columns: np.ndarray, least: int, most: int) -> int:
    """The fewest decimals from ``least`` to ``most`` that write these columns of a raw observation."""
    decimals, power = least, 10.0**least
    for column in columns:
        value = observation[column]
        while decimals < most:
            near = rounded(value, power)
            if abs(near - value) <= 1e-14 * abs(value) or np.float32(near) == value:
                break
            decimals, power = decimals + 1, 10 * power
    return decimals


@kernel
def _decimals_in(observations: np.ndarray, columns: np.ndarray) -> int:
    decimals, t = 0, 0
    while decimals < UNROUNDED and t < len(observations):
        decimals, t = decimals_shown(observations[t], columns, decimals, UNROUNDED), t + 1
    return decimals


def find_decimals(episodes: Sequence[np.ndarray], columns: np.ndarray) -> int:
    """To how many decimals the raw observations of a usual episode are written, up to `UNROUNDED`."""
    found = sorted(_decimals_in(np.ascontiguousarray(rows, float), columns) for rows in episodes)
    return int(found[len(found) // 2])
