"""Named tuples of arrays to and from a file, and the checks that keep kernels in bounds on what is read."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from safeimitate.cloning import MEMBERS, Units, dynamics_inputs
from safeimitate.monitor._model import Model
from safeimitate.monitor._readings import OFF, SUPPLIED, reading_count
from safeimitate.monitor._signals import SIGNALS
from safeimitate.spaces import Actions, Sensors

Bundle = TypeVar("Bundle")


def flatten(bundle: Any, prefix: str) -> dict[str, np.ndarray]:
    """The arrays of a named tuple, possibly nested, under names such as ``prefix.units.scale``."""
    arrays: dict[str, np.ndarray] = {}
    for name, part in zip(bundle._fields, bundle, strict=True):
        if isinstance(part, tuple):
            arrays |= flatten(part, f"{prefix}.{name}")
        else:
            arrays[f"{prefix}.{name}"] = np.asarray(part)
    return arrays


def rebuild(kind: type[Bundle], arrays: Mapping[str, np.ndarray], prefix: str) -> Bundle:
    """The inverse of `flatten`."""
    if issubclass(kind, tuple):
        fields = kind.__annotations__.items()
        return kind(*(rebuild(part, arrays, f"{prefix}.{name}") for name, part in fields))  # type: ignore[return-value]
    if kind is np.ndarray:
        return arrays[prefix]  # type: ignore[return-value]
    require(shaped(kind, (), arrays[prefix]), prefix)
    return arrays[prefix].item()


def require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"It is damaged: {what} does not fit the rest. Restore it from a copy.")


def shaped(dtype: type, shape: tuple[int, ...], *arrays: np.ndarray) -> bool:
    """Whether all have this type and shape, and no NaN."""
    if not all(array.dtype == dtype and array.shape == shape for array in arrays):
        return False
    return arrays[0].dtype.kind != "f" or not np.count_nonzero(np.isnan(_joined(arrays)))


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """One test of many small arrays is much quicker than a test of each."""
    return np.concatenate(arrays, axis=None) if len(arrays) > 1 else arrays[0]


def _within(indices: np.ndarray, low: int, end: int) -> bool:
    return not np.count_nonzero((indices < low) | (indices >= end))


def _positive(*arrays: np.ndarray) -> bool:
    values = _joined(arrays)
    return bool(((values > 0) & (values < np.inf)).all())


def check_parts(
    lengths: np.ndarray, whole: np.ndarray, dtype: type, shape: tuple[int, ...], what: str
) -> None:
    """Refuse ``whole`` unless it is episodes of these ``lengths``, end to end, with steps of this shape."""
    require(shaped(np.int64, (lengths.size,), lengths) and _within(lengths, 1, whole.size + 1), what)
    require(shaped(dtype, (lengths.sum(), *shape), whole), what)


def _per_action(units: Units) -> tuple[np.ndarray, ...]:
    return units.action_centre, units.action_scale, units.action_low, units.action_high


def _check_ranges(model: Model, actions: Actions) -> None:
    """Refuse ranges with which the clone would leave the action space."""
    units, novelty = model.units, model.novelty
    require(((units.low <= units.high) & (units.low < np.inf) & (units.high > -np.inf)).all(), "a range")
    require((novelty.free_low <= novelty.free_high).all(), "a range")
    ends = np.array([actions.low, units.action_low, units.action_high, actions.high])
    require((ends[:-1] <= ends[1:]).all(), "an action's range")
    if actions.categorical:
        expected = [actions.low, np.ones(actions.size), actions.low, actions.high]
        require(np.array_equal(_per_action(units), expected), "an action's range")


def check_model(model: Model, sensors: Sensors, actions: Actions, signals: int) -> None:
    """Refuse a model with which a kernel could read or write out of bounds, or give NaN."""
    units, novelty, channels, alarm = model.units, model.novelty, model.channels, model.alarm
    rates = channels.smoothing, channels.rate
    per_channel = *rates, channels.mean, channels.usual, channels.width
    of_novelty = novelty.free_low, novelty.free_high, novelty.start_centre, novelty.start_spread
    per_column = units.centre, units.scale, units.low, units.high, model.dynamics.pace, *of_novelty
    d, a, c = units.columns.size, actions.size, channels.rate.size
    require(
        d and shaped(np.int64, (d,), units.columns) and _within(units.columns, 0, sensors.size), "a column"
    )
    require(shaped(np.float64, (d,), *per_column), "a sensor's unit")
    require(shaped(np.int64, (a,), units.classes) and (units.classes == actions.classes).all(), "an action")
    require(
        shaped(np.float64, (a,), *_per_action(units)) and shaped(np.bool_, (a,), model.watched),
        "an action's unit",
    )
    require(_positive(units.scale, units.action_scale, model.dynamics.pace, novelty.start_spread), "a scale")
    require(model.clone.fits(d, units.policy_outputs) and model.clone.members == 2 * MEMBERS, "the clone")
    require(model.dynamics.networks.fits(dynamics_inputs(units), 3 * d), "the dynamics")
    landmarks = novelty.landmarks
    require(landmarks.size and shaped(np.float32, (d, landmarks.size // d), landmarks), "the state signal")
    require(shaped(np.float32, (d, model.precedents.failures.size // d), *model.precedents), "a precedent")
    require(signals >= len(SIGNALS) and shaped(np.int64, (signals,), model.sources), "a signal")
    require(_within(model.sources, OFF, SUPPLIED + 1), "a signal")
    require(c and shaped(np.int64, (c,), channels.reading, channels.signal, channels.column), "a channel")
    require(
        shaped(np.float64, (c,), *per_channel) and shaped(np.bool_, (c,), channels.signed),
        "a channel",
    )
    require(_within(channels.reading, 0, reading_count(signals, a, d)), "a channel's reading")
    require(_within(channels.signal, 0, signals) and _within(channels.column, -1, d), "a channel's signal")
    require(_positive(channels.width, *rates) and np.max(rates) <= 1, "a channel's scale")
    weights = (*model.clone, *model.dynamics.networks, landmarks, *model.precedents)
    scales = (units.centre, *_per_action(units), *of_novelty, *per_channel)
    require(np.isfinite(_joined(weights)).all() and np.isfinite(_joined(scales)).all(), "a weight")
    _check_ranges(model, actions)
    require(
        set(channels.signal.tolist()) <= set(np.flatnonzero(model.sources).tolist()), "a channel's signal"
    )
    require(shaped(np.float64, (alarm.peaks.size,), alarm.peaks), "the calibration")
    require((alarm.peaks[1:] >= alarm.peaks[:-1]).all() and 0 <= alarm.level <= 1, "the calibration")
    require(0 <= alarm.stretch < 2**62, "the stretch")
