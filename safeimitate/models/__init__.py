"""The learned models, a clone and the dynamics, and the numbers on which they work."""

from safeimitate.models._clone import train_clone
from safeimitate.models._dynamics import (
    Dynamics,
    adapt_dynamics,
    forecast,
    forecast_space,
    train_dynamics,
    usual_spread,
)
from safeimitate.models._glitches import mended
from safeimitate.models._interface import Clone, Inputs, Lazy
from safeimitate.models._layout import Encoded, Layout, encode, encode_all
from safeimitate.models._policy import ClonedPolicy
from safeimitate.models._simulator import Simulator
from safeimitate.models._units import OVERFLOW, Steps, Units, read_control, read_state

__all__ = [
    "OVERFLOW",
    "Clone",
    "ClonedPolicy",
    "Dynamics",
    "Encoded",
    "Inputs",
    "Layout",
    "Lazy",
    "Simulator",
    "Steps",
    "Units",
    "adapt_dynamics",
    "encode",
    "encode_all",
    "forecast",
    "forecast_space",
    "mended",
    "read_control",
    "read_state",
    "train_clone",
    "train_dynamics",
    "usual_spread",
]
