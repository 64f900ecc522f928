"""Everything that the step kernel reads and writes, as plain arrays."""

from typing import NamedTuple

import numpy as np

from safeimitate.cloning import Beliefs, Dynamics, Forecast, Networks, Units, beliefs, forecast_space
from safeimitate.monitor._evidence import Channels
from safeimitate.monitor._novelty import Novelty
from safeimitate.monitor._precedents import NEIGHBOURS, Precedents
from safeimitate.monitor._readings import reading_count

HISTORY = 64  # steps that a slot remembers; a power of two


class Alarm(NamedTuple):
    """The calibration episodes' peaks, ascending, and the p-value at or below which to alarm."""

    peaks: np.ndarray
    level: float
    stretch: int  # steps after which the running maximum restarts; 0 for never


NO_ALARM = Alarm(np.zeros(0), 0.0, 0)


class Model(NamedTuple):
    """What was learned. Never changed in place, so any number of runs can share it."""

    units: Units
    clone: Networks
    dynamics: Dynamics
    novelty: Novelty
    precedents: Precedents
    watched: np.ndarray  # per action dimension: whether it counts for the action and incongruence signals
    sources: np.ndarray  # per signal: OFF, BUILT_IN or SUPPLIED
    channels: Channels
    alarm: Alarm


class Memory(NamedTuple):
    """Per slot: the episode so far. Step t is kept in row ``t % HISTORY`` of ``states`` and ``controls``."""

    steps: np.ndarray
    known: np.ndarray  # how many of the latest steps were finite, and so can be predicted from
    states: np.ndarray
    controls: np.ndarray  # the executed action, known once the next step arrives
    errors: np.ndarray
    levels: np.ndarray
    peak: np.ndarray
    cause: np.ndarray  # the signal that raised the alarm, or -1 while there is none
    column: np.ndarray


class Rows(NamedTuple):
    """One row per step to judge: the kernel's input, then its output."""

    slot: np.ndarray
    observations: np.ndarray
    proposed: np.ndarray
    previous: np.ndarray  # the action executed before this step; the kernel leaves the proposed one here
    readings: np.ndarray  # begins with the signals; those that are supplied are input
    evidence: np.ndarray  # per signal, its highest channel
    statistic: np.ndarray
    p_value: np.ndarray
    cause: np.ndarray
    column: np.ndarray


class Scratch(NamedTuple):
    beliefs: Beliefs
    forecast: Forecast
    control: np.ndarray
    heights: np.ndarray
    masses: np.ndarray
    point: np.ndarray
    distances: np.ndarray


def new_memory(model: Model, slots: int) -> Memory:
    columns, dimensions = len(model.units.columns), len(model.units.classes)
    return Memory(
        np.zeros(slots, np.int64),
        np.zeros(slots, np.int64),
        np.zeros((slots, HISTORY, columns)),
        np.zeros((slots, HISTORY, dimensions)),
        np.zeros((slots, columns)),
        np.zeros((slots, 2, len(model.channels.rate))),
        np.full(slots, -np.inf),
        np.full(slots, -1),
        np.full(slots, -1),
    )


def new_rows(model: Model, observation_size: int, count: int) -> Rows:
    signals, dimensions = len(model.sources), len(model.units.classes)
    return Rows(
        np.zeros(count, np.int64),
        np.zeros((count, observation_size)),
        np.zeros((count, dimensions)),
        np.zeros((count, dimensions)),
        np.zeros((count, reading_count(signals, dimensions, len(model.units.columns)))),
        np.zeros((count, signals)),
        np.zeros(count),
        np.ones(count),
        np.full(count, -1),
        np.full(count, -1),
    )


def new_scratch(model: Model) -> Scratch:
    columns, landmarks = model.novelty.landmarks.shape
    return Scratch(
        beliefs(model.units, model.clone),
        forecast_space(model.dynamics),
        np.zeros(len(model.units.classes)),
        np.zeros(len(model.channels.rate)),
        np.zeros((2, 2)),
        np.zeros(columns, np.float32),
        np.zeros(max(landmarks, model.precedents.failures.shape[1]) + NEIGHBOURS, np.float32),
    )
