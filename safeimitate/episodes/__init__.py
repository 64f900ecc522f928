"""Episodes: recording them, and reading them from other tools' files and objects."""

from ._convert import as_episodes, save_episodes
from ._episode import Episode, check_finite, naming
from ._load import load_episodes
from ._policy import Policy, as_policy
from ._rollout import rollout

__all__ = [
    "Episode",
    "Policy",
    "as_episodes",
    "as_policy",
    "check_finite",
    "load_episodes",
    "naming",
    "rollout",
    "save_episodes",
]
