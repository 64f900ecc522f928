"""Logs with one row per step, whatever file they come in."""

import math
import warnings
from collections import Counter
from contextlib import suppress
from typing import Any, Protocol

import numpy as np

from .._archive import InputError
from ._episode import Episode
from ._options import Options, assign_roles, listed
from ._split import split

_ROWS_IN_CACHE = 2048  # filling a long array column by column would pass over all of it each time


class TextError(InputError):
    """A column holds no numbers at all, as opposed to numbers with a mistake among them."""


class BlankError(TextError):
    """A column is blank in every row."""


class Log(Protocol):
    """Named columns, converted on demand."""

    names: list[str]

    def numbers(self, name: str) -> np.ndarray:
        """A column's numbers, with one row per step."""

    def labels(self, name: str) -> np.ndarray:
        """A column of episode numbers or names."""


def from_log(log: Log, options: Options, part_names: dict[str, list[str]] | None = None) -> list[Episode]:
    """Episodes from a log. ``part_names`` names the numbers within columns that hold lists."""
    repeated = [name for name, count in Counter(log.names).items() if count > 1]
    if repeated:
        raise ValueError(f"Several columns are named {listed(repeated)}. Give each its own name.")
    roles = assign_roles(log.names, options)
    fields: dict[str, Any] = {}
    for role, name in roles.single.items():
        if role == "episode":
            if options.episode_column is not False:
                fields[role] = _labels([log.labels(key) for key in roles.episode_keys])
        elif role == "time":
            with suppress(ValueError):  # times only serve to check the order of rows
                fields[role] = log.numbers(name)
        elif role not in ("ends", "lengths"):
            with suppress(BlankError):
                fields[role] = log.numbers(name)
    families = {role: {name: log.numbers(name) for name in names} for role, names in roles.families.items()}
    if options.observation_columns or len(families["next_observations"]) != len(families["observations"]):
        families["next_observations"] = {}
    if not families["observations"]:
        families["observations"] = _remaining_sensors(log, roles.possible_sensors)
    fields["infos"] = {}
    for name in roles.rest:
        if name and name not in families["observations"]:
            with suppress(ValueError):
                fields["infos"][name] = log.numbers(name)
    if not len(next(iter(families["actions"].values()))):
        raise ValueError("It has column names but no rows.")
    fields |= {role: _side_by_side(columns) for role, columns in families.items() if columns}
    return split(
        fields,
        options,
        sensor_names=_names(families["observations"], part_names or {}),
        action_names=_names(families["actions"], part_names or {}),
    )


def _labels(keys: list[np.ndarray]) -> np.ndarray:
    labels = keys[0]
    for key in keys[1:]:
        labels = np.char.add(np.char.add(key.astype(str), "/"), labels.astype(str))
    return labels


def _remaining_sensors(log: Log, names: list[str]) -> dict[str, np.ndarray]:
    sensors = {}
    for name in names:
        with suppress(TextError):
            sensors[name] = log.numbers(name)
    if not sensors:
        raise ValueError(
            f"No observations found among {listed(log.names)}. Name them with observation_columns."
        )
    if text := [name for name in names if name not in sensors]:
        warnings.warn(
            f"Columns without numbers are left out of the observations: {listed(text)}. Name the sensors "
            "with observation_columns to silence this.",
            stacklevel=2,
        )
    return sensors


def _side_by_side(columns: dict[str, np.ndarray]) -> np.ndarray:
    arrays = list(columns.values())
    if len(arrays) == 1 and (arrays[0].ndim > 1 or arrays[0].dtype.kind != "f"):
        return arrays[0]  # one column of whole numbers is Discrete, which has no further axis
    arrays = [array.reshape(len(array), -1) for array in arrays]
    joined = np.empty((len(arrays[0]), sum(array.shape[1] for array in arrays)), np.result_type(*arrays))
    for start in range(0, len(joined), _ROWS_IN_CACHE):
        rows = slice(start, start + _ROWS_IN_CACHE)
        np.concatenate([array[rows] for array in arrays], axis=1, out=joined[rows])
    return joined


def _names(columns: dict[str, np.ndarray], part_names: dict[str, list[str]]) -> tuple[str, ...]:
    names: list[tuple[str, str]] = []
    for column, array in columns.items():
        width = math.prod(array.shape[1:])
        parts = part_names.get(column, [])
        if len(parts) != width:
            parts = [column] if array.ndim == 1 else [f"{column}[{i}]" for i in range(width)]
        names += [(column, part) for part in parts]
    counts = Counter(part for _, part in names)
    return tuple(part if counts[part] == 1 else f"{column}.{part}" for column, part in names)
