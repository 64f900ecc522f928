"""Reading episodes from files."""

import os

import numpy as np

from ._episode import Episode


def load_episodes(path: str | os.PathLike[str]) -> list[Episode]:
    """Read imitation's npz format."""
    with np.load(path) as file:
        cuts = file["indices"]
        parts = (
            np.split(file["obs"], cuts + np.arange(len(cuts)) + 1),
            np.split(file["acts"], cuts),
            np.split(file["rews"], cuts),
        )
    return [Episode(*fields, source=os.path.basename(path)) for fields in zip(*parts, strict=True)]
