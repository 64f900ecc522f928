"""What is read off the signals at each step, and the channels that watch those readings.

A step's readings lie side by side: one per signal, then the single ones, then one per action dimension,
then one block of columns for each kind of sensor reading. Saved monitors rely on this order.
"""

from typing import NamedTuple

import numpy as np

from safeimitate._compile import inlined
from safeimitate.monitor._evidence import Channels, Priors
from safeimitate.monitor._signals import ACTION, INCONGRUENCE, STATE, TRANSITION

OFF, BUILT_IN, SUPPLIED = range(3)
"""Where a signal's value comes from. A supplied one is computed in Python before the kernel runs."""

START, PERIL, ACTION_SIZE, ACTION_HELD = range(_SINGLES := 4)
ERROR, CLIPPED, UNSCALED, ALONG, SIZE, SMOOTH, REPEAT = range(_PER_SENSOR := 7)


class Watch(NamedTuple):
    """How a reading is watched: over how many steps, with what least width, and in which directions."""

    reading: int
    span: int
    least_width: float
    signed: bool = False
    smoothing_span: int = 1
    weight: float = 1.0


_SIGNAL_WATCHES = (Watch(STATE, 1, 0.02), Watch(STATE, 12, 0.02), Watch(INCONGRUENCE, 12, 0.02))
_SINGLE_WATCHES = (
    (STATE, Watch(START, 1, 0.1)),
    (ACTION, Watch(ACTION_SIZE, 1, 0.005)),
    (ACTION, Watch(ACTION_SIZE, 12, 0.005)),
    (ACTION, Watch(ACTION_HELD, 8, 0.05)),
)
# It is there only when the policy often fails by itself, and then deserves most of the alarms.
_PERIL_WATCH = Watch(PERIL, 6, 0.02, weight=3.0)
_ACTION_WATCH = Watch(0, 12, 0.01, signed=True)
_SENSOR_WATCHES = (
    Watch(ERROR, 1, 0.02, signed=True),  # jumps: bias, dropout
    Watch(ERROR, 5, 0.01, signed=True),  # drift, changed physics
    Watch(CLIPPED, 16, 0.003, signed=True, smoothing_span=4),  # the same in noise, and among contacts
    Watch(UNSCALED, 12, 1e-5, signed=True, smoothing_span=4),  # the same where the spread is large
    Watch(ALONG, 16, 0.003, signed=True),  # more or less motion than predicted: gain, weak actuators
    Watch(SIZE, 12, 0.005),  # added noise, delays
    Watch(SMOOTH, 14, 0.002),  # noise that turns autocorrelated
    Watch(REPEAT, 8, 0.02),  # stuck sensors, stalls
)
# A static sensor creeps in ways that no earlier episode shows, so only what is large for its range counts.
_STATIC_WATCHES = (Watch(UNSCALED, 1, 0.06, signed=True), Watch(UNSCALED, 12, 0.008, signed=True))


@inlined
def offsets(signals: int, dimensions: int) -> tuple[int, int, int]:
    """Where the single readings, the action dimensions and the sensor blocks begin."""
    return signals, signals + _SINGLES, signals + _SINGLES + dimensions


def reading_count(signals: int, dimensions: int, columns: int) -> int:
    return signals + _SINGLES + dimensions + _PER_SENSOR * columns


def lay_out(
    sources: np.ndarray, dimensions: int, static: np.ndarray, precedents: bool = False
) -> tuple[Channels, Priors]:
    """The unscaled channels of the signals that are on. ``static`` has an entry per column."""
    singles, actions, sensors = offsets.py_func(len(sources), dimensions)  # type: ignore[attr-defined]
    # Each family: its signal, its watch, and its members' (reading, column).
    families = [(watch.reading, watch, [(watch.reading, -1)]) for watch in _SIGNAL_WATCHES]
    families += [(signal, watch, [(singles + watch.reading, -1)]) for signal, watch in _SINGLE_WATCHES]
    families += [(STATE, _PERIL_WATCH, [(singles + PERIL, -1)])] * precedents
    families += [(ACTION, _ACTION_WATCH, [(actions + k, -1) for k in range(dimensions)])]
    families += [
        (
            TRANSITION,
            watch,
            [(sensors + watch.reading * len(static) + j, j) for j in np.flatnonzero(among).tolist()],
        )
        for watches, among in ((_SENSOR_WATCHES, ~static), (_STATIC_WATCHES, static))
        for watch in watches
    ]
    families = [family for family in families if sources[family[0]] == BUILT_IN]
    # A supplied signal has units, and perhaps a memory, of its own: it is taken as it comes.
    families += [(i, Watch(i, 1, 0.0), [(i, -1)]) for i, source in enumerate(sources) if source == SUPPLIED]
    rows = [
        (reading, signal, column, w.signed, 1 / w.smoothing_span, 1 / w.span, w.least_width, w.weight, i)
        for i, (signal, w, members) in enumerate(families)
        for reading, column in members
    ]
    fields = [np.array(field) for field in zip(*rows, strict=True)]
    unscaled = np.zeros(len(rows)), np.zeros(len(rows)), np.ones(len(rows))
    return Channels._make([*fields[:-3], *unscaled]), Priors(*fields[-3:])
