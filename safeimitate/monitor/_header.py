"""The checks on a monitor file's header, which a valid checksum does not make consistent."""

import math
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any

from safeimitate.monitor._arrays import require
from safeimitate.monitor._fit_report import CLONE, FitReport
from safeimitate.monitor._guarantee import Guarantee
from safeimitate.monitor._signals import SIGNALS

_FIELDS = {
    "observation_space": dict,
    "action_space": dict,
    "inferred": Sequence[bool],
    "sensor_names": Sequence[str],
    "columns": dict[str, Sequence[str]],
    "encoders": dict[str, str],
    "seed": int | None,
    "drawn_seed": int,
    "ignore": Sequence[str | int],
    "signal_names": Sequence[str],
    "signals": dict[str, bool],
    "detector": str | None,
    "judges": int,
    "fit_report": FitReport,
    "guarantee": Guarantee | None,
}
_RECORDS = {kind: typing.get_type_hints(kind) for kind in (FitReport, Guarantee)}


def _is(value: Any, kind: Any) -> bool:
    """Whether JSON data has this type. No number in a header is negative, or past 2**128."""
    if kind is float:
        return not value < 0 if type(value) is float else _is(value, int)
    if kind in (str, int, bool, dict, types.NoneType):
        return type(value) is kind and (kind is not int or 0 <= value < 2**128)
    if kind in (FitReport, Guarantee):
        fields = _RECORDS[kind]
        return (
            type(value) is dict
            and value.keys() == fields.keys()
            and all(_is(value[name], field) for name, field in fields.items())
        )
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Sequence:
        return type(value) is list and all(_is(item, arguments[0]) for item in value)
    if origin is dict:
        return type(value) is dict and all(_is(item, arguments[1]) for item in value.values())
    return origin in (types.UnionType, typing.Union) and any(_is(value, option) for option in arguments)


def _declared_size(space: Any) -> int:
    """How many numbers the description of a space would take to build."""
    if isinstance(space, list):
        return sum(map(_declared_size, space))
    if not isinstance(space, dict):
        return 0
    shape = space.get("shape", [0])
    require(_is(shape, Sequence[int]) and len(shape) <= 64, "a space")
    return math.prod(shape) + _declared_size(space.get("parts"))


def _check_guarantee(guarantee: Guarantee, judges: int) -> None:
    steps = guarantee.level * (guarantee.ranked + 1)
    require(0 < guarantee.level <= guarantee.alpha + 1e-9 <= 1 + 1e-9, "the guarantee's level")
    require(steps > 0.5 and abs(steps - round(steps)) < 1e-6, "the guarantee's level")
    require(guarantee.confidence is None or 0 < guarantee.confidence < 1, "the guarantee's confidence")
    require(guarantee.episodes and guarantee.ranked and len(guarantee.lengths) == 3, "the guarantee")
    require(guarantee.drift_p_value <= 1 and guarantee.novel_share <= 1, "the guarantee")
    require(guarantee.stretch != 0 and guarantee.folds not in (0, 1), "the guarantee")
    require(judges == 1 + (guarantee.folds or 1), "the number of judges")


def check_header(header: Mapping[str, Any], probe_size: int) -> None:
    """``probe_size`` counts the numbers in the stored steps. It bounds the spaces, before they are built."""
    for name, kind in _FIELDS.items():
        require(name in header and _is(header[name], kind), f"the header's {name!r}")
    require(_declared_size([header["observation_space"], header["action_space"]]) <= probe_size, "a space")
    require(len(header["inferred"]) == 2 and CLONE in header["fit_report"]["errors"], "the header")
    names = header["signal_names"]
    require(tuple(names[: len(SIGNALS)]) == SIGNALS and len(set(names)) == len(names), "a signal's name")
    require(all(own or name in SIGNALS for name, own in header["signals"].items()), "a signal's name")
    require(header["signals"].keys() <= set(names), "a signal's name")
    require(header["detector"] is None or header["signals"].get("state") is False, "the detector")
    if header["guarantee"] is None:
        require(header["judges"] == 1, "the number of judges")
    else:
        _check_guarantee(Guarantee(**header["guarantee"]), header["judges"])
