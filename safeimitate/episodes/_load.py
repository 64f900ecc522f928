"""Reading episodes from a file or folder, whose format is recognised from its content."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from .._archive import ZIP, first_bytes, is_pickle, reading, saved_kind
from ._episode import Episode
from ._folder import aligned, check_alike, entries
from ._options import Options
from ._record import check_predicate, outcome
from .formats._arrays import from_arrays
from .formats._arrow import ArrowLog, ParquetLog, open_arrow
from .formats._csv_header import has_header
from .formats._hdf5 import Hdf5
from .formats._imitation import from_arrow, holds_trajectories, is_imitation_folder, read_imitation_folder
from .formats._lerobot import is_lerobot, read_lerobot
from .formats._minari import minari_folder, read_minari
from .formats._npz import PICKLE, read_zip
from .formats._robomimic import read_demos
from .tables._table import from_log

_HDF5, _PARQUET, _ARROW = b"\x89HDF\r\n\x1a\n", b"PAR1", (b"ARROW1", b"\xff\xff\xff\xff")
_BINARY_LOGS = (ZIP, _HDF5, _PARQUET, *_ARROW)
_LOGS = {".csv", ".tsv", ".npz", ".h5", ".hdf5", ".parquet", ".arrow", ".feather"}
_NOTES = {".md", ".rst", ".py", ".ipynb", ".json", ".jsonl", ".yaml", ".yml", ".html"}
_NOT_LOGS = {*_NOTES, ".zip", ".xlsx", ".pt", ".pth"}
_OTHER_FORMATS = {
    b"version ": "It is a Git LFS pointer, not the data. Fetch that with git lfs pull.",
    b"\x93NUMPY": "It is one array. Save both with numpy.savez(path, observations=..., actions=...).",
    b"\x1f\x8b": "It is compressed with gzip. Unpack it first.",
}


def load_episodes(
    path: str | os.PathLike[str],
    *,
    failed: Callable[[Episode], Any] | None = None,
    episode_column: str | Literal[False] | None = None,
    observation_columns: str | Sequence[str] | None = None,
    action_columns: str | Sequence[str] | None = None,
    reward_column: str | None = None,
    step_column: str | None = None,
    allow_nan: bool = False,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> list[Episode]:
    """Read episodes from a file or folder. Nothing is ever unpickled.

    It reads imitation, Minari, D4RL-style, robomimic, Isaac Lab, LeRobot and Stable-Baselines 2 data, plain
    arrays in npz or HDF5, CSV, Parquet and Arrow logs, files from ``save_episodes``, and folders of them.

    Args:
        path: The file or folder.
        failed: A predicate on an episode, which sets its ``failed``.
        episode_column: The column that tells episodes apart; False if a file is one episode.
        observation_columns: Names or patterns, such as ``["joint_*", "force"]``, of columns or arrays.
        action_columns: The same for actions.
        reward_column: The column of rewards.
        step_column: The column of numbers or times to sort each episode's rows by.
        allow_nan: Keep NaN and infinite values, to score a faulty recording.
        decimal: A CSV file's decimal mark, ``"."`` or ``","``, where its numbers do not show it.
        encoding: A CSV file's encoding.
    """
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"path must name a file or folder, got a {type(path).__name__}.")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', got {decimal!r}.")
    check_predicate(failed)
    options = Options(
        episode_column,
        observation_columns,
        action_columns,
        reward_column,
        step_column,
        allow_nan,
        decimal,
        encoding,
    )
    path = Path(path).expanduser()
    episodes = _read(path, options, source=Path(os.path.abspath(path)).name)
    if failed is not None:
        for episode in episodes:
            episode.failed = outcome(failed, episode)
    return episodes


def _read(path: Path, options: Options, source: str) -> list[Episode]:
    with reading(path):
        if folder := minari_folder(path):
            episodes = options.screened(read_minari(folder))
        elif is_lerobot(path):
            episodes = read_lerobot(path, options)
        elif is_imitation_folder(path):
            episodes = read_imitation_folder(path, options)
        elif path.is_dir():
            episodes = _read_folder(path, dataclasses.replace(options, in_folder=True))
        else:
            episodes = _read_file(path, options)
        if not episodes:
            raise ValueError("It holds no episodes.")
        for episode in episodes:
            episode.source = episode.source or source
        check_alike(episodes)
    return episodes


def _read_file(path: Path, options: Options) -> list[Episode]:
    start = first_bytes(path)
    if not start:
        raise ValueError("It is empty.")
    if start.startswith(ZIP):
        return read_zip(path, options)
    if start == _HDF5:
        with Hdf5(path) as file:
            return read_demos(file, options) or from_arrays(file.names, file.read, options)
    if start.startswith(_PARQUET):
        return from_log(ParquetLog(path), options)
    if start.startswith(_ARROW):
        table = open_arrow(path)
        return from_arrow(table, options) if holds_trajectories(table) else from_log(ArrowLog(table), options)
    if is_pickle(start) or start.startswith((b"(lp0\n", b"(dp0\n", b"]q\x00", b"}q\x00")):
        raise ValueError(PICKLE)
    from .formats._csv import CsvLog  # which imports pyarrow

    for magic, message in _OTHER_FORMATS.items():
        if start.startswith(magic) and not has_header(path, options):
            raise ValueError(message)
    return from_log(CsvLog(path, options), options)


def _read_folder(folder: Path, options: Options) -> list[Episode]:
    paths = list(entries(folder))
    logs = [path for path in paths if _is_log(path, options)]
    # With no log in sight, reading a pickle gives the message on how to convert it.
    logs = logs or [path for path in paths if is_pickle(first_bytes(path))]
    return aligned([e for path in logs for e in _read(path, options, path.relative_to(folder).as_posix())])


def check_replaceable(path: str | os.PathLike[str], kind: str | None = None, force: bool = False) -> None:
    """Refuse to write over a monitor or data, unless it is a saved file of that ``kind``."""
    found = saved_kind(path) or ("other" if _holds_data(Path(path)) else None)
    if found not in (None, kind) and not force:
        held = "a monitor" if found == "monitor" else "episodes or other data"
        raise ValueError(f"{path} holds {held}. Choose another name, or pass force=True to replace it.")


def _holds_data(path: Path) -> bool:
    if not path.is_file():
        return False
    start = _start(path)
    if is_pickle(start) or start.startswith((np.lib.format.MAGIC_PREFIX, *_BINARY_LOGS)):
        return True
    # A certificate is JSON under any name, and its sentences can pass for column names.
    named_as_log = path.suffix.lower() in (".csv", ".tsv", ".txt")
    return named_as_log and not start.startswith(b"{") and has_header(path, Options())


def _start(path: Path) -> bytes:
    """Unlike `first_bytes`, for a file of any size, since it may never be read."""
    with open(path, "rb") as file:
        return file.read(8)


def _is_log(path: Path, options: Options) -> bool:
    """A file named like a log must load, even if damaged; notes, models and videos are passed over."""
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in _LOGS:
        return True
    if suffix in _NOT_LOGS or path.name.upper().startswith(("README", "LICEN")):
        return False
    return _start(path).startswith(_BINARY_LOGS) or has_header(path, options)
