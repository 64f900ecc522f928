"""Other libraries' in-memory demonstrations, as episodes."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from ._episode import Episode, naming
from ._imitation import from_arrow, from_trajectory
from ._load import load_episodes
from ._minari import from_minari


def as_episodes(data: Any) -> list[Episode]:
    """A list of episodes, from episodes, a path, imitation's trajectories or a Minari dataset.

    One episode, trajectory or ``EpisodeData`` gives a list of one.
    """
    if isinstance(data, str | os.PathLike):
        return load_episodes(data)
    if hasattr(getattr(data, "dataset", None), "with_format"):
        # imitation's sequence over a Hugging Face dataset; its own indexing would set up jsonpickle infos.
        return from_arrow(data.dataset.with_format("arrow")[:])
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
            episodes.append(from_minari(item, source))
        else:
            raise ValueError(
                "Expected Episodes, a path, imitation's trajectories or a Minari dataset, but found a "
                f"{type(item).__name__}. Wrap each episode's arrays in Episode(observations, actions)."
            )
    return episodes
