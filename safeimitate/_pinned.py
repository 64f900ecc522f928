"""Hands a kernel many arrays for the price of one argument.

numba unpacks every array of every call, at about 0.1 µs each. A pinned value is unpacked once.
"""

from typing import Any

from numba.core import types
from numba.experimental import structref

from safeimitate._compile import kernel


@structref.register
class _PinnedType(types.StructRef):
    pass


class Pinned(structref.StructRefProxy):
    """Kernels read the pinned tuple as ``.value``. Its arrays are shared, not copied."""

    value: Any


structref.define_proxy(Pinned, _PinnedType, ["value"])


@kernel
def pin(value: Any) -> Pinned:
    return Pinned(value)
