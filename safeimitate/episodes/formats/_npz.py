"""Zip files: numpy's npz in its several layouts, zipped zarr stores, and saved episodes. Also a lone npy."""

import zipfile
from functools import partial
from pathlib import Path

from ..._archive import HEADER, declared_shape, read_array, read_arrays
from .._episode import Episode
from .._options import Options
from ..tables._arrays import from_arrays, from_memory
from ..tables._roles import names_actions
from ._imitation import from_npz
from ._saved import read_saved
from ._unread import PICKLE
from ._zarr import ZARR_MARKS, read_zarr


def read_zip(path: Path, options: Options) -> list[Episode]:
    """Episodes from an npz file, a zipped zarr store, or a file written by ``save_episodes``."""
    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
        if HEADER in members:
            return read_saved(path, options)
        names = [member.removesuffix(".npy") for member in members if member.endswith(".npy")]
        if {"obs", "acts", "indices"} <= set(names):
            return from_npz(read_arrays(archive, {"obs", "acts", "indices", "rews"} & set(names)), options)
        if names:
            shapes = {name: declared_shape(archive, name) for name in names}
            return from_arrays(shapes, partial(read_arrays, archive), options)
    if set(ZARR_MARKS) & set(members):
        return read_zarr(path, options)
    if "policy.pth" in members:
        raise ValueError("It is a Stable-Baselines3 model. Load it, and record its episodes with rollout().")
    if any(member.endswith(".pkl") for member in members):
        raise ValueError(PICKLE)
    if "xl/workbook.xml" in members:
        raise ValueError("It is an Excel workbook. Save the sheet as CSV.")
    raise ValueError("It is a zip file without numpy arrays. Unpack it, and give the folder.")


def read_npy(path: Path, options: Options) -> list[Episode]:
    """Episodes of observations alone, unless the options name some of the array's columns as actions."""
    if names_actions([path.stem], Options()):
        raise ValueError("It is one array. Save both with numpy.savez(path, observations=..., actions=...).")
    with open(path, "rb") as file:
        array = read_array(file, path.stem, path.stat().st_size)
    return from_memory({path.stem: array}, options)
