"""Checks on a file's header, which a valid checksum does not make consistent."""

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Sequence
from typing import Any

from safeimitate.storage._arrays import require

_hints: Any = functools.cache(typing.get_type_hints)


def conforms(value: Any, kind: Any) -> bool:
    """Whether JSON data has this type. No number in a header is negative, or past 2**128."""
    if kind is float:
        return not value < 0 if type(value) is float else conforms(value, int)
    if kind in (str, int, bool, dict, types.NoneType):
        return type(value) is kind and (kind is not int or 0 <= value < 2**128)
    if dataclasses.is_dataclass(kind):
        fields = _hints(kind)
        same = type(value) is dict and value.keys() == fields.keys()
        return same and all(conforms(value[name], field) for name, field in fields.items())
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Sequence:
        return type(value) is list and all(conforms(item, arguments[0]) for item in value)
    if origin is dict:
        return type(value) is dict and all(conforms(item, arguments[1]) for item in value.values())
    return origin in (types.UnionType, typing.Union) and any(conforms(value, option) for option in arguments)


def declared_size(space: Any) -> int:
    """How many numbers the description of a space would take to build."""
    if isinstance(space, list):
        return sum(map(declared_size, space))
    if not isinstance(space, dict):
        return 0
    shape = space.get("shape", [0])
    require(conforms(shape, Sequence[int]) and len(shape) <= 64, "a space")
    return math.prod(shape) + declared_size(space.get("parts"))
