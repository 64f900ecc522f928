"""Hands a kernel many arrays for the price of one argument, and runs many kernels in one call.

numba unpacks every array of every call and counts references to it, at about 0.1 µs each. Pinned arrays are
written once to a table of addresses and shapes, and Python keeps them alive.
"""

import functools
import itertools
import logging
import pkgutil
import sys
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import NativeValue, intrinsic, models, register_model, unbox
from numba.np.arrayobj import populate_array

from safeimitate._compile import NotCompiledError, cache_folder, callback, inlined, kernel
from safeimitate._processes import shared_out

_WORD = ir.IntType(64)
_FEWEST_SHARED = 4  # stages to compile; fewer do not repay the start of another process
_COMPILING = "safeimitate is compiling its kernels for this machine, which takes 10 to 30 seconds."


class Stage(NamedTuple):
    """A part of a step: ``function(arguments, count)``, an inlined kernel on nested tuples of arrays."""

    function: Callable[[tuple, int], Any]
    arguments: tuple


def derived(function: Callable[[np.ndarray], np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    """Keep ``function``'s result for as long as its argument lives, which is an array that never changes.

    All runs then share one copy of the weights in the order in which a kernel reads them.
    """
    known: dict[int, np.ndarray] = {}

    @functools.wraps(function)
    def find(array: np.ndarray) -> np.ndarray:
        if id(array) not in known:
            known[id(array)] = function(array)
            weakref.finalize(array, known.pop, id(array), None)
        return known[id(array)]

    return find


class _Table(types.Type):
    """The address of a table that describes a tuple of the type ``content``."""

    def __init__(self, content: Any) -> None:
        self.content = content
        super().__init__(f"Table({content})")

    @property
    def key(self) -> Any:
        return self.content

    @property
    def mangling_args(self) -> tuple[str, tuple]:
        return "Table", (zlib.crc32(self.name.encode()),)


register_model(_Table)(models.OpaqueModel)
unbox(_Table)(lambda _, address, python: NativeValue(python.pyapi.long_as_voidptr(address)))


def _write(value: Any, words: list[int]) -> Any:
    """Add a nested tuple of arrays and numbers to a table. Returns a key to its type: see `_kind`."""
    if isinstance(value, tuple):
        return type(value), *(_write(part, words) for part in value)
    if isinstance(value, np.ndarray):
        words += value.ctypes.data, *value.shape, *value.strides
        return value.dtype, value.ndim, "C" if value.flags.c_contiguous else "A", not value.flags.writeable
    real = isinstance(value, float | np.floating)
    words.append(np.float64(value).view(np.int64).item() if real else int(value))
    return types.float64 if real else types.int64


@functools.cache
def _kind(key: Any) -> Any:
    if not isinstance(key, tuple):
        return key
    if isinstance(key[0], np.dtype):
        return types.Array(numba.from_dtype(key[0]), *key[1:])
    return types.BaseTuple.from_types([*map(_kind, key[1:])], key[0])


def _read(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    """The inverse of `_write`, as compiled code."""
    if isinstance(kind, types.BaseTuple):
        parts: Any = kind
        return context.make_tuple(builder, kind, [_read(context, builder, part, words) for part in parts])
    if not isinstance(kind, types.Array):
        return builder.bitcast(next(words), context.get_value_type(kind))
    array, element = context.make_array(kind)(context, builder), context.get_data_type(kind.dtype)
    data = builder.inttoptr(next(words), element.as_pointer())
    shape, strides = ([*itertools.islice(words, kind.ndim)] for _ in range(2))
    populate_array(array, data, shape, strides, context.get_abi_sizeof(element), None)
    return array._getvalue()


@intrinsic
def _content(typing_context: Any, table: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        def words() -> Iterator[Any]:
            first = builder.bitcast(arguments[0], _WORD.as_pointer())
            for at in itertools.count():
                word = builder.load(builder.gep(first, [_WORD(at)]))
                word.set_metadata("invariant.load", builder.module.add_metadata([]))
                yield word

        return _read(context, builder, table.content, words())

    return table.content(table), generate


def _entering(table: int, count: int) -> Any:
    return _function(_content(table), count)  # type: ignore[name-defined, call-arg]  # noqa: F821


@functools.cache
def _entry(function: Any) -> Any:
    """The template above, for one stage's function.

    Each has a cache of its own, since numba cannot open one that names a class which no longer exists.
    """
    own = FunctionType(_entering.__code__, globals() | {"_function": function})
    own.__qualname__ = f"{own.__name__}_{function.py_func.__qualname__}"
    return kernel(own, _nrt=False)


@functools.cache
def _signature(key: Any) -> tuple[Any, Any]:
    return _Table(_kind(key)), types.intp


def _pin(stage: Stage) -> tuple[Any, np.ndarray]:
    """The key to the type of the stage's arguments, and their table."""
    words: list[int] = []
    return _write(stage.arguments, words), np.array(words, np.int64)


_callbacks: dict[tuple, Any] = {}


def _address(function: Any, key: Any, compiling: bool = True) -> int:
    if (function, key) not in _callbacks:
        _callbacks.setdefault((function, key), callback(_entry(function), _signature(key), compiling))
    return int(_callbacks[function, key].address)


def _compile_named(name: str, key: Any) -> None:
    _address(pkgutil.resolve_name(name), key)


def _compile_missing(stages: Sequence[Stage], pins: Sequence[tuple[Any, np.ndarray]]) -> None:
    """Fill the cache on several cores. A stage with more arrays takes longer."""
    jobs = []
    for (function, _), (key, table) in zip(stages, pins, strict=True):
        try:
            _address(function, key, compiling=False)
        except NotCompiledError:
            if function.__module__.startswith("safeimitate."):
                jobs.append((len(table), (f"{function.__module__}:{function.__name__}", key)))
    if len(jobs) < _FEWEST_SHARED:
        return
    # A warning shows without any setup, which suits only a person who is waiting.
    watched = "ipykernel" in sys.modules or getattr(sys.stderr, "isatty", bool)()
    logging.getLogger("safeimitate").log(logging.WARNING if watched else logging.INFO, _COMPILING)
    if cache_folder():
        shared_out(_compile_named, [job for _, job in sorted(jobs, key=lambda job: -job[0])])


@intrinsic
def _call(typing_context: Any, function: Any, table: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        address = builder.inttoptr(arguments[1], ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [address.type, arguments[2].type])
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), [address, arguments[2]])

    return types.void(types.uintp, types.uintp, types.intp), generate


@inlined
def _run(arguments: tuple, count: int) -> tuple[float, float, int, int]:
    addresses, (a, b, c, d) = arguments
    for i in range(len(addresses)):
        _call(addresses[i, 0], addresses[i, 1], count)  # type: ignore[call-arg]
    return a[0], b[0], c[0], d[0]


_NO_RESULTS = *np.zeros((2, 1)), *np.zeros((2, 1), np.int64)


def link(stages: Sequence[Stage], results: tuple = _NO_RESULTS) -> Callable[[int], Any]:
    """The stages, compiled now, as one function of the count that skips numba's dispatch on types.

    It returns the first entries of the ``results``, two float arrays and two of integers, which is quicker
    than to index them. Each stage is compiled apart, so a new choice of signals costs no new compilation.
    """
    pins = [_pin(stage) for stage in stages]
    _compile_missing(stages, pins)
    addresses = [
        (_address(stage.function, key), table.ctypes.data)
        for stage, (key, table) in zip(stages, pins, strict=True)
    ]
    whole = Stage(_run, (np.array(addresses, np.uintp), results))
    key, table = _pin(whole)
    linked = functools.partial(_entry(_run).compile(_signature(key)), table.ctypes.data)
    vars(linked)["alive"] = stages, pins, whole, table
    return linked
