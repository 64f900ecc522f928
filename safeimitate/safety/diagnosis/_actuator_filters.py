"""Explanations of an alarm by a faulty actuator or changed physics: Kalman filters on the response model.

Each holds that the state changes by f(s, v) + w, where f is the response, w a steady disturbance, and
v = (1 + γ + g)·a + b·h what the actuator makes of the action a of ``delay`` steps ago; h is half its range.
The filters differ in the delay, and in their priors on θ = (γ, g, b) and w.
"""

from typing import NamedTuple

import numpy as np

from safeimitate._compile import inlined, kernel
from safeimitate.models import Motion, Response, Units, respond, wrapped
from safeimitate.safety.diagnosis._copies import Copies, copied, find_echoes
from safeimitate.safety.diagnosis._sensor_filters import error_cost

_SECANT = 0.1  # half ranges
_ROUGHNESS = 0.1  # no explanation is expected to be right to within less than this share of the fault
_ADAPTING = 0.15
_FADING = 0.85
_MOST_BEHIND = 25.0  # in cost, so that the best explanation can change
_MOST_MISFIT = 100.0


class Filters(NamedTuple):
    """A row for each explanation. The first has no fault."""

    delay: np.ndarray
    wander: np.ndarray  # the variance that a step adds to each of θ, and last to w in paces
    mean: np.ndarray  # of θ
    covariance: np.ndarray
    push: np.ndarray  # w
    push_variance: np.ndarray
    inflation: np.ndarray  # of each column's predicted variance
    cost: np.ndarray  # a negative log-likelihood, less the best one's
    misfit: np.ndarray  # a fading sum of squared errors, less what they should be with no fault


class _Step(NamedTuple):
    """Scratch space for one step. Per column, but for ``action`` and ``looks``."""

    noise: np.ndarray  # the errors' variance; 0 for a column that says nothing
    error: np.ndarray
    slopes: np.ndarray  # of the change, in each action dimension
    action: np.ndarray
    looks: np.ndarray  # (3, θ): an error's slopes in θ, those times the covariance, and θ before the step


@inlined
def _delivered(response: Response, filters: Filters, h: int, sent: np.ndarray, out: np.ndarray) -> None:
    theta, a = filters.mean[h], len(sent)
    for k in range(a):
        half = 0.5 * (response.high[k] - response.low[k])
        out[k] = (1 + theta[0] + theta[1 + k]) * sent[k] + half * theta[1 + a + k]


@inlined
def _find_slopes(units: Units, response: Response, state: np.ndarray, work: Motion, step: _Step) -> None:
    """By secants from ``step.action``, which ``work`` holds the response to, towards the middle."""
    for j in range(len(state)):
        step.error[j] = work.change[j]
    for k in range(len(step.action)):
        low, high, given = response.low[k], response.high[k], step.action[k]
        start = min(max(given, low), high)
        stride = 0.5 * _SECANT * (high - low) * (1 if start < 0.5 * (low + high) else -1)
        step.action[k] = start + stride
        respond(units, response, state, step.action, work)
        step.action[k] = given
        for j in range(len(state)):
            step.slopes[k, j] = (work.change[j] - step.error[j]) / stride if work.spread[j] < np.inf else 0.0


@inlined
def _learn(response: Response, filters: Filters, h: int, sent: np.ndarray, step: _Step) -> None:
    """Update one filter by each column's error in turn, and charge it for them."""
    theta, covariance, inflation = filters.mean[h], filters.covariance[h], filters.inflation[h]
    looks, shared, before = step.looks[0], step.looks[1], step.looks[2]
    a, size, misfit = len(sent), len(theta), 0.0
    for p in range(size):
        before[p] = theta[p]
        covariance[p, p] += filters.wander[h, p]
        looks[p] = shared[p] = 0.0
    learns = covariance[0, 0] + covariance[size - 1, size - 1] > 0
    for j in range(len(inflation)):
        if not step.noise[j] > 0:
            continue
        error = step.error[j]
        misfit += min(error**2 / step.noise[j], _MOST_MISFIT) - 1.5
        filters.push_variance[h, j] += filters.wander[h, size] * response.pace[j] ** 2
        doubt = filters.push_variance[h, j]
        if learns:
            looks[0] = 0.0
            for k in range(a):
                low, high = response.low[k], response.high[k]
                within = low - 0.05 * (high - low) <= step.action[k] <= high + 0.05 * (high - low)
                looks[1 + k] = within * step.slopes[k, j] * sent[k]
                looks[1 + a + k] = within * step.slopes[k, j] * 0.5 * (high - low)
                looks[0] += looks[1 + k]
            for p in range(size):
                shared[p] = 0.0
                for q in range(size):
                    shared[p] += covariance[p, q] * looks[q]
                doubt += looks[p] * shared[p]
                error -= looks[p] * (theta[p] - before[p])
        noise = step.noise[j] * inflation[j]
        doubt = max(doubt, 0.0)
        surprise = error**2 / (noise + doubt)
        filters.cost[h] += error_cost(error, noise + doubt)
        inflation[j] = max(inflation[j] * (1 + _ADAPTING * (min(surprise, 25.0) - 1)), 1.0)
        total = doubt + noise * max(0.8 + 0.2 * surprise, 1.0)  # an outlier counts as under Student's t
        filters.push[h, j] += filters.push_variance[h, j] * error / total
        filters.push_variance[h, j] *= 1 - filters.push_variance[h, j] / total
        for p in range(size if learns else 0):
            theta[p] += shared[p] * error / total
            for q in range(size):
                covariance[p, q] -= shared[p] * shared[q] / total
    filters.misfit[h] = _FADING * filters.misfit[h] + (1 - _FADING) * misfit


@kernel
def advance(
    units: Units,
    response: Response,
    work: Motion,
    copies: Copies,
    filters: Filters,
    states: np.ndarray,
    actions: np.ndarray,
    first: int,
    onset: int,
) -> None:
    """Take in the steps from ``first`` on. Until a late action arrives, the one before ``onset`` holds."""
    d, a = states.shape[1], actions.shape[1]
    step = _Step(np.zeros(d), np.zeros(d), np.zeros((a, d)), np.zeros(a), np.zeros((3, 1 + 2 * a)))
    echoes = np.zeros(d, np.bool_)
    for t in range(first, len(actions)):
        last, state = states[t], states[t + 1]
        find_echoes(copies, last, state, echoes)
        # One set of slopes serves all, and is taken where the best explanation has the action.
        if not units.classes[0]:
            _delivered(response, filters, int(filters.cost.argmin()), actions[t], step.action)
            respond(units, response, last, step.action, work)
            _find_slopes(units, response, last, work, step)
        for h in range(len(filters.cost)):
            sent = actions[max(t - filters.delay[h], onset - 1, 0)]
            _delivered(response, filters, h, sent, step.action)
            respond(units, response, last, step.action, work)
            for j in range(d):
                step.error[j] = (
                    wrapped(state[j] - last[j], response.period[j]) - work.change[j] - filters.push[h, j]
                )
                if not h:
                    noise = work.spread[j] ** 2 + (_ROUGHNESS * step.error[j]) ** 2
                    # A reading that repeats itself has met a stop, or is stuck: no actuator explains that.
                    silent = echoes[j] or state[j] == last[j] or not noise < np.inf
                    step.noise[j] = 0.0 if silent else noise
            _learn(response, filters, h, sent, step)
        least = filters.cost.min()
        for h in range(len(filters.cost)):
            filters.cost[h] = min(filters.cost[h] - least, _MOST_BEHIND)


@kernel
def foresee(
    units: Units,
    response: Response,
    work: Motion,
    copies: Copies,
    middle: np.ndarray,
    state: np.ndarray,
    actions: np.ndarray,
) -> np.ndarray:
    """The state once ``actions``, which are on their way, have run."""
    for action in actions:
        respond(units, response, state, action, work)
        last, state = state, state + work.change
        for c in range(len(state)):
            if work.change[c] and response.period[c] < np.inf:
                state[c] = middle[c] + wrapped(state[c] - middle[c], response.period[c])
        for c in range(len(state)):
            if copies.source[c] >= 0:
                state[c] = copied(copies, c, last, state)
    return state
