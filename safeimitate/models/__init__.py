"""The learned models, a clone and the dynamics, and the numbers on which they work."""

from safeimitate._pinned import Stage
from safeimitate.models.clone._ensembles import run_policies, train_clone, train_imitator
from safeimitate.models.clone._interface import Clone, Inputs, Lazy
from safeimitate.models.clone._policy import ClonedPolicy
from safeimitate.models.dynamics._forecast import (
    Dynamics,
    adapt_dynamics,
    forecast,
    forecast_errors,
    forecast_space,
    read_forecast,
    show_step,
    train_dynamics,
)
from safeimitate.models.dynamics._relations import (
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
from safeimitate.models.dynamics._response import (
    Motion,
    Response,
    motion_space,
    motions,
    respond,
    train_response,
)
from safeimitate.models.dynamics._simulator import Simulator
from safeimitate.models.experts._cotraining import train_experts
from safeimitate.models.experts._experts import Experts, consult, opine, opinions
from safeimitate.models.inputs._extras import Extras
from safeimitate.models.inputs._glitches import mended
from safeimitate.models.inputs._layout import Encoded, Layout, encode, encode_all
from safeimitate.models.inputs._sampling import (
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
from safeimitate.models.inputs._units import (
    OVERFLOW,
    Steps,
    Units,
    control_bounds,
    read_control,
    read_state,
)
from safeimitate.models.parts._axes import principal_axes, project
from safeimitate.models.parts._forest import Forest, grow, walk, walking
from safeimitate.models.parts._landmarks import Search, landmark_distance, search, search_space, spread_out
from safeimitate.models.parts._networks import Networks, activations, forward, predicted_variance
from safeimitate.models.parts._products import BLOCK, multiply, product_space, tiled

__all__ = [
    "BLOCK",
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
    "control_bounds",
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
    "run_policies",
    "search",
    "search_space",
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
