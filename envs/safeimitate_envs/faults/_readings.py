"""An observation, nested or not, seen as a flat row of sensors."""

import math
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

Path = tuple[Any, ...]


class Sensors:
    """Numbers every entry of every part in the space's order. Only those of a Box are continuous."""

    def __init__(self, space: gym.Space, scale: ArrayLike = 1.0) -> None:
        self._boxes: list[tuple[Path, slice, gym.spaces.Box]] = []
        continuous: list[bool] = []
        for path, part in _parts(space, ()):
            size = 0 if part.shape is None else math.prod(part.shape)
            if isinstance(part, gym.spaces.Box):
                self._boxes.append((path, slice(len(continuous), len(continuous) + size), part))
            continuous += [isinstance(part, gym.spaces.Box)] * size
        if not any(continuous):
            raise ValueError(
                f"Sensor faults need a Box observation, or a Dict or Tuple with a Box in it, got {space}."
            )
        self.continuous = np.array(continuous)
        scales = np.array(scale, dtype=float).ravel()
        if scales.size not in (1, len(continuous)) or not np.all(np.isfinite(scales) & (scales >= 0)):
            raise ValueError(
                f"scale must be one finite number >= 0, or {len(continuous)} of them, got {scale!r}."
            )
        self.scale = scales * self.continuous
        self._bounded = any(box.bounded_below.any() or box.bounded_above.any() for *_, box in self._boxes)

    def read(self, observation: Any) -> np.ndarray:
        """A new row of readings, with zero for a sensor that is not continuous."""
        readings = np.zeros(len(self.scale))
        for path, columns, _ in self._boxes:
            readings[columns] = _at(observation, path).ravel()
        return readings

    def write(self, observation: Any, readings: np.ndarray) -> Any:
        """A copy of ``observation`` with these readings. Unchanged ones stay exactly as they are."""
        for path, columns, box in self._boxes:
            old = _at(observation, path)
            new = wanted = readings[columns].reshape(old.shape)
            if self._bounded:
                # Bounds with no width, or which the sound reading itself exceeds, are no real limit.
                low, high = box.low.reshape(old.shape), box.high.reshape(old.shape)
                new = np.where((low < high) & (low <= old) & (old <= high), new.clip(low, high), new)
            if old.dtype.kind in "iu":
                new = new.round().clip(np.iinfo(old.dtype).min, np.iinfo(old.dtype).max)
            observation = _replaced(observation, path, np.where(wanted == old, old, new.astype(old.dtype)))
        return observation


def _parts(space: gym.Space, path: Path) -> Iterator[tuple[Path, gym.Space]]:
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        for key in space.spaces if isinstance(space, gym.spaces.Dict) else range(len(space)):
            yield from _parts(space[key], (*path, key))  # type: ignore[index]
    else:
        yield path, space


def _at(observation: Any, path: Path) -> np.ndarray:
    return _at(observation[path[0]], path[1:]) if path else np.asarray(observation)


def _replaced(observation: Any, path: Path, values: np.ndarray) -> Any:
    if not path:
        return values
    key, part = path[0], _replaced(observation[path[0]], path[1:], values)
    if isinstance(observation, tuple | list):
        return (*observation[:key], part, *observation[key + 1 :])
    return {**observation, key: part}
