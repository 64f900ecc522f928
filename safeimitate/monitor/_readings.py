"""What is read off the signals at each step, and the channels that watch those readings.

A step's readings lie side by side: one per signal, then those below, then one per action dimension,
then one block of columns for each kind of sensor reading.
"""

from typing import NamedTuple

import numpy as np

from safeimitate._compile import inlined
from safeimitate.monitor._evidence import Channels
from safeimitate.monitor._signals import ACTION, INCONGRUENCE, STATE, TRANSITION

OFF, BUILT_IN, SUPPLIED = range(3)
"""Where a signal's value comes from. A supplied one is computed in Python before the kernel runs."""

START, ACTION_SIZE, ACTION_HELD, ERROR_SIZE = range(4)
ERROR, SIZE, PERSISTENCE, REPEAT = range(4)
_SINGLES, _PER_SENSOR = 4, 4


class Watch(NamedTuple):
    """How a reading is watched: over how many steps, in one direction or both, and its least tail width."""

    spans: tuple[int, ...]
    signed: bool
    least_width: float


_SIGNAL_WATCHES = {STATE: Watch((1, 12), False, 0.02), INCONGRUENCE: Watch((12,), False, 0.02)}
_OWN_WATCH = Watch((1,), False, 0.0)
_SINGLE_WATCHES = {
    START: (STATE, Watch((1,), False, 0.2)),
    ACTION_SIZE: (ACTION, Watch((1, 12), False, 0.005)),
    ACTION_HELD: (ACTION, Watch((8,), False, 0.05)),
    ERROR_SIZE: (TRANSITION, Watch((4, 16), False, 0.02)),
}
_ACTION_WATCH = Watch((12,), True, 0.01)
_SENSOR_WATCHES = {
    ERROR: Watch((1, 4, 12, 36), True, 0.02),
    SIZE: Watch((6, 24), True, 0.02),
    PERSISTENCE: Watch((16,), False, 0.02),
    REPEAT: Watch((4, 24), False, 0.02),
}


@inlined
def offsets(signals: int, dimensions: int) -> tuple[int, int, int]:
    """Where the single readings, the action dimensions and the sensor blocks begin."""
    return signals, signals + _SINGLES, signals + _SINGLES + dimensions


def reading_count(signals: int, dimensions: int, columns: int) -> int:
    return signals + _SINGLES + dimensions + _PER_SENSOR * columns


def lay_out(sources: np.ndarray, dimensions: int, columns: int) -> tuple[Channels, np.ndarray]:
    """The unscaled channels of the signals that are on, and each one's least width."""
    singles, actions, sensors = offsets.py_func(len(sources), dimensions)  # type: ignore[attr-defined]
    watches = [
        (signal, signal, -1, _SIGNAL_WATCHES.get(signal, _OWN_WATCH))
        for signal, source in enumerate(sources)
        if source == SUPPLIED or (source == BUILT_IN and signal in _SIGNAL_WATCHES)
    ]
    built_in = [(singles + at, signal, -1, watch) for at, (signal, watch) in _SINGLE_WATCHES.items()]
    built_in += [(actions + k, ACTION, -1, _ACTION_WATCH) for k in range(dimensions)]
    built_in += [
        (sensors + block * columns + j, TRANSITION, j, watch)
        for block, watch in _SENSOR_WATCHES.items()
        for j in range(columns)
    ]
    watches += [entry for entry in built_in if sources[entry[1]] == BUILT_IN]
    rows = [
        # A supplied signal has units of its own, so no least width can be assumed for it.
        (reading, 1 / span, watch.signed, signal, column, watch.least_width * (sources[signal] == BUILT_IN))
        for reading, signal, column, watch in watches
        for span in watch.spans
    ]
    *fields, least_width = (np.array(field) for field in zip(*rows, strict=True))
    return Channels(*fields, np.zeros(len(rows)), np.zeros(len(rows)), np.ones(len(rows))), least_width
