"""Catching unknowns with a PAC guarantee (Liu, Garrepalli, Dietterich, Fern, Hendrycks 2018)."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ._checks import check_level


def _size_times_squared_margin(alien_share: float, confidence: float) -> float:
    """From the DKW inequality on both samples at once."""
    share, confidence = check_level("alien_share", alien_share), check_level("confidence", confidence)
    return 0.5 * math.log(2 / (1 - math.sqrt(confidence))) * ((2 - share) / share) ** 2


def alien_sample_size(alien_share: float, margin: float, confidence: float = 0.95) -> int:
    """How many clean scores, and as many mixed ones, keep the recall within ``margin`` of its target.

    >>> alien_sample_size(alien_share=0.2, margin=0.05)
    70783
    """
    size = _size_times_squared_margin(alien_share, confidence) / check_level("margin", margin) ** 2
    return math.floor(size) + 1


def _sorted_scores(name: str, scores: ArrayLike) -> np.ndarray:
    scores = np.asarray(scores, float)
    if scores.ndim != 1 or not scores.size:
        raise ValueError(
            f"{name} must be a one-dimensional array of anomaly scores, got shape {scores.shape}."
        )
    return np.sort(np.fmin(scores, np.inf))  # NaN counts as infinity


def alien_threshold(
    clean: ArrayLike,
    mixed: ArrayLike,
    alien_share: float,
    miss_rate: float = 0.05,
    *,
    confidence: float | None = None,
) -> float:
    """The highest threshold at or below which an estimated share ``miss_rate`` of the aliens score.

    ``clean`` holds anomaly scores of nominal data that the detector was not fitted on, and ``mixed`` those of
    unlabelled data with a known share of aliens. Alarm above the threshold. With samples of
    :func:`alien_sample_size`, recall is at least ``1 - miss_rate - margin`` with its confidence.

    With ``confidence``, the margin of these samples is taken off first, so that recall is at least
    ``1 - miss_rate`` with that probability. Neither form bounds false alarms.

    >>> alien_threshold([1, 2, 3, 4], [2, 4, 8, 9], alien_share=0.5)
    4.0
    """
    clean, mixed = _sorted_scores("clean", clean), _sorted_scores("mixed", mixed)
    share, allowed = check_level("alien_share", alien_share), check_level("miss_rate", miss_rate)
    if confidence is not None:
        size, needed = min(len(clean), len(mixed)), alien_sample_size(share, allowed, confidence)
        if size < needed:
            raise ValueError(
                f"miss_rate={miss_rate:g} with confidence={confidence:g} needs at least {needed} scores in "
                f"each sample, got {size}. Collect more, or allow a higher miss_rate."
            )
        allowed -= math.sqrt(_size_times_squared_margin(share, confidence) / size)
    candidates = np.union1d(clean, mixed)
    nominal, everything = (np.searchsorted(s, candidates, side="right") / len(s) for s in (clean, mixed))
    missed = (everything - (1 - share) * nominal) / share
    return float(candidates[missed <= allowed].max(initial=-np.inf))
