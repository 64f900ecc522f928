"""Measures of prediction sets."""

import numpy as np
from numpy.typing import ArrayLike


def ambiguity(sets: ArrayLike) -> np.ndarray:
    """(set size - 1) / (classes - 1) for each row of a boolean array of shape (samples, classes).

    It is 0 for one class, 1 for all of them, and negative for an empty set: the ideal answer to an unknown.

    >>> ambiguity([[True, False, False], [True, True, True], [False, False, False]])
    array([ 0. ,  1. , -0.5])
    """
    sets = np.asarray(sets)
    if sets.dtype != bool or sets.ndim != 2 or not sets.shape[1]:
        raise ValueError(f"sets must be boolean, of shape (samples, classes), got {sets.dtype} {sets.shape}.")
    return (sets.sum(axis=1) - 1) / max(sets.shape[1] - 1, 1)
