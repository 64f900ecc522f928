"""The trajectories of the imitation library.

Their ``infos`` are pickled, so they are never read. Their ``terminal`` is also true on time-outs, so it
says neither ``terminated`` nor ``failed``.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

from .._archive import reading
from ._arrow import open_arrow, to_numpy
from ._episode import Episode, naming
from ._tree import as_array

_FIELDS = ("obs", "acts", "rews")


def from_trajectory(trajectory: Any) -> Episode:
    """An episode from a ``Trajectory``."""
    observations = trajectory.obs
    if hasattr(observations, "unwrap"):  # DictObs
        observations = observations.unwrap()
    return Episode(observations, trajectory.acts, getattr(trajectory, "rews", None))


def from_npz(arrays: dict[str, np.ndarray]) -> list[Episode]:
    """Episodes from the npz layout, where each episode has one more observation than actions."""
    obs, acts, cuts = as_array(arrays["obs"], "obs"), as_array(arrays["acts"], "acts"), arrays["indices"]
    if cuts.ndim != 1 or (np.diff(np.r_[0, cuts.astype(int), len(acts)]) < 1).any() or (cuts % 1).any():
        raise ValueError(f"indices must be increasing whole numbers between 1 and {len(acts) - 1}.")
    cuts = cuts.astype(int)
    if len(obs) != len(acts) + len(cuts) + 1:
        raise ValueError(
            f"obs has {len(obs)} rows, but {len(acts)} acts in {len(cuts) + 1} episodes need "
            f"{len(acts) + len(cuts) + 1}."
        )
    parts = [np.split(obs, cuts + np.arange(len(cuts)) + 1), np.split(acts, cuts)]
    if "rews" in arrays and arrays["rews"].size:
        parts.append(np.split(arrays["rews"], cuts))
    episodes = []
    for index, fields in enumerate(zip(*parts, strict=True)):
        with naming(index):
            episodes.append(Episode(*fields))
    return episodes


def is_imitation_folder(path: Path) -> bool:
    """Whether ``path`` is a saved Hugging Face dataset, which is how imitation saves."""
    return (path / "state.json").is_file() and (path / "dataset_info.json").is_file()


def read_imitation_folder(path: Path) -> list[Episode]:
    """Episodes from the directory layout: the Arrow files that ``state.json`` lists."""
    episodes: list[Episode] = []
    for entry in json.loads((path / "state.json").read_bytes())["_data_files"]:
        shard = path / Path(entry["filename"]).name
        with reading(shard):
            episodes += from_arrow(open_arrow(shard), first=len(episodes))
    return episodes


def holds_trajectories(table: Any) -> bool:
    """Whether an Arrow table has imitation's columns."""
    return {"obs", "acts", "infos", "terminal"} <= set(table.column_names)


def from_arrow(table: Any, first: int = 0) -> list[Episode]:
    """Episodes from an Arrow table with one row per trajectory."""
    if not {"obs", "acts"} <= set(table.column_names):
        raise ValueError(f"imitation's trajectories have obs and acts, but this has {table.column_names}.")
    columns = {name: table[name] for name in _FIELDS if name in table.column_names}
    episodes = []
    for row in range(table.num_rows):
        with naming(first + row):
            episodes.append(Episode(*(to_numpy(c.slice(row, 1), name)[0] for name, c in columns.items())))
    return episodes
