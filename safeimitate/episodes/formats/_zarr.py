"""Zarr stores, such as Diffusion Policy's: arrays in ``data``, and ``meta/episode_ends``."""

import math
import re
from contextlib import closing
from pathlib import Path
from typing import Any

from ..._archive import check_size
from .._episode import Episode
from .._options import Options
from ..tables._arrays import from_arrays
from ._optional import optional

ZARR_MARKS = (".zgroup", "zarr.json")


def is_zarr(path: Path) -> bool:
    """Whether ``path`` is a zarr folder."""
    return any((path / mark).is_file() for mark in ZARR_MARKS)


def read_zarr(path: Path, options: Options) -> list[Episode]:
    """Episodes from a zarr folder, or from a zip file of one."""
    zarr = optional("zarr")
    store = zarr.storage.LocalStore(path, read_only=True) if path.is_dir() else zarr.storage.ZipStore(path)
    with closing(store):
        members = sorted(zarr.open_group(store, mode="r").members(max_depth=None))
        arrays = {re.sub("^(data|meta)/", "", name): item for name, item in members if hasattr(item, "shape")}

        def read(names: list[str]) -> dict[str, Any]:
            sizes = (math.prod(arrays[name].shape) * arrays[name].dtype.itemsize for name in names)
            check_size(sum(sizes), "The declared data")
            for name in names:
                if "pickle" in str((arrays[name].filters, arrays[name].compressors)).lower():
                    raise ValueError(f"{name!r} is pickled, which could run code, so it is never loaded.")
            return {name: arrays[name][...] for name in names}

        return from_arrays({name: array.shape for name, array in arrays.items()}, read, options)
