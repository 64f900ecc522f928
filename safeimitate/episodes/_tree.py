"""Observations as trees: dicts and tuples, possibly nested, with arrays as their leaves."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ._video import Video

_IMMUTABLE = frozenset({int, float, bool, str, type(None), *np.sctypeDict.values()})


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same tree with ``function`` applied to each leaf."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, branch) for key, branch in tree.items()}
    if isinstance(tree, tuple):
        return tuple(map_leaves(function, branch) for branch in tree)
    return function(tree)


def leaves(tree: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Each leaf, with the expression that reaches it from ``name``."""
    if isinstance(tree, dict | tuple):
        for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves(branch, f"{name}[{key!r}]")
    else:
        yield name, tree


def arrays_in(tree: Any) -> list[Any]:
    """The leaves alone."""
    if isinstance(tree, dict | tuple):
        return [
            leaf
            for branch in (tree.values() if isinstance(tree, dict) else tree)
            for leaf in arrays_in(branch)
        ]
    return [tree]


def named_sizes(tree: Any, name: str, count: int) -> dict[str, int]:
    """How many of ``count`` names each leaf takes: one for each number in a step. Images may go without."""
    arrays = dict(leaves(tree, name))
    sizes = {part: math.prod(array.shape[1:]) for part, array in arrays.items()}
    vectors = {part: size for part, size in sizes.items() if arrays[part].ndim < 4}
    return vectors if sum(vectors.values()) == count > 0 else sizes


def without_videos(tree: Any) -> Any:
    """If there are videos and sensors, the sensors side by side, as a dataset gives them with no camera."""
    arrays = arrays_in(tree)
    sensors = [array for array in arrays if not isinstance(array, Video)]
    if len(sensors) in (0, len(arrays)):
        return tree
    return np.column_stack([array.reshape(len(array), -1) for array in sensors])


def all_finite(tree: Any) -> bool:
    """Whether no leaf holds NaN or an infinite value."""
    return all(array.dtype.kind != "f" or np.isfinite(array).all() for array in arrays_in(tree))


def pick(tree: Any, indices: Sequence[Any]) -> list[Any]:
    """For each row number or slice, the tree of that part of every leaf."""
    if not isinstance(tree, dict | tuple):
        return [tree[index] for index in indices]
    branches = [pick(branch, indices) for branch in (tree.values() if isinstance(tree, dict) else tree)]
    rows = list(zip(*branches, strict=True)) if branches else [()] * len(indices)
    return [dict(zip(tree, row, strict=True)) for row in rows] if isinstance(tree, dict) else rows


def append_row(tree: Any, row: Any) -> Any:
    """Observations with one more step."""
    if isinstance(tree, dict):
        return {key: append_row(branch, row[key]) for key, branch in tree.items()}
    return np.concatenate([tree, row[None]])


def nest(paths: Mapping[str, Any]) -> Any:
    """Nested dicts from keys such as ``"arm/angle"``; the key ``""`` stands for the whole tree."""
    if "" in paths:
        return paths[""]
    branches: dict[str, dict[str, Any]] = {}
    for path, leaf in paths.items():
        key, _, rest = path.partition("/")
        branches.setdefault(key, {})[rest] = leaf
    return {key: nest(branch) for key, branch in branches.items()}


def as_tree(data: Any, name: str) -> Any:
    """A tree of numeric arrays with time first, from such a tree or from a list of per-step trees.

    Text in a dict, such as an instruction, is no sensor and is left out. In a tuple, () keeps its place.
    """
    if isinstance(data, np.ndarray):
        if data.dtype.kind != "O" or not data.ndim:
            return as_array(data, name)
        data = data.tolist()
    if isinstance(data, list) and data and isinstance(data[0], Mapping | tuple):
        data = _transpose(data, name)
    if isinstance(data, Mapping):
        parts = {key: branch for key, branch in data.items() if not is_text(branch)}
        return {key: as_tree(branch, f"{name}[{key!r}]") for key, branch in parts.items()}
    if isinstance(data, tuple):
        return tuple(() if is_text(part) else as_tree(part, f"{name}[{i}]") for i, part in enumerate(data))
    return as_array(data, name)


def is_text(column: Any) -> bool:
    """Whether a column holds text."""
    rows = isinstance(column, list) or (isinstance(column, np.ndarray) and column.ndim)
    return bool(rows and len(column) and isinstance(column[0], str))


def as_array(data: Any, name: str) -> np.ndarray:
    """A native-endian numeric array with time first."""
    if type(data) is np.ndarray and data.ndim and data.dtype.kind in "biuf" and data.dtype.isnative:
        return data
    if isinstance(data, Video):
        return data  # type: ignore[return-value]
    if isinstance(data, Mapping):
        raise ValueError(f"{name} must be one array, not a dict. Join its parts with numpy.concatenate.")
    try:
        array = np.asarray(data)
        if array.dtype == object:
            array = np.asarray(array.tolist())
    except ValueError as error:
        raise ValueError(f"{name} must have the same shape at every step.") from error
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers, got {array.dtype}. Convert text and objects first.")
    if array.ndim == 0:
        raise ValueError(f"{name} needs one entry per step, got the single number {array}.")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def snapshot(value: Any) -> Any:
    """A copy that survives the reuse of buffers; much faster than ``deepcopy``."""
    kind = type(value)
    if kind is np.ndarray:
        return value.copy()
    if kind in _IMMUTABLE:
        return value
    if isinstance(value, dict):
        return {key: item if type(item) in _IMMUTABLE else snapshot(item) for key, item in dict.items(value)}
    if kind is list or kind is tuple:
        return kind(map(snapshot, value))
    return copy.deepcopy(value) if isinstance(value, np.ndarray) else value


def _transpose(steps: list[Any], name: str) -> Any:
    first = steps[0]
    keyed = isinstance(first, Mapping)
    for t, step in enumerate(steps):
        if keyed:
            alike = isinstance(step, Mapping) and step.keys() == first.keys()
        else:
            alike = isinstance(step, tuple | list) and len(step) == len(first)
        if not alike:
            raise ValueError(f"{name} must have the same parts at every step, but steps 0 and {t} differ.")
    if keyed:
        return {key: [step[key] for step in steps] for key in first}
    return tuple(list(part) for part in zip(*steps, strict=True))
