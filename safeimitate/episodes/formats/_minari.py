"""Minari datasets."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._episode import ColumnInfos, Episode, naming
from .._tree import nest
from ._hdf5 import Hdf5, grouped, optional

FIELDS = ("id", "observations", "actions", "rewards", "terminations", "truncations", "infos")
_MAY_BE_ENCODED = re.compile("uint8|Text")  # images may be stored as JPEG, which Minari itself must read


def minari_folder(path: Path) -> Path | None:
    """The ``data`` folder, if ``path`` is a Minari dataset, that folder, or its HDF5 file."""
    for folder in (path.parent,) if path.name == "main_data.hdf5" else (path / "data", path):
        stored = (folder / "main_data.hdf5").is_file() or (folder / "0" / "metadata.json").is_file()
        if stored and (folder / "metadata.json").is_file():
            return folder
    return None


def read_minari(folder: Path) -> list[Episode]:
    """Episodes from a dataset's ``data`` folder, in any of Minari's storage formats."""
    metadata = json.loads((folder / "metadata.json").read_bytes())
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise ValueError(
            "It does not store its spaces, and Minari would find them by running code that the file names. "
            "If you trust it, open it with minari.load_dataset() and use that object."
        )
    numbers, source = range(metadata["total_episodes"]), metadata.get("dataset_id")
    if metadata["data_format"] == "hdf5":
        with Hdf5(folder / "main_data.hdf5") as file:
            if not _MAY_BE_ENCODED.search(f"{metadata['observation_space']} {metadata['action_space']}"):
                groups = grouped(file.names, r"episode_\d+")
                return [from_minari(_stored(file, groups, number), source) for number in numbers]
            for name in file.names:
                file.checked(name)
    storage = optional("minari.dataset.minari_storage").MinariStorage.read(folder)
    return [from_minari(data, source) for data in storage.get_episodes(numbers)]


def _stored(file: Hdf5, groups: dict[str, list[str]], number: int) -> dict[str, Any]:
    """What Minari's own reader gives for an episode of plain arrays."""
    group = f"episode_{number}"
    data = nest(file.read(groups[group], group))
    return {"infos": None, **data, "id": number, "observations": _with_tuples(data["observations"])}


def _with_tuples(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    if all(key.startswith("_index_") for key in tree):
        return tuple(_with_tuples(tree[f"_index_{index}"]) for index in range(len(tree)))
    return {key: _with_tuples(branch) for key, branch in tree.items()}


def from_minari(data: Mapping[str, Any], source: str | None) -> Episode:
    """An episode from the fields of Minari's ``EpisodeData``."""
    steps = len(data["rewards"])
    infos = _per_action(data["infos"], steps) if isinstance(data["infos"], dict) else None
    with naming(data["id"]):
        return Episode(
            data["observations"],
            data["actions"],
            data["rewards"],
            terminated=data["terminations"],
            truncated=data["truncations"],
            infos=ColumnInfos(infos, steps) if infos else None,
            source=source,
        )


def _per_action(infos: dict[str, Any], steps: int) -> dict[str, Any]:
    """The info columns without their first row, which is that of ``reset``."""
    columns = {}
    for key, values in infos.items():
        if isinstance(values, dict):
            columns[key] = _per_action(values, steps)
        elif (isinstance(values, list) or np.ndim(values)) and len(values) in (steps, steps + 1):
            columns[key] = values[-steps:]
    return columns
