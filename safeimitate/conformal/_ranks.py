"""Conformal p-values, and the rank at which an alarm keeps its guarantee."""

import bisect
import math
from decimal import ROUND_CEILING, Context

import numpy as np
from numpy.typing import ArrayLike

from .._compile import kernel
from ._checks import check_count, check_level

# alpha=0.29 is stored just below 29/100, and must still allow 29 exceedances in 100.
_ROUNDING = 1 + 1e-12


def allowed_exceedances(n: int, alpha: float, confidence: float | None = None) -> int:
    """The largest k such that alarming when ``p <= k / (n + 1)`` keeps the guarantee; 0 if there is none.

    The plain one is a false-alarm rate of at most ``alpha`` on average over calibrations of size ``n``.
    With ``confidence``, the rate of this very calibration is at most ``alpha`` with that probability.

    >>> allowed_exceedances(199, 0.05), allowed_exceedances(199, 0.05, confidence=0.95)
    (10, 5)
    """
    n, alpha = check_count("n", n), check_level("alpha", alpha)
    if confidence is None:
        return min(n, math.floor(alpha * (n + 1) * _ROUNDING))
    from scipy.special import betainc

    wanted = check_level("confidence", confidence) / _ROUNDING
    # The share of new scores above the k-th largest of n follows Beta(k, n + 1 - k).
    return bisect.bisect_left(range(1, n + 1), True, key=lambda k: betainc(k, n + 1 - k, alpha) < wanted)


def required_size(alpha: float, confidence: float | None = None) -> int:
    """The fewest calibration scores with which an alarm at level ``alpha`` is possible.

    >>> required_size(0.05), required_size(0.05, confidence=0.95)
    (19, 59)
    """
    alpha = check_level("alpha", alpha)
    if confidence is None:
        return max(1, math.ceil(1 / (alpha * _ROUNDING)) - 1)
    wanted = check_level("confidence", confidence) / _ROUNDING
    return max(1, math.ceil(math.log1p(-wanted) / math.log1p(-alpha)))


def alarm_level(
    n: int,
    alpha: float,
    confidence: float | None = None,
    *,
    what: str = "calibration episodes",
    remedy: str = "Collect more with si.rollout()",
) -> float:
    """The p-value at or below which to alarm. ``what`` and ``remedy`` word the error if ``n`` is too small.

    >>> alarm_level(39, 0.06)
    0.05
    """
    k = allowed_exceedances(n, alpha, confidence)
    if k:
        return k / (n + 1)
    asked = f"alpha={alpha:g}" + ("" if confidence is None else f" with confidence={confidence:g}")
    message = f"{asked} needs at least {required_size(alpha, confidence)} {what}, got {n}. {remedy}"
    if n:
        least = 1 / (n + 1) if confidence is None else -math.expm1(math.log1p(-confidence) / n)
        rounded_up = Context(prec=2, rounding=ROUND_CEILING).create_decimal(f"{least:.14g}")
        if rounded_up < 1:
            message += f", or use alpha >= {float(rounded_up):g}"
    raise ValueError(message + ".")


@kernel
def p_value(sorted_scores: np.ndarray, score: float) -> float:
    """:func:`p_values` for one score, callable from other kernels. The order of the array is not checked."""
    n, low = len(sorted_scores), int(np.searchsorted(sorted_scores, np.fmin(score, np.inf)))
    # max(n, low) is n. A divisor that the compiler knew to be fixed would, in a caller's loop, become a
    # product with its reciprocal, and that can leave p one bit above the alarm level k / (n + 1).
    return (1 + n - low) / (max(n, low) + 1)


def p_values(sorted_scores: ArrayLike, scores: ArrayLike) -> np.ndarray:
    """``(1 + #{calibration >= score}) / (n + 1)`` for each score; NaN counts as infinity.

    >>> p_values([1.0, 2.0, 3.0], [0.0, 3.0, 4.0])
    array([1.  , 0.5 , 0.25])
    """
    calibration, scores = np.asarray(sorted_scores, float, order="C"), np.asarray(scores, float)
    if calibration.ndim != 1 or not np.array_equal(calibration, np.sort(calibration), equal_nan=True):
        raise ValueError("sorted_scores must be one-dimensional and ascending; pass np.sort(scores).")
    below = calibration.searchsorted(np.fmin(scores, np.inf))
    return np.asarray((1 + len(calibration) - below) / (len(calibration) + 1))
