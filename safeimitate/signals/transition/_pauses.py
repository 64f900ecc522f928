"""The transition signal's readings for sensors that repeat themselves: at rest, or between their updates.

Such a sensor may well repeat, so it takes many repeats in a row to show that it is stuck. And sensors that
are updated together tell when each other's updates are due.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from safeimitate._compile import inlined
from safeimitate.models import Steps, Units, are_held, find_clocks
from safeimitate.statistic import Reading
from safeimitate.storage import expect

_SOMETIMES = 0.005  # of the steps; a rarer repeat is surprising enough by itself
_LONGEST = 8.0  # the surprise at the longest pause in training
_SAMPLE = 50_000  # steps


class _Memory(NamedTuple):
    surprise: np.ndarray  # per slot and column that pauses, at its repeats so far
    updates: np.ndarray  # scratch space: how many of each clock's columns have moved


class Pauses(NamedTuple):
    """The ``columns`` that repeat at times, each with its clock or -1."""

    columns: np.ndarray
    clocks: np.ndarray
    missed: np.ndarray  # the least surprise at an update that was due and did not come

    @classmethod
    def fit(cls, units: Units, switches: np.ndarray, episodes: Sequence[Steps]) -> "Pauses":
        stride = -(-sum(len(steps.actions) for steps in episodes) // _SAMPLE)
        seen = (steps.observations[:_SAMPLE, units.columns] for steps in episodes[::stride])
        moved = np.concatenate([rows[1:] != rows[:-1] for rows in seen])
        pauses = (~moved).sum(axis=0) > _SOMETIMES * len(moved)
        columns = np.flatnonzero(pauses & ~switches & ~units.static)
        moved = moved[:, columns]
        clocks, missed = find_clocks(moved), np.zeros(len(columns))
        # The dynamics do not know how old a reading is, but it tells much where updates are regular.
        for i in np.flatnonzero(are_held(moved)):
            due = moved[:, clocks == clocks[i]].any(axis=1) | (clocks[i] < 0)
            missed[i] = _LONGEST / np.diff(np.flatnonzero(np.r_[True, moved[due, i], True])).max()
        return cls(columns, clocks, missed)

    def declare(self, owners: np.ndarray) -> dict[str, Reading]:
        each = functools.partial(Reading, sensor=owners[self.columns])
        return {
            "frozen": each(floor=15.0, limit=np.inf, steepness=3.0),  # all the surprise since it last moved
            "early": each(floor=1.5, where=self.clocks >= 0),  # a jump between two updates
            "off_clock": each(12, floor=0.5, steepness=2.0, where=self.clocks >= 0),  # drift or noise there
        }

    def memory(self, slots: int) -> _Memory:
        return _Memory(np.zeros((slots, len(self.columns))), np.zeros(len(self.columns), np.int64))

    def checked(self, count: int) -> "Pauses":
        shape = (self.columns.size,)
        expect("a sensor's clock", np.int64, shape, self.columns, low=0, high=count - 1)
        expect("a sensor's clock", np.int64, shape, self.clocks, low=-1, high=shape[0] - 1)
        expect("a sensor's clock", float, shape, self.missed, low=0)
        return self


@inlined
def read_pauses(
    pauses: Pauses, memory: _Memory, slot: int, seen: Any, pace: Any, exact: bool, out: Any, at: Any
) -> None:
    """Needs the reading ``stuck``. Unless the readings are ``exact``, rounding may hide an update."""
    (columns, clocks, missed), surprise, updates, change = (
        pauses,
        memory.surprise[slot],
        memory.updates,
        seen.change,
    )
    updates[:] = 0
    for i, j in enumerate(columns):
        if clocks[i] >= 0:
            updates[clocks[i]] += change[j] != 0
    for i, j in enumerate(columns):
        due = clocks[i] < 0 or updates[clocks[i]] > (change[j] != 0)
        least = missed[i] if exact and seen.state[j] == seen.plausible[j] else 0.0
        surprise[i] = 0.0 if change[j] else surprise[i] + due * max(out[at.stuck + j], least)
        out[at.frozen + i] = surprise[i]
        if change[j] and exact and not due:
            out[at.early + i], out[at.off_clock + i] = abs(change[j]) / pace[j], 1.0
