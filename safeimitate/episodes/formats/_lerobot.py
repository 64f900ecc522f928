"""LeRobot datasets, v2 and v3. Videos are not read."""

import dataclasses
import json
import warnings
from pathlib import Path
from typing import Any

from ..._archive import reading
from .._episode import Episode
from .._names import natural
from .._options import TEXT, Options
from ..tables._table import from_log
from ._arrow import read_parquet


def is_lerobot(path: Path) -> bool:
    """Whether ``path`` is a LeRobot dataset."""
    return (path / "meta" / "info.json").is_file()


def read_lerobot(path: Path, options: Options) -> list[Episode]:
    """Episodes whose observations are the numeric ``observation.*`` features, side by side."""
    info = json.loads((path / "meta" / "info.json").read_bytes())
    options.refuse("a LeRobot dataset", *TEXT)
    features = {
        name: feature
        for name, feature in info["features"].items()
        if feature.get("dtype") not in ("video", "image", "string")
    }
    numeric = tuple(name for name in features if name.startswith("observation."))
    sensors = options.observation_columns or numeric
    if not sensors:
        raise ValueError("Its only observations are videos, which are not read. Encode them as Episodes.")
    options = dataclasses.replace(options, observation_columns=sensors, in_folder=True)
    part_names = {name: _flat(feature.get("names")) for name, feature in features.items()}
    episodes = []
    for file in sorted((path / "data").rglob("[!.]*.parquet"), key=natural):
        with reading(file):
            episodes += from_log(read_parquet(file), options, part_names)
    if episodes and len(episodes) != info.get("total_episodes", len(episodes)):
        warnings.warn(
            f"{path} lists {info['total_episodes']} episodes, but its data folder holds {len(episodes)}.",
            stacklevel=2,
        )
    return episodes


def _flat(names: Any) -> list[str]:
    """Names come as a list, a list in a list, ``{"motors": [...]}`` or ``{name: index}``."""
    if isinstance(names, dict):
        indexed = all(isinstance(value, int) for value in names.values())
        names = sorted(names, key=names.__getitem__) if indexed else list(names.values())
    if isinstance(names, list):
        return [name for part in names for name in _flat(part)]
    return [] if names is None else [str(names)]
