"""The one way in which run-time kernels are compiled."""

import inspect
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import is_jitted

Function = TypeVar("Function", bound=Callable[..., Any])

# Enough freedom to vectorise sums. "nnan" and "ninf" stay off: non-finite input must reach the alarm.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}


def _stamp(namespace: dict[str, Any]) -> int:
    """A checksum of all that can be compiled into a kernel of the module with these globals."""
    files, facts = {__file__, namespace["__file__"]}, []
    for value in namespace.values():
        if is_jitted(value):
            facts.append(value.py_func.__qualname__)  # which ends in that kernel's own stamp
        elif isinstance(value, int | float | tuple):
            facts.append(repr(value))
        elif inspect.isclass(value) or inspect.ismodule(value):
            module = inspect.getmodule(value)
            if module and module.__name__.startswith("safeimitate."):
                files.add(inspect.getfile(module))
    return zlib.crc32(repr(facts).encode() + b"".join(Path(file).read_bytes() for file in sorted(files)))


def kernel(function: Function, **options: Any) -> Function:
    """Compile ``function`` on first use, and keep the machine code on disk wherever it can be written."""
    options |= {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy"}
    # numba files machine code under the function's name, and notices changes only in the function's own file.
    function.__qualname__ += f"_{_stamp(function.__globals__):08x}"
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # a read-only install and no writable home
        return cast(Function, numba.njit(**options)(function))


def inlined(function: Function) -> Function:
    """A kernel inside the step, which neither allocates nor returns an array.

    It needs no reference counts, which would otherwise take half of a step's time.
    """
    return kernel(function, _nrt=False, forceinline=True)
