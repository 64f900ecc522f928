"""Putting each episode's rows in order, and noticing rows that are repeated or missing."""

import warnings
from typing import Any

import numpy as np

from .._tree import arrays_in
from ._times import shown


def in_order(fields: dict[str, Any], stops: np.ndarray) -> bool:
    """Whether episodes that end at ``stops`` need no closer look: they have no clock, or count by one."""
    if "step" not in fields:
        return "time" not in fields
    if fields["step"].dtype.kind != "i":
        return False
    odd = np.diff(fields["step"]) != 1
    odd[stops[:-1] - 1] = False
    return not odd.any()


def order_rows(fields: dict[str, Any], group: np.ndarray, labels: list[Any], column: str | None) -> Any:
    """The order that puts the rows episode by episode. ``column`` names the one that holds step or time."""
    scattered = bool((np.diff(group) < 0).any())
    role = "step" if "step" in fields else "time"
    if role not in fields:
        if scattered:
            row = int(np.argmax(np.diff(group) < 0)) + 1
            raise ValueError(
                f"The rows of episode {labels[group[row]]!r} resume at row {row}, after another episode. "
                "Give each episode its own number, or name the column that orders its rows with step_column."
            )
        return slice(None)
    clock = fields[role].astype(np.int64) if fields[role].dtype.kind in "bu" else fields[role]
    order: Any = np.argsort(group, kind="stable") if scattered else slice(None)
    inside = np.diff(group[order]) == 0
    if role == "step" and (_ticks(clock[order])[inside] < 0).any():
        order = np.lexsort((clock, group))
    clock, group = clock[order], group[order]
    ticks = _ticks(clock)
    word = "time" if clock.dtype.kind == "M" else role

    def first(rows: np.ndarray) -> tuple[str, str, str]:
        row = int(np.argmax(rows))
        return repr(labels[group[row]]), f"{word} {shown(clock[row])}", shown(clock[row + 1])

    # A coarse clock may repeat itself, and may be blank; a step number may not.
    wrong = inside & (~(ticks > 0) if role == "step" or scattered else ticks < 0)
    if wrong.any():
        episode, before, after = first(wrong)
        raise ValueError(
            f"In episode {episode}, {before} is followed by {after}{f' in {column!r}' if column else ''}. "
            "Remove repeated rows, give each episode its own number, or name the column to sort by with "
            "step_column. If this one is a sensor, name it among the observation_columns."
        )
    ties = inside & (ticks == 0)
    if (repeats := _repeats(fields, ties)).any():
        episode, before, _ = first(repeats)
        problem = f"In episode {episode}, the row at {before} is repeated. Remove repeated rows"
        if repeats.sum() == ties.sum():
            raise ValueError(f"{problem}, or name a column that tells them apart with step_column.")
        warnings.warn(f"{problem}, unless the system stood still for less than a tick.", stacklevel=2)
    gaps = inside & (ticks > _longest_tick(ticks[inside & (ticks > 0)], counts=word == "step"))
    if gaps.any():
        episode, before, _ = first(gaps)
        warnings.warn(
            f"Steps are missing in {gaps.sum()} places, first in episode {episode} after {before}. The state "
            "jumps there, which looks like a fault.",
            stacklevel=2,
        )
    return order


def _ticks(clock: np.ndarray) -> np.ndarray:
    return np.diff(clock) / np.timedelta64(1, "s") if clock.dtype.kind == "M" else np.diff(clock)


def _repeats(fields: dict[str, Any], ties: np.ndarray) -> np.ndarray:
    """Which of the rows that share their time with the next also share its observation and action."""
    rows, same = np.flatnonzero(ties), ties.copy()
    for array in arrays_in((fields["observations"], fields["actions"])):
        same[rows] &= (array[rows] == array[rows + 1]).all(axis=tuple(range(1, array.ndim)))
    return same


def _longest_tick(ticks: np.ndarray, counts: bool) -> float:
    """The longest interval that is no gap: for a clock, nearer one period than two, or within its jitter."""
    if not len(ticks) or (counts and (ticks == 1).any() and (ticks == np.round(ticks)).all()):
        return 1
    usual, long = np.quantile(ticks[: 2**16], [0.5, 0.75], method="lower").tolist()
    return max(1.5 * usual, usual + 10 * (long - usual))
