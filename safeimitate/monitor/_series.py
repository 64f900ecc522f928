"""Builds action sets: the state gate, in series with the conformal set of actions."""

from typing import Any

import numpy as np

from safeimitate.cloning import OVERFLOW
from safeimitate.monitor._action_set import ActionSet, joint_score
from safeimitate.monitor._fitting import Fitted
from safeimitate.monitor._protocol import DetectorSignal
from safeimitate.monitor._signals import STATE, choice_surprise, control_spread


class Series:
    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted
        self._thresholds: dict[float, float] = {}

    def _state_signal(self, row: np.ndarray) -> float:
        judge = self._fitted.judge
        novelty, state = judge.model.novelty, judge.model.units.states(row)[0]
        if not (np.abs(state) < OVERFLOW).all():
            return np.inf
        if isinstance(detector := judge.supplied.get(STATE), DetectorSignal):
            return float(detector.on_rows(row)[0])
        return float(novelty.distances(state[None])[0])

    def action_set(self, observation: Any, alpha: float) -> ActionSet:
        policy, reference = self._fitted.policy, self._fitted.reference
        if not isinstance(alpha, float) or alpha not in self._thresholds:
            self._thresholds[alpha] = reference.threshold(alpha)
        threshold, actions, units = self._thresholds[alpha], policy.actions, policy.units
        beliefs, best = policy.deliberate(observation)
        with np.errstate(over="ignore", invalid="ignore"):
            state = self._state_signal(policy.sensors.encode(observation, batched=False))
        if state == np.inf or joint_score(reference.gate, state, 0.0) > threshold:
            return ActionSet(actions, None, best)

        allowed, first = [], 0
        for k, (count, watched) in enumerate(
            zip(units.classes, self._fitted.judge.model.watched, strict=True)
        ):
            limit = threshold if watched else np.inf
            if count:
                surprises = [choice_surprise(beliefs.centre[2], first, count, float(c)) for c in range(count)]
                allowed.append(actions.low[k] + np.flatnonzero(np.array(surprises) <= limit))
            else:
                reach = limit * control_spread(beliefs, k) * units.action_scale[k] * (1 + 1e-9)
                ends = np.array([best[k] - reach, best[k] + reach])
                allowed.append(_outwards(ends, actions.dtype))
            first += count
        return ActionSet(actions, allowed, best)


def _outwards(ends: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """An interval widened to values of ``dtype``, so that its ends are members as actions too."""
    if dtype.kind != "f":
        return np.array([np.floor(ends[0]), np.ceil(ends[1])])
    return np.nextafter(ends.astype(dtype), np.array([-np.inf, np.inf], dtype)).astype(float)
