"""How far two classifiers disagree: Kittler and Zor, "A Measure of Surprise for Incongruence Detection".

Each measure takes two arrays of class probabilities, broadcasts them, and works over the last axis. Where
classes tie for the most probable, the first one counts.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ._compile import inlined, kernel

__all__ = ["bayesian_surprise", "delta_max", "delta_max_row", "delta_star"]

# Wide enough for half-precision softmax outputs and rounded tables; logits and counts are still caught.
_SUM_TOLERANCE = 0.02
_LEAST_DIVISOR = 1e-300  # a probability over a smaller one may overflow


@inlined
def _dominant(p: np.ndarray, q: np.ndarray) -> tuple[int, int]:
    mu = nu = 0
    top_p, top_q = p[0], q[0]
    for j in range(1, min(len(p), len(q))):
        mu, top_p = (j, p[j]) if p[j] > top_p else (mu, top_p)
        nu, top_q = (j, q[j]) if q[j] > top_q else (nu, top_q)
    return mu, nu


@inlined
def equation_3(p_mu: float, q_mu: float, p_nu: float, q_nu: float) -> float:
    """Δmax from what two experts give to μ, the class that p favours, and to ν, the one that q does."""
    # When mu == nu the second terms vanish by themselves, so the paper's delta needs no branch.
    return 0.5 * max(abs(p_mu - q_mu) + abs(q_nu - q_mu), abs(q_nu - p_nu) + abs(p_mu - p_nu))


@inlined
def delta_max_row(p: np.ndarray, q: np.ndarray) -> float:
    """Equation 3 for two probability vectors of one length, unchecked and callable from other kernels."""
    if len(p) == 0 or len(q) == 0:
        return np.nan
    mu, nu = _dominant(p, q)
    return equation_3(p[mu], q[mu], p[nu], q[nu])


@kernel
def _delta_max(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    result = np.empty(len(p))
    for i in range(len(p)):
        result[i] = delta_max_row(p[i], q[i])
    return result


@kernel
def _delta_star(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    result = np.empty(len(p))
    for i in range(len(p)):
        mu, nu = _dominant(p[i], q[i])
        result[i] = 0.5 * (abs(p[i, mu] - q[i, mu]) + abs(q[i, nu] - p[i, nu]))
    return result


@inlined
def _log_ratio(a: float, b: float) -> float:
    if b < _LEAST_DIVISOR:
        return np.log(a) - np.log(b)
    # Near 1, a ratio would lose the digits of the difference.
    return np.log1p((a - b) / b) if abs(a - b) < b / 8 else np.log(a / b)


@kernel
def _kullback_leibler(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    result = np.empty(len(p))
    for i in range(len(p)):
        total = 0.0
        for j in range(p.shape[1]):
            total += p[i, j] * _log_ratio(p[i, j], q[i, j]) if p[i, j] > 0 else 0.0
        result[i] = max(total, 0.0)
    return result


@kernel
def _first_improper(rows: np.ndarray) -> int:
    for i in range(len(rows)):
        total, negative = 0.0, False
        for j in range(rows.shape[1]):
            total += rows[i, j]
            negative |= rows[i, j] < 0
        if negative or not abs(total - 1) <= _SUM_TOLERANCE:
            return i
    return -1


def _measure(function: Callable[..., np.ndarray], p: ArrayLike, q: ArrayLike) -> np.ndarray:
    p, q = np.asarray(p, float), np.asarray(q, float)
    if not p.ndim or p.shape[-1:] != q.shape[-1:] or not p.shape[-1]:
        raise ValueError(f"p and q need the same classes on their last axis, got {p.shape} and {q.shape}.")
    shape = p.shape if p.shape == q.shape else np.broadcast_shapes(p.shape, q.shape)
    pair = []
    for name, array in ("p", p), ("q", q):
        full = array if array.shape == shape else np.broadcast_to(array, shape).copy()
        rows = np.ascontiguousarray(full.reshape(-1, shape[-1]))
        if (bad := _first_improper(rows)) >= 0:
            raise ValueError(
                f"{name} must hold probabilities (none negative, summing to 1 over the last axis), got "
                f"{rows[bad]}. Apply a softmax to logits, and divide counts by their sum."
            )
        pair.append(rows)
    return function(*pair).reshape(shape[:-1])[()]


def delta_max(p: ArrayLike, q: ArrayLike) -> np.ndarray:
    """Δmax (equation 3): symmetric, in [0, 1], and at most (1 - 1/m)/2 if both favour the same of m classes.

    >>> delta_max([[0.9, 0.1], [0.9, 0.1]], [[0.6, 0.4], [0.2, 0.8]])
    array([0.15, 0.75])
    """
    return _measure(_delta_max, p, q)


def delta_star(p: ArrayLike, q: ArrayLike) -> np.ndarray:
    """Δ* (equation 2): the mean disagreement about the two favoured classes; symmetric, in [0, 1].

    >>> delta_star([[0.9, 0.1], [0.9, 0.1]], [[0.6, 0.4], [0.2, 0.8]])
    array([0.3, 0.7])
    """
    return _measure(_delta_star, p, q)


def bayesian_surprise(p: ArrayLike, q: ArrayLike) -> np.ndarray:
    """The Kullback-Leibler divergence Σ p log(p / q) in nats (equation 1, with the paper's P̃ as ``p``).

    >>> bayesian_surprise([[1.0, 0.0], [0.5, 0.5]], [[0.5, 0.5], [1.0, 0.0]]).round(3)
    array([0.693,   inf])
    """
    return _measure(_kullback_leibler, p, q)
