"""Minari datasets."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ._episode import ColumnInfos, Episode, naming
from ._hdf5 import check_datasets, dataset_names, optional

FIELDS = ("id", "observations", "actions", "rewards", "terminations", "truncations", "infos")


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
    if metadata["data_format"] == "hdf5":
        with optional("h5py").File(folder / "main_data.hdf5", "r") as file:
            check_datasets(file[name] for name in dataset_names(file))
    storage = optional("minari.dataset.minari_storage").MinariStorage.read(folder)
    stored = storage.get_episodes(range(metadata["total_episodes"]))
    return [from_minari(data, metadata.get("dataset_id")) for data in stored]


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
