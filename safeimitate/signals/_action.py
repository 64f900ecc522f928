"""The action signal: how far the proposed action lies from the clone's."""

from typing import Any, NamedTuple

import numpy as np

from safeimitate._compile import inlined, kernel
from safeimitate._pinned import Pinned
from safeimitate.signals._interface import FittedSignal
from safeimitate.statistic import Reading

LEAST_PROBABILITY = 1e-9
_LEAST_SPREAD = 0.02  # of an action, in standard units


class _Readings(NamedTuple):
    surprise: Any
    size: Any
    departure: Any
    held: Any
    offset: Any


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


@kernel
def _step(pinned: Pinned, count: int) -> None:
    units, _, (watched,), inputs, readings, at = pinned.value
    for row in range(count):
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


class Action(FittedSignal):
    name, step, needs_clone = "action", _step, True

    def declare(self) -> _Readings:
        return _Readings(
            surprise=Reading(steps=()),
            size=Reading(steps=(1, 12), floor=0.05),
            # The same for a policy that follows the clone more closely than the demonstrations did.
            departure=Reading(steps=6, floor=0.1, absolute=True),
            held=Reading(steps=8, floor=0.3),
            offset=Reading(steps=12, signed=True, floor=0.05, sensor=np.full(self.layout.actions.size, -1)),
        )

    def memory(self, slots: int) -> tuple:
        return (self.layout.watched,)
