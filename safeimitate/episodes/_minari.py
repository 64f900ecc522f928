"""Minari datasets."""

from typing import Any

from ._episode import Episode, naming


def from_minari(data: Any, source: str | None) -> Episode:
    """An episode from Minari's ``EpisodeData``."""
    with naming(data.id):
        return Episode(
            data.observations,
            data.actions,
            data.rewards,
            terminated=data.terminations,
            truncated=data.truncations,
            source=source,
        )
