"""Extras: what a policy tells about each step beside its action, such as its plan or its embedding."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ._tree import as_array


def as_extras(extras: Any, steps: int, action_size: int | None) -> dict[str, np.ndarray] | None:
    """Arrays with a row per step, from a dict of such arrays or from a list of per-step dicts."""
    if extras is None:
        return None
    if isinstance(extras, list | tuple) and all(isinstance(step, Mapping | None) for step in extras):
        names = dict.fromkeys(name for step in extras for name in step or ())
        extras = {name: [(step or {}).get(name) for step in extras] for name in names}
    if not isinstance(extras, Mapping):
        raise ValueError(
            'extras must be a dict of arrays with a row per step, such as {"embedding": array}, or a list '
            f"of per-step dicts; got a {type(extras).__name__}."
        )
    arrays = {}
    for name, values in extras.items():
        if not isinstance(name, str):
            raise ValueError(f"The names of extras must be text, got {name!r}.")
        label = f"extras[{name!r}]"
        if isinstance(values, list | tuple):
            values = _filled(values)
        if values is None:
            continue
        array = as_array(values, label)
        if len(array) != steps:
            raise ValueError(
                f"{label} has {len(array)} rows, but the episode has {steps} steps. Time is the first axis; "
                "where a step has nothing new, give a row of NaN."
            )
        if not array.size:
            raise ValueError(f"{label} is empty: each step needs a number, got shape {array.shape}.")
        arrays[str(name)] = _shaped(name, array, action_size)
    return arrays or None


def damaged(array: np.ndarray) -> np.ndarray:
    """Where an extra is not finite, other than in rows of NaN, which say that there is nothing new."""
    rows = array.reshape(len(array), -1)
    return ~np.isfinite(rows) & ~np.isnan(rows).all(axis=1, keepdims=True)


def _filled(rows: Sequence[Any]) -> Any:
    """The rows, with NaN for those that are None; None if all are."""
    known = next((np.asarray(row) for row in rows if row is not None), None)
    if known is None:
        return None if rows else rows
    blank = np.full(known.shape, np.nan, known.dtype if known.dtype.kind == "f" else float)
    return [blank if row is None else row for row in rows]


def _shaped(name: str, array: np.ndarray, action_size: int | None) -> np.ndarray:
    if name == "embedding" and array.ndim != 2:
        return array.reshape(len(array), -1)
    if name == "chunk" and array.ndim == 2 and action_size == 1:
        return array[..., None]
    if name == "chunk" and array.ndim not in (3, 4):
        raise ValueError(
            "extras['chunk'] must have the shape (steps, horizon, action size) or (steps, samples, horizon, "
            f"action size), got {array.shape}."
        )
    return array
