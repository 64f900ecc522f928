"""Cutting a flat run of steps into episodes: the common end of the array and table readers."""

from operator import itemgetter
from typing import Any

import numpy as np

from .._episode import ColumnInfos, Episode, cut_episodes, naming, non_finite, slices
from .._extras import as_extras
from .._options import KEEP_NAN, Options
from .._outcome import flag_kind, flag_values, outcomes
from .._tree import all_finite, append_row, arrays_in, leaves, map_leaves, pick
from ._axes import no_actions
from ._boundaries import arrange, breaks, check_stops
from ._context import Tasks, unflattened
from ._roles import MARKS, as_flags

_PER_EPISODE = ("ends", "lengths", "infos")


def split(
    fields: dict[str, Any],
    options: Options,
    clock: str | None = None,
    tasks: Tasks | None = None,
    **names: Any,
) -> list[Episode]:
    """Episodes from arrays with one row per step, keyed by role. ``names`` go to each episode.

    The columns in ``fields["infos"]``, and ``tasks``, may have one row per episode instead.
    """
    acted = "actions" in fields
    fields = _checked(fields if acted else fields | {"actions": no_actions(fields)})
    rows = len(fields["actions"])
    order, stops, labels = arrange(fields, options, clock, acted)
    observed = set(map(len, arrays_in(fields["observations"])))
    extra = observed == {rows + len(stops)} and isinstance(order, slice) and "next_observations" not in fields
    if observed != {rows} and not extra:
        counted = "actions" if acted else "steps"
        raise ValueError(
            f"observations has {' or '.join(map(str, sorted(observed)))} rows, but {rows} {counted} in "
            f"{len(stops)} episodes need {rows}, or {rows + len(stops)} with each final observation."
        )
    infos = {name: _per_step(name, values, order, stops) for name, values in fields["infos"].items()}
    fields = map_leaves(itemgetter(order), {k: v for k, v in fields.items() if k not in _PER_EPISODE})
    if not extra and options.episode_column is not False:
        check_stops(fields, stops)
    padded = not extra and _ends_without_action(fields["actions"], stops)
    if padded and fields["actions"].shape[1:] == (1,) and _whole(np.delete(fields["actions"], stops - 1)):
        for role in fields.keys() & {"actions", "proposed_actions"}:  # only the blanks made them floats
            fields[role] = np.nan_to_num(fields[role][:, 0]).astype(np.int64)
    if extras := fields.get("extras"):
        if acted and "chunk" in extras:
            extras["chunk"] = unflattened(extras["chunk"], fields["actions"][0].size)
        fields["extras"] = as_extras(extras, rows, None)
    each = _per_episode(fields | {"infos": infos}, stops, extra, padded)
    if not acted:  # then each observation is a step, so a final one has no place
        counts = map(len, each.pop("actions"))
        each["observations"] = [
            pick(seen, [slice(n)])[0] for seen, n in zip(each["observations"], counts, strict=True)
        ]
    if tasks is not None and (options.task_column or len(tasks.codes) in (1, rows, len(stops))):
        codes = tasks.codes.repeat(rows if len(tasks.codes) == 1 else 1)
        each["task"] = tasks._replace(codes=_per_step("The task", codes, order, stops)).per_episode(stops)
    if flags := {name: _flag(name, values, options) for name, values in infos.items() if flag_kind(name)}:
        each["failed"], each["halted"] = outcomes(flags, stops)
    finals = _final_observations(fields, stops, labels)
    for index, final in () if padded or not acted else finals.items():
        each["observations"][index] = append_row(each["observations"][index], final)
    with naming(repr(labels[0])):
        episodes = cut_episodes(each, **names)
    recorded = tuple(
        fields.get(role, ()) for role in ("observations", "actions", "next_observations", "extras")
    )
    if not (options.allow_nan or all_finite(recorded)):
        for label, episode in zip(labels, episodes, strict=True):
            if problem := non_finite(episode):
                raise ValueError(f"In episode {label!r}: {problem}. {KEEP_NAN}")
    return episodes


def _per_step(name: str, values: np.ndarray, order: Any, stops: np.ndarray) -> np.ndarray:
    if len(values) == stops[-1]:
        return values[order]
    if len(values) != len(stops):
        raise ValueError(f"{name} has {len(values)} entries, but needs one per episode or one per step.")
    return np.repeat(values, np.diff(stops, prepend=0), axis=0)


def _flag(name: str, column: np.ndarray, options: Options) -> np.ndarray:
    values = flag_values(name, column)
    if (values < 0).any() and not options.has_predicate:
        raise ValueError(
            f"{name!r} is named like an outcome, but holds {column[values < 0].tolist()[0]!r}. Say which "
            "episodes failed with failed=, or if it is a sensor, name it among the observation_columns."
        )
    return values


def _per_episode(fields: dict[str, Any], stops: np.ndarray, extra: bool, padded: bool) -> dict[str, list]:
    """Each episode's share of the fields.

    With ``extra``, each has one more observation than rows. If ``padded``, its last row has no action.
    """
    rows = slices(stops)
    seen = slices(stops + np.arange(1, len(stops) + 1)) if extra else rows
    acted = [slice(run.start, run.stop - 1) for run in rows] if padded else rows
    each = {"observations": pick(fields["observations"], seen)}
    for role in fields.keys() & {"actions", "rewards", "proposed_actions"}:
        each[role] = pick(fields[role], acted)
    if extras := fields.get("extras"):
        each["extras"] = pick(extras, acted)
    if "done" in fields and "truncated" in fields:
        fields.setdefault("terminated", fields["done"] & ~fields["truncated"])
    for role in fields.keys() & {"terminated", "truncated"}:
        each[role] = (fields[role][stops - 1] | fields[role][stops - 1 - padded]).tolist()
    if fields["infos"]:
        each["infos"] = list(map(ColumnInfos, pick(fields["infos"], acted), map(len, each["actions"])))
    return each


def _checked(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields with flags as booleans and discrete actions without their spare axis."""
    fields = dict(fields)
    rows = len(fields["actions"])
    if not rows:
        raise ValueError("It holds no steps.")
    for role, values in list(fields.items()):
        if role in ("actions", "proposed_actions"):
            if values.shape[1:] == (1,) and fields["actions"].dtype.kind != "f":
                fields[role] = values[:, 0]
        elif role not in ("observations", "next_observations", "infos", "extras"):
            if values.size != len(values):
                raise ValueError(f"{role} needs one number per step, got shape {values.shape}.")
            fields[role] = as_flags(values.ravel(), role) if role in MARKS else values.ravel()
        if role not in ("observations", *_PER_EPISODE):
            for name, array in leaves(values, role):
                if len(array) != rows:
                    raise ValueError(f"{name} has {len(array)} rows, but actions has {rows}.")
    now = map_leaves(np.shape, fields["observations"])
    if now != (following := map_leaves(np.shape, fields.get("next_observations", fields["observations"]))):
        raise ValueError(f"next_observations has shape {following}, but observations has {now}.")
    return fields


def _final_observations(fields: dict[str, Any], stops: np.ndarray, labels: list[Any]) -> dict[int, Any]:
    """By episode, the observation after its last action, unless the next episode's first was stored."""
    if "next_observations" not in fields:
        return {}
    broken = breaks(fields)
    own = np.append(broken[stops[:-1] - 1], broken[stops[:-1] - 1].all())
    broken[stops - 1] = False
    if broken.any():
        row = int(np.argmax(broken))
        index = int(np.searchsorted(stops, row, side="right"))
        raise ValueError(
            f"In episode {labels[index]!r}: next_observations at step {row - np.r_[0, stops][index]} is not "
            "the following step's observation. The timeouts are out of step, or the rows are shuffled."
        )
    finals = pick(fields["next_observations"], (stops[own] - 1).tolist())
    return dict(zip(np.flatnonzero(own).tolist(), finals, strict=True))


def _whole(values: np.ndarray) -> bool:
    return bool((np.abs(values) < 2**53).all() and (values == values.round()).all())


def _ends_without_action(actions: np.ndarray, stops: np.ndarray) -> bool:
    """Whether each episode's last row, and no other, has no action: it holds the final observation."""
    if actions.dtype.kind != "f" or not np.isnan(actions[stops - 1]).all():
        return False
    blank = np.isnan(actions).reshape(len(actions), -1).all(axis=1)
    return bool(blank.sum() == len(stops) and np.diff(stops, prepend=0).min() > 1)
