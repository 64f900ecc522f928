"""The action, incongruence and transition signals of one step."""

import math

import numpy as np

from safeimitate._compile import inlined
from safeimitate.cloning import Beliefs, Forecast, Units
from safeimitate.incongruence import delta_max_row

SIGNALS = ("state", "action", "incongruence", "transition")
STATE, ACTION, INCONGRUENCE, TRANSITION = range(4)

BINS = 32  # across the range of each continuous action dimension
LEAST_PROBABILITY = 1e-9
_LEAST_SPREAD = 0.02  # of an action, in standard units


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
def control_spread(beliefs: Beliefs, k: int) -> float:
    return np.sqrt(beliefs.variance[2, k] + _LEAST_SPREAD**2)


@inlined
def action_surprise(
    units: Units, beliefs: Beliefs, watched: np.ndarray, control: np.ndarray, out: np.ndarray
) -> float:
    """The largest surprise in ``watched`` dimensions, 0 for the clone's action; each goes to ``out``."""
    first, largest = 0, 0.0
    for k, count in enumerate(units.classes):
        if not watched[k]:
            surprise = 0.0
        elif count:
            surprise = choice_surprise(beliefs.centre[2], first, count, control[k])
        else:
            surprise = (control[k] - beliefs.centre[2, k]) / control_spread(beliefs, k)
        out[k] = soften(surprise)
        largest = max(largest, abs(surprise))
        first += count
    return largest


@inlined
def bin_mass(index: float, mean: float, spread: float) -> float:
    scale = np.float32(1 / (math.sqrt(2) * spread))
    return 0.5 * (math.erf(np.float32(index + 1 - mean) * scale) - math.erf(np.float32(index - mean) * scale))


@inlined
def incongruence(units: Units, beliefs: Beliefs, watched: np.ndarray, masses: np.ndarray) -> float:
    """Δmax between the two ensembles, in the dimension where it is largest."""
    first, largest = 0, 0.0
    for k, count in enumerate(units.classes):
        if watched[k] and count:
            p, q = beliefs.centre[0, first : first + count], beliefs.centre[1, first : first + count]
            largest = max(largest, delta_max_row(p, q))
        elif watched[k]:
            # Equation 3 reads only the two dominant bins, which are those that hold the two means.
            span = min(max((units.action_high[k] - units.action_low[k]) / units.action_scale[k], 1e-3), 8.0)
            width = span / BINS
            for e in range(2):
                mean, spread = beliefs.centre[e, k] / width, max(np.sqrt(beliefs.variance[e, k]) / width, 1.0)
                for dominant in range(2):
                    masses[e, dominant] = bin_mass(
                        np.floor(beliefs.centre[dominant, k] / width), mean, spread
                    )
            largest = max(largest, delta_max_row(masses[0], masses[1]))
        first += count
    return largest


@inlined
def residual(expected: Forecast, j: int, change: float) -> tuple[float, float]:
    """A sensor's error in units of its predicted spread, and the surprise that it did, or did not, repeat."""
    z = (change - expected.change[j]) / expected.spread[j]
    against = -expected.repeat[j] if change == 0 else expected.repeat[j]
    if against < -6:  # the usual case, where the logarithm below is all but 0
        return (0.0 if change == 0 else z), 0.0
    surprise = min(against, 12.0) if against > 6 else np.log1p(np.exp(against))
    # A sensor that was likely to repeat has made no error by repeating.
    return (z * (1 - np.exp(-surprise)) if change == 0 else z), surprise
