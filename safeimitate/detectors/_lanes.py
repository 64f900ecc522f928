"""Vectors of ``LANES`` float32 values that a kernel holds in registers.

The compiler vectorises plain loops by itself, but keeps a line of running sums in memory, and reorders their
terms as it likes. Sums built with ``add_product`` run at the speed of a matrix product, and in the order
written, so that a row scores alone as in a batch. Nothing here checks bounds, and a matrix that is loaded or
stored must be C-ordered float32.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, register_model

from .._compile import inlined

# Two registers' worth with AVX-512 or AVX2. Any more, and four running sums would spill into memory.
LANES = 32 if "+avx512f" in get_host_cpu_features() else 16

_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Lanes(types.Type):
    pass


_lanes = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _instruction(define: Callable[..., Any]) -> Callable[..., Any]:
    """A function for kernels alone. ``define`` takes the argument types, and gives a signature and code."""
    return cast(Callable[..., Any], intrinsic(define))


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind, array = signature.args[0], context.make_array(signature.args[0])(context, builder, arguments[0])
    first = cgutils.get_item_pointer(context, builder, kind, array, arguments[1:3])
    return builder.bitcast(first, _VECTOR.as_pointer())


@_instruction
def load(_: Any, matrix: Any, line: Any, start: Any) -> Any:
    """``matrix[line, start : start + LANES]``."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments), align=4)

    return _lanes(matrix, types.intp, types.intp), build


@_instruction
def store(_: Any, matrix: Any, line: Any, start: Any, values: Any) -> Any:
    """``matrix[line, start : start + LANES] = values``."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _pointer(context, builder, signature, arguments), align=4)

    return types.void(matrix, types.intp, types.intp, _lanes), build


@_instruction
def repeat(_: Any, value: Any) -> Any:
    """One number in every lane."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(ir.Undefined), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _lanes(types.float32), build


@_instruction
def subtract(_: Any, a: Any, b: Any) -> Any:
    """``a - b``."""
    return _lanes(_lanes, _lanes), lambda context, builder, signature, arguments: builder.fsub(*arguments)


@_instruction
def add_product(_: Any, total: Any, a: Any, b: Any) -> Any:
    """``total + a * b``."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind, name = ir.FunctionType(_VECTOR, [_VECTOR] * 3), f"llvm.fmuladd.v{LANES}f32"
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(function, [*arguments[1:], arguments[0]])

    return _lanes(_lanes, _lanes, _lanes), build


@inlined
def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


@inlined
def add_matrix_product(out: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """``out += left @ right``, where ``right`` is a multiple of ``LANES`` wide."""
    last = len(out) - 1
    for start in range(0, out.shape[1], LANES):
        for a in range(0, len(out), 4):  # four lines share each load of `right`
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            first, second = load(out, a, start), load(out, b, start)
            third, fourth = load(out, c, start), load(out, d, start)
            for j in range(len(right)):
                values = load(right, j, start)
                first = add_product(first, repeat(left[a, j]), values)
                second = add_product(second, repeat(left[b, j]), values)
                third = add_product(third, repeat(left[c, j]), values)
                fourth = add_product(fourth, repeat(left[d, j]), values)
            store(out, a, start, first)
            store(out, b, start, second)
            store(out, c, start, third)
            store(out, d, start, fourth)
