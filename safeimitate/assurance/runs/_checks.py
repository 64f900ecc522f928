"""Checks of arguments."""

from collections.abc import Iterable
from typing import Any

import numpy as np


def check_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}.")


def listed(given: Any) -> list[Any]:
    """An argument that may be one value or several. Text is one."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
