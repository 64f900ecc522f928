"""The one way in which run-time kernels are compiled."""

import functools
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


def require_compiler() -> None:
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        raise RuntimeError(
            "safeimitate's monitor and clone run as compiled code, and NUMBA_DISABLE_JIT forbids compiling. "
            "Unset it for this program."
        )


def _cached(compiler: Callable[..., Any], function: Callable[..., Any], **options: Any) -> Any:
    options |= {"fastmath": _FAST_MATH, "error_model": "numpy"}
    try:
        return compiler(cache=True, **options)(function)
    except RuntimeError:  # a read-only install and no writable home
        return compiler(**options)(function)


def kernel(function: Function, **options: Any) -> Function:
    """Compile ``function`` on first use, and keep the machine code on disk wherever it can be written."""
    # numba files machine code under the function's name, and notices changes only in the function's own file.
    function.__qualname__ += f"_{_stamp(function.__globals__):08x}"
    return cast(Function, _cached(numba.njit, function, nogil=True, **options))


@functools.cache
def callback(function: Any, signature: Any) -> Any:
    """The kernel ``function`` for one signature, with an ``address`` at which other kernels can call it."""
    return _cached(functools.partial(numba.cfunc, signature), function.py_func)


def inlined(function: Function) -> Function:
    """A kernel inside the step, which neither allocates nor returns an array.

    It needs no reference counts, which would otherwise take half of a step's time.
    """
    return kernel(function, _nrt=False, forceinline=True)
