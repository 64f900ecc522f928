"""Arrays with two leading axes: (episodes, steps, ...), or (steps, environments, ...) as in SB3's buffers."""

from typing import Any

import numpy as np

from .._tree import leaves, map_leaves
from ._boundaries import ENDINGS, as_flags

_MARKS = (*ENDINGS, "lasts", "firsts")
_SAMPLE = 256  # rows of each axis


def flattened(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields with one row per step, episode after episode."""
    if not _is_stacked(fields):
        return fields
    marks = [as_flags(fields[role], role) for role in _MARKS if np.ndim(fields.get(role)) > 1]
    count, steps = fields["actions"].shape[:2]
    lengths = fields.pop("lengths", None)
    if lengths is None and _time_is_first(fields, marks):
        for name, array in leaves(fields, "The field "):
            if array.shape[1:2] != (steps,):
                raise ValueError(f"{name} has shape {array.shape}, but needs (steps, environments, ...).")
        unwritten = _unwritten(fields, marks)
        fields = map_leaves(lambda array: array[: len(array) - unwritten].swapaxes(0, 1), fields)
        count, steps = fields["actions"].shape[:2]
        ends = np.logical_or.reduce([np.zeros((count, steps), bool), *_ends(fields)])
        # The last row of one environment is not followed by the first of the next.
        stated = {} if count == 1 and marks else {"lasts": (ends | (np.arange(steps) == steps - 1)).ravel()}
        return map_leaves(lambda array: array.reshape(-1, *array.shape[2:]), fields) | stated
    lengths = np.full(count, steps) if lengths is None else lengths.astype(int)
    if lengths.shape != (count,) or not ((lengths > 0) & (lengths <= steps)).all():
        raise ValueError(f"Each of the {count} episodes needs a length between 1 and {steps}, got {lengths}.")
    if any(ends[np.arange(steps) < lengths[:, None] - 1].any() for ends in _ends(fields)):
        raise ValueError(
            "An episode ends before the last step of its row. Arrays of shape (episodes, steps, ...) hold "
            "one episode per row; if they are padded, add episode_lengths. If the axes are steps and "
            "environments, join each environment's steps end to end."
        )

    def flat(array: np.ndarray) -> np.ndarray:
        if len(array) != count:
            raise ValueError(f"An array of shape {array.shape} does not hold {count} episodes.")
        if array.ndim == 1 or array.shape[1] == 1:
            return np.repeat(array, lengths, axis=0)
        return array[np.arange(array.shape[1]) < lengths[:, None] + array.shape[1] - steps]

    return map_leaves(flat, fields) | {"lengths": lengths}


def _is_stacked(fields: dict[str, Any]) -> bool:
    shape, observations = fields["actions"].shape, [array for _, array in leaves(fields["observations"], "")]
    if len(shape) < 2 or "ends" in fields:
        return False
    if shape[1] == 1:  # one environment, or one number per action
        return len(shape) > 2 and all(array.shape[1:2] == (1,) for array in observations)
    if per_step := [fields[role] for role in fields.keys() & {"rewards", *_MARKS}]:
        return any(array.shape[:2] == shape[:2] for array in per_step)
    return not (len(fields.get("episode", ())) > len(np.unique(fields.get("episode", ())))) and all(
        array.ndim > 2 and np.subtract(array.shape[:2], shape[:2]).tolist() in ([0, 0], [0, 1], [1, 0])
        for array in observations
    )


def _ends(fields: dict[str, Any]) -> list[np.ndarray]:
    """For each kind of flag, the steps that end an episode, shape (rows, steps)."""
    shape = fields["actions"].shape[:2]
    flags = {role: as_flags(fields[role], role) for role in _MARKS if np.shape(fields.get(role))[:2] == shape}
    return [np.roll(values.reshape(shape), -(role == "firsts"), axis=1) for role, values in flags.items()]


def _time_is_first(fields: dict[str, Any], marks: list[np.ndarray]) -> bool:
    seen = min((array for _, array in leaves(fields["observations"], "")), key=np.ndim)
    count, steps = fields["actions"].shape[:2]
    if steps == 1 or seen.shape[:2] != (count, steps):  # only time has a final observation
        return steps == 1 or len(seen) > count
    if marks and all(ends[:, -1].all() and not ends[:, :-1].any() for ends in _ends(fields) if ends.any()):
        marks = []
    sample = seen[:_SAMPLE, :_SAMPLE].astype(float)
    sample = np.nan_to_num(sample / (sample.std(axis=(0, 1)) + 1e-12))
    (near, far), (across, further) = _distances(sample), _distances(sample.swapaxes(0, 1))
    # Similar episodes are close too, but only in time do the neighbours lie closer than the others.
    return near < 0.7 * across and (any(map(np.any, marks)) or (far > 1.2 * near and further < 1.2 * across))


def _distances(sample: np.ndarray) -> list[float]:
    """The mean distance between rows that are one apart, and up to four."""
    lags = [min(lag, len(sample) - 1) for lag in (1, 4)]
    return [float(np.abs(sample[lag:] - sample[:-lag]).mean()) if lag else np.inf for lag in lags]


def _unwritten(fields: dict[str, Any], marks: list[np.ndarray]) -> int:
    """How many rows at the end of a buffer are still zeros."""
    arrays = [array for _, array in leaves((fields["observations"], fields["actions"], *marks), "")]
    written = [array.reshape(len(array), -1).any(axis=1) for array in arrays]
    return min((int(rows[::-1].argmax()) for rows in written if rows.any()), default=0)
