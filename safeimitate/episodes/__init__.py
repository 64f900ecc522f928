"""Episodes: recording them, and reading them from other tools' files and objects."""

from ._episode import ColumnInfos, Episode, check_finite, naming, non_finite
from ._names import comparable
from ._task import as_task, find_task
from ._tree import leaves, map_leaves, named_sizes, snapshot, without_videos
from ._video import Video
from .loading._convert import as_episodes, save_episodes
from .loading._load import load_episodes
from .loading._recognise import check_replaceable
from .recording._journal import Journal
from .recording._recorder import ControlLoop, Recorder
from .rollouts._layers import layers, own
from .rollouts._rollout import digest_rollout, rollout, same_steps
from .rollouts._seeds import reset_seeds

__all__ = [
    "ColumnInfos",
    "ControlLoop",
    "Episode",
    "Journal",
    "Recorder",
    "Video",
    "as_episodes",
    "as_task",
    "check_finite",
    "check_replaceable",
    "comparable",
    "digest_rollout",
    "find_task",
    "layers",
    "leaves",
    "load_episodes",
    "map_leaves",
    "named_sizes",
    "naming",
    "non_finite",
    "own",
    "reset_seeds",
    "rollout",
    "same_steps",
    "save_episodes",
    "snapshot",
    "without_videos",
]
