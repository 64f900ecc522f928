"""Checks of the levels and counts that every guarantee is stated in."""

from numbers import Integral, Real


def check_level(name: str, value: object) -> float:
    """``value`` as a float, if it lies strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must be a number strictly between 0 and 1, got {value!r}.")
    return float(value)


def check_count(name: str, value: object, least: int = 0) -> int:
    """``value`` as an int, if it is a whole number from ``least`` up."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, at least {least}, got {value!r}.")
    return int(value)
