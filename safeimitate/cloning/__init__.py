"""The learned models: two policy ensembles and a dynamics ensemble."""

from safeimitate.cloning._clone import BLOCK, MEMBERS, Beliefs, beliefs, believe, consult, train_clone
from safeimitate.cloning._dynamics import (
    Dynamics,
    Forecast,
    adapt_dynamics,
    dynamics_inputs,
    forecast,
    forecast_space,
    train_dynamics,
)
from safeimitate.cloning._networks import Networks
from safeimitate.cloning._policy import ClonedPolicy
from safeimitate.cloning._simulator import Simulator
from safeimitate.cloning._units import (
    OVERFLOW,
    Steps,
    Units,
    fit_units,
    read_control,
    read_state,
    static_columns,
)

__all__ = [
    "BLOCK",
    "MEMBERS",
    "OVERFLOW",
    "Beliefs",
    "ClonedPolicy",
    "Dynamics",
    "Forecast",
    "Networks",
    "Simulator",
    "Steps",
    "Units",
    "adapt_dynamics",
    "beliefs",
    "believe",
    "consult",
    "dynamics_inputs",
    "fit_units",
    "forecast",
    "forecast_space",
    "read_control",
    "read_state",
    "static_columns",
    "train_clone",
    "train_dynamics",
]
