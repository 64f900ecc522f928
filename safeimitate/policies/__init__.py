"""One interface over functions, controllers, torch modules, and Stable-Baselines3's and LeRobot's models."""

from ._adapt import as_policy
from ._layer import find_layer, watch
from ._outputs import from_torch, numeric
from ._policy import Policy, offered
from ._sharing import copy_state, loaded_class, weights_in

__all__ = [
    "Policy",
    "as_policy",
    "copy_state",
    "find_layer",
    "from_torch",
    "loaded_class",
    "numeric",
    "offered",
    "watch",
    "weights_in",
]
