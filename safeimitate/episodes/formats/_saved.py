"""The project's own file of episodes.

Episodes are stored by column: like values from all episodes and steps share one array, so that a million
infos cost a few arrays, and the header only describes how to put them back together.
"""

import dataclasses
import itertools
import operator
import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._archive import read_archive, write_archive
from .._episode import ColumnInfos, Episode, slices
from .._options import COLUMNS, CONTEXT, Options
from .._tree import pick
from ._saved_videos import attach_videos, detach_videos

_KIND, _VERSION = "episodes", 2  # version 1 had no task or extras, and always actions
_FIELDS = [field.name for field in dataclasses.fields(Episode)]
_VALUES = operator.attrgetter(*_FIELDS)


def write_saved(episodes: list[Episode], path: str | os.PathLike[str]) -> None:
    """Write every field of every episode."""
    arrays: dict[str, np.ndarray] = {}
    records = [dict(zip(_FIELDS, _VALUES(episode), strict=True)) for episode in episodes]
    attachments = detach_videos(records)
    write_archive(path, _KIND, _VERSION, _encode(records, arrays), arrays, attachments)


def read_saved(path: str | os.PathLike[str], options: Options) -> list[Episode]:
    """Read what :func:`write_saved` wrote."""
    options.refuse("saved episodes", *COLUMNS, *CONTEXT)
    layout, arrays = read_archive(path, _KIND, _VERSION)
    wholes = tuple(arrays.values())
    records = attach_videos(_decode(layout, arrays), path)
    return options.screened([Episode(**fields) for fields in records], wholes)


def _signature(value: Any) -> tuple[Any, ...]:
    """Values with the same signature can share a column."""
    kind = type(value)
    if kind is float or kind is bool or (kind is int and -(2**63) <= value < 2**63):
        return ("number", kind)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return ("array", value.dtype, value.shape[1:]) if value.ndim else ("scalar", value.dtype)
    if value is None or isinstance(value, str | int):
        return ("text",)
    if isinstance(value, Mapping):
        return ("dict", *value)
    if isinstance(value, tuple):
        return ("tuple",)
    if isinstance(value, list | ColumnInfos) or (isinstance(value, np.ndarray) and value.ndim):
        return ("list",)
    return ("object", kind.__name__)


def _alike(values: list[Any]) -> bool:
    """Whether all have one signature. Most columns do, and this is much quicker than finding each one's."""
    if len(set(map(type, values))) != 1:
        return False
    if isinstance(values[0], Mapping):
        return len(set(map(tuple, values))) == 1
    if isinstance(values[0], np.ndarray):
        return len({(value.dtype, value.ndim, value.shape[1:]) for value in values}) == 1
    return type(values[0]) is not int or _signature(min(values)) == _signature(0) == _signature(max(values))


def _grouped(values: list[Any]) -> tuple[Any, dict[tuple[Any, ...], list[Any]]]:
    """The number of each value's group, and the groups by their signatures."""
    if _alike(values):
        return np.zeros(len(values), np.uint8), {_signature(values[0]): values}
    numbers: dict[tuple[Any, ...], int] = {}
    tags = [numbers.setdefault(_signature(value), len(numbers)) for value in values]
    members: list[list[Any]] = [[] for _ in numbers]
    for tag, value in zip(tags, values, strict=True):
        members[tag].append(value)
    return tags, dict(zip(numbers, members, strict=True))


def _encode(values: list[Any], arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    def store(array: Any, dtype: Any = None) -> str:
        name = str(len(arrays))
        arrays[name] = np.asarray(array, dtype)
        return name

    tags, members = _grouped(values)
    groups = []
    for (kind, *details), group in members.items():
        entry: dict[str, Any] = {"kind": kind}
        if kind in ("array", "list", "tuple"):
            entry["lengths"] = store([len(value) for value in group])
        if kind in ("number", "scalar", "array"):
            entry["data"] = store(np.concatenate(group) if kind == "array" else group)
        elif kind in ("list", "tuple"):
            entry["data"] = _encode(list(itertools.chain.from_iterable(group)), arrays)
        elif kind == "dict":
            entry["keys"] = [key if isinstance(key, int | np.integer) else str(key) for key in details]
            entry["data"] = [_encode([value[key] for value in group], arrays) for key in details]
        elif kind == "text":
            codes: dict[Any, int] = {}
            entry["data"] = store([codes.setdefault(value, len(codes)) for value in group], np.uint32)
            entry["texts"] = list(codes)
        else:
            warnings.warn(
                f"A {details[0]} in infos is saved as None: only numbers and text are kept.", stacklevel=2
            )
        groups.append(entry)
    return {"tags": store(tags, np.min_scalar_type(len(groups))), "groups": groups}


def _damaged(how: str) -> ValueError:
    return ValueError(f"It is damaged: {how}. Restore it from a copy.")


def _decode(layout: dict[str, Any], arrays: dict[str, np.ndarray]) -> list[Any]:
    # Arrays are popped, so that a damaged layout cannot expand one many times over.
    tags = arrays.pop(layout["tags"])
    counts = np.bincount(tags[tags < len(layout["groups"])], minlength=len(layout["groups"])).tolist()
    groups = [_decode_group(entry, n, arrays) for entry, n in zip(layout["groups"], counts, strict=True)]
    if list(map(len, groups)) != counts or sum(counts) != len(tags):
        raise _damaged("its columns differ in length")
    if len(groups) == 1:
        return groups[0]
    queues = [iter(group) for group in groups]
    return [next(queues[tag]) for tag in tags.tolist()]


def _decode_group(entry: dict[str, Any], count: int, arrays: dict[str, np.ndarray]) -> list[Any]:
    kind = entry["kind"]
    if kind == "object":
        return [None] * count
    if kind == "dict":
        columns = [_decode(column, arrays) for column in entry["data"]]
        dicts: list[dict[Any, Any]] = [{} for _ in range(count)]
        for key, column in zip(entry["keys"], columns, strict=True):
            if len(column) != count:
                raise _damaged("its columns differ in length")
            for each, value in zip(dicts, column, strict=True):
                each[key] = value
        return dicts
    data: Any = _decode(entry["data"], arrays) if kind in ("list", "tuple") else arrays.pop(entry["data"])
    if kind in ("number", "scalar", "text"):
        if data.shape != (count,):
            raise _damaged("a column has the wrong shape")
        if kind == "text":
            return [entry["texts"][code] for code in data.tolist()]
        return data.tolist() if kind == "number" else list(data)
    lengths = arrays.pop(entry["lengths"])
    if lengths.sum() != len(data) or (lengths < 0).any():
        raise _damaged("its lengths do not add up")
    parts = pick(data, slices(np.cumsum(lengths)))
    return list(map(tuple, parts)) if kind == "tuple" else parts
