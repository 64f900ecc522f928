"""Named columns, such as a CSV file's, put in the order that they had at fit."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from safeimitate.episodes import Episode, comparable, leaves, map_leaves, named_sizes, naming, without_videos
from safeimitate.spaces import layout

Columns = Mapping[str, Sequence[str]]
"""The names in each array, under ``actions``, ``observations`` or a part such as ``observations['arm']``."""


def _named(episode: Episode) -> dict[str, list[str]]:
    columns = {"actions": list(episode.action_names)} if episode.action_names else {}
    if episode.sensor_names:
        names = iter(episode.sensor_names)
        for part, size in named_sizes(
            episode.observations, "observations", len(episode.sensor_names)
        ).items():
            columns[part] = list(itertools.islice(names, size))
    return columns


def first_columns(episodes: Sequence[Episode]) -> Columns:
    """Each array's names in the first episode that has any."""
    return {part: names for episode in reversed(episodes) for part, names in _named(episode).items()}


def names_in(space: spaces.Space, columns: Columns) -> list[str]:
    """The sensors' names in the order of ``space``, whose keys may be sorted otherwise than the episodes'."""
    parts = ("observations" + "".join(f"[{key!r}]" for key in path) for path in layout(space))
    return [name for part in parts for name in columns.get(part, ())]


def _order(part: str, given: list[str], wanted: Sequence[str]) -> list[int] | None:
    """Where each wanted column is; None if the columns are to be taken as they come."""
    given, wanted = comparable(given, wanted)
    if given == wanted or set(given).isdisjoint(wanted):
        return None
    if set(given) != set(wanted):
        missing, extra = sorted(set(wanted) - set(given)), sorted(set(given) - set(wanted))
        raise ValueError(
            f"The columns of {part} are not those of the demonstrations: missing {missing}, unknown {extra}. "
            "Load the same columns, or rename them with episode.replace(sensor_names=..., action_names=...)."
        )
    places = {name: place for place, name in enumerate(given)}
    if not len(places) == len(given) == len(wanted):
        raise ValueError(
            f"The columns of {part} come in another order than in the demonstrations, and a name used "
            f"twice makes that ambiguous. Put them in the order {list(wanted)}."
        )
    return [places[name] for name in wanted]


def _taken(array: Any, order: list[int] | None) -> Any:
    if array is None or order is None:
        return array
    return np.take(array.reshape(len(array), -1), order, axis=1).reshape(array.shape)


def in_order(episode: Episode, columns: Columns) -> Episode:
    """``episode`` in the order of ``columns``. An array with no name in common with them is left as it is."""
    if "observations" in columns and isinstance(episode.observations, dict):  # it was fitted with no camera
        episode = episode.replace(observations=without_videos(episode.observations))
    given = _named(episode)
    orders = {part: _order(part, names, columns.get(part, ())) for part, names in given.items()}
    if not any(orders.values()):
        return episode
    names = {part: list(columns[part]) if order else given[part] for part, order in orders.items()}
    parts = (part for part, _ in leaves(episode.observations, "observations"))
    return episode.replace(
        observations=map_leaves(lambda array: _taken(array, orders.get(next(parts))), episode.observations),
        actions=_taken(episode.actions, orders.get("actions")),
        proposed_actions=_taken(episode.proposed_actions, orders.get("actions")),
        action_names=names.pop("actions", None),
        sensor_names=[name for own in names.values() for name in own] or None,
    )


def in_order_all(episodes: Sequence[Episode], columns: Columns) -> list[Episode]:
    """Put `in_order` every episode. An error names the episode."""
    ordered = []
    for index, episode in enumerate(episodes):
        with naming(index):
            ordered.append(in_order(episode, columns))
    return ordered
