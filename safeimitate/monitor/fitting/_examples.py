"""A bounded sample of the demonstrations, kept so that an alarm can be shown beside the nearest one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from safeimitate.models import OVERFLOW, Layout, Steps, Units
from safeimitate.spaces import Album

_MOST_VALUES = 500_000


class Examples(NamedTuple):
    """Standardised states, end to end, of the demonstrations at ``indices`` in the list given to `fit`."""

    states: np.ndarray
    lengths: np.ndarray
    indices: np.ndarray


class Demonstration(NamedTuple):
    """The demonstration nearest to an observation.

    Attributes:
        episode: Its place in the list given to `fit`.
        step: Its step nearest to the observation.
        distance: The distance there, in standard deviations.
        observations: Its observations, (steps, columns), of the sensors in use.
        observation: The observation asked about, in the same columns.
        names: The sensor behind each column.
        frames: By camera, the nearest step of which a thumbnail is kept, and that as a JPEG file.
    """

    episode: int
    step: int
    distance: float
    observations: np.ndarray
    observation: np.ndarray
    names: list[str]
    frames: dict[str, tuple[int, bytes]]


def keep_examples(indices: np.ndarray, episodes: Sequence[Steps], units: Units) -> Examples:
    most_steps = _MOST_VALUES // len(units.columns)
    stride = -(-sum(len(steps.observations) for steps in episodes) // most_steps)
    kept = [units.states(steps.observations[:most_steps]).astype(np.float32) for steps in episodes[::stride]]
    lengths = np.array([len(states) for states in kept])
    return Examples(np.ascontiguousarray(np.concatenate(kept)), lengths, indices[::stride].copy())


def nearest(examples: Examples, album: Album, layout: Layout, row: np.ndarray) -> Demonstration:
    units = layout.units
    state = units.states(row)[0]
    sound = np.abs(state) < OVERFLOW
    weights = np.ones(len(state))
    for camera in layout.sensors.cameras:  # each counts as one sensor, or a faulty one would lead the search
        own = np.isin(units.columns, camera.features)
        weights[own] = 1 / np.sqrt(max(own.sum(), 1))
    distances = np.linalg.norm((examples.states[:, sound] - state[sound]) * weights[sound], axis=1)
    at, ends = int(distances.argmin()), np.cumsum(examples.lengths)
    which = int(np.searchsorted(ends, at, side="right"))
    first = int(ends[which] - examples.lengths[which])
    observations = units.centre + units.scale * examples.states[first : ends[which]]
    index, own = int(examples.indices[which]), row[0, units.columns]
    cameras = [layout.sensors.names[camera.sensor] for camera in layout.sensors.cameras]
    frames = dict(zip(cameras, album.near(which, at - first), strict=False))
    return Demonstration(
        index, at - first, float(distances[at]), observations, own, layout.column_names, frames
    )
