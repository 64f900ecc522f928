"""One interface over functions, torch modules, stateful controllers and Stable-Baselines3 models."""

from ._policy import Policy, as_policy
from ._sharing import copy_state, weights_in

__all__ = ["Policy", "as_policy", "copy_state", "weights_in"]
