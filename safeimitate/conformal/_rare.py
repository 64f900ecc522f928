"""How classes with too few calibration examples share the level with the others."""

import numpy as np

from ._ranks import allowed_exceedances, required_size


def class_confidence(confidence: float | None, classes: int) -> float | None:
    """The confidence for each class at which all hold together, by the union bound."""
    return None if confidence is None else 1 - (1 - confidence) / classes


def rare_threshold(
    scores: np.ndarray, codes: np.ndarray, counts: np.ndarray, alpha: float, confidence: float | None
) -> tuple[float, int | None]:
    """The shared gate's threshold for rare classes, and the class, if any, that gives up one rank for it.

    Of the n + 1 exchangeable examples, alpha (n + 1) may be missed. Each common class takes the whole part of
    its own share. The rare ones lose at most their one strangest example. If even together their share is
    less than that, they take a miss from the largest class, or one that rounding left over. With none to
    take, the threshold is infinite.
    """
    needed = required_size(alpha, confidence)
    if counts.min() > needed:
        return np.inf, None
    # A class of exactly `needed` is as large as a rare one with the new example counted in, so it joins them.
    pool, donor = scores[counts[codes] <= needed], None
    if len(pool) < needed:
        if confidence is not None:
            return np.inf, None
        taken = [allowed_exceedances(max(count - 1, 0), alpha) for count in counts.tolist()]
        if max(taken) > 1:
            donor = int(counts.argmax())
        elif sum(taken) >= allowed_exceedances(len(scores), alpha):
            return np.inf, None
    # Raising a threshold keeps the guarantee, and a rare class should not face a stricter one than all do.
    overall = np.sort(scores)[-allowed_exceedances(len(scores), alpha, confidence)]
    return float(pool.max(initial=overall)), donor
