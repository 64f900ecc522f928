"""The trajectories of the imitation library.

Their ``infos`` are pickled, so they are never read. Their ``terminal`` is also true on time-outs, so it
says neither ``terminated`` nor ``failed``.
"""

from typing import Any

from ._episode import Episode, naming


def from_trajectory(trajectory: Any) -> Episode:
    """An episode from a ``Trajectory``."""
    observations = trajectory.obs
    if hasattr(observations, "unwrap"):  # DictObs
        observations = observations.unwrap()
    return Episode(observations, trajectory.acts, getattr(trajectory, "rews", None))


def from_arrow(table: Any) -> list[Episode]:
    """Episodes from a table with one row per trajectory."""
    episodes = []
    for row in range(table.num_rows):
        with naming(row):
            fields = [name for name in ("obs", "acts", "rews") if name in table.column_names]
            episodes.append(Episode(*(table[name][row].as_py() for name in fields)))
    return episodes
