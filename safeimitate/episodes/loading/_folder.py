"""Folders of logs: which files count, and making their episodes agree."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._episode import Episode
from .._names import comparable, listed, natural
from .._tree import leaves
from ..formats._imitation import is_imitation_folder
from ..formats._lerobot import is_lerobot
from ..formats._minari import minari_folder
from ..formats._zarr import is_zarr


def entries(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The files and the folders of imitation and zarr, at any depth, in natural order, unless hidden."""
    above = (*above, folder.resolve())
    for path in sorted(folder.iterdir(), key=lambda path: natural(path.name)):
        if path.name.startswith((".", "~$", "__MACOSX")):
            continue
        if path.is_file() or is_imitation_folder(path) or is_zarr(path):
            yield path
        elif is_lerobot(path) or minari_folder(path):
            raise ValueError(f"It holds a whole dataset, {path}. Give the path of one dataset.")
        elif path.is_dir() and path.resolve() not in above:
            yield from entries(path, above)


def match_columns(episodes: list[Episode]) -> list[Episode]:
    """Give all files' columns the first one's order, and read whole numbers as floats if others are."""
    for field, label in (("observations", "sensor_names"), ("actions", "action_names")):
        named = [episode for episode in episodes if getattr(episode, label)]
        if not named or not all(isinstance(getattr(episode, field), np.ndarray) for episode in named):
            continue
        names = getattr(named[0], label)
        floats = any(getattr(episode, field).dtype.kind == "f" for episode in named)
        for episode in named:
            own, wanted = comparable(getattr(episode, label), names)
            if sorted(own) != sorted(wanted) or (own != wanted and len(set(own)) < len(own)):
                raise ValueError(
                    f"{episode.source} and {named[0].source} differ in the columns of their {field}: "
                    f"{listed(sorted(set(getattr(episode, label)) ^ set(names)))}. Name the columns to use."
                )
            for name in (field, "proposed_actions") if field == "actions" else (field,):
                array = getattr(episode, name)
                if array is not None and floats and array.dtype.kind != "f":
                    array = array.astype(float).reshape(len(array), -1)
                if array is not None and own != wanted:
                    array = array[:, [own.index(column) for column in wanted]]
                setattr(episode, name, array)
            setattr(episode, label, names)
    return episodes


def check_alike(episodes: list[Episode]) -> None:
    """Refuse episodes whose steps differ in shape."""
    acted = [episode.actions is not None for episode in episodes]
    if any(acted) and not all(acted):
        first, second = acted.index(True), acted.index(False)
        raise ValueError(
            f"Episode {second} ({episodes[second].source}) has no actions, but episode {first} "
            f"({episodes[first].source}) has. Name the actions with action_columns, or load them apart."
        )
    for field in ("observations", "actions"):
        values = [getattr(episode, field) for episode in episodes]
        shapes = [v.shape[1:] if isinstance(v, np.ndarray) else _shapes(v, field) for v in values]
        for index, shape in enumerate(shapes):
            if shape != shapes[0]:
                raise ValueError(
                    f"In episode {index} ({episodes[index].source}), a step has the shape "
                    f"{_shapes(values[index], field)}, but in episode 0 it has {_shapes(values[0], field)}. "
                    "Load the recordings of one task at a time."
                )


def _shapes(tree: Any, name: str) -> dict[str, tuple[int, ...]]:
    return {part: array.shape[1:] for part, array in leaves(tree, name) if array is not None}
