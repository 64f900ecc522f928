"""The trajectories of the imitation library.

Their ``infos`` are pickled, so they are never read. Their ``terminal`` is also true on time-outs, so it
says neither ``terminated`` nor ``failed``.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

from .._episode import Episode
from .._options import Options
from .._tree import as_array
from ..tables._arrays import from_memory


def from_trajectory(trajectory: Any) -> Episode:
    """An episode from a ``Trajectory``, with the infos that are already in memory."""
    observations = trajectory.obs
    if hasattr(observations, "unwrap"):  # DictObs
        observations = observations.unwrap()
    infos = getattr(trajectory, "infos", None)
    infos = list(infos) if isinstance(infos, list | np.ndarray) else None  # a lazy one unpickles
    return Episode(observations, trajectory.acts, getattr(trajectory, "rews", None), infos=infos)


def from_npz(arrays: dict[str, np.ndarray], options: Options) -> list[Episode]:
    """Episodes from the npz layout, where each episode has one more observation than actions."""
    options.refuse("imitation's trajectories", "episode_column", "step_column")
    ends = np.append(arrays.pop("indices"), len(as_array(arrays["acts"], "acts")))
    if len(as_array(arrays["obs"], "obs")) != ends[-1] + len(ends):
        raise ValueError(
            f"obs has {len(arrays['obs'])} rows, but {ends[-1]} acts in {len(ends)} episodes need "
            f"{ends[-1] + len(ends)}."
        )
    filled = {name: array for name, array in arrays.items() if array.size}
    return from_memory(filled | {"episode_ends": ends}, options)


def is_imitation_folder(path: Path) -> bool:
    """Whether ``path`` is a saved Hugging Face dataset, which is how imitation saves."""
    return (path / "state.json").is_file() and (path / "dataset_info.json").is_file()


def shards(path: Path) -> list[Path]:
    """The Arrow files of that folder, in order."""
    entries = json.loads((path / "state.json").read_bytes())["_data_files"]
    return [path / Path(entry["filename"]).name for entry in entries]
