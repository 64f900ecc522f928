"""The incongruence signal: Kittler and Zor's Δmax between the clone's two ensembles."""

import math
from typing import Any, NamedTuple

import numpy as np

from safeimitate._compile import inlined
from safeimitate.incongruence import delta_max_row
from safeimitate.models import Units
from safeimitate.signals._interface import FittedSignal
from safeimitate.statistic import Reading

BINS = 32  # across the range of each continuous action dimension


class _Readings(NamedTuple):
    delta_max: Any


@inlined
def bin_mass(index: float, mean: float, spread: float) -> float:
    scale = np.float32(1 / (math.sqrt(2) * spread))
    return 0.5 * (math.erf(np.float32(index + 1 - mean) * scale) - math.erf(np.float32(index - mean) * scale))


@inlined
def incongruence(
    units: Units, means: np.ndarray, variances: np.ndarray, watched: np.ndarray, masses: np.ndarray
) -> float:
    """Δmax between the two ensembles, in the dimension where it is largest."""
    first, largest = 0, 0.0
    for k, count in enumerate(units.classes):
        if watched[k] and count:
            p, q = means[0, first : first + count], means[1, first : first + count]
            largest = max(largest, delta_max_row(p, q))
        elif watched[k]:
            # Equation 3 reads only the two dominant bins, which are those that hold the two means.
            span = min(max((units.action_high[k] - units.action_low[k]) / units.action_scale[k], 1e-3), 8.0)
            width = span / BINS
            for e in range(2):
                mean, spread = means[e, k] / width, max(np.sqrt(variances[e, k]) / width, 1.0)
                for dominant in range(2):
                    masses[e, dominant] = bin_mass(np.floor(means[dominant, k] / width), mean, spread)
            largest = max(largest, delta_max_row(masses[0], masses[1]))
        first += count
    return largest


@inlined
def _step(arguments: tuple, count: int) -> None:
    units, _, (watched, masses), inputs, readings, at = arguments
    for row in range(count):
        if inputs.known[row] >= 0:
            means, variances = inputs.mean[row], inputs.variance[row]
            readings[row, at.delta_max] = incongruence(units, means, variances, watched, masses)


class CloneIncongruence(FittedSignal):
    name, step, needs_clone = "incongruence", _step, True

    def declare(self) -> _Readings:
        return _Readings(delta_max=Reading(steps=12, floor=0.3))

    def memory(self, slots: int) -> tuple:
        return self.layout.watched, np.zeros((2, 2))
