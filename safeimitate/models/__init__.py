"""The learned models, a clone and the dynamics, and the numbers on which they work."""

from safeimitate._pinned import Stage
from safeimitate.models._axes import principal_axes, project
from safeimitate.models._clone import train_clone, train_imitator
from safeimitate.models._cotraining import train_experts
from safeimitate.models._dynamics import (
    Dynamics,
    adapt_dynamics,
    forecast,
    forecast_errors,
    forecast_space,
    read_forecast,
    show_step,
    train_dynamics,
)
from safeimitate.models._experts import Experts, consult, opine, opinions
from safeimitate.models._extras import Extras
from safeimitate.models._forest import Forest, grow, walk, walking
from safeimitate.models._glitches import mended
from safeimitate.models._interface import Clone, Inputs, Lazy
from safeimitate.models._landmarks import Search, landmark_distance, search, search_space, spread_out
from safeimitate.models._layout import Encoded, Layout, encode, encode_all
from safeimitate.models._networks import LOG_SPREAD, Networks, activations, forward, predicted_variance
from safeimitate.models._policy import ClonedPolicy
from safeimitate.models._products import BLOCK, multiply, product_space, tiled
from safeimitate.models._relations import (
    WARM_UP,
    Relations,
    Roles,
    fit_relations,
    reaction,
    recent_space,
    remember,
    residuals_in,
    solved,
)
from safeimitate.models._response import Motion, Response, motion_space, motions, respond, train_response
from safeimitate.models._sampling import (
    UNROUNDED,
    are_held,
    changes_in,
    decimals_shown,
    find_clocks,
    find_decimals,
    find_periods,
    rounded,
    wrapped,
)
from safeimitate.models._simulator import Simulator
from safeimitate.models._units import OVERFLOW, Steps, Units, read_control, read_state, show_state

__all__ = [
    "BLOCK",
    "LOG_SPREAD",
    "OVERFLOW",
    "UNROUNDED",
    "WARM_UP",
    "Clone",
    "ClonedPolicy",
    "Dynamics",
    "Encoded",
    "Experts",
    "Extras",
    "Forest",
    "Inputs",
    "Layout",
    "Lazy",
    "Motion",
    "Networks",
    "Relations",
    "Response",
    "Roles",
    "Search",
    "Simulator",
    "Stage",
    "Steps",
    "Units",
    "activations",
    "adapt_dynamics",
    "are_held",
    "changes_in",
    "consult",
    "decimals_shown",
    "encode",
    "encode_all",
    "find_clocks",
    "find_decimals",
    "find_periods",
    "fit_relations",
    "forecast",
    "forecast_errors",
    "forecast_space",
    "forward",
    "grow",
    "landmark_distance",
    "mended",
    "motion_space",
    "motions",
    "multiply",
    "opine",
    "opinions",
    "predicted_variance",
    "principal_axes",
    "product_space",
    "project",
    "reaction",
    "read_control",
    "read_forecast",
    "read_state",
    "recent_space",
    "remember",
    "residuals_in",
    "respond",
    "rounded",
    "search",
    "search_space",
    "show_state",
    "show_step",
    "solved",
    "spread_out",
    "tiled",
    "train_clone",
    "train_dynamics",
    "train_experts",
    "train_imitator",
    "train_response",
    "walk",
    "walking",
    "wrapped",
]
