"""Steering from a novel state back to demonstrated ones, by looking ahead with the learned dynamics."""

import numpy as np

from safeimitate.models import Simulator

_PUSH, _HORIZON = 3, 12  # steps of the candidate action, and in all; the clone takes the rest
_TRUSTED_ERROR = 0.25  # of the recent motion
_WORTHWHILE = 0.7  # the share of the planned action's novelty that a candidate must get below


def _candidates(simulator: Simulator, planned: np.ndarray) -> np.ndarray:
    """``planned``, and then variants of it in one dimension at a time."""
    units, found = simulator.units, [planned]
    for k, count in enumerate(units.classes):
        pushes = planned[k] + units.action_scale[k] * np.array([-1.0, 1.0])
        for value in units.action_low[k] + np.arange(min(count, 16)) if count else pushes:
            found.append(planned.copy())
            found[-1][k] = np.clip(value, units.action_low[k], units.action_high[k])
    return np.array(found)


def steer(
    simulator: Simulator, states: np.ndarray, controls: np.ndarray, planned: np.ndarray
) -> np.ndarray | None:
    """An action that leads back clearly sooner than ``planned``, in raw units; None if there is none.

    Far from the data the dynamics are often wrong, so they are believed only after predicting the last steps.
    """
    if len(states) < 4:
        return None
    moved = np.diff(states[-4:], axis=0)
    error = simulator.forecast(states[-4:-1], controls[-3:])[0] - moved
    if not np.linalg.norm(error / simulator.pace) < _TRUSTED_ERROR * np.linalg.norm(moved / simulator.pace):
        return None
    candidates = _candidates(simulator, planned)
    imagined, novelty = np.tile(states[-1], (len(candidates), 1)), np.zeros(len(candidates))
    for step in range(_HORIZON):
        actions = simulator.act(imagined) if step else candidates.copy()
        if step < _PUSH:
            actions[1:] = candidates[1:]
        imagined += simulator.forecast(imagined, simulator.units.controls(actions))[0]
        novelty += simulator.novelty(imagined)
    best = int(novelty.argmin())
    return candidates[best] if novelty[best] < _WORTHWHILE * novelty[0] else None
