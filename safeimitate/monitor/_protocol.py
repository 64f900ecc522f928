"""Signals that are computed in Python: a user's own, another state detector, a user's policy ensembles."""

import copy
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from safeimitate.cloning import Units
from safeimitate.detectors import AnomalyDetector
from safeimitate.episodes import Episode
from safeimitate.monitor._novelty import Novelty, counted
from safeimitate.spaces import Sensors


@runtime_checkable
class Signal(Protocol):
    """A number per step, higher for stranger steps, that shares the monitor's calibration, traces and `cause`.

    Two more methods are optional. ``adapt(episodes)`` is given nominal rollouts that calibration does not
    rank. ``score(episode)`` returns what stepping through the episode would, only faster.
    """

    name: str

    def fit(self, episodes: Sequence[Episode]) -> Any:
        """Learn from demonstrations."""

    def reset(self) -> None:
        """Begin an episode."""

    def step(self, observation: Any, action: Any, previous_action: Any) -> float:
        """``action`` is now proposed; ``previous_action`` led here, and is None at the first step."""


def signal_values(signal: Signal, episode: Episode) -> np.ndarray:
    """The signal at each step of a recorded episode, leaving ``signal`` itself untouched."""
    if hasattr(signal, "score"):
        values = np.asarray(signal.score(episode), float)
    else:
        own = copy.deepcopy(signal)
        own.reset()
        proposed = episode.actions if episode.proposed_actions is None else episode.proposed_actions
        steps = enumerate(zip(proposed, [None, *episode.actions[:-1]], strict=True))
        values = np.array([own.step(episode.observation(t), *actions) for t, actions in steps], float)
    if values.shape != (len(episode),):
        raise ValueError(
            f"The signal {signal.name!r} must give one number per step, got shape {values.shape}."
        )
    return values


class DetectorSignal:
    """The state signal from a fitted detector other than the built-in landmarks."""

    name = "state"

    def __init__(
        self, detector: AnomalyDetector, sensors: Sensors, units: Units, novelty: Novelty, rows: Any = None
    ) -> None:
        self.rows = (
            rows  # what the detector learned from, so that a user's own can be fitted again on loading
        )
        self.detector, self._sensors, self._units, self._novelty = detector, sensors, units, novelty

    def __deepcopy__(self, memo: dict) -> "DetectorSignal":
        return self  # it keeps nothing from step to step

    def on_rows(self, observations: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore", over="ignore"):
            return self.detector.anomaly_score(counted(self._novelty, self._units.states(observations)))

    def fit(self, episodes: Sequence[Episode]) -> None:
        states = self._units.states(np.concatenate([self._sensors.encode(e.observations) for e in episodes]))
        # Evenly thinned, so that a step's cost stops growing with the number of demonstrations.
        self.rows = counted(self._novelty, states[:: -(-len(states) // 5000)])
        self.detector.fit(self.rows)

    def reset(self) -> None:
        pass

    def step(self, observation: Any, action: Any, previous_action: Any) -> float:
        return float(self.on_rows(self._sensors.encode(observation, batched=False))[0])

    def score(self, episode: Episode) -> np.ndarray:
        return self.on_rows(self._sensors.encode(episode.observations)[: len(episode)])
