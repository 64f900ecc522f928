"""Hands a kernel many arrays for the price of one argument, and runs many kernels in one call.

numba unpacks every array of every call and counts references to it, at about 0.1 µs each. Pinned arrays are
unpacked once, and Python keeps them alive.
"""

import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.experimental import structref
from numba.extending import intrinsic

from safeimitate._compile import callback, inlined, kernel


@structref.register
class _PinnedType(types.StructRef):
    pass


class Pinned(structref.StructRefProxy):
    """Kernels read the pinned tuple as ``.value``. Its arrays are shared, not copied."""

    value: Any
    owner: Any
    address: int


structref.define_proxy(Pinned, _PinnedType, ["value"])


def _strip(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        parts = zip(cast(Any, kind), cgutils.unpack_tuple(builder, value), strict=True)
        return context.make_tuple(builder, kind, [_strip(context, builder, *part) for part in parts])
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        array.meminfo = cgutils.get_null_value(array.meminfo.type)
        return array._getvalue()
    return value


@intrinsic
def _borrowed(typing_context: Any, kind: Any) -> Any:
    """The same nested tuple, of arrays that do not own their memory."""
    return kind(kind), lambda context, builder, _, arguments: _strip(context, builder, kind, arguments[0])


@intrinsic
def _address(typing_context: Any, kind: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.ptrtoint(builder.extract_value(arguments[0], 0), context.get_value_type(types.uintp))

    return types.uintp(kind), generate


class Stage(NamedTuple):
    """A part of a step: ``function(arguments, count)``, an inlined kernel on nested tuples of arrays."""

    function: Callable[[tuple, int], Any]
    arguments: tuple


def _pinning(value: Any) -> tuple[Pinned, int]:
    pinned = Pinned(_borrowed(value))  # type: ignore[call-arg]
    return pinned, _address(pinned)  # type: ignore[call-arg]


def _entering(pinned: Pinned, count: int) -> Any:
    return _function(pinned.value, count)  # type: ignore[name-defined]  # noqa: F821


@functools.cache
def _kernels(function: Any) -> tuple[Any, Any]:
    """The two templates above, for one stage's function.

    Each has a cache of its own, since numba cannot open one that names a class which no longer exists.
    """
    copies = [
        FunctionType(own.__code__, globals() | {"_function": function}) for own in (_pinning, _entering)
    ]
    for own in copies:
        own.__qualname__ = f"{own.__name__}_{function.py_func.__qualname__}"
    return kernel(copies[0]), kernel(copies[1])


def _pin(stage: Stage) -> tuple[Pinned, Any]:
    """The stage's arguments, pinned, and the kernel that runs it on them."""
    pinning, entering = _kernels(stage.function)
    pinned, address = pinning(stage.arguments)
    pinned.owner, pinned.address = stage.arguments, address
    return pinned, entering


def bind(stage: Stage) -> Callable[[int], Any]:
    """The stage, compiled now, as a function of the count, which skips numba's dispatch on types."""
    pinned, entering = _pin(stage)
    return functools.partial(entering.compile((numba.typeof(pinned), types.intp)), pinned)


@intrinsic
def _call(typing_context: Any, function: Any, pinned: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        reference = cgutils.pack_struct(builder, [builder.inttoptr(arguments[1], cgutils.voidptr_t)])
        kind = ir.FunctionType(ir.VoidType(), [reference.type, arguments[2].type])
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), [reference, arguments[2]])

    return types.void(types.uintp, types.uintp, types.intp), generate


@inlined
def run_stages(addresses: np.ndarray, count: int) -> None:
    """Call each stage of `link` in turn."""
    for i in range(len(addresses)):
        _call(addresses[i, 0], addresses[i, 1], count)  # type: ignore[call-arg]


def link(stages: Sequence[Stage]) -> tuple[np.ndarray, list[Pinned]]:
    """The addresses for `run_stages`, and what must stay alive while they are in use.

    Each stage is compiled apart, so a new choice of signals costs no new compilation.
    """
    pins = [_pin(stage) for stage in stages]
    addresses = [
        (callback(entering, types.void(numba.typeof(pinned), types.intp)).address, pinned.address)
        for pinned, entering in pins
    ]
    return np.array(addresses, np.uintp), [pinned for pinned, _ in pins]
