"""Signals that are computed in Python: a user's own, another state detector, a user's policy ensembles."""

import copy
import functools
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from safeimitate.cloning import Units
from safeimitate.detectors import AnomalyDetector, Detector
from safeimitate.episodes import Episode
from safeimitate.monitor._novelty import Novelty, counted
from safeimitate.spaces import Sensors


@runtime_checkable
class Signal(Protocol):
    """A number per step, higher for stranger steps. It shares the calibration, traces and `cause`.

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
        self.rows = rows  # what it learned from, so that a user's own can be fitted again on loading
        self.detector, self._sensors, self._units, self._novelty = detector, sensors, units, novelty

    def __deepcopy__(self, memo: dict) -> "DetectorSignal":
        return self  # it keeps nothing from step to step

    def _one_by_one(self, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([self.detector.anomaly_score(row[None]) for row in rows])

    @functools.cached_property
    def _heeds_batch(self) -> bool:
        """Whether a row's score depends on the rows beside it, as with PyOD's ECOD. A live step has none."""
        if isinstance(self.detector, Detector):
            return False
        rows = 1.5 * self.rows[:: -(-len(self.rows) // 8)]
        return not np.allclose(self.detector.anomaly_score(rows), self._one_by_one(rows), rtol=1e-9, atol=0)

    def on_rows(self, observations: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore", over="ignore"):
            rows = counted(self._novelty, self._units.states(observations))
            singly = len(rows) > 1 and self._heeds_batch
            return self._one_by_one(rows) if singly else self.detector.anomaly_score(rows)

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
