"""HDF5 files: robomimic and Isaac Lab, and flat arrays as in D4RL."""

import importlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from .._archive import check_size
from ._arrays import from_arrays
from ._episode import Episode, naming
from ._options import Options, natural, select
from ._split import append_row
from ._tree import nest


def optional(module: str) -> Any:
    """Import a package of the extra ``formats``, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"This format needs {module}: install the extra 'formats'.") from error


def read_hdf5(path: Path, options: Options) -> list[Episode]:
    """Episodes from an HDF5 file."""
    h5py = optional("h5py")
    with h5py.File(path, "r") as file:
        names = dataset_names(file)
        demos: dict[str, list[str]] = {}
        for name in names:
            if match := re.fullmatch(r"(data/[^/]*\d+)/(.+)", name):
                demos.setdefault(match[1], []).append(match[2])
        if not demos:
            return from_arrays(names, lambda used: _read(file, used), options)
        episodes, total = [], 0
        for demo in sorted(demos, key=natural):
            with naming(repr(demo.removeprefix("data/"))):
                episode, size = _demo(file[demo], demos[demo], options)
            total += size
            check_size(total, "The declared data")
            episodes.append(episode)
        return episodes


def dataset_names(file: Any) -> list[str]:
    """The paths of a file's arrays. Links to other files are not followed."""
    h5py = optional("h5py")
    names = []

    def visit(name: bytes, info: Any) -> None:
        if info.type == h5py.h5o.TYPE_DATASET:
            names.append(name.decode())

    h5py.h5o.visit(file.id, visit, info=True)
    return names


def check_datasets(datasets: Iterable[Any]) -> None:
    """Refuse arrays that are too large or were never written; a tiny file can declare either."""
    total = 0
    for dataset in datasets:
        total += dataset.nbytes
        check_size(total, "The declared data")
        if dataset.size and (dataset.external or not dataset.id.get_storage_size()):
            raise ValueError(f"{dataset.name} has shape {dataset.shape}, but its data are not in this file.")


def _read(group: Any, names: list[str]) -> dict[str, np.ndarray]:
    datasets = {name: group[name] for name in names}
    check_datasets(datasets.values())
    return {
        name: np.asarray(d.asstr()[()], str) if d.dtype == object else d[...] for name, d in datasets.items()
    }


def _demo(group: Any, names: list[str], options: Options) -> tuple[Episode, int]:
    """One robomimic demonstration and its size. Its ``dones`` mark success, often on many steps."""
    keys = [name[4:] for name in names if name == "obs" or name.startswith("obs/")]
    if not keys:
        raise ValueError("obs is missing. Extract it first, with robomimic's dataset_states_to_obs.py.")
    if options.observation_columns:
        keys = select(keys, options.observation_columns, "observation_columns")
    sensors = {key: f"obs/{key}".rstrip("/") for key in keys}
    motors = select(names, options.action_columns or "actions", "action_columns")
    arrays = _read(group, [*sensors.values(), *motors, *({"rewards"} & set(names))])
    actions = arrays[motors[0]] if len(motors) == 1 else np.column_stack([arrays[name] for name in motors])
    observations = nest({key: arrays[name] for key, name in sensors.items()})
    if all(f"next_{name}" in names and len(arrays[name]) == len(actions) > 0 for name in sensors.values()):
        following = {key: group[f"next_{name}"] for key, name in sensors.items()}
        check_datasets(following.values())
        observations = append_row(observations, nest({key: d[-1] for key, d in following.items()}))
    success = group.attrs.get("success")  # Isaac Lab's
    episode = Episode(
        observations, actions, arrays.get("rewards"), failed=None if success is None else not success
    )
    return episode, sum(array.nbytes for array in arrays.values())
