"""Spaces from data, and to and from JSON."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

# Whole numbers that span more values than this are measurements (motor ticks, counts), not choices.
_MOST_INFERRED_CHOICES = 64
_MOST_NUMBERS = 1e8  # in a space that a file describes


def _unbounded(example: np.ndarray) -> spaces.Box:
    dtype = np.float32 if example.dtype == np.float32 else np.float64
    return spaces.Box(-np.inf, np.inf, example.shape[1:], dtype)


def _discrete(arrays: Sequence[np.ndarray]) -> spaces.Space | None:
    if any(array.dtype.kind not in "iub" or array.shape[1:] != arrays[0].shape[1:] for array in arrays):
        return None
    values = np.concatenate(arrays).astype(np.int64)
    first = np.minimum(values.min(axis=0), 0)
    counts = values.max(axis=0) - first + 1
    if counts.max() > _MOST_INFERRED_CHOICES:
        return None
    return (
        spaces.MultiDiscrete(counts, start=first) if values.ndim > 1 else spaces.Discrete(counts, start=first)
    )


def infer_action_space(actions: Sequence[np.ndarray]) -> spaces.Space:
    """A space for every episode's actions: choices if they are small whole numbers, else an unbounded Box."""
    discrete = _discrete(actions)
    return _unbounded(actions[0]) if discrete is None else discrete


def infer_observation_space(observations: Sequence[Any]) -> spaces.Space:
    """A space for every episode's observations, shaped like the first's."""
    first = observations[0]
    if isinstance(first, Mapping):
        alike = [
            other for other in observations if isinstance(other, Mapping) and other.keys() == first.keys()
        ]
        return spaces.Dict({key: infer_observation_space([other[key] for other in alike]) for key in first})
    if isinstance(first, tuple):
        parts = zip(*(other for other in observations if len(other) == len(first)), strict=True)
        return spaces.Tuple([infer_observation_space(part) for part in parts])
    if first.dtype == np.uint8 and first.ndim > 2:
        return spaces.Box(0, 255, first.shape[1:], np.uint8)
    arrays = [other for other in observations if isinstance(other, np.ndarray)]
    discrete = _discrete(arrays) if first.ndim == 1 else None
    return _unbounded(first) if discrete is None else discrete


def _written(bounds: np.ndarray) -> list[str]:
    """A Box's bounds as text, since JSON has no infinity; one stands for all if they are equal."""
    flat = bounds.ravel().astype(float)
    return [repr(value) for value in (flat[:1] if (flat == flat[:1]).all() else flat).tolist()]


def _read(written: list[str], shape: list[int], dtype: np.dtype) -> np.ndarray:
    values: list[Any] = list(map(float, written))
    if dtype.kind in "iu":  # as a float, the largest 64-bit integer is rounded up and out of range
        values = [min(int(value), np.iinfo(dtype).max) for value in values]
    return np.broadcast_to(np.array(values, dtype), math.prod(shape)).reshape(shape).copy()


def describe(space: spaces.Space) -> dict[str, Any]:
    """``space`` as plain JSON data."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "parts": [[key, describe(part)] for key, part in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [describe(part) for part in space.spaces]}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
    shape = [int(n) for n in space.shape or ()]
    if isinstance(space, spaces.Box):
        bounds = {"low": _written(space.low), "high": _written(space.high)}
        return {"type": "Box", "shape": shape, "dtype": np.dtype(space.dtype).name, **bounds}
    return {"type": "MultiBinary", "shape": shape}


def restore(description: Mapping[str, Any]) -> spaces.Space:
    """The space that `describe` described."""
    match description:
        case {"type": "Dict", "parts": parts}:
            return spaces.Dict([(key, restore(part)) for key, part in parts])
        case {"type": "Tuple", "parts": parts}:
            return spaces.Tuple([restore(part) for part in parts])
        case {"type": "Discrete", "n": n, "start": start}:
            return spaces.Discrete(n, start=start)
        case {"type": "MultiDiscrete", "n": n, "start": start}:
            return spaces.MultiDiscrete(n, start=start)
        case {"type": "MultiBinary", "shape": shape} if np.prod(shape, dtype=float) <= _MOST_NUMBERS:
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
        case {"type": "Box", "shape": shape, "dtype": dtype} if np.prod(shape, dtype=float) <= _MOST_NUMBERS:
            low, high = (_read(description[side], shape, np.dtype(dtype)) for side in ("low", "high"))
            return spaces.Box(low, high, tuple(shape), np.dtype(dtype).type)
    raise ValueError(f"not a space: {str(description)[:80]}")
