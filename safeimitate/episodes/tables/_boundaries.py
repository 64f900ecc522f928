"""Finding where episodes end in a flat run of steps."""

import warnings
from typing import Any

import numpy as np

from .._options import Options
from .._tree import leaves
from ._order import in_order, order_rows

ENDINGS = ("terminated", "truncated", "done")
_CUTS_COMPARED = 200


def as_flags(values: np.ndarray, name: str) -> np.ndarray:
    """Booleans from flags that may be floats or have shape (N, 1). A blank is False."""
    if values.dtype == bool:
        return values
    if not ((values == 0) | (values == 1) | (values != values)).all():
        raise ValueError(f"{name} must hold only 0 and 1, or False and True.")
    return values == 1


def arrange(fields: dict[str, Any], options: Options, clock: str | None) -> tuple[Any, np.ndarray, list[Any]]:
    """Find the episodes. ``clock`` names the column of steps or times, for messages.

    Returns:
        The order that puts the rows episode by episode, where each episode stops in that order, and the
        episodes' names.
    """
    rows = len(fields["actions"])
    if "episode" in fields and options.episode_column is not False:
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
        ends = np.zeros(rows, bool) if options.episode_column is False else _marked_ends(fields, options)
        stops = np.append(np.flatnonzero(ends[:-1]) + 1, rows)
        owners, labels = np.arange(len(stops)), list(range(len(stops)))
    # So far these are runs of rows, and an episode that resumes after another owns several.
    if len(stops) == len(labels) and in_order(fields, stops):
        return slice(None), stops, labels
    group = np.repeat(owners, np.diff(stops, prepend=0))
    return order_rows(fields, group, labels, clock), np.cumsum(np.bincount(group)), labels


def jumps(fields: dict[str, Any]) -> np.ndarray:
    """For each row but the last, whether its next observation differs from the following row's."""
    jumped = np.zeros(len(fields["actions"]) - 1, bool)
    pairs = zip(leaves(fields["observations"], ""), leaves(fields["next_observations"], ""), strict=True)
    for (_, now), (_, following) in pairs:
        suspects = np.flatnonzero((following[:-1] != now[1:]).any(axis=tuple(range(1, now.ndim))))
        close = np.isclose(following[suspects], now[suspects + 1], rtol=1e-4, atol=1e-6, equal_nan=True)
        jumped[suspects] |= ~close.all(axis=tuple(range(1, now.ndim)))
    return jumped


def warn_if_out_of_step(observations: Any, stops: np.ndarray) -> None:
    """Warn if the state keeps jumping one row away from the marked boundaries, and not at them."""
    lengths = np.diff(stops, prepend=0)
    cuts = stops[:-1][(lengths[:-1] > 3) & (lengths[1:] > 3)][:_CUTS_COMPARED]
    if len(cuts) < 3:
        return
    near = cuts[:, None] + np.arange(-3, 3)
    window = np.concatenate([a[near].reshape(*near.shape, -1) for _, a in leaves(observations, "")], axis=2)
    with np.errstate(all="ignore"):
        moves = np.median(np.abs(np.diff(window.astype(float), axis=1)).sum(axis=2), axis=0)
    for offset, side in ((1, "late"), (3, "early")):
        if moves[offset] > 4 * np.delete(moves, offset).max() > 0:
            warnings.warn(
                f"The episode boundaries seem to be marked one row {side}: the observations jump there, and "
                "not at the boundaries. Check the recorder's time-out flags.",
                stacklevel=2,
            )


def _marked_ends(fields: dict[str, Any], options: Options) -> np.ndarray:
    rows = len(fields["actions"])
    ends = np.zeros(rows, bool)
    if "lasts" in fields:  # where these exist, the terminal flags miss the time-outs or repeat
        ends = fields["lasts"]
    elif "firsts" in fields:
        ends = np.roll(fields["firsts"], -1)
    elif "ends" in fields or "lengths" in fields:
        stops = fields["ends"] if "ends" in fields else np.cumsum(fields["lengths"])
        if not len(stops) or stops[-1] != rows or (np.diff(stops.astype(int), prepend=0) < 1).any():
            raise ValueError(f"The episode ends or lengths do not add up to the {rows} actions.")
        ends[stops.astype(int) - 1] = True
    else:
        for role in fields.keys() & ENDINGS:
            ends |= fields[role]
        if "step" in fields:
            restarts = np.flatnonzero(fields["step"][1:] == fields["step"][0])
            ends[restarts] = True
        if "next_observations" in fields and "truncated" not in fields:
            jumped = jumps(fields)  # time-outs were not recorded, but show as jumps
            if jumped.sum() <= len(jumped) / 2:
                ends[:-1] |= jumped
    one_more = all(len(array) == rows + 1 for _, array in leaves(fields["observations"], ""))
    if not (ends.any() or one_more or options.in_folder):
        raise ValueError(
            "No episode boundaries found. Name the column that tells episodes apart with episode_column, or "
            "add terminals and timeouts. If the file is one episode, pass episode_column=False."
        )
    return ends
