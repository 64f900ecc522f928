"""From a state back to an observation, as the policy takes it."""

import functools
import operator
from typing import Any

import numpy as np
from gymnasium import spaces

from safeimitate.episodes import snapshot
from safeimitate.models import Layout
from safeimitate.spaces import Sensors, leaves


def _part(observation: Any, path: tuple) -> Any:
    return functools.reduce(operator.getitem, path, observation)


def _with_part(observation: Any, path: tuple, part: Any) -> Any:
    """A shallow copy with another part at ``path``."""
    if not path:
        return part
    inner = _with_part(observation[path[0]], path[1:], part)
    if isinstance(observation, tuple | list):
        return (*observation[: path[0]], inner, *observation[path[0] + 1 :])
    return {**observation, path[0]: inner}


def _places(sensors: Sensors, example: Any) -> dict[tuple, np.ndarray]:
    """The columns of each part of an observation that the monitor reads as it is, with no encoding."""
    places, plain = {}, sensors.encode(example, batched=False)[0]
    for path, leaf in leaves(sensors.space):
        if isinstance(leaf, spaces.Box) and (size := int(np.prod(leaf.shape))) <= sensors.size:
            marks = np.arange(size) + 0.123
            if "/".join(map(str, path)) not in sensors.encoders:
                row = sensors.encode(_with_part(example, path, marks.reshape(leaf.shape)), batched=False)[0]
                if np.array_equal(row[row != plain], marks):
                    places[path] = np.flatnonzero(row != plain)
    return places


class Writer:
    """``writable`` marks the columns of a state that an observation shows as they are."""

    def __init__(self, layout: Layout, example: Any) -> None:
        self._units, self._size, self._places = (
            layout.units,
            layout.sensors.size,
            _places(layout.sensors, example),
        )
        self.writable = np.isin(self._units.columns, np.concatenate([[], *self._places.values()]))

    def written(self, observation: Any, seen: np.ndarray, state: np.ndarray) -> Any:
        """A copy of ``observation``, whose state is ``seen``, that shows ``state`` wherever it can."""
        units, changed = self._units, seen != state
        row, observation = np.full(self._size, np.nan), snapshot(observation)
        row[units.columns[changed]] = (units.centre + units.scale * state)[changed]
        for path, columns in self._places.items():
            old = np.asarray(_part(observation, path))
            new = row[columns].reshape(old.shape)
            if old.dtype.kind in "iu":
                new = new.round().clip(np.iinfo(old.dtype).min, np.iinfo(old.dtype).max)
            observation = _with_part(observation, path, np.where(new == new, new, old).astype(old.dtype))
        return observation
