"""The trajectories of the imitation library.

Their ``infos`` are pickled, so they are never read. Their ``terminal`` is also true on time-outs, so it
says neither ``terminated`` nor ``failed``.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ..._archive import reading
from .._episode import Episode, naming, siblings, slices
from .._options import Options
from .._tree import as_array, pick
from ._arrow import end_to_end, open_arrow

_FIELDS = {"obs": "observations", "acts": "actions", "rews": "rewards"}


def from_trajectory(trajectory: Any) -> Episode:
    """An episode from a ``Trajectory``."""
    observations = trajectory.obs
    if hasattr(observations, "unwrap"):  # DictObs
        observations = observations.unwrap()
    return Episode(observations, trajectory.acts, getattr(trajectory, "rews", None))


def from_npz(arrays: dict[str, np.ndarray], options: Options) -> list[Episode]:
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
    stops = np.append(cuts, len(acts))
    wholes = {"observations": obs, "actions": acts}
    if "rews" in arrays and arrays["rews"].size:
        wholes["rewards"] = as_array(arrays["rews"], "rews")
    return _cut(wholes, stops + np.arange(1, len(stops) + 1), stops, options)


def _cut(
    wholes: dict[str, np.ndarray], seen: np.ndarray, acted: np.ndarray, options: Options
) -> list[Episode]:
    """Episodes whose observations stop at the rows ``seen``, and whose other fields stop at ``acted``."""
    if "rewards" in wholes:
        rewards = wholes["rewards"]
        if not rewards.size == len(rewards) == acted[-1]:
            raise ValueError(
                f"rews needs one number for each of {acted[-1]} acts, got shape {rewards.shape}."
            )
        wholes["rewards"] = rewards.ravel()
    observed, steps = slices(seen), slices(acted)
    each = {
        name: pick(whole, observed if name == "observations" else steps) for name, whole in wholes.items()
    }
    with naming(0):
        episodes = siblings(each)
    return options.screened(episodes, wholes)


def is_imitation_folder(path: Path) -> bool:
    """Whether ``path`` is a saved Hugging Face dataset, which is how imitation saves."""
    return (path / "state.json").is_file() and (path / "dataset_info.json").is_file()


def read_imitation_folder(path: Path, options: Options) -> list[Episode]:
    """Episodes from the directory layout: the Arrow files that ``state.json`` lists."""
    episodes: list[Episode] = []
    for entry in json.loads((path / "state.json").read_bytes())["_data_files"]:
        shard = path / Path(entry["filename"]).name
        with reading(shard):
            episodes += from_arrow(open_arrow(shard), options)
    return episodes


def holds_trajectories(table: Any) -> bool:
    """Whether an Arrow table has imitation's columns."""
    return {"obs", "acts", "infos", "terminal"} <= set(table.column_names)


def from_arrow(table: Any, options: Options) -> list[Episode]:
    """Episodes from an Arrow table with one row per trajectory."""
    if not {"obs", "acts"} <= set(table.column_names):
        raise ValueError(f"imitation's trajectories have obs and acts, but this has {table.column_names}.")
    if not table.num_rows:
        return []
    wholes, lengths = {}, {}
    for name in filter(_FIELDS.__contains__, table.column_names):
        wholes[_FIELDS[name]], lengths[name] = end_to_end(table[name], name)
    steps, spare = lengths["acts"], lengths["obs"] - lengths["acts"]
    if (wrong := (steps < 1) | (spare < 0) | (spare > 1) | (lengths.get("rews", steps) != steps)).any():
        found = " and ".join(f"{length[wrong][0]} {name}" for name, length in lengths.items())
        raise ValueError(f"Episode {wrong.argmax()} has {found}, but T acts need T + 1 obs and T rews.")
    return _cut(wholes, np.cumsum(lengths["obs"]), np.cumsum(steps), options)
