"""Readings, and the channels that watch them: each channel is a moving average of one limited reading."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from safeimitate._compile import disjoint, inlined, kernel

_LEAST_WIDTH = 0.35  # of the level that one step at the limit gives
_SLOPE = 0.02  # past its limit a reading still grows, by this share for each factor of e
KNEE = 0.8  # the height from which on `Reading.steepness` counts: about that of a steady channel's record
STEEPEST = 100.0
NAMED = -2  # as a reading's sensor: the next reading holds the one to blame, or -1


@dataclasses.dataclass(frozen=True)
class Reading:
    """How one of a signal's numbers is watched. Higher is stranger.

    Attributes:
        steps: How many steps it is averaged over. Give several to watch it on several time scales, or none
            to have it only shown.
        signed: Whether falling is as suspect as rising.
        sensor: The sensor to blame for its alarm, by name or index.
        floor: The least size of its usual peaks, in its own units. Changes far below this raise no alarm,
            however still it was in calibration.
        smoothing: The steps of a first, short average, which keeps sensor noise out of the second.

    >>> Reading(steps=(1, 10), signed=True, sensor="obs[2]").spans
    (1, 10)
    """

    steps: int | Sequence[int] = 1
    signed: bool = False
    sensor: Any = None
    floor: float = 0.0
    smoothing: int = 1
    _: dataclasses.KW_ONLY
    # The rest is for built-in signals. A reading is a vector where ``sensor`` is an array, with -1 for none.
    where: Any = True  # the vector's members that are watched
    kind: str | None = None  # of evidence, if not the signal's own
    limit: float = 4.0  # on its distance from its centre, in usual peaks
    growth: float = 1.3  # of the limit, for each step that stays past it
    absolute: bool = False  # whether its centre is 0 and its usual peak the floor, whatever episodes show
    relative: bool = True  # whether records set its width; else the floor does, and it is ranked as it is
    # Of its height past the record. The highest of many channels passes its own by chance, so one that sums
    # up many sensors needs more than 1 to be heard, and one that is prone to single events needs less.
    steepness: float = 1.0
    precedes: bool = True  # whether, if it names a sensor, its alarm is blamed before higher ones that do not
    on_policy: bool = False  # whether it also sees if the actions fit the observations

    def __post_init__(self) -> None:
        if not all(
            isinstance(span, int | np.integer) and span >= 1 for span in (*self.spans, self.smoothing)
        ):
            raise ValueError(f"steps and smoothing must be whole numbers of steps, at least 1; got {self}.")
        if not (isinstance(self.floor, int | float | np.number) and 0 <= self.floor < np.inf):
            raise ValueError(f"floor must be a finite number, 0 or more, got {self.floor!r}.")

    @property
    def spans(self) -> tuple[int, ...]:
        return tuple(self.steps) if isinstance(self.steps, Iterable) else (self.steps,)

    @property
    def sensors(self) -> np.ndarray:
        """The index of each member's sensor."""
        return np.atleast_1d(-1 if self.sensor is None else self.sensor)


class Channels(NamedTuple):
    """One entry per channel. Those of one signal and kind lie together."""

    position: np.ndarray  # of its reading in a step's row of readings
    signal: np.ndarray
    kind: np.ndarray
    sensor: np.ndarray  # to blame, or -1
    precedence: np.ndarray  # whether it is named as the cause before higher channels, if it alarms too
    signed: np.ndarray
    absolute: np.ndarray
    relative: np.ndarray
    smoothing: np.ndarray
    rate: np.ndarray
    growth: np.ndarray
    steepness: np.ndarray
    # Until `measured`, the next two hold the reading's own `limit` and `floor`.
    limit: np.ndarray
    least_width: np.ndarray
    centre: np.ndarray

    def where(self, kept: np.ndarray) -> "Channels":
        return Channels(*(field[kept] for field in self))


def lay_out(readings: Iterable[tuple[int, int, int, Reading]]) -> Channels:
    """The channels for readings, each given after its first position, its signal and its kind."""
    blocks = []
    for first, signal, kind, reading in sorted(readings, key=lambda entry: entry[1:3]):
        members = np.flatnonzero(np.broadcast_to(reading.where, reading.sensors.shape))
        sensors = reading.sensors[members]
        for span in reading.spans:
            rates = 1 / reading.smoothing, 1 / span
            sizes = np.array([reading.growth, reading.steepness, reading.limit, reading.floor, 0], float)
            named = (
                first + members,
                signal,
                kind,
                sensors,
                (sensors >= 0) & reading.precedes,
                bool(reading.signed),
                reading.absolute,
                reading.relative,
            )
            blocks.append(np.broadcast_arrays(*named, *rates, *sizes))
    return Channels(*map(np.concatenate, zip(*blocks, strict=True)))


def measured(channels: Channels, means: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> Channels:
    """With centres and limits from nominal episodes' mean, least and greatest (episodes, readings)."""
    centre = np.median(means, axis=0)
    usual = np.quantile(np.maximum(highs - centre, centre - lows), 0.75, axis=0, method="lower")[
        channels.position
    ]
    usual = np.maximum(usual * ~channels.absolute, channels.least_width)
    usual[usual == 0] = 1.0
    # Averaging shrinks a spike by the span, so this bounds its height, however still the channel has been.
    span = 1 / channels.rate + 1 / channels.smoothing - 1
    least_width = usual * np.minimum(_LEAST_WIDTH * channels.limit / span, 1.0)
    return channels._replace(
        centre=centre[channels.position] * ~channels.absolute,
        limit=channels.limit * usual,
        least_width=least_width,
    )


@inlined
def _ordered(bits: Any) -> int:
    """A float's bits as an integer that sorts as it does, and the other way round."""
    return bits ^ ((bits >> 63) & (2**63 - 1))


@inlined
def greatest(values: np.ndarray) -> float:
    """Of at least one number. A maximum of integers vectorises, unlike one of floats that might be NaN."""
    best = -(2**63 - 1)
    for i in range(len(values)):
        best = max(best, _ordered(np.float64(values[i]).view(np.int64)))
    return np.int64(_ordered(best)).view(np.float64)


@inlined
def steepened(height: float, steepness: float) -> float:
    return height + (steepness - 1) * max(height - KNEE, 0.0)


@kernel
def steepen(channels: Channels, heights: np.ndarray) -> np.ndarray:
    """`steepened`, for (episodes, channels)."""
    out = heights.copy()
    for own in out:
        for c in range(len(own)):
            own[c] = steepened(own[c], channels.steepness[c])
    return out


@disjoint
def advance(channels: Channels, readings: np.ndarray, memory: np.ndarray, levels: np.ndarray) -> None:
    """Take in one step's readings, and write each channel's level.

    ``memory`` is (3, channels): the two averages, and the size of the last reading. A reading far from its
    centre is cut to a limit, which grows while it stays there: persistence counts for more than size.
    """
    n, beyond = len(levels), 0
    for c in range(n):
        levels[c] = readings[np.uint64(channels.position[c])]
    for c in range(n):
        levels[c] -= channels.centre[c]
        limit = max(channels.limit[c], channels.growth[c] * memory[2, c])
        memory[2, c] = min(abs(levels[c]), limit)
        beyond += abs(levels[c]) > limit
    for c in range(n if beyond else 0):
        if abs(levels[c]) > memory[2, c]:
            size = memory[2, c] * (1 + _SLOPE * np.log(abs(levels[c]) / memory[2, c]))
            levels[c] = np.copysign(size, levels[c])
    for c in range(n):
        smooth = memory[0, c] + channels.smoothing[c] * (levels[c] - memory[0, c])
        level = memory[1, c] + channels.rate[c] * (smooth - memory[1, c])
        memory[0, c], memory[1, c], levels[c] = smooth, level, abs(level) if channels.signed[c] else level


@kernel
def raise_peaks(
    channels: Channels, readings: np.ndarray, bins: np.ndarray, memory: np.ndarray, peaks: np.ndarray
) -> None:
    """Advance through (steps, readings), and keep each channel's highest level in ``peaks[bins[step]]``."""
    levels = np.zeros(len(channels.rate))
    for t in range(len(readings)):
        advance(channels, readings[t], memory, levels)
        own = peaks[bins[t]]
        for c in range(len(levels)):
            own[c] = max(own[c], levels[c])
