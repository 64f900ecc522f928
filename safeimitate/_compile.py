"""The one way in which run-time kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Enough freedom to vectorise sums. "nnan" and "ninf" stay off: non-finite input must reach the alarm.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}


def kernel(function: Function, **options: Any) -> Function:
    """Compile ``function`` on first use, and keep the machine code on disk wherever it can be written."""
    options |= {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # a read-only install and no writable home
        return cast(Function, numba.njit(**options)(function))


def inlined(function: Function) -> Function:
    """A kernel inside the step, which neither allocates nor returns an array.

    It needs no reference counts, which would otherwise take half of a step's time.
    """
    return kernel(function, _nrt=False, forceinline=True)
