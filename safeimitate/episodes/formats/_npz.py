"""Zip files: numpy's npz in its several layouts, and saved episodes."""

import zipfile
from functools import partial
from pathlib import Path

from ..._archive import HEADER, read_arrays
from .._episode import Episode
from .._options import Options
from ._arrays import from_arrays
from ._imitation import from_npz
from ._saved import read_saved

PICKLE = (
    "It is a pickle, which could run code, so it is never loaded. If you trust it, convert it once: "
    'save_episodes(pickle.load(open(path, "rb")), "demos.npz") takes imitation\'s trajectories; '
    "wrap other arrays in Episode(observations, actions) first."
)


def read_zip(path: Path, options: Options) -> list[Episode]:
    """Episodes from an npz file or a file written by ``save_episodes``."""
    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
        if HEADER in members:
            return read_saved(path, options)
        names = [member.removesuffix(".npy") for member in members if member.endswith(".npy")]
        if {"obs", "acts", "indices"} <= set(names):
            used = [name for name in ("obs", "acts", "indices", "rews") if name in names]
            return from_npz(read_arrays(archive, used), options)
        if names:
            return from_arrays(names, partial(read_arrays, archive), options)
    if "policy.pth" in members:
        raise ValueError("It is a Stable-Baselines3 model. Load it, and record its episodes with rollout().")
    if any(member.endswith(".pkl") for member in members):
        raise ValueError(PICKLE)
    if "xl/workbook.xml" in members:
        raise ValueError("It is an Excel workbook. Save the sheet as CSV.")
    raise ValueError("It is a zip file without numpy arrays. Unpack it, and give the folder.")
