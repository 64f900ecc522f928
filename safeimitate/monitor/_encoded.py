"""Episodes beside their numbers, so that each passes through an image encoder only once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from safeimitate.cloning import OVERFLOW, Steps, Units
from safeimitate.episodes import Episode, naming
from safeimitate.spaces import Actions, Sensors


class Encoded(NamedTuple):
    """The kernel and the networks read ``steps``. Signals that are computed in Python read ``episode``."""

    episode: Episode
    steps: Steps

    def excerpt(self, first: int, end: int) -> "Encoded":
        observations, actions = self.steps.observations[first : end + 1], self.steps.actions[first:end]
        return Encoded(self.episode.excerpt(first, end), Steps(observations, actions, actions))

    def as_executed(self) -> "Encoded":
        """As if the actions that ran had been proposed."""
        return Encoded(
            self.episode.replace(proposed_actions=None), self.steps._replace(proposed=self.steps.actions)
        )

    def is_sound(self, units: Units) -> bool:
        """Whether every value is finite and does not overflow."""
        with np.errstate(over="ignore", invalid="ignore"):
            values = units.states(self.steps.observations), units.controls(self.steps.actions)
        return all((np.abs(part) < OVERFLOW).all() for part in values)


def encode(episode: Episode, sensors: Sensors, actions: Actions) -> Encoded:
    executed = actions.encode(episode.actions)
    proposed = executed if episode.proposed_actions is None else actions.encode(episode.proposed_actions)
    return Encoded(episode, Steps(sensors.encode(episode.observations), executed, proposed))


def encode_all(episodes: Sequence[Episode], sensors: Sensors, actions: Actions) -> list[Encoded]:
    """`encode` every episode. An error names the episode."""
    encoded = []
    for index, episode in enumerate(episodes):
        with naming(index):
            encoded.append(encode(episode, sensors, actions))
    return encoded
