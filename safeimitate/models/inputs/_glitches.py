"""Wild readings in the demonstrations, such as a logger's 9999.

One is enough to set a sensor's unit, and so to squash all its real values into nothing. But a wild reading
may be real, and then matters most of all. So a column is mended only if its wild readings are all brief,
unlike an obstacle's, and either rare or out of character, unlike a bumper's.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from safeimitate.models.inputs._layout import Encoded
from safeimitate.spaces import Actions

_TAIL = 0.01  # of the readings at each end, beyond which a column's usual range stops
_REACH = 10  # usual ranges beyond that, where a reading is wild
_BRIEF = 3  # steps
_RARE = 0.1  # of the episodes
_SAMPLE = 20_000  # steps


class Glitch(NamedTuple):
    """A column's first wild reading, and how many ``episodes`` have one."""

    field: str
    column: int
    episode: int
    step: int
    value: float
    episodes: int
    mended: bool

    def sentence(self, numbers: Sequence[int], name: str) -> str:
        """For a warning, given the user's number for each episode and the column's ``name``."""
        found = (
            f"In episode {numbers[self.episode]} at step {self.step}, {name} is {self.value:g}, far outside "
            f"its usual range; {self.episodes} of the demonstrations hold such readings."
        )
        if self.mended:
            return (
                f"{found} They are brief, so they were taken for glitches and bridged from their neighbours."
            )
        return (
            f"{found} They last, so they were taken as real. If they are not, repair them: they can ruin the "
            "clone."
        )


def _usual(episodes: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's limits for a sound reading, and whether it moves smoothly."""
    stride = -(-sum(map(len, episodes)) // _SAMPLE)
    sample = [rows[:_SAMPLE] for rows in episodes[::stride]]
    low, high = np.quantile(np.concatenate(sample, dtype=float), [_TAIL, 1 - _TAIL], axis=0)
    sample = [rows.clip(low, high) for rows in sample]
    changes = np.concatenate([np.diff(rows, axis=0) for rows in sample])
    smooth = np.square(changes).sum(axis=0) < 0.5 * len(changes) * np.concatenate(sample).var(axis=0)
    reach = np.where(high > low, _REACH * (high - low), np.inf)
    return low - reach, high + reach, smooth


def _is_brief(wild: np.ndarray) -> bool:
    lasting = len(wild) > _BRIEF and sliding_window_view(wild, _BRIEF + 1).all(axis=1).any()
    return not (lasting or wild.all())


def _mend(
    field: str, arrays: list[np.ndarray], valid: Any = (np.inf, -np.inf), width: int | None = None
) -> list[Glitch]:
    """Replace the entries of ``arrays`` that need it. Nothing within the bounds ``valid`` is wild."""
    with np.errstate(over="ignore", invalid="ignore"):
        low, high, smooth = _usual([rows[:, :width] for rows in arrays])
    low, high = np.minimum(low, valid[0]), np.maximum(high, valid[1])
    by_column: dict[int, dict[int, np.ndarray]] = {}
    for index, rows in enumerate(arrays):
        wild = (rows[:, :width] < low) | (rows[:, :width] > high)
        for column in np.flatnonzero(wild.any(axis=0)).tolist():
            by_column.setdefault(column, {})[index] = wild[:, column]
    found = []
    for column, masks in by_column.items():
        if not (smooth[column] or len(masks) <= max(1, _RARE * len(arrays))):
            continue
        brief, first = all(map(_is_brief, masks.values())), min(masks)
        step = int(masks[first].argmax())
        found.append(Glitch(field, column, first, step, arrays[first][step, column], len(masks), brief))
        for index, wild in masks.items() if brief else ():
            rows = arrays[index] = arrays[index].astype(float)
            rows[wild, column] = np.interp(np.flatnonzero(wild), np.flatnonzero(~wild), rows[~wild, column])
    return found


def mended(
    episodes: Sequence[Encoded], space: Actions, sensed: int | None = None
) -> tuple[list[Encoded], list[Glitch]]:
    """The episodes with their glitches bridged by straight lines, and the wild readings that were found.

    Only the first ``sensed`` columns are mended: an object that passes a camera is no glitch.
    """
    observations, actions = (
        [own.steps.observations for own in episodes],
        [own.steps.actions for own in episodes],
    )
    # Whatever a given space allows, the expert may have meant, however rarely.
    meant = np.isfinite(space.high - space.low) & (space.categorical or not space.inferred)
    valid = np.where(meant, space.low, np.inf), np.where(meant, space.high, -np.inf)
    found = _mend("observations", observations, width=sensed) + _mend("actions", actions, valid)
    result = []
    for (episode, steps), seen, taken in zip(episodes, observations, actions, strict=True):
        proposed = taken if episode.proposed_actions is None else steps.proposed
        result.append(Encoded(episode, steps._replace(observations=seen, actions=taken, proposed=proposed)))
    return result, found
