"""Checks of arguments."""

from collections.abc import Iterable
from typing import Any

import numpy as np


def check_whole(name: str, value: Any, least: int) -> None:
    """Refuse a count of steps or episodes that is not one."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number, at least {least}, got {value!r}.")


def check_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}.")


def listed(given: Any) -> list[Any]:
    """An argument that may be one value or several. Text is one."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
