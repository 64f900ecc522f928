"""Named tuples of arrays to and from a file, and the checks that keep kernels in bounds on what is read."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

Bundle = TypeVar("Bundle")
Arrays = Mapping[str, np.ndarray]

_LARGEST = np.finfo(float).max
TINY = np.finfo(float).tiny  # as the lower bound of what must be positive


def under(arrays: Arrays, prefix: str) -> dict[str, np.ndarray]:
    """The arrays whose names begin with ``prefix`` and a dot, without that."""
    start = f"{prefix}."
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}


def flatten(**parts: Any) -> dict[str, np.ndarray]:
    """The arrays in nested named tuples and mappings, under names such as ``units.scale``."""
    arrays: dict[str, np.ndarray] = {}

    def add(prefix: str, named: Mapping[str, Any]) -> None:
        for name, part in named.items():
            if isinstance(part, np.ndarray) or not isinstance(part, tuple | Mapping):
                arrays[prefix + name] = np.asarray(part)
            else:
                add(f"{prefix}{name}.", part if isinstance(part, Mapping) else part._asdict())  # type: ignore[attr-defined]

    add("", parts)
    return arrays


def rebuild(kind: type[Bundle], arrays: Arrays, prefix: str) -> Bundle:
    """The inverse of `flatten`, for one named tuple."""
    if issubclass(kind, tuple):
        fields = kind.__annotations__.items()
        return kind(*(rebuild(part, arrays, f"{prefix}.{name}") for name, part in fields))  # type: ignore[return-value]
    if kind is np.ndarray:
        return arrays[prefix]  # type: ignore[return-value]
    expect(prefix, kind, (), arrays[prefix], low=0, high=2**62)
    return arrays[prefix].item()


def require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"It is damaged: {what} does not fit the rest. Restore it from a copy.")


def expect(
    what: str, dtype: type, shape: tuple, *arrays: np.ndarray, low: Any = -_LARGEST, high: Any = _LARGEST
) -> None:
    """Refuse arrays without this type and shape, or outside these bounds: by default, if not finite."""
    require(all(array.dtype == dtype and array.shape == shape for array in arrays), what)
    # One test of many small arrays is much quicker than many.
    values = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=None)
    require(not values.size or (low <= values.min().item() and values.max().item() <= high), what)


def expect_parts(what: str, lengths: np.ndarray, dtype: type, shape: tuple, whole: np.ndarray) -> None:
    """Refuse ``whole`` unless it is episodes of these ``lengths``, end to end, with steps of this shape."""
    expect(what, np.int64, (lengths.size,), lengths, low=1, high=whole.size)
    expect(what, dtype, (lengths.sum(), *shape), whole, low=-np.inf, high=np.inf)
