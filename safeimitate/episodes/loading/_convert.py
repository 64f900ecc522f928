"""Episodes from whatever the user has, and back to a file."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._episode import Episode, naming
from .._options import Options
from ..formats._imitation import from_trajectory
from ..formats._minari import FIELDS, from_minari
from ..formats._saved import write_saved
from ..tables._log import Log
from ..tables._rows import from_rows
from ._folder import check_alike, match_columns
from ._load import load_episodes
from ._memory import in_memory, read_memory
from ._recognise import check_replaceable


def as_episodes(data: Any) -> list[Episode]:
    """A list of episodes, from episodes, a path, imitation's trajectories or a Minari dataset.

    Or from a data frame, an array of observations, or a list of either.
    One episode, trajectory or ``EpisodeData`` gives a list of one.
    """
    if isinstance(data, str | os.PathLike):
        return load_episodes(data)
    dataset = getattr(data, "dataset", data)  # imitation's sequence wraps a Hugging Face dataset
    if hasattr(dataset, "with_format"):
        return from_rows(Log(dataset.with_format("arrow")[:]), Options(allow_nan=True))
    if in_memory(data):
        return read_memory(data, Options(allow_nan=True))
    # A tuple of arrays is more likely observations and actions than episodes.
    if isinstance(data, list) and data and all(in_memory(item) and len(item.shape) > 1 for item in data):
        return _from_logs(data)
    source = None
    if hasattr(data, "iterate_episodes"):
        source, data = data.id, data.iterate_episodes()
    elif isinstance(data, Mapping) or not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
        data = [data]
    episodes = []
    for index, item in enumerate(data):
        if isinstance(item, Episode):
            episodes.append(item)
        elif hasattr(item, "acts") and hasattr(item, "terminal"):
            with naming(index):
                episodes.append(from_trajectory(item))
        elif hasattr(item, "observations") and hasattr(item, "terminations"):
            fields = {name: getattr(item, name, None) for name in FIELDS}
            episodes.append(from_minari(fields, source, Options()))
        else:
            raise ValueError(
                "Expected Episodes, a path, imitation's trajectories or a Minari dataset, but found a "
                f"{type(item).__name__}. Wrap each episode's arrays in Episode(observations, actions)."
            )
    return episodes


def _from_logs(logs: list[Any]) -> list[Episode]:
    episodes = []
    for index, log in enumerate(logs):
        with naming(index):
            options = Options(allow_nan=True, in_folder=True)
            episodes += [Episode(log)] if isinstance(log, np.ndarray) else read_memory(log, options)
    check_alike(match_columns(episodes))
    return episodes


def save_episodes(episodes: Any, path: str | os.PathLike[str], *, force: bool = False) -> None:
    """Write episodes to one file at exactly ``path``, atomically and without pickle.

    ``episodes`` is anything that :func:`as_episodes` takes. :func:`load_episodes` gives back every field,
    with the numbers, text, arrays, lists and dicts in ``infos``.
    """
    episodes = as_episodes(episodes)
    if not episodes:
        raise ValueError("There are no episodes to save.")
    check_alike(episodes)
    check_replaceable(path, "episodes", force)
    write_saved(episodes, path)
