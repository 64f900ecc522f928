"""What every wrapper checks before it guards an environment."""

import copy
import os
from typing import Any

import numpy as np
from gymnasium import spaces

from safeimitate.episodes import own
from safeimitate.monitor import SafetyMonitor
from safeimitate.spaces import Actions, layout
from safeimitate.wrappers._units import check_bounds

MonitorOrPath = SafetyMonitor | str | os.PathLike[str]


class SetOnce:
    """An attribute of a wrapper that is only read when the wrapper is made, so a later value is refused."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, wrapper: Any, owner: type) -> Any:
        return self if wrapper is None else getattr(wrapper, f"_{self._name}")

    def __set__(self, wrapper: Any, value: Any) -> None:
        if own(wrapper, f"_{self._name}", self) is not self:
            raise AttributeError(f"{self._name} cannot be changed. Make a new {type(wrapper).__name__}.")
        setattr(wrapper, f"_{self._name}", value)


def as_monitor(monitor: MonitorOrPath) -> SafetyMonitor:
    """The monitor itself, or the one saved at this path."""
    if isinstance(monitor, str | os.PathLike):
        return SafetyMonitor.load(monitor)
    if not isinstance(monitor, SafetyMonitor):
        raise ValueError(f"monitor must be a SafetyMonitor or the path of a saved one, got {monitor!r}.")
    return monitor


def bind(
    monitor: SafetyMonitor, observation_space: spaces.Space, action_space: spaces.Space
) -> SafetyMonitor:
    """A copy that later calibrations leave alone, once it is known to suit one environment's spaces."""
    monitor = copy.copy(monitor)
    sensors, actions, given = monitor.layout.sensors, monitor.layout.actions, Actions(action_space)
    if actions.absent:  # then any will do
        actions = given
    same_range = np.array_equal((actions.low, actions.high), (given.low, given.high))
    same_kind = actions.categorical == given.categorical and (same_range or not actions.categorical)
    same_actions = layout(actions.space) == layout(action_space) and (actions.inferred or same_kind)
    for what, fits, fitted, found in (
        ("observation", layout(sensors.space) == layout(observation_space), sensors.space, observation_space),
        ("action", same_actions, actions.space, action_space),
    ):
        if not fits:
            raise ValueError(
                f"The environment's {what} space is {found}, but the monitor was fitted on {fitted}. "
                "Wrap the environment as it was when the demonstrations were recorded."
            )
    check_bounds("observation", sensors.space, observation_space, sensors.inferred)
    if actions is not given:
        check_bounds("action", actions.space, action_space, actions.inferred)
    return monitor
