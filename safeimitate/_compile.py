"""The one way in which run-time kernels are compiled."""

import contextlib
import functools
import gc
import inspect
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, ccallback, codegen, compiler, registry, types
from numba.extending import is_jitted

Function = TypeVar("Function", bound=Callable[..., Any])

# Enough freedom to vectorise sums. "nnan" and "ninf" stay off: non-finite input must reach the alarm.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}


def _stamp(namespace: dict[str, Any]) -> int:
    """A checksum of all that can be compiled into a kernel of the module with these globals."""
    files, facts = {__file__, namespace["__file__"]}, [namespace["__name__"]]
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


class _Part(codegen.JITCodeLibrary):
    """Code that is optimised, and turned into machine code, only inside the kernels that call it.

    numba would do both for every function, and again for each of its callers.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Typing:
    """numba's typing context, but it resolves each operator once for the same types, and not at each pass."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        key = function, tuple(arguments), tuple(dict(keywords).items())
        if key not in _resolved:
            _resolved[key] = self._context.resolve_function_type(function, arguments, keywords)
        return _resolved[key]


_resolved: dict[tuple, Any] = {}


class _PartCompiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        state = self.state
        state.typingctx = _Typing(state.typingctx)
        state.flags.no_cpython_wrapper = True
        if state.flags.nrt:  # numba prunes reference counts only in a function that it optimises by itself
            return super().compile_extra(function)
        state.library = _Part(state.targetctx.codegen(), function.__qualname__)
        state.flags.no_compile = True
        # Callers find a function by its entry point, which must be a built-in method but is never called.
        result = super().compile_extra(function)._replace(entry_point=[].clear)
        state.targetctx.insert_user_function(result.entry_point, result.fndesc, [result.library])
        return result


class _DisjointCompiler(_PartCompiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.flags.noalias = True
        return super().compile_extra(function)


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """Pause garbage collection. Compiling makes millions of objects, and each collection would walk them."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


class _Compiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        with _no_collection():
            return super().compile_extra(function)


class _Callee(registry.CPUDispatcher):
    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        """A constant argument gets no version of its own: inlining folds it anyway."""
        return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)


class _Kernel(registry.CPUDispatcher):
    """Python calls its machine code, and other kernels take it in as a `_Part`."""

    part_compiler = _PartCompiler

    @functools.cached_property
    def _part(self) -> Any:
        return _Callee(self.py_func, targetoptions=self.targetoptions, pipeline_class=self.part_compiler)

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self._part)


_LOCATORS: list[Any] = caching.CompileResultCacheImpl._locator_classes  # the first is for NUMBA_CACHE_DIR


class _Locator(_LOCATORS[0]):  # type: ignore[misc, valid-type]
    def ensure_cache_path(self) -> None:
        """numba would pass over a NUMBA_CACHE_DIR that has been filled and then made read-only."""
        if not os.path.isdir(self.get_cache_path()):
            super().ensure_cache_path()


class _CacheImpl(caching.CompileResultCacheImpl):
    _locator_classes = [_Locator, *_LOCATORS[1:]]  # noqa: RUF012


class _Cache(caching.FunctionCache):
    _impl_class = _CacheImpl

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # an entry that is cut short, or names a class of another release, is a miss
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        # A full or read-only disk must not stop the monitor, nor a damaged entry that it could not replace.
        with contextlib.suppress(Exception):
            super().save_overload(signature, result)


def _cached(compiled: Any, function: Any) -> Any:
    with contextlib.suppress(RuntimeError):  # a read-only install and no writable home
        compiled._cache = _Cache(function)
    return compiled


def cache_folder() -> Path | None:
    """Where machine code is kept, if more can be written there. Each package has a folder in or beside it."""
    try:
        folder = Path(_Cache(cache_folder).cache_path)
        tempfile.TemporaryFile(dir=folder).close()
    except (RuntimeError, OSError):
        return None
    return folder


def kernel(function: Function, **options: Any) -> Function:
    """Compile ``function`` on first use, and keep the machine code on disk wherever it can be written."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return function
    # numba files machine code under the function's name, and notices changes only in the function's own file.
    function.__qualname__ += f"_{_stamp(function.__globals__):08x}"
    options = _OPTIONS | {"nopython": True, "nogil": True, "no_cfunc_wrapper": True} | options
    return cast(
        Function, _cached(_Kernel(function, targetoptions=options, pipeline_class=_Compiler), function)
    )


class NotCompiledError(Exception):
    pass


def _refuse(*_: Any) -> None:
    raise NotCompiledError


def callback(function: Any, signature: tuple, compiling: bool = True) -> Any:
    """The kernel ``function`` for these argument types, with an ``address`` for other kernels to call.

    Without ``compiling``, it raises `NotCompiledError` unless the machine code is in the cache.
    """
    options = _OPTIONS | {"_nrt": False}
    pipeline: Any = _Compiler if compiling else _refuse
    made = ccallback.CFunc(function.py_func, (signature, types.void), {}, options, pipeline)
    _cached(made, function.py_func).compile()
    return made


def inlined(function: Function, **options: Any) -> Function:
    """A kernel inside the step, which neither allocates nor returns an array.

    It needs no reference counts, which would otherwise take half of a step's time.
    """
    return kernel(function, **{"_nrt": False, "forceinline": True} | options)


def disjoint(function: Function, **options: Any) -> Function:
    """An `inlined` kernel that writes no memory which it also reaches through another argument.

    The compiler can then vectorise loops over many arrays, and keep running sums in registers.
    """
    made: Any = inlined(function, **options)
    made.part_compiler = _DisjointCompiler
    return cast(Function, made)
