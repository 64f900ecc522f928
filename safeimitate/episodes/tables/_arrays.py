"""Named arrays in any container, as D4RL, Stable-Baselines, ALOHA, Diffusion Policy and users write them."""

import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from .._episode import Episode
from .._names import listed, plain
from .._options import Options
from .._outcome import flag_kind
from .._task import task_rank
from .._tree import as_array, nest
from ._axes import flattened, no_actions
from ._context import Tasks, as_extra, asked_extras, labelled
from ._parts import Reader, with_parts
from ._roles import COUNTERS, LABELS, Roles, assign_roles, could_be_temperature
from ._split import split

_NO_SENSORS = {"states", "values", *COUNTERS}  # the simulator's, and the critic's


def from_arrays(shapes: Mapping[str, tuple[int, ...]], read: Reader, options: Options) -> list[Episode]:
    """Episodes from a file's arrays. Only those in use are read: others may be huge, or pickled."""
    shapes, read = with_parts(shapes, read, options)
    names = [
        name
        for name, shape in shapes.items()
        if shape or task_rank(name) is not None or name == options.task_column
    ]
    roles = assign_roles(names, options, is_vector=lambda name: len(shapes[name]) > 1)
    tasks = labelled(roles.tasks, lambda name: _tasks(name, read, roles, options), options)
    roles.take_out([*tasks, *(name for name in names if not shapes[name])])
    sensors, acted = roles.families["observations"], bool(roles.families["actions"])
    if not (sensors or acted):
        sensors += _only_sensors(roles, shapes)
    rows = [shapes[name][0] for name in (*roles.families["actions"], *sensors)][:1]
    # With no actions to count the steps by, observations may have a final row more.
    roles.check_actions(names, options, lambda name: not acted or shapes[name][0] in rows)
    if options.observation_columns:  # a pattern passes over the time, and takes its parts' next observations
        sensors[:] = [name for name in sensors if name not in roles.times or could_be_temperature(name)]
        following = [f"next_{name}" for name in sensors]
        roles.families["next_observations"] = following if set(following) <= set(names) else []
    if not sensors:
        raise ValueError(f"No observations found among {listed(names)}. Name them with observation_columns.")
    others = [name for name in roles.possible_sensors if shapes[name][0] == shapes[sensors[0]][0]]
    others = [name for name in others if name not in sensors]
    others = [name for name in others if name not in roles.times and plain(name) not in _NO_SENSORS]
    if others and not options.observation_columns:
        warnings.warn(
            f"The observations are {listed(sensors)}, which leaves out {listed(others)}. Name the sensors "
            "with observation_columns; '*' takes them all.",
            stacklevel=2,
        )
    if not options.step_column and len(shapes.get(roles.single.get("step", ""), ())) > 2:
        del roles.single["step"]  # an array named "frame" may hold pictures
    flags = [name for name in shapes if flag_kind(name) and name not in sensors]
    asked = asked_extras(names, options, set())
    extras = {
        extra: own for extra, own in roles.extras.items() if extra in asked or shapes[own[0]][0] in rows
    }
    parts = [name for family in (*roles.families.values(), *extras.values()) for name in family]
    arrays = read([*roles.single.values(), *flags, *parts])
    fields: dict[str, Any] = {"infos": {name: np.atleast_1d(arrays[name]) for name in flags}}
    for role, name in roles.single.items():
        is_label = role == "episode" and arrays[name].dtype.kind in "SU"
        fields[role] = arrays[name] if is_label else as_array(arrays[name], name)
    for role, family in roles.families.items():
        if own := {name: as_array(arrays[name], name) for name in family}:
            fields[role] = _as_observations(own) if role.endswith("observations") else joined(own)
    fields["extras"] = {
        extra: as_extra({name: as_array(arrays[name], name) for name in own}) for extra, own in extras.items()
    }
    found = next(iter(tasks.values()), None)
    if options.episode_column is False:
        return split(fields, options, tasks=found)
    return split(*_flat(fields, found, options))


def _flat(fields: dict[str, Any], tasks: Tasks | None, options: Options) -> tuple[Any, ...]:
    """The arguments of `split`, from arrays that may have an axis for episodes or environments."""
    acted = "actions" in fields
    fields = fields if acted else fields | {"actions": no_actions(fields, stackable=True)}
    if tasks is not None and len(tasks.codes) == len(fields["actions"]) > 1:
        fields["task"] = tasks.codes
    fields = flattened(fields)
    if tasks is not None:
        tasks = tasks._replace(codes=fields.pop("task", tasks.codes).ravel())
    if not acted:
        del fields["actions"]
    return fields, options, None, tasks


def _tasks(name: str, read: Reader, roles: Roles, options: Options) -> Tasks | None:
    """An array's labels, unless it is observed, or pickled. A matrix may be a one-hot sensor."""
    with suppress(*[] if options.task_column else [ValueError]):
        values = np.atleast_1d(read([name])[name])
        values = np.array(values.tolist()) if values.dtype.kind in "OT" else values  # text of any length
        observed = name in roles.families["observations"] and "*" not in options.observation_columns
        if options.task_column or values.dtype.kind in "SU" or not (observed or values.size > len(values)):
            return Tasks.of(values)
    return None


def _only_sensors(roles: Roles, shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    """With no actions and no usual name: all arrays, if they are plainly one recording's sensors."""
    names = [name for name in roles.possible_sensors if name not in roles.times or could_be_temperature(name)]
    names = [name for name in names if plain(name) not in (*COUNTERS, *LABELS)]
    same_length = len({shapes[name][0] for name in names}) == 1
    return names if same_length and sum(len(shapes[name]) > 1 for name in names) < 2 else []


def from_memory(arrays: dict[str, np.ndarray], options: Options) -> list[Episode]:
    """Episodes from arrays that have been read already."""
    return from_arrays({name: array.shape for name, array in arrays.items()}, lambda _: arrays, options)


def _as_observations(parts: dict[str, np.ndarray]) -> Any:
    if len(parts) == 1 and "/" not in next(iter(parts)):
        return next(iter(parts.values()))
    keys = [re.sub(r"^(next_)?((obs|observations?)[/._])?", "", name) for name in parts]
    return nest(dict(zip(keys if len(set(keys)) == len(keys) else parts, parts.values(), strict=True)))


def joined(parts: dict[str, np.ndarray]) -> np.ndarray:
    """One array of actions from several."""
    arrays = list(parts.values())
    if len({len(array) for array in arrays}) > 1:
        raise ValueError(f"{listed(list(parts))} need the same number of rows. Choose with action_columns.")
    if len(arrays) == 1:
        return arrays[0]
    axes = max(2, *(array.ndim for array in arrays))
    return np.concatenate([array if array.ndim == axes else array[..., None] for array in arrays], axis=-1)
