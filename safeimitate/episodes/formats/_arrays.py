"""Named arrays in npz or HDF5: the D4RL and Stable-Baselines 2 layouts, and users' own."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from .._episode import Episode, naming
from .._options import Options
from .._tree import as_array, leaves, map_leaves, nest, pick
from ..tables._boundaries import ENDINGS, as_flags
from ..tables._roles import assign_roles, could_be_temperature, listed, plain
from ..tables._split import split

Reader = Callable[[list[str]], dict[str, np.ndarray]]
_PER_STEP = ("observations", "actions", "rewards", "proposed_actions")


def from_arrays(names: list[str], read: Reader, options: Options) -> list[Episode]:
    """Episodes from a file's arrays. Only those in use are read: others may be huge, or pickled."""
    roles = assign_roles(names, options)
    if options.observation_columns:  # a pattern passes over the time
        roles.families["observations"] = [
            name
            for name in roles.families["observations"]
            if name not in roles.times or could_be_temperature(name)
        ]
    if not roles.families["observations"]:
        raise ValueError(f"No observations found among {listed(names)}. Name them with observation_columns.")
    if options.observation_columns:  # the next observations of just those parts
        wanted = [f"next_{name}" for name in roles.families["observations"]]
        roles.families["next_observations"] = wanted if set(wanted) <= set(names) else []
    notes = [name for name in roles.rest if plain(name) in ("success", "is_success", "infos_success")]
    used = [*roles.single.values(), *notes, *(name for family in roles.families.values() for name in family)]
    arrays = {}
    for name, array in read(used).items():
        is_label = name == roles.single.get("episode") and array.dtype.kind in "SU"
        if array.ndim:
            arrays[name] = array if is_label else as_array(array, name)
        elif name not in (*roles.single.values(), *notes):
            raise ValueError(f"{name} needs one entry per step, got a single value.")
    fields: dict[str, Any] = {role: arrays[name] for role, name in roles.single.items() if name in arrays}
    for role, family in roles.families.items():
        parts = {name: arrays[name] for name in family}
        if parts:
            fields[role] = _as_observations(parts) if role.endswith("observations") else joined(parts)
    if not options.step_column and np.ndim(fields.get("step", 0)) > 1:
        del fields["step"]  # an array named "frame" may hold pictures
    if options.episode_column is not False and _is_stacked(fields):
        return options.screened(_unstack(fields), (fields["observations"], fields["actions"]))
    rows = len(fields["actions"])
    fields["infos"] = {name: arrays[name] for name in notes if len(arrays.get(name, ())) == rows}
    return split(fields, options)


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
    return arrays[0] if len(arrays) == 1 else np.column_stack(arrays)


def _is_stacked(fields: dict[str, Any]) -> bool:
    """Whether the arrays have shape (episodes, steps, ...), rather than (steps, ...)."""
    shape = fields["actions"].shape
    if len(shape) < 2 or shape[1] < 2:
        return False
    per_step = [fields[role] for role in fields.keys() & {"rewards", *ENDINGS}]
    if per_step:
        return all(array.shape[:2] == shape[:2] for array in per_step)
    return not fields.keys() & {"episode", "firsts", "lasts", "ends"} and all(
        array.ndim > 2 and array.shape[:2] in (shape[:2], (shape[0], shape[1] + 1))
        for _, array in leaves(fields["observations"], "")
    )


def _unstack(fields: dict[str, Any]) -> list[Episode]:
    count, steps = fields["actions"].shape[:2]
    for role, values in fields.items():
        for name, array in leaves(values, role):
            if len(array) != count:
                raise ValueError(f"{name} has {len(array)} episodes, but actions has {count}.")
    episodes = []
    for index, row in enumerate(pick(fields, range(count))):
        with naming(index):
            episodes.append(_trimmed(row, steps))
    return episodes


def _trimmed(row: dict[str, Any], steps: int) -> Episode:
    """One row of stacked arrays, without its padding."""
    length = int(row.get("lengths", steps))
    if not 0 < length <= steps:
        raise ValueError(f"its length must be between 1 and {steps}, got {length}.")
    for role in row.keys() & ENDINGS:
        if np.ndim(row[role]) and as_flags(row[role][: length - 1], role).any():
            raise ValueError(
                f"{role} is set before the last step. Arrays of shape (episodes, steps, ...) hold one "
                "episode per row; if they are padded, add episode_lengths."
            )
    per_step = row.keys() & {*_PER_STEP, "terminated", "truncated"}
    known = map_leaves(
        lambda array: array[: len(array) - steps + length] if np.ndim(array) else array,
        {role: row[role] for role in per_step},
    )
    return Episode(**known, failed=bool(as_flags(row["failed"], "failed").any()) if "failed" in row else None)
