"""The action signal: how far the proposed action lies from the clone's, and from the guarded policy's habit.

A policy that is not the clone differs from it in every episode, and a wrong action can hide among those
differences. So calibration, where it has episodes to spare, trains a small imitator of that very policy.
"""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np

from safeimitate._compile import inlined
from safeimitate.models import (
    BLOCK,
    Layout,
    Networks,
    Units,
    activations,
    control_bounds,
    predicted_variance,
    run_policies,
    train_imitator,
)
from safeimitate.signals._interface import Data, FittedSignal
from safeimitate.statistic import Reading

LEAST_PROBABILITY = 1e-9
_LEAST_SPREAD = 0.02  # of an action, in standard units


class _Weights(NamedTuple):
    imitator: Networks  # of one member, or of none


class _Readings(NamedTuple):
    surprise: Any
    size: Any
    departure: Any
    held: Any
    offset: Any
    habit: Any


@inlined
def soften(z: float) -> float:
    """``z`` near 0 and its square root far out: one spike cannot drown a sum, yet nothing saturates."""
    return z / np.sqrt(1 + 0.5 * abs(z))


@inlined
def choice_surprise(probabilities: np.ndarray, first: int, count: int, choice: float) -> float:
    """The log of how much likelier the clone finds its own choice than ``choice``."""
    top = LEAST_PROBABILITY
    for c in range(first, first + count):
        top = max(top, probabilities[c])
    chosen = probabilities[first + int(choice)] if 0 <= choice < count else 0.0
    return 0.0 if chosen == top else np.log(top / max(chosen, LEAST_PROBABILITY))


@inlined
def control_spread(variance: float) -> float:
    return np.sqrt(variance + _LEAST_SPREAD**2)


@inlined
def _habit_surprise(units: Units, clone: np.ndarray, outputs: np.ndarray, proposed: np.ndarray) -> float:
    """The mean size of the surprise, given the imitator's ``outputs``.

    It is no more than the ``clone``'s surprise in each dimension, since in a new state the imitator errs too.
    """
    first, total = 0, 0.0
    for k, choices in enumerate(units.classes):
        if choices:
            top = outputs[first]
            for c in range(first, first + choices):
                top = max(top, outputs[c])
            surprise = top - outputs[first + int(proposed[k])] if 0 <= proposed[k] < choices else np.inf
            surprise = min(surprise, -np.log(LEAST_PROBABILITY))
        else:
            low, high = control_bounds(units, k)
            error = min(max(proposed[k], low), high) - min(max(outputs[k], low), high)
            surprise = abs(error) / control_spread(predicted_variance(np.float64(outputs[len(proposed) + k])))
        total += min(soften(surprise), abs(clone[k]))
        first += choices
    return total / len(proposed)


@inlined
def _step(arguments: tuple, count: int) -> None:
    units, (imitator,), (watched, work), inputs, readings, at = arguments
    for row in range(count):
        if row % BLOCK == 0 and len(imitator.first):
            run_policies(units, inputs.plausible[row:count], work)
        if inputs.known[row] < 0:
            continue
        out, mean, proposed = readings[row], inputs.mean[row, 2], inputs.proposed[row]
        first, held = 0, inputs.known[row] > 0 and not units.classes[0]
        for k, choices in enumerate(units.classes):
            if not watched[k]:
                surprise = 0.0
            elif choices:
                surprise = choice_surprise(mean, first, choices, proposed[k])
            else:
                surprise = (proposed[k] - mean[k]) / control_spread(inputs.variance[row, 2, k])
            out[at.surprise] = max(out[at.surprise], abs(surprise))
            out[at.offset + k] = soften(surprise)
            out[at.size] += abs(out[at.offset + k]) / len(proposed)
            held &= proposed[k] == inputs.executed[row, k]
            first += choices
        out[at.departure] = out[at.size]
        # Holding an action is suspect only as far as the clone would not.
        out[at.held] = min(out[at.size], 0.1) * 10 if held else 0.0
        if len(imitator.first):
            out[at.habit] = _habit_surprise(units, out[at.offset :], work.outputs[row % BLOCK, 0], proposed)


class Action(FittedSignal):
    name, step, Weights, needs_clone = "action", _step, _Weights, True

    @classmethod
    def fit(cls, layout: Layout, data: Data, rng: np.random.Generator) -> Self:
        shapes = (len(layout.owners) + 1, 0), (1, 0), (1, layout.units.policy_outputs)
        return cls(layout, _Weights(Networks(*(np.zeros((0, *shape), np.float32) for shape in shapes))))

    def adapt(self, data: Data, rng: np.random.Generator) -> Self:
        train, held_out = data.steps
        return dataclasses.replace(
            self, weights=_Weights(train_imitator(self.layout.units, train, held_out, rng))
        )

    def declare(self) -> _Readings:
        return _Readings(
            surprise=Reading(steps=()),
            size=Reading(steps=(1, 12), floor=0.05, limit=6.0),
            # The same for a policy that follows the clone more closely than the demonstrations did.
            departure=Reading(steps=6, floor=0.1, absolute=True),
            held=Reading(steps=8, floor=0.3),
            offset=Reading(steps=12, signed=True, floor=0.05, sensor=np.full(self.layout.actions.size, -1)),
            habit=Reading(steps=(1, 8) * len(self.weights.imitator.first), floor=0.5, limit=6.0),
        )

    def memory(self, slots: int) -> tuple:
        return self.layout.watched, activations(self.weights.imitator, BLOCK)

    def checked(self) -> Self:
        imitator, units = self.weights.imitator, self.layout.units
        sizes = int(imitator.first.size > 0), len(units.columns), units.policy_outputs
        return dataclasses.replace(self, weights=_Weights(imitator.checked("the imitator", *sizes)))
