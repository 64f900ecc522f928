"""Hands a kernel many arrays for the price of one argument.

numba unpacks every array of every call and counts references to it, at about 0.1 µs each. Pinned arrays are
unpacked once, and Python keeps them alive.
"""

from typing import Any, cast

from numba.core import cgutils, types
from numba.experimental import structref
from numba.extending import intrinsic

from safeimitate._compile import kernel


@structref.register
class _PinnedType(types.StructRef):
    pass


class Pinned(structref.StructRefProxy):
    """Kernels read the pinned tuple as ``.value``. Its arrays are shared, not copied."""

    value: Any
    owner: Any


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


@kernel
def _pin(value: Any) -> Pinned:
    return Pinned(_borrowed(value))  # type: ignore[call-arg]


def pin(value: tuple) -> Pinned:
    """``value`` is a nested tuple of arrays and numbers."""
    pinned = _pin(value)
    pinned.owner = value
    return pinned
