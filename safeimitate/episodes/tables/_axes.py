"""Arrays with two leading axes: (episodes, steps, ...), or (steps, environments, ...) as in SB3's buffers."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .._tree import arrays_in, leaves, map_leaves
from ._roles import ENDINGS, MARKS, as_flags

_SAMPLE = 256  # rows of each axis
_MOST_ENVIRONMENTS = 32
_FEWEST_STEPS = 10  # in the rows of a stack of many episodes


def flattened(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields with one row per step, episode after episode."""
    if not _is_stacked(fields):
        flagged = fields.keys() & ENDINGS and not fields.keys() & {"episode", "ends", "lengths"}
        return _written(fields) if flagged else fields
    marks = [as_flags(fields[role], role) for role in MARKS if np.ndim(fields.get(role, 0)) > 1]
    count, steps = fields["actions"].shape[:2]
    lengths = fields.pop("lengths", None)
    if lengths is None and _time_is_first(fields, marks):
        for name, array in leaves(fields, "The field "):
            if array.shape[1:2] != (steps,):
                raise ValueError(f"{name} has shape {array.shape}, but needs (steps, environments, ...).")
        fields = map_leaves(lambda array: array.swapaxes(0, 1), _written(fields))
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


def no_actions(fields: dict[str, Any], stackable: bool = False) -> np.ndarray:
    """Zeros in the place of actions, by whose shape all else here knows the steps."""
    seen = min(arrays_in(fields["observations"]), key=np.ndim)
    shape = seen.shape[:1]
    if per_step := [fields[role] for role in ("rewards", *MARKS) if role in fields]:
        stacked = stackable and per_step[0].size > len(per_step[0])
        shape = per_step[0].shape[: 2 if stacked else 1]
    elif stackable and not fields.keys() & {"ends", "episode", "step"} and _could_be_episodes(seen):
        matrices = _time_is_first(fields | {"actions": np.zeros(seen.shape[:2])}, [])
        shape = shape if matrices else seen.shape[:2]
    return np.zeros(shape, np.int8)


def _could_be_episodes(seen: np.ndarray) -> bool:
    """Whether the shape may be (episodes, steps, ...), rather than that of pictures or small matrices."""
    pictures = seen.ndim == 4 or (seen.ndim == 3 and seen.dtype == np.uint8)
    return seen.ndim > 2 and not pictures and seen.shape[1] >= min(len(seen), _FEWEST_STEPS)


def _is_stacked(fields: dict[str, Any]) -> bool:
    shape, observations = fields["actions"].shape, arrays_in(fields["observations"])
    if len(shape) < 2 or "ends" in fields:
        return False
    if shape[1] == 1:  # one environment, or one number per action
        return len(shape) > 2 and all(array.shape[1:2] == (1,) for array in observations)
    if per_step := [fields[role] for role in fields.keys() & {"rewards", *MARKS}]:
        return all(array.shape[:2] == shape[:2] for array in per_step)
    return not (len(fields.get("episode", ())) > len(np.unique(fields.get("episode", ())))) and all(
        array.ndim > 2 and np.subtract(array.shape[:2], shape[:2]).tolist() in ([0, 0], [0, 1], [1, 0])
        for array in observations
    )


def _ends(fields: dict[str, Any]) -> list[np.ndarray]:
    """For each kind of flag, the steps that end an episode, shape (rows, steps)."""
    shape = fields["actions"].shape[:2]
    flags = {
        role: as_flags(fields[role], role) for role in MARKS if np.shape(fields.get(role, 0))[:2] == shape
    }
    return [np.roll(values.reshape(shape), -(role == "firsts"), axis=1) for role, values in flags.items()]


def _time_is_first(fields: dict[str, Any], marks: list[np.ndarray]) -> bool:
    seen = min(arrays_in(fields["observations"]), key=np.ndim)
    count, steps = fields["actions"].shape[:2]
    if steps == 1 or seen.shape[:2] != (count, steps):  # only time has a final observation
        return steps == 1 or len(seen) > count
    if marks and all(ends[:, -1].all() and not ends[:, :-1].any() for ends in _ends(fields) if ends.any()):
        marks = []
    sample = _scaled(seen[:_SAMPLE, :_SAMPLE], (0, 1))
    (near, far), (across, further) = _distances(sample, (1, 4)), _distances(sample.swapaxes(0, 1), (1, 4))
    # Similar episodes are close too, but only in time do the neighbours lie closer than the others.
    return near < 0.7 * across and (any(map(np.any, marks)) or (far > 1.2 * near and further < 1.2 * across))


def _scaled(sample: np.ndarray, axes: Any) -> np.ndarray:
    sample = np.nan_to_num(sample.astype(float), posinf=0, neginf=0)
    return sample / (sample.std(axis=axes) + 1e-12)


def _distances(sample: np.ndarray, lags: Iterable[int]) -> list[float]:
    """The mean distance between rows that lie each lag apart, or as far as there are rows."""
    lags = [min(lag, len(sample) - 1) for lag in lags]
    return [float(np.abs(sample[lag:] - sample[:-lag]).mean()) if lag else np.inf for lag in lags]


def _written(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields without the rows at the end of a buffer that are still zeros in all of them."""
    rows, arrays = len(fields["actions"]), arrays_in(fields)
    if any(len(array) != rows or array[-1:].any() for array in arrays):
        return fields
    written = np.logical_or.reduce([array.reshape(rows, -1).any(axis=1) for array in arrays])
    return map_leaves(lambda array: array[: rows - written[::-1].argmax()], fields)


def check_one_environment(observations: Any, episodes: int) -> None:
    """Refuse rows that take turns among environments, as a buffer's do once it is reshaped."""
    seen = min(arrays_in(observations), key=np.ndim)
    # Episodes that repeat one another lie further apart than these lags.
    lags = range(1, min(_MOST_ENVIRONMENTS + 1, len(seen) // episodes * 3 // 4))
    if len(seen) >= _SAMPLE and seen.ndim < 3 and len(lags) > 1:
        distances = _distances(_scaled(seen[:_SAMPLE], 0), lags)
        if min(distances) < distances[0] / 2:
            raise ValueError(
                f"Its rows seem to take turns among {np.argmin(distances) + 1} environments. Save the arrays "
                "with shape (steps, environments, ...), or add an episode column."
            )
