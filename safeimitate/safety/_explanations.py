"""Explanations of an alarm, each a small extended Kalman filter on the learned dynamics.

An explanation names a sensor, a fault's shape and an onset. Its state is the true value x, an offset b and a
slope p; the sensor reads x + b + p·φ, where φ is the fault's age for a drift and the raw value for a gain.
The other sensors inform x through their own predicted changes. Everything is in standard units.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from safeimitate._compile import inlined, kernel

SOUND, OFFSET, DRIFT, GAIN, NOISE, MISSING = range(6)

# Per shape: the prior spread of b, of p, and of added noise.
_PRIORS = np.array([[0, 0, 0], [2, 0, 0], [0.05, 0.06, 0], [0, 0.5, 0], [0, 0, 0.3], [0, 0, 0]])
_UPKEEP = np.array([0, 0, 0.25, 0.25, 0.25, 0])  # per step, for the shapes that can also mimic physics
_CAUTION = 4.0  # the other sensors' errors are correlated, so their word counts this many times less
_ADAPTING = 0.15
_DOUBT = 0.4


class Explanations(NamedTuple):
    """A row for each. ``age`` counts steps from the onset, and ``cost`` is a negative log-likelihood."""

    sensor: np.ndarray
    shape: np.ndarray
    age: np.ndarray
    mean: np.ndarray  # of (x, b, p)
    covariance: np.ndarray
    inflation: np.ndarray  # of each sensor's predicted variance
    cost: np.ndarray
    vagueness: np.ndarray  # the part of the cost that is due to a wide predicted spread


@register_jitable
def error_cost(error: Any, variance: float) -> Any:
    """Negative log-likelihood under the Student-t errors that the dynamics were trained with."""
    return 2.5 * np.log1p(error**2 / (4 * variance)) + 0.5 * np.log(variance)


@inlined
def _nudge(covariance: np.ndarray) -> float:
    return np.minimum(np.maximum(np.sqrt(covariance[0, 0]), 0.02), 0.5)


@kernel
def believed_states(found: Explanations, last: np.ndarray) -> np.ndarray:
    """Two rows per explanation: the last state as it sees it, and the same with x nudged, to find slopes."""
    states = np.empty((2 * len(found.sensor), len(last)))
    for row in range(len(states)):
        for k in range(len(last)):
            states[row, k] = last[k]
        e = row // 2
        states[row, found.sensor[e]] = found.mean[e, 0] + (_nudge(found.covariance[e]) if row % 2 else 0.0)
    return states


@inlined
def _correct(
    mean: np.ndarray, covariance: np.ndarray, looks: tuple[float, float, float], error: float, noise: float
) -> float:
    """A Kalman update by one number, which measures ``looks · (x, b, p)``. Returns its error's variance."""
    c, (u, v, w) = covariance, looks
    shared = (
        c[0, 0] * u + c[0, 1] * v + c[0, 2] * w,
        c[1, 0] * u + c[1, 1] * v + c[1, 2] * w,
        c[2, 0] * u + c[2, 1] * v + c[2, 2] * w,
    )
    total = np.maximum(shared[0] * u + shared[1] * v + shared[2] * w, 0.0) + noise
    for a in range(3):
        mean[a] += shared[a] * error / total
        for b in range(3):
            c[a, b] -= shared[a] * shared[b] / total
    c[0, 0] = np.maximum(c[0, 0], 0.0)
    return total


@inlined
def _read(found: Explanations, e: int, reading: float, zero: float, noise: float) -> tuple[float, float]:
    """Correct by the suspect's own reading, NaN if it has none. Returns the error and its variance."""
    mean, covariance = found.mean[e], found.covariance[e]
    if not np.isfinite(reading):  # unobserved, an estimate must not run away
        mean[0] = np.minimum(np.maximum(mean[0], -6.0), 6.0)
        covariance[0, 0] = np.minimum(np.maximum(covariance[0, 0], 0.0), 4.0)
        return 0.0, noise
    gain = found.shape[e] == GAIN
    phi = mean[0] - zero if gain else found.age[e] + 1.0
    error = reading - mean[0] - mean[1] - mean[2] * phi
    return error, _correct(mean, covariance, (1 + gain * mean[2], 1.0, phi), error, noise)


@inlined
def _filter(
    found: Explanations,
    e: int,
    last: np.ndarray,
    state: np.ndarray,
    zero: float,
    told: np.ndarray,
    out: np.ndarray,
) -> bool:
    """One step of one filter; whether it takes the suspect's reading for missing.

    ``out`` gets each sensor's error, and the variance that the doubt about x adds to it.
    """
    j, shape, active = found.sensor[e], found.shape[e], found.age[e] >= 0
    mean, covariance, inflation = found.mean[e], found.covariance[e], found.inflation[e]
    change, nudged, spread, repeat = told[0, 2 * e], told[0, 2 * e + 1], told[1, 2 * e], told[2, 2 * e]
    if found.age[e] == 0:
        covariance[1, 1], covariance[2, 2] = _PRIORS[shape, 0] ** 2, _PRIORS[shape, 1] ** 2
        inflation[j] += (_PRIORS[shape, 2] / spread[j]) ** 2

    nudge, before, information, pull = _nudge(covariance), mean[0], 1e-12, 0.0
    for k in range(len(state)):
        moved, slope = state[k] - last[k], (nudged[k] - change[k]) / nudge
        error = 0.0 if moved == 0 and repeat[k] > 0 else moved - change[k]
        informs = k != j and np.isfinite(error)
        out[0, k], out[1, k] = error if informs else 0.0, slope**2 * covariance[0, 0]
        if informs and moved != 0:
            weight = 1 / (_CAUTION * (spread[k] ** 2 * inflation[k] + error**2 / 4))
            information, pull = information + weight * slope**2, pull + weight * slope * error
    _correct(mean, covariance, (1.0, 0.0, 0.0), pull / information, 1 / information)

    slope, variance = (nudged[j] - change[j]) / nudge, spread[j] ** 2 * inflation[j]
    mean[0] += change[j] + slope * (mean[0] - before)
    for a in range(3):
        covariance[0, a] *= 1 + slope
        covariance[a, 0] *= 1 + slope
    # The dynamics are never trusted so far that a noisy reading counts for nothing.
    process = max(spread[j] ** 2, 0.15 * variance) if shape == NOISE and active else variance
    covariance[0, 0] += process

    blank = state[j] == last[j] or not np.isfinite(state[j]) or abs(state[j] - zero) <= 1e-12 * abs(zero)
    missing = shape == MISSING and active and blank
    out[0, j], total = _read(found, e, np.nan if missing else state[j], zero, variance - process + 1e-12)
    out[1, j] = 0.0 if missing else total - variance
    return missing


@kernel
def advance(
    found: Explanations, last: np.ndarray, state: np.ndarray, zero: np.ndarray, told: np.ndarray
) -> None:
    """Take in ``state``. ``told`` is the forecast from `believed_states`, and ``zero`` a raw reading of 0."""
    errors = np.empty((2, len(state)))
    for e in range(len(found.sensor)):
        found.age[e] += 1
        j, shape, inflation, left_over = found.sensor[e], found.shape[e], found.inflation[e], 0.0
        missing = _filter(found, e, last, state, zero[j], told, errors)
        for k in range(len(state)):
            error, spread = errors[0, k], told[1, 2 * e, k]
            variance = spread**2 * inflation[k] + errors[1, k]
            found.cost[e] += error_cost(error, variance)
            if missing and k == j:
                found.cost[e] += 0.5  # what an ordinary reading costs on average
            elif not np.isfinite(state[k]):
                found.cost[e] += 50
            elif state[k] == last[k]:
                found.cost[e] += np.logaddexp(0.0, -told[2, 2 * e, k])
            found.vagueness[e] += np.log(spread)
            seen = inflation[k] * np.minimum(np.maximum(error**2 / variance, 0.0), 25.0)
            inflation[k] = np.maximum(inflation[k] + _ADAPTING * (seen - inflation[k]), 1.0)
            left_over += 0.0 if k == j and shape == NOISE else np.log(inflation[k])
        # Changed physics can be half explained by a faulty sensor. A true explanation leaves nothing over.
        if shape != SOUND and found.age[e] >= 0:
            found.cost[e] += _DOUBT * np.maximum(left_over - 0.3 * len(state), 0.0) + _UPKEEP[shape]
