"""Tables whose rows are steps, or whole episodes as in imitation's datasets and many JSON lines."""

import dataclasses
from contextlib import suppress

import numpy as np

from .._episode import Episode
from .._options import Options
from .._outcome import flag_kind
from ._arrays import from_memory
from ._context import labelled
from ._log import Log, to_numpy
from ._roles import Roles, assign_roles, names_actions
from ._table import from_log, infos


def from_rows(log: Log, options: Options) -> list[Episode]:
    """Episodes from a Parquet, Arrow or JSON table."""
    for name in log.names:
        is_steps = log.depth(name) == 1 and log.column(name).type.value_type.num_fields
        if is_steps and (name == "steps" or not names_actions(log.names, options)):
            return _from_steps(log, name, options)
    imitation = {"obs", "acts", "terminal", "infos"} <= set(log.names) and log.depth("acts")
    if imitation:  # whose terminal is true on time-outs too, and whose infos are pickled
        log.names = [name for name in log.names if name not in ("terminal", "infos")]
    roles = assign_roles(log.names, options, is_vector=lambda name: log.depth(name) > 0)
    if imitation or _holds_lists(log, roles):
        return _from_lists(log, roles, options)
    return from_log(log, options)


def _holds_lists(log: Log, roles: Roles) -> bool:
    """Whether rows are episodes. A step may hold vectors too, but has one reward, and its episode goes on."""
    sensors = _listed_sensors(log, roles)
    if not (sensors and log.depth(actions := _counted(log, roles))):
        return False
    if not roles.families["actions"] and not all(map(log.depth, roles.times)):
        return False
    if any(log.depth(name) and log.lengths(name).max(initial=0) > 1 for name in roles.single.values()):
        return True
    if roles.single.keys() - {"episode", "lengths", "terminated", "truncated"}:
        return False
    numbered = [len(np.unique(log.labels(key))) == len(log.table) for key in roles.episode_keys[:1]]
    if not all(numbered) or not (log.depth(sensors[0]) > 1 or (numbered and len(log.table) > 1)):
        return False
    return bool(np.isin(log.lengths(sensors[0]) - log.lengths(actions), (0, 1)).all())


def _listed_sensors(log: Log, roles: Roles) -> list[str]:
    return list(filter(log.depth, roles.families["observations"] or roles.possible_sensors))


def _counted(log: Log, roles: Roles) -> str:
    """The column whose lists would have an entry for each step."""
    rewards = [name for role, name in roles.single.items() if role == "rewards" and log.depth(name)]
    return (roles.families["actions"] or rewards or _listed_sensors(log, roles))[0]


def _from_steps(log: Log, name: str, options: Options) -> list[Episode]:
    """Each row holds a list of steps, and values that describe the episode."""
    import pyarrow as pa

    table = pa.Table.from_struct_array(log.end_to_end(name))
    owners = np.repeat(np.arange(len(log.table)), log.lengths(name))
    notes = [other for other in log.names if other not in (name, *table.column_names)]
    for other in notes:
        table = table.append_column(other, log.column(other).take(owners))
    if options.episode_column is None:
        table = table.append_column("(row)", [owners])
        options = dataclasses.replace(options, episode_column="(row)")
    return from_log(Log(table), options, notes=notes)


def _from_lists(log: Log, roles: Roles, options: Options) -> list[Episode]:
    """Each row holds a list of observations, one of actions, and so on."""
    if options.episode_column and len(np.unique(log.labels(roles.episode_keys[0]))) == len(log.table):
        options = dataclasses.replace(options, episode_column=None)
    options.refuse("a table with one episode in each row", "episode_column")
    actions, arrays = _counted(log, roles), {}
    steps = log.lengths(actions)
    for name in filter(log.depth, log.names) if len(steps) else ():
        with suppress(*[ValueError] if name in roles.rest else []):
            spare = log.lengths(name) - steps
            for row in np.flatnonzero((spare != spare[0]) | (spare < 0) | (spare > 1))[:1]:
                raise ValueError(
                    f"Episode {row} has {steps[row] + spare[row]} {name} and {steps[row]} {actions}, but T "
                    "actions need T + 1 observations in every episode, or T, and T of all else."
                )
            arrays[name] = np.require(to_numpy(log.end_to_end(name), name), requirements="W")
    endings = [name for role, name in roles.single.items() if role in ("terminated", "truncated")]
    whole = infos(
        log, [name for name in log.names if name not in arrays and (flag_kind(name) or name in endings)]
    )
    arrays |= {name: np.repeat(column, steps, axis=0) for name, column in whole.items()}
    for name, tasks in labelled(roles.tasks, log.tasks, options).items():
        arrays[name] = np.array([label or "" for label in tasks.labels])[tasks.codes]
    return from_memory(arrays | {"episode_ends": np.cumsum(steps)}, options) if len(steps) else []
