"""From raw sensors and actions to the standard units in which the networks work."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from safeimitate._compile import disjoint, inlined
from safeimitate.detectors import centre_and_scale
from safeimitate.spaces import Actions

OVERFLOW = 1e15  # standard units; past this, squares overflow single precision
_STATIC, _IDLE = 0.2, 0.6  # spread within an episode, as a share of the spread over all episodes


class Steps(NamedTuple):
    """An episode as numbers: (T or T+1, columns) observations, and (T, dimensions) actions."""

    observations: np.ndarray
    actions: np.ndarray
    proposed: np.ndarray


class Units(NamedTuple):
    """Per column in use: where it is read from, its mean and unit, and the range that networks are shown."""

    columns: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    low: np.ndarray
    high: np.ndarray
    # Per action dimension. A choice has `classes` > 0, its first value as centre, and a scale of 1.
    classes: np.ndarray
    action_centre: np.ndarray
    action_scale: np.ndarray
    action_low: np.ndarray
    action_high: np.ndarray

    def states(self, observations: np.ndarray) -> np.ndarray:
        return (observations[:, self.columns] - self.centre) / self.scale

    def controls(self, actions: np.ndarray) -> np.ndarray:
        return (actions - self.action_centre) / self.action_scale

    @property
    def static(self) -> np.ndarray:
        """Which columns vary only between episodes."""
        return np.isfinite(self.low) & (self.low < self.high)

    @property
    def action_features(self) -> int:
        """The length of an action as a network's input: choices are one-hot."""
        return int(np.maximum(self.classes, 1).sum())

    @property
    def policy_outputs(self) -> int:
        return int(self.classes.sum()) or 2 * len(self.classes)


def static_columns(episodes: Sequence[np.ndarray]) -> np.ndarray:
    """Which columns differ between episodes but hardly move within one, such as a goal or an idle joint."""
    within = np.quantile([rows.std(axis=0) for rows in episodes], 0.75, axis=0)
    between = np.std([rows.mean(axis=0) for rows in episodes], axis=0)
    starts = np.std([rows[0] for rows in episodes], axis=0)
    limit = np.full(len(within), _STATIC)
    if len(episodes) >= 10:
        # An idle joint is never reset: each recording finds it about where the last one left it.
        jumps = np.median([abs(b[0] - a[-1]) for a, b in itertools.pairwise(episodes)], axis=0)
        limit[jumps < 0.5 * between] = _IDLE
    static = (within < limit * between) & (starts > 0.5 * between) & (between > 1e-9)
    # Where nothing moves, as in episodes of one step, the differences between episodes are all there is.
    return static if (within[~static] > 1e-9).any() else np.zeros_like(static)


def fit_units(episodes: Sequence[Steps], columns: np.ndarray, owners: np.ndarray, actions: Actions) -> Units:
    observations = np.concatenate([steps.observations[:, columns] for steps in episodes])
    centre, scale = centre_and_scale(observations)
    least, most = (observations.min(axis=0) - centre) / scale, (observations.max(axis=0) - centre) / scale
    # A network knows nothing of how a constant sensor matters, and must not extrapolate in a static one.
    constant = most - least < 1e-3
    static = static_columns([(steps.observations[:, columns] - centre) / scale for steps in episodes])
    # Each column of a choice among many rarely changes, even if the choice does at every step.
    changes = [np.bincount(owners, np.ptp(steps.observations[:, columns], axis=0)) > 0 for steps in episodes]
    static &= ~((np.bincount(owners) > 1) & (np.mean(changes, axis=0) > 0.25))[owners]
    low = np.where(constant, 0.0, np.where(static, least, -np.inf))
    high = np.where(constant, 0.0, np.where(static, most, np.inf))

    lowest, highest = actions.low, actions.high
    action_centre, action_scale = lowest, np.ones(actions.size)
    if not actions.categorical:
        taken = np.concatenate([steps.actions for steps in episodes])
        action_centre, action_scale = centre_and_scale(taken)
        lowest = np.where(np.isfinite(lowest), lowest, np.minimum(taken.min(axis=0), highest))
        highest = np.where(np.isfinite(highest), highest, np.maximum(taken.max(axis=0), lowest))
    return Units(
        columns, centre, scale, low, high, actions.classes, action_centre, action_scale, lowest, highest
    )


@disjoint
def read_state(units: Units, observation: np.ndarray, state: np.ndarray) -> int:
    """Standardise one observation into ``state``; the first column that is not finite or overflows, or -1."""
    sound = 0
    for j in range(len(state)):
        state[j] = observation[np.uint64(units.columns[j])]
    for j in range(len(state)):
        state[j] = (state[j] - units.centre[j]) / units.scale[j]
        sound += abs(state[j]) < OVERFLOW
    for j in range(len(state) if sound < len(state) else 0):
        if not abs(state[j]) < OVERFLOW:
            return j
    return -1


@inlined
def read_control(units: Units, actions: np.ndarray, row: int, control: np.ndarray) -> bool:
    """Standardise one action into ``control``; whether it is finite and does not overflow."""
    sound = True
    for k in range(len(control)):
        control[k] = (actions[row, k] - units.action_centre[k]) / units.action_scale[k]
        sound &= abs(control[k]) < OVERFLOW
    return sound


@inlined
def control_bounds(units: Units, k: int) -> tuple[float, float]:
    """Action dimension ``k``'s bounds in standard units. Environments clip what they are given to them."""
    centre, scale = units.action_centre[k], units.action_scale[k]
    return (units.action_low[k] - centre) / scale, (units.action_high[k] - centre) / scale


@inlined
def tame(state: np.ndarray) -> None:
    """Replace what is not finite, or is huge, so that the networks' outputs stay finite."""
    for j in range(len(state)):
        state[j] = 0.0 if np.isnan(state[j]) else min(max(state[j], -1e6), 1e6)


@disjoint
def show_state(units: Units, state: np.ndarray, inputs: np.ndarray) -> None:
    """Write ``state`` as a network sees it to the start of ``inputs``."""
    for j in range(len(state)):
        inputs[j] = min(max(state[j], units.low[j]), units.high[j])
