"""What every wrapper checks before it guards an environment."""

import copy
import os

import numpy as np
from gymnasium import spaces

from safeimitate.monitor import SafetyMonitor
from safeimitate.spaces import Actions, layout

MonitorOrPath = SafetyMonitor | str | os.PathLike[str]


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
    sensors, own, given = monitor.layout.sensors, monitor.layout.actions, Actions(action_space)
    same_range = np.array_equal((own.low, own.high), (given.low, given.high))
    same_choices = own.inferred or not own.categorical or same_range
    for what, fits, fitted, found in (
        ("observation", layout(sensors.space) == layout(observation_space), sensors.space, observation_space),
        ("action", layout(own.space) == layout(action_space) and same_choices, own.space, action_space),
        ("action", own.inferred or own.categorical == given.categorical, own.space, action_space),
    ):
        if not fits:
            raise ValueError(
                f"The environment's {what} space is {found}, but the monitor was fitted on {fitted}. "
                "Wrap the environment as it was when the demonstrations were recorded."
            )
    return monitor
