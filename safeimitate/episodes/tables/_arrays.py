"""Named arrays in any container, as D4RL, Stable-Baselines, ALOHA, Diffusion Policy and users write them."""

import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._episode import Episode
from .._names import listed, plain
from .._options import Options
from .._outcome import flag_kind
from .._tree import as_array, nest
from ._axes import flattened
from ._roles import COUNTERS, assign_roles, could_be_temperature
from ._split import split

Reader = Callable[[list[str]], dict[str, np.ndarray]]
_NO_SENSORS = {"states", "values", *COUNTERS}  # the simulator's, and the critic's


def from_arrays(shapes: Mapping[str, tuple[int, ...]], read: Reader, options: Options) -> list[Episode]:
    """Episodes from a file's arrays. Only those in use are read: others may be huge, or pickled."""
    names = [name for name, shape in shapes.items() if shape]
    roles = assign_roles(names, options)
    rows = shapes[roles.families["actions"][0]][0]
    roles.check_actions(options, lambda name: shapes[name][0] == rows)
    sensors = roles.families["observations"]
    if options.observation_columns:  # a pattern passes over the time, and takes its parts' next observations
        sensors[:] = [name for name in sensors if name not in roles.times or could_be_temperature(name)]
        following = [f"next_{name}" for name in sensors]
        roles.families["next_observations"] = following if set(following) <= set(names) else []
    if not sensors:
        raise ValueError(f"No observations found among {listed(names)}. Name them with observation_columns.")
    others = [name for name in roles.possible_sensors if shapes[name][0] == shapes[sensors[0]][0]]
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
    parts = [name for family in roles.families.values() for name in family]
    arrays = read([*roles.single.values(), *flags, *parts])
    fields: dict[str, Any] = {"infos": {name: np.atleast_1d(arrays[name]) for name in flags}}
    for role, name in roles.single.items():
        is_label = role == "episode" and arrays[name].dtype.kind in "SU"
        fields[role] = arrays[name] if is_label else as_array(arrays[name], name)
    for role, family in roles.families.items():
        if own := {name: as_array(arrays[name], name) for name in family}:
            fields[role] = _as_observations(own) if role.endswith("observations") else joined(own)
    return split(fields if options.episode_column is False else flattened(fields), options)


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
