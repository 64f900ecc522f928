"""Finding where episodes end in a flat run of steps."""

from typing import Any

import numpy as np

from .._options import Options
from .._tree import arrays_in, map_leaves
from ._axes import check_one_environment
from ._jumps import check_boundaries, check_resets_marked, jumps, true_ends
from ._order import in_order, order_rows
from ._roles import ENDINGS

_ROWS_CHECKED = 2**15
_FEWEST_RESETS = 3
_LONG = 100  # rows


def arrange(
    fields: dict[str, Any], options: Options, clock: str | None, acted: bool
) -> tuple[Any, np.ndarray, list[Any]]:
    """Find the episodes. ``clock`` names the column of steps or times, for messages.

    Unless ``acted``, the actions only stand in for none.

    Returns:
        The order that puts the rows episode by episode, where each episode stops in that order, and the
        episodes' names.
    """
    rows = len(fields["actions"])
    if options.episode_column is False:
        stops, owners, labels = np.array([rows]), np.array([0]), [0]
    elif "episode" in fields:
        column = fields["episode"]
        if column.dtype.kind == "f" and np.isnan(column).any():
            raise ValueError(
                f"Row {np.isnan(column).argmax()} has no episode number. Fill it in on every row."
            )
        stops = np.append(np.flatnonzero(column[1:] != column[:-1]) + 1, rows)
        names, first, owners = np.unique(column[stops - 1], return_index=True, return_inverse=True)
        by_appearance = np.argsort(first)
        owners, labels = np.argsort(by_appearance)[owners], names[by_appearance].tolist()
        if names.dtype.kind == "f":
            labels = [int(label) if label.is_integer() else label for label in labels]
    else:
        stated = fields.keys() & {"ends", "lengths"}
        stops = _stated_stops(fields) if stated else _flagged_stops(fields, options, acted)
        owners, labels = np.arange(len(stops)), list(range(len(stops)))
    # So far these are runs of rows, and an episode that resumes after another owns several.
    if len(stops) == len(labels) and in_order(fields, stops):
        return slice(None), stops, labels
    group = np.repeat(owners, np.diff(stops, prepend=0))
    return order_rows(fields, group, labels, clock), np.cumsum(np.bincount(group)), labels


def check_stops(fields: dict[str, Any], stops: np.ndarray) -> None:
    """Refuse boundaries that the flags and the state contradict. A habit shows in the first rows."""
    jumped = jumps(map_leaves(lambda array: array[:_ROWS_CHECKED], fields["observations"]))
    if jumped is not None and np.count_nonzero(jumped):
        ends = np.zeros_like(jumped)
        ends[stops[stops <= len(ends)] - 1] = True
        flags = {role: fields[role][: len(ends)] for role in ENDINGS if role in fields}
        check_boundaries(ends, flags, jumped)


def breaks(fields: dict[str, Any]) -> np.ndarray:
    """For each row, whether its next observation differs from the following row's."""
    broken = np.zeros(len(fields["actions"]), bool)
    pairs = zip(arrays_in(fields["observations"]), arrays_in(fields["next_observations"]), strict=True)
    for now, following in pairs:
        suspects = np.flatnonzero((following[:-1] != now[1:]).any(axis=tuple(range(1, now.ndim))))
        close = np.isclose(following[suspects], now[suspects + 1], rtol=1e-4, atol=1e-6, equal_nan=True)
        broken[suspects] |= ~close.all(axis=tuple(range(1, now.ndim)))
    return broken


def _stated_stops(fields: dict[str, Any]) -> np.ndarray:
    rows, stops = len(fields["actions"]), fields["ends"] if "ends" in fields else np.cumsum(fields["lengths"])
    if not len(stops) or stops[-1] != rows or (np.diff(stops.astype(int), prepend=0) < 1).any():
        raise ValueError(f"The episode ends or lengths do not add up to the {rows} actions.")
    return stops.astype(int)


def _flagged_stops(fields: dict[str, Any], options: Options, acted: bool) -> np.ndarray:
    rows, flags = len(fields["actions"]), {role: fields[role] for role in ENDINGS if role in fields}
    observed = set(map(len, arrays_in(fields["observations"])))
    marks = fields.get("lasts", np.roll(fields["firsts"], -1) if "firsts" in fields else _restarts(fields))
    stated = marks is not None
    ends = np.logical_or.reduce([np.zeros(rows, bool), *flags.values()]) if marks is None else marks
    broken = breaks(fields) if "next_observations" in fields else np.zeros(rows, bool)
    broken &= np.count_nonzero(broken) <= rows / 2  # otherwise the rows are shuffled, which is refused later
    if observed == {rows} and ends[:-1].any():
        if (jumped := jumps(fields["observations"])) is None:
            check_one_environment(fields["observations"], int(ends.sum()))
            jumped = np.zeros(rows, bool)
        if stated:
            check_resets_marked(ends, jumped, "marks of first and last steps")
        else:
            ends = true_ends(flags, fields["observations"], jumped | broken)
            fields |= flags
    # Time-outs may not have been recorded, and a ring buffer's newest row is followed by its oldest.
    if not (stated or np.any(fields.get("truncated", False))) or not (ends & ~broken)[:-1].any():
        ends = ends | broken
    if not (ends.any() or observed == {rows + 1} or options.in_folder or _is_one_recording(fields, acted)):
        raise ValueError(
            "No episode boundaries found. Name the column that tells episodes apart with episode_column, or "
            "add terminals and timeouts. If the file is one episode, pass episode_column=False."
        )
    return np.append(np.flatnonzero(ends[:-1]) + 1, rows)


def _is_one_recording(fields: dict[str, Any], acted: bool) -> bool:
    """Whether rows with no boundary among them are one run, rather than episodes laid end to end."""
    seen = arrays_in(fields["observations"])
    rows, clocked = len(fields["actions"]), bool(fields.keys() & {"step", "time"})
    if len(seen[0]) != rows:
        return False
    jumped = jumps(fields["observations"])
    resets = np.flatnonzero([] if jumped is None else jumped)
    if len(resets) >= _FEWEST_RESETS:
        # A plant's readings step now and then, but only a time limit keeps one period.
        lengths = np.diff(resets, prepend=-1)
        limited = (
            np.bincount(lengths).max() > max(len(resets) / 2, _FEWEST_RESETS - 1) and np.median(lengths) > 10
        )
        if limited or (acted and not clocked):
            return False
    # Resets of discrete states cannot be seen.
    return clocked or not acted or (rows >= _LONG and all(array.dtype.kind == "f" for array in seen))


def _restarts(fields: dict[str, Any]) -> np.ndarray | None:
    """The rows after which the step counter starts anew, if it ever does."""
    if "step" not in fields:
        return None
    steps = fields["step"]
    first = steps[0] if steps[0] == steps.max() else steps.min()  # a log may run newest first
    ends = np.roll(steps == first, -1)
    return ends if ends[:-1].any() and (ends.sum() > 1 or steps[0] != steps.max()) else None
