"""Logs with one row per step, whatever file they come in."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from .._episode import Episode
from .._names import listed, plain
from .._options import Options
from .._outcome import flag_kind
from ._context import Tasks, as_extra, labelled
from ._log import BlankError, Log, TextError
from ._roles import COUNTERS, LABELS, Roles, assign_roles
from ._split import split
from ._times import find_clock, moves, read_times

_ROWS_IN_CACHE = 2048  # filling a long array column by column would pass over all of it each time


def from_log(
    log: Log, options: Options, part_names: dict[str, list[str]] | None = None, notes: Sequence[str] = ()
) -> list[Episode]:
    """Episodes from a log.

    ``part_names`` names the numbers within columns that hold lists. ``notes`` describe whole episodes.
    """
    repeated = [name for name, count in Counter(log.names).items() if count > 1]
    if repeated:
        raise ValueError(f"Several columns are named {listed(repeated)}. Give each its own name.")
    roles = assign_roles(log.names, options, notes, log.is_vector)
    roles.check_actions(log.names, options, lambda name: _is_numeric(log, name))
    fields: dict[str, Any] = {}
    for role, name in roles.single.items():
        if role == "episode":
            if options.episode_column is not False:
                fields[role] = _labels([log.labels(key) for key in roles.episode_keys])
        elif role == "step":
            with suppress(BlankError):
                fields[role] = read_times(log, name)
        elif role in ("ends", "lengths"):  # a log has no place for one number per episode
            roles.rest.append(name)
        else:
            with suppress(BlankError):
                fields[role] = _writable(log.numbers(name))
    tasks = labelled(roles.tasks, lambda name: _tasks(log, name, roles, fields, options), options)
    roles.take_out(tasks)
    fields["extras"] = {
        extra: as_extra({name: log.nested(name) for name in names}) for extra, names in roles.extras.items()
    }
    guessing = not options.observation_columns
    usual = roles.families["observations"] if guessing else []
    candidates = roles.possible_sensors if guessing else roles.families["observations"]
    if guessing or "*" in options.observation_columns:
        candidates = [name for name in candidates if name in roles.named or not _is_record(log, name, fields)]
    families = {
        role: {name: log.numbers(name) for name in (usual if role == "observations" else names)}
        for role, names in roles.families.items()
    }
    if not guessing or len(families["next_observations"]) != len(usual):
        families["next_observations"] = {}
    if _unmistakable(families["observations"]):
        candidates = [name for name in candidates if plain(name).startswith("obs")]
    clock, sensors = find_clock(log, roles.times, candidates, guessing and not usual, fields)
    clock_name = roles.single.get("step")
    if clock:
        clock_name, fields["time"] = clock
    if usual:
        _check_nothing_displaced(log, families["observations"], sensors)
    else:
        families["observations"] = _sensors(log, sensors, roles)
    unused = [*roles.rest, *notes, *tasks, *roles.families["observations"], *filter(flag_kind, log.names)]
    fields["infos"] = infos(log, [name for name in unused if name not in families["observations"]])
    if not len(next(iter(families["observations"].values()))):
        raise ValueError("It has column names but no rows.")
    fields |= {role: _side_by_side(columns) for role, columns in families.items() if columns}
    return split(
        fields,
        options,
        clock_name,
        next(iter(tasks.values()), None),
        sensor_names=_names(families["observations"], part_names or {}),
        action_names=_names(families["actions"], part_names or {}) or None,
    )


def infos(log: Log, names: list[str]) -> dict[str, np.ndarray]:
    """The columns that hold numbers, and outcomes in words."""
    columns = {}
    for name in filter(None, dict.fromkeys(names)):
        try:
            columns[name] = _writable(log.numbers(name))
        except ValueError:
            if flag_kind(name):
                columns[name] = np.array(log.column(name).to_pylist(), object)
    return columns


def _tasks(log: Log, name: str, roles: Roles, fields: dict[str, Any], options: Options) -> Tasks | None:
    """The column's labels, unless it is a number that is observed or that changes within episodes."""
    if not options.task_column and _is_numeric(log, name):
        values = log.numbers(name)
        observed = name in roles.families["observations"] and "*" not in options.observation_columns
        if observed or ("episode" in fields and values.ndim == 1 and moves(values, fields).changes):
            return None
    return log.tasks(name)


def _is_numeric(log: Log, name: str) -> bool:
    with suppress(ValueError):
        return bool(log.numbers(name).size)
    return False


def _is_record(log: Log, name: str, fields: dict[str, Any]) -> bool:
    """Whether a column is bookkeeping: an ``id`` that only counts, or a ``next_x`` beside ``x``."""
    when, _, other = plain(name).partition("_")
    if when in ("next", "prev"):
        return other in map(plain, log.names)
    if plain(name) not in COUNTERS or not _is_numeric(log, name):
        return plain(name) in COUNTERS
    values = log.numbers(name)
    if values.ndim > 1 or (values % 1).any():
        return False
    counts = moves(values, fields)
    return not (counts.up and counts.down)


def _labels(keys: list[np.ndarray]) -> np.ndarray:
    labels = keys[0]
    for key in keys[1:]:
        labels = np.char.add(np.char.add(key.astype(str), "/"), labels.astype(str))
    return labels


def _unmistakable(columns: dict[str, np.ndarray]) -> bool:
    """Whether these are like ``obs_0`` or a vector ``obs``; ``State`` or ``obs_range`` may be a sensor."""
    return bool(columns) and all(
        re.match(r"obs.*\d$" if array.ndim == 1 else "obs", plain(name)) for name, array in columns.items()
    )


def _check_nothing_displaced(log: Log, taken: dict[str, np.ndarray], others: list[str]) -> None:
    if not (displaced := [name for name in others if _is_numeric(log, name) and plain(name) not in LABELS]):
        return
    remedy = "Name the sensors with observation_columns; '*' takes them all."
    if len(taken) == 1 and next(iter(taken.values())).ndim == 1:
        raise ValueError(
            f"{listed(list(taken))} could be the whole observation, or one sensor beside "
            f"{listed(displaced)}. {remedy}"
        )
    warnings.warn(
        f"The observations are {listed(list(taken))}, which leaves out {listed(displaced)}. {remedy}",
        stacklevel=2,
    )


def _sensors(log: Log, names: list[str], roles: Roles) -> dict[str, np.ndarray]:
    sensors = {}
    for name in names:
        try:
            if name in roles.named or plain(name) not in LABELS:
                sensors[name] = log.numbers(name)
        except TextError:
            if name in roles.named:
                raise
    if not sensors:
        raise ValueError(
            f"No observations found among {listed(log.names)}. Name them with observation_columns."
        )
    if text := [name for name in names if name not in sensors]:
        warnings.warn(
            f"Labels and columns without numbers are left out of the observations: {listed(text)}. Name the "
            "sensors with observation_columns to silence this.",
            stacklevel=2,
        )
    return sensors


def _writable(array: np.ndarray) -> np.ndarray:
    return np.require(array, requirements="W")


def _side_by_side(columns: dict[str, np.ndarray]) -> np.ndarray:
    arrays = list(columns.values())
    if len(arrays) == 1 and (arrays[0].ndim > 1 or arrays[0].dtype.kind != "f"):
        return _writable(arrays[0])  # one column of whole numbers is Discrete, which has no further axis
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
