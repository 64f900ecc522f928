"""Reading episodes from a file or folder, whose format is recognised from its content."""

import codecs
import dataclasses
import os
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np

from ..._archive import ZIP, first_bytes, reading
from .._episode import ColumnInfos, Episode, check_predicate, outcome
from .._options import TEXT, Options
from ..formats._arrow import read_arrow, read_parquet
from ..formats._hdf5 import Hdf5
from ..formats._imitation import is_imitation_folder, shards
from ..formats._journal import MAGIC, SUFFIX, read_journal
from ..formats._json_lines import read_json_lines
from ..formats._lerobot import is_lerobot, read_lerobot
from ..formats._minari import minari_folder, read_minari
from ..formats._npz import read_npy, read_zip
from ..formats._optional import optional
from ..formats._robomimic import read_demos
from ..formats._unread import unread
from ..formats._zarr import is_zarr, read_zarr
from ..tables._arrays import from_arrays
from ..tables._rows import from_rows
from ..tables._table import from_log
from ._folder import check_alike, entries, match_columns
from ._memory import in_memory, read_memory
from ._recognise import BINARY_LOGS, HDF5, JSON_LINES, NPY, PARQUET, could_be_log, head, is_log


def load_episodes(
    path: Any,
    *,
    failed: Callable[[Episode], Any] | None = None,
    episode_column: str | Literal[False] | None = None,
    observation_columns: str | Sequence[str] | None = None,
    action_columns: str | Sequence[str] | Literal[False] | None = None,
    extra_columns: str | Sequence[str] | Mapping[str, str | Sequence[str]] | Literal[False] | None = None,
    task_column: str | Literal[False] | None = None,
    reward_column: str | None = None,
    step_column: str | None = None,
    allow_nan: bool = False,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> list[Episode]:
    """Read episodes from a file or folder. Nothing is ever unpickled.

    It reads imitation, Minari, D4RL-style, robomimic, Isaac Lab, ALOHA, LeRobot and Diffusion Policy data,
    plain arrays in npz, HDF5 or zarr, logs in CSV, JSON lines, Parquet or Arrow, files from
    ``save_episodes``, recorded runs, and folders of them. An option that the format cannot obey is refused.

    Args:
        path: The file or folder; or a data frame, or an array of observations.
        failed: A predicate on an episode, which sets its ``failed``. By default, what the file reports.
        episode_column: The column that tells episodes apart; False if a file is one episode.
        observation_columns: Names or patterns, such as ``["joint_*", "force"]``, of columns or arrays.
            ``"data[:41]"`` names some of an array's columns.
        action_columns: The same for actions; False if there are none.
        extra_columns: The same for the policy's extras, beside ``chunk`` and ``embedding``; False for none.
            A dict gives them other names, as in ``{"embedding": "feature_*"}``.
        task_column: The column of task labels; False for none.
        reward_column: The column of rewards.
        step_column: The column of numbers or times to sort each episode's rows by.
        allow_nan: Keep NaN and infinite values, to score a faulty recording.
        decimal: A CSV file's decimal mark, ``"."`` or ``","``, where its numbers do not show it.
        encoding: The encoding of CSV or JSON lines.
    """
    if not isinstance(path, str | os.PathLike) and not in_memory(path):
        raise ValueError(
            f"path must name a file or folder, or be a data frame or an array; got a {type(path).__name__}."
        )
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', got {decimal!r}.")
    singles = episode_column or None, task_column or None, reward_column, step_column
    for option, name in zip(("episode", "task", "reward", "step"), singles, strict=True):
        if not isinstance(name, str | None):
            raise ValueError(f"{option}_column must be a column's name, got {name!r}.")
    check_predicate(failed)
    try:
        codecs.lookup(encoding)
    except LookupError as error:
        raise ValueError(f"encoding={encoding!r} is unknown. Try 'utf-8' or 'cp1252'.") from error
    options = Options(
        episode_column=episode_column,
        observation_columns=_patterns(observation_columns),
        action_columns=_patterns(action_columns),
        reward_column=reward_column,
        step_column=step_column,
        allow_nan=allow_nan,
        decimal=decimal,
        encoding="utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding,
        task_column=task_column,
        extra_columns=_extras(extra_columns),
        actions=action_columns is not False,
        has_predicate=failed is not None,
    )
    if in_memory(path):
        options.refuse("data in memory", *TEXT)
        episodes = read_memory(path, options)
    else:
        path = Path(path).expanduser()
        episodes = _read(path, options, source=Path(os.path.abspath(path)).name)
    if failed is not None:
        for episode in episodes:
            episode.failed = outcome(failed, episode)
    return episodes


def _patterns(wanted: Any) -> tuple[str, ...]:
    if wanted is None or wanted is False:
        return ()
    return (wanted,) if isinstance(wanted, str) else tuple(map(str, wanted))


def _extras(wanted: Any) -> Any:
    if isinstance(wanted, Mapping):
        return tuple((str(name), _patterns(columns)) for name, columns in wanted.items())
    if wanted is False:
        return False
    return ((None, patterns),) if (patterns := _patterns(wanted)) else ()


def _read(path: Path, options: Options, source: str) -> list[Episode]:
    with reading(path):
        if folder := minari_folder(path):
            episodes = options.screened(read_minari(folder, options))
        elif is_lerobot(path):
            episodes = _unless_success_is_unset(read_lerobot(path, options), options)
        elif is_imitation_folder(path):
            episodes = [episode for shard in shards(path) for episode in _read(shard, options, source)]
        elif is_zarr(path):
            options.refuse("a zarr store", *TEXT)
            episodes = read_zarr(path, options)
        elif path.is_dir():
            episodes = _read_folder(path, dataclasses.replace(options, in_folder=True))
        else:
            episodes = _read_file(path, options)
        if not episodes and options.in_folder and path.suffix == SUFFIX:
            return []  # its writer was stopped before the first step was whole
        if not episodes:
            raise ValueError("It holds no episodes.")
        for episode in episodes:
            episode.source = episode.source or source
        check_alike(episodes)
    return episodes


def _read_file(path: Path, options: Options) -> list[Episode]:
    start = first_bytes(path)
    # A crash may leave only the beginning of the mark, and a power cut zeros.
    if start == MAGIC or (path.suffix == SUFFIX and MAGIC.startswith(start.rstrip(b"\0"))):
        return read_journal(path, options)
    if not start:
        raise ValueError("It is empty.")
    if start.startswith((*BINARY_LOGS, NPY)):
        options.refuse("a file that is not text", *TEXT)
        if start.startswith(NPY):
            return read_npy(path, options)
        if start.startswith(ZIP):
            return read_zip(path, options)
        if start == HDF5:
            return _read_hdf5(path, options)
        return from_rows(read_parquet(path) if start.startswith(PARQUET) else read_arrow(path), options)
    if message := unread(path, head(path)):
        raise ValueError(message)
    if path.suffix.lower() in JSON_LINES or re.match(rb'(\xef\xbb\xbf)?\s*{\s*"', head(path)):
        return from_rows(read_json_lines(path, options), options)
    from ..formats._csv import CsvLog  # which imports pyarrow

    return from_log(CsvLog(path, options), options)


def _read_hdf5(path: Path, options: Options) -> list[Episode]:
    with optional("h5py").File(path, "r") as opened:
        file = Hdf5(opened)
        if episodes := read_demos(file, options):
            # Isaac Lab keeps the episodes that really failed in a file of this name.
            return episodes if path.stem.endswith("failed") else _unless_success_is_unset(episodes, options)
        flags = file.flags("/")
        shapes = dict.fromkeys(flags, ()) | {name: opened[name].shape for name in file.names}

        def read(names: list[str]) -> dict[str, np.ndarray]:
            return flags | file.read([name for name in names if name not in flags])

        aloha = {"observations/qpos", "action"} <= shapes.keys()  # which has a file for each episode
        return from_arrays(shapes, read, dataclasses.replace(options, in_folder=options.in_folder or aloha))


def _unless_success_is_unset(episodes: list[Episode], options: Options) -> list[Episode]:
    """Isaac Lab and LeRobot write ``success`` as False throughout where a task defines none."""
    if (
        options.has_predicate
        or options.in_folder
        or not all(e.failed and not e.flags("failure") for e in episodes)
    ):
        return episodes
    warnings.warn(
        "The success flag is never set, so outcomes are unknown. If all failed, pass failed=lambda e: True.",
        stacklevel=2,
    )
    for episode in episodes:
        episode.failed = None
        for name in episode.flags("success"):
            del cast(ColumnInfos, episode.infos).columns[name]
    return episodes


def _read_folder(folder: Path, options: Options) -> list[Episode]:
    paths = list(entries(folder))
    logs = [path for path in paths if is_log(path, options)]
    # With no other log in sight, a recording in another format gives the message on what to do with it.
    logs = logs or [path for path in paths if could_be_log(path) or unread(path, head(path))]
    texts = {path for path in logs if path.is_file() and not head(path).startswith((*BINARY_LOGS, NPY))}
    binary = dataclasses.replace(options, decimal=None, encoding=Options.encoding) if texts else options
    episodes = []
    for path in logs:
        episodes += _read(path, options if path in texts else binary, path.relative_to(folder).as_posix())
    return match_columns(episodes)
