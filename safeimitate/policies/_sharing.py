"""Copying a stateful object for another environment, without copying its weights."""

import copy
import gc
import sys
import types
from typing import Any, TypeVar

import numpy as np

_T = TypeVar("_T")

_LARGE = 2**16  # bytes; a smaller array is not worth lending
_NEVER_COPIED = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType)
_WEIGHTS = (
    ("torch.nn", "Parameter"),
    ("jax", "Array"),
    ("stable_baselines3.common.base_class", "BaseAlgorithm"),  # its memory is passed in and out
)


def loaded_class(module: str, name: str) -> Any:
    """For ``isinstance``, without importing the module: if nobody has, there can be no instance."""
    return getattr(sys.modules.get(module), name, ())


def weights_in(owner: Any, lend: bool = False) -> dict[int, Any]:
    """What a copy of ``owner`` should get in place of each weight, by its id, as ``deepcopy``'s memo.

    A writable array may be weights or memory. With ``lend``, a large one becomes a read-only view.
    """
    kinds = tuple(loaded_class(*name) for name in _WEIGHTS)
    found: dict[int, Any] = {}
    pending, seen = [owner], {id(owner)}
    while pending:
        for part in gc.get_referents(pending.pop()):
            if id(part) in seen or isinstance(part, _NEVER_COPIED):
                continue
            seen.add(id(part))
            if isinstance(part, kinds):
                found[id(part)] = part
            elif not isinstance(part, np.ndarray):
                pending.append(part)
            elif lend and part.nbytes >= _LARGE and not part.dtype.hasobject:
                found[id(part)] = view = part.view()
                view.flags.writeable = False
    return found


def copy_state(owner: _T) -> _T:
    """A deep copy that shares torch's parameters, JAX's arrays and Stable-Baselines3's models."""
    return copy.deepcopy(owner, weights_in(owner))
