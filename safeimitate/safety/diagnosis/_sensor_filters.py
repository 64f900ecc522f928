"""Explanations of an alarm by faulty sensors: small extended Kalman filters on the learned dynamics.

An explanation names up to `MOST_FAULTS` sensors, each with a fault's kind and an onset. A filter's state is
the true value x, an offset b and a slope p; the sensor reads x + b + p·φ, where φ is the fault's age for a
drift and the raw value for a gain. The sound sensors inform x through their own predicted changes.
Everything is in standard units.
"""

from typing import Any, NamedTuple

import numpy as np

from safeimitate._compile import inlined, kernel
from safeimitate.models import BLOCK, Dynamics, Units, forward, read_forecast, show_step, wrapped
from safeimitate.safety.diagnosis._copies import Copies, copied, find_echoes

OFFSET, DRIFT, GAIN, NOISE, MISSING = range(5)
MOST_FAULTS = 3

# Per kind: the prior spread of b, of p, and of added noise.
_PRIORS = np.array([[2, 0, 0], [0.05, 0.06, 0], [0, 0.5, 0], [0, 0, 0.3], [0, 0, 0]])
_UPKEEP = np.array([0, 0.25, 0.25, 0.25, 0])  # per step, for the kinds that can also mimic physics
_CAUTION = 4.0  # the other sensors' errors are correlated, so their word counts this many times less
_ADAPTING, _FADING = 0.15, 0.15
_DOUBT, _DOUBTED = 0.4, 6
_UNREADABLE = 50.0  # the cost of a reading that is not finite and not explained
_FARTHEST = 6.0  # from the demonstrations' mean; unobserved, an estimate must not run away


class Explanations(NamedTuple):
    """A row for each. The first six fields have a place for each fault, with -1 as the sensor if unused."""

    sensor: np.ndarray
    kind: np.ndarray
    age: np.ndarray  # steps from the onset
    mean: np.ndarray  # of (x, b, p)
    covariance: np.ndarray
    record: np.ndarray  # fading sums of how far x, and the last reading, were from readings that ended a gap
    believed: np.ndarray  # the last state, as the explanation sees it
    inflation: np.ndarray  # of each sensor's predicted variance
    surprise: np.ndarray  # at each sensor's last reading
    cost: np.ndarray  # a negative log-likelihood
    vagueness: np.ndarray  # the part of the cost that is due to a wide predicted spread


class _Ahead(NamedTuple):
    """Scratch space for the forecasts that all the explanations need at one step."""

    states: np.ndarray
    forecasts: np.ndarray  # for each state: the change, its spread and the log-odds of a repeat
    believed: np.ndarray  # each explanation's row in those
    nudged: np.ndarray  # and each of its faults'


class _Step(NamedTuple):
    """Scratch space for one step of one explanation. Per column, but for ``slopes``, which is per fault."""

    change: np.ndarray
    spread: np.ndarray
    repeat: np.ndarray
    slopes: np.ndarray  # of the change, in the fault's true value
    error: np.ndarray
    doubt: np.ndarray  # the variance that the true values' uncertainty adds to the error
    sound: np.ndarray
    echoes: np.ndarray
    period: np.ndarray
    middle: np.ndarray  # of the range in which a column with a period is read


@inlined
def error_cost(error: float, variance: float) -> float:
    """Negative log-likelihood under the Student-t errors that the dynamics were trained with."""
    return 2.5 * np.log1p(error**2 / (4 * variance)) + 0.5 * np.log(variance)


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
def _nudge(found: Explanations, e: int, m: int) -> float:
    """By how much to move a true value, to find the forecast's slope in it; 0 if it is certain."""
    spread = np.sqrt(found.covariance[e, m, 0, 0])
    return min(max(spread, 0.02), 0.5) if found.sensor[e, m] >= 0 and spread > 0 else 0.0


@inlined
def _gather(units: Units, copies: Copies, found: Explanations, echoes: np.ndarray, ahead: _Ahead) -> int:
    """List each believed state, and again with each uncertain true value nudged. Returns their count."""
    states, count, own = ahead.states, 0, 0
    for e in range(len(found.cost)):
        known = e > 0
        for k in range(len(echoes)):
            states[count, k] = min(max(found.believed[e, k], -1e6), 1e6)
            known &= states[count, k] == states[own, k]  # explanations that have just parted share a forecast
        if not known:
            own, count = count, count + 1
        ahead.believed[e] = own
        for m in range(MOST_FAULTS):
            j, nudge = found.sensor[e, m], _nudge(found, e, m)
            if nudge:
                for k in range(len(echoes)):
                    # An error in a true value is much the same in older frames, or it would pass for motion.
                    moved = k == j or (echoes[k] and copies.root[k] == j)
                    states[count, k] = states[own, k] + moved * nudge * units.scale[j] / units.scale[k]
                ahead.nudged[e, m], count = count, count + 1
    return count


@inlined
def _forecast(
    units: Units, dynamics: Dynamics, work: Any, controls: np.ndarray, count: int, ahead: _Ahead
) -> None:
    """From the first ``count`` states, under ``controls[0]``. Whole blocks of rows are the fastest."""
    sizes, out = (dynamics.pace, dynamics.period), ahead.forecasts
    for first in range(0, count, BLOCK):
        rows = min(count - first, BLOCK)
        for row in range(rows):
            show_step(units, sizes, ahead.states[first + row :], controls, 0, 0, work.work.inputs[row, 0])
        forward(work.work, rows)
        for row in range(rows):
            read_forecast(dynamics.pace, row, work)
            for k in range(len(dynamics.pace)):
                out[first + row, 0, k], out[first + row, 1, k] = work.change[k], work.spread[k]
                out[first + row, 2, k] = work.repeat[k]


@inlined
def _look_ahead(found: Explanations, e: int, ahead: _Ahead, step: _Step) -> None:
    """Take one explanation's forecast, and its slopes."""
    own, out = ahead.believed[e], ahead.forecasts
    for k in range(len(step.change)):
        step.change[k], step.spread[k], step.repeat[k] = out[own, 0, k], out[own, 1, k], out[own, 2, k]
    for m in range(MOST_FAULTS):
        nudge = _nudge(found, e, m)
        for k in range(len(step.change)):
            step.slopes[m, k] = (out[ahead.nudged[e, m], 0, k] - step.change[k]) / nudge if nudge else 0.0


@inlined
def _filter(
    found: Explanations, e: int, m: int, last: np.ndarray, state: np.ndarray, zero: float, step: _Step
) -> bool:
    """One step of one fault's filter; whether it takes the sensor's reading for missing."""
    j, kind, slopes = found.sensor[e, m], found.kind[e, m], step.slopes[m]
    mean, covariance, inflation = found.mean[e, m], found.covariance[e, m], found.inflation[e]
    found.age[e, m] += 1
    if found.age[e, m] == 0:
        covariance[1, 1], covariance[2, 2] = _PRIORS[kind, 0] ** 2, _PRIORS[kind, 1] ** 2
        inflation[j] += (_PRIORS[kind, 2] / step.spread[j]) ** 2

    before, information, pull, gap = mean[0], 1e-12, 0.0, covariance[0, 0] > 1e-9
    for k in range(len(state)):
        if step.sound[k] and not step.echoes[k] and np.isfinite(state[k]) and state[k] != last[k]:
            weight = 1 / (_CAUTION * (step.spread[k] ** 2 * inflation[k] + step.error[k] ** 2 / 4))
            information += weight * slopes[k] ** 2
            pull += weight * slopes[k] * step.error[k]
    _correct(mean, covariance, (1.0, 0.0, 0.0), pull / information, 1 / information)

    variance = step.spread[j] ** 2 * inflation[j]
    mean[0] += step.change[j] + slopes[j] * (mean[0] - before)
    for a in range(3):
        covariance[0, a] *= 1 + slopes[j]
        covariance[a, 0] *= 1 + slopes[j]
    # The dynamics are never trusted so far that a noisy reading counts for nothing.
    process = max(step.spread[j] ** 2, 0.15 * variance) if kind == NOISE else variance
    covariance[0, 0] += process + step.doubt[j]

    unreadable = not np.isfinite(state[j])
    blank = unreadable or state[j] == last[j] or abs(state[j] - zero) <= 1e-12 * abs(zero)
    step.error[j] = step.doubt[j] = 0.0
    if unreadable or (kind == MISSING and blank):
        mean[0], covariance[0, 0] = min(max(mean[0], -_FARTHEST), _FARTHEST), min(covariance[0, 0], 4.0)
        return kind == MISSING
    gain = kind == GAIN
    phi = mean[0] - zero if gain else found.age[e, m] + 1.0
    step.error[j] = wrapped(state[j] - mean[0] - mean[1] - mean[2] * phi, step.period[j])
    if kind == MISSING and gap and np.isfinite(last[j]):
        record = found.record[e, m]
        record[0] += _FADING * (abs(step.error[j]) - record[0])
        record[1] += _FADING * (abs(state[j] - last[j]) - record[1])
    looks = 1 + gain * mean[2], 1.0, phi
    step.doubt[j] = _correct(mean, covariance, looks, step.error[j], variance - process + 1e-12) - variance
    return False


@inlined
def _compare(found: Explanations, e: int, last: np.ndarray, state: np.ndarray, step: _Step) -> None:
    """Each sensor's error, as if it were sound."""
    for k in range(len(state)):
        expected = np.isfinite(state[k]) and not (state[k] == last[k] and step.repeat[k] > 0)
        step.error[k] = (
            wrapped(state[k] - found.believed[e, k] - step.change[k], step.period[k]) if expected else 0.0
        )
        step.doubt[k], step.sound[k] = 0.0, True
        for m in range(MOST_FAULTS):
            if found.sensor[e, m] == k:
                step.sound[k] = False
            else:
                step.doubt[k] += step.slopes[m, k] ** 2 * found.covariance[e, m, 0, 0]


@inlined
def _charge(
    found: Explanations, e: int, last: np.ndarray, state: np.ndarray, zero: np.ndarray, step: _Step
) -> None:
    """Run the filters, and add this step's cost."""
    inflation, surprise = found.inflation[e], found.surprise[e]
    left_over = allowed = 0.0
    for k in range(len(state)):
        repeated = np.logaddexp(0.0, -step.repeat[k]) if state[k] == last[k] else 0.0
        surprise[k] = repeated if np.isfinite(state[k]) else _UNREADABLE
    for m in range(MOST_FAULTS):
        j = found.sensor[e, m]
        if j >= 0 and _filter(found, e, m, last, state, zero[j], step):
            surprise[j] = 0.5  # what an ordinary reading costs on average
    for k in range(len(state)):
        if step.echoes[k]:
            surprise[k] = 0.0
            continue
        variance = step.spread[k] ** 2 * inflation[k] + step.doubt[k]
        found.cost[e] += surprise[k] + error_cost(step.error[k], variance)
        surprise[k] += error_cost(step.error[k] / np.sqrt(variance), 1.0)
        found.vagueness[e] += np.log(step.spread[k])
        seen = inflation[k] * min(max(step.error[k] ** 2 / variance, 0.0), 25.0)
        inflation[k] = max(inflation[k] + _ADAPTING * (seen - inflation[k]), 1.0)
        left_over += np.log(inflation[k])
        allowed += 0.3
    for m in range(MOST_FAULTS):
        j = found.sensor[e, m]
        if j >= 0:
            found.cost[e] += _UPKEEP[found.kind[e, m]]
            if found.kind[e, m] == NOISE:
                left_over -= np.log(inflation[j])
    # Changed physics can be half explained by a faulty sensor. A true explanation leaves nothing over.
    # An offset explains one step alone, and is not held to account for all that follows.
    if found.sensor[e, 0] >= 0 and (found.kind[e, 0] != OFFSET or found.age[e, 0] < _DOUBTED):
        found.cost[e] += _DOUBT * max(left_over - allowed, 0.0)


@inlined
def _believe(
    copies: Copies, found: Explanations, e: int, before: np.ndarray, state: np.ndarray, step: _Step
) -> None:
    """Sound readings as they are, true values for the others, and copies to match."""
    believed = found.believed[e]
    for k in range(len(state)):
        reckoned = min(max(before[k] + step.change[k], -_FARTHEST), _FARTHEST)
        believed[k] = state[k] if np.isfinite(state[k]) else reckoned
    for m in range(MOST_FAULTS):
        j = found.sensor[e, m]
        if j >= 0:
            found.mean[e, m, 0] = step.middle[j] + wrapped(
                found.mean[e, m, 0] - step.middle[j], step.period[j]
            )
            believed[j] = found.mean[e, m, 0]
    for k in range(len(state)):
        if step.echoes[k] and step.sound[k]:
            due = copied(copies, k, before, believed)
            believed[k] = state[k] if abs(due - state[k]) < 1e-5 else due


@kernel
def advance(
    units: Units,
    dynamics: Dynamics,
    work: Any,
    copies: Copies,
    middle: np.ndarray,
    found: Explanations,
    states: np.ndarray,
    controls: np.ndarray,
) -> None:
    """Take in ``states[1:]``, and the ``controls`` that led to them. ``work`` is a `forecast_space`."""
    d, n, zero = states.shape[1], len(found.cost), -units.centre / units.scale
    rows, flags, slopes = np.zeros((5, d)), np.zeros((2, d), np.bool_), np.zeros((MOST_FAULTS, d))
    step = _Step(
        rows[0], rows[1], rows[2], slopes, rows[3], rows[4], flags[0], flags[1], dynamics.period, middle
    )
    most, places = n * (1 + MOST_FAULTS), (np.empty(n, np.int64), np.empty((n, MOST_FAULTS), np.int64))
    ahead = _Ahead(np.empty((most, d)), np.empty((most, 3, d)), *places)
    for t in range(len(controls)):
        last, state = states[t], states[t + 1]
        find_echoes(copies, last, state, step.echoes)
        _forecast(
            units, dynamics, work, controls[t:], _gather(units, copies, found, step.echoes, ahead), ahead
        )
        for e in range(n):
            _look_ahead(found, e, ahead, step)
            _compare(found, e, last, state, step)
            _charge(found, e, last, state, zero, step)
            _believe(copies, found, e, ahead.states[ahead.believed[e]], state, step)
