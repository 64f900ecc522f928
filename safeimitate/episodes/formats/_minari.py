"""Minari datasets."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._episode import ColumnInfos, Episode, naming
from .._names import listed, select
from .._options import CONTEXT, TEXT, Options
from .._task import find_task, task_rank
from .._tree import as_array, is_text, nest
from ..tables._arrays import joined
from ._hdf5 import Hdf5
from ._optional import optional

FIELDS = ("id", "observations", "actions", "rewards", "terminations", "truncations", "infos")


def minari_folder(path: Path) -> Path | None:
    """The ``data`` folder, if ``path`` is a Minari dataset, that folder, or its HDF5 file."""
    if path.name.startswith("part-") and (whole := minari_folder(path.resolve().parent.parent)):
        raise ValueError(f"It is part of a Minari dataset, and ends in a row of padding. Load {whole}.")
    for folder in (path.parent,) if path.name == "main_data.hdf5" else (path / "data", path):
        stored = (folder / "main_data.hdf5").is_file() or (folder / "0" / "metadata.json").is_file()
        if stored and (folder / "metadata.json").is_file():
            return folder
    return None


def read_minari(folder: Path, options: Options) -> list[Episode]:
    """Episodes from a dataset's ``data`` folder, in any of Minari's storage formats."""
    options.refuse("a Minari dataset", "episode_column", "step_column", "reward_column", *TEXT, *CONTEXT)
    metadata = json.loads((folder / "metadata.json").read_bytes())
    spaces = [metadata.get(name) for name in ("observation_space", "action_space")]
    if None in spaces:
        raise ValueError(
            "It does not store its spaces, and Minari would find them by running code that the file names. "
            "If you trust it, open it with minari.load_dataset() and use that object."
        )
    numbers, source = range(metadata["total_episodes"]), metadata.get("dataset_id")
    if metadata["data_format"] == "hdf5":
        with optional("h5py").File(folder / "main_data.hdf5", "r") as opened:
            file = Hdf5(opened)
            if "uint8" not in str(spaces):  # images may be stored as JPEG, which Minari itself must read
                groups = file.groups(r"episode_\d+")
                return [from_minari(_stored(file, groups, number), source, options) for number in numbers]
            for name in file.names:
                file.checked(name)
    storage = optional("minari.dataset.minari_storage").MinariStorage.read(folder)
    return [from_minari(data, source, options) for data in storage.get_episodes(numbers)]


def _stored(file: Hdf5, groups: dict[str, list[str]], number: int) -> dict[str, Any]:
    """What Minari's own reader gives for an episode of plain arrays."""
    data = nest(file.read(groups[f"episode_{number}"], f"episode_{number}"))
    return {"infos": None, **{name: _with_tuples(part) for name, part in data.items()}, "id": number}


def _with_tuples(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    if all(key.startswith("_index_") for key in tree):
        return tuple(_with_tuples(tree[f"_index_{index}"]) for index in range(len(tree)))
    return {key: _with_tuples(branch) for key, branch in tree.items()}


def from_minari(data: Mapping[str, Any], source: str | None, options: Options) -> Episode:
    """An episode from the fields of Minari's ``EpisodeData``. Text, such as a mission, goes to the infos."""
    steps, observations, infos = len(data["rewards"]), data["observations"], data["infos"]
    if isinstance(infos, list):  # one dict per step, after that of the reset
        infos = {key: [info.get(key) for info in infos] for key in set().union(*infos)}
    parts = _paths(observations)
    text = {name: column for name, column in parts.items() if is_text(column)}
    if options.observation_columns:
        observations = nest({name: parts[name] for name in _picked(parts, options, "observation_columns")})
    elif text and len(text) < len(parts):
        warnings.warn(f"Text is no sensor, and goes to the infos: {listed(list(text))}.", stacklevel=2)
    actions, infos = _paths(data["actions"]), _per_action((infos or {}) | text, steps)
    with naming(data["id"]):
        motors = _picked(actions, options, "action_columns")
        return Episode(
            observations,
            joined({name: as_array(actions[name], "actions") for name in motors}),
            data["rewards"],
            terminated=data["terminations"],
            truncated=data["truncations"],
            infos=ColumnInfos(infos, steps) if infos else None,
            source=source,
            task=find_task(data["observations"], _first(data["infos"])),
        )


def _first(infos: Any) -> Any:
    """The info of ``reset``."""
    if isinstance(infos, list):
        return infos[0] if infos else None
    columns = (infos or {}).items()
    return {key: own[0] for key, own in columns if task_rank(key) is not None and np.ndim(own) == 1}


def _paths(tree: Any, path: str = "") -> dict[str, Any]:
    """The parts of a Dict or Tuple, named as in ``arm/angle``. Sorted, as storages differ in order."""
    if not isinstance(tree, dict | tuple):
        return {path.lstrip("/"): tree}
    branches = sorted(tree.items()) if isinstance(tree, dict) else enumerate(tree)
    return {name: leaf for key, part in branches for name, leaf in _paths(part, f"{path}/{key}").items()}


def _picked(parts: dict[str, Any], options: Options, option: str) -> list[str]:
    if "" in parts:
        options.refuse("a Minari space that is neither a Dict nor a Tuple", option)
    return select(list(parts), getattr(options, option) or ["*"], option)


def _per_action(infos: dict[str, Any], steps: int) -> dict[str, Any]:
    """The info columns without their first row, which is that of ``reset``."""
    columns = {}
    for key, column in infos.items():
        if isinstance(column, dict):
            columns[key] = _per_action(column, steps)
        elif (isinstance(column, list) or np.ndim(column)) and len(column) in (steps, steps + 1):
            columns[key] = column[-steps:]
    return columns
