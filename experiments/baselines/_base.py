"""What the baselines share: their inputs, their split of the data, and their averages over time."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import gymnasium as gym
import numpy as np
from scipy.signal import lfilter

_FAR = 1e6  # standard deviations; beyond it float32 networks overflow


class Steps(NamedTuple):
    """T standardised states, and the encoded action proposed and executed in each."""

    states: np.ndarray
    actions: np.ndarray

    @property
    def rows(self) -> np.ndarray:
        return np.hstack(self)


class Units:
    """Standardises columns. A constant column keeps its own unit, and so stays harmless."""

    def __init__(self, rows: np.ndarray) -> None:
        self.mean, spread = rows.mean(axis=0, dtype=float), rows.std(axis=0, dtype=float)
        self.scale = np.where(spread > 1e-6 * (1 + np.abs(self.mean)), spread, 1.0)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.nan_to_num((rows - self.mean) / self.scale).clip(-_FAR, _FAR).astype(np.float32)


class Peaks:
    """Joins channels into one score: the highest, each in units of its high peaks in nominal episodes."""

    def __init__(self, episodes: Sequence[np.ndarray]) -> None:
        self._scale = np.quantile([channels.max(axis=0) for channels in episodes], 0.9, axis=0) + 1e-9

    def __call__(self, channels: np.ndarray) -> np.ndarray:
        return (channels / self._scale).max(axis=1)


class Baseline:
    """A subclass writes ``_train`` and ``_score``. No score may depend on a later step."""

    #: The scores that one trained model gives.
    names: ClassVar[tuple[str, ...]]

    def __init__(self, action_space: gym.Space, seed: int = 0, *, effort: float = 1.0) -> None:
        """``effort`` scales the number of training steps; below 1 it is for smoke tests only."""
        if not isinstance(action_space, gym.spaces.Box | gym.spaces.Discrete):
            raise ValueError(f"Baselines need Box or Discrete actions, got {action_space}.")
        self.seed, self.effort = seed, effort
        self._action_space: Any = action_space
        self._discrete = isinstance(action_space, gym.spaces.Discrete)

    def _train(self, demonstrations: list[Steps], rollouts: list[Steps]) -> None:
        raise NotImplementedError

    def _score(self, steps: Steps) -> np.ndarray:
        """One score per step, with a row for each name if there are several."""
        raise NotImplementedError

    def fit(self, demonstrations: Sequence[Any], rollouts: Sequence[Any]) -> Self:
        """Train on the expert's episodes, and on nominal ones of the guarded policy."""
        if not (demonstrations and rollouts):
            raise ValueError("fit needs at least one demonstration and one rollout.")
        self._state_units = Units(np.concatenate([_observations(episode) for episode in demonstrations]))
        self._action_units = Units(np.concatenate([_rows(episode.actions) for episode in demonstrations]))
        self._train(*(list(map(self._encode, episodes)) for episodes in (demonstrations, rollouts)))
        return self

    def score(self, episode: Any) -> dict[str, np.ndarray]:
        scores = np.atleast_2d(self._score(self._encode(episode))).astype(float)
        scores[:, ~np.isfinite(_observations(episode)).all(axis=1)] = np.inf
        return dict(zip(self.names, scores, strict=True))

    def _encode(self, episode: Any) -> Steps:
        space, actions = self._action_space, episode.actions
        if self._discrete:
            encoded = np.eye(space.n, dtype=np.float32)[np.ravel(actions).astype(int) - space.start]
        else:
            encoded = self._action_units(_rows(actions))
        return Steps(self._state_units(_observations(episode)), encoded)

    def _split(self, demonstrations: list[Steps], rollouts: list[Steps]) -> tuple[list[Steps], list[Steps]]:
        """Episodes to train on, and others that show how the trained model scores nominal ones."""
        return demonstrations + rollouts[1::2], rollouts[::2]


def _rows(values: Any) -> np.ndarray:
    return np.asarray(values, dtype=float).reshape(len(values), -1)


def _observations(episode: Any) -> np.ndarray:
    return _rows(episode.observations[: len(episode)])


def transitions(episodes: list[Steps]) -> tuple[np.ndarray, np.ndarray]:
    """Every (state, action) that has a next state, and the change of state that followed."""
    causes = [steps.rows[:-1] for steps in episodes]
    return np.concatenate(causes), np.concatenate([np.diff(states, axis=0) for states, _ in episodes])


def delayed(rows: np.ndarray, steps: int) -> np.ndarray:
    """The row of ``steps`` before each, or the first."""
    return rows[np.maximum(np.arange(len(rows)) - steps, 0)]


def moving_mean(values: np.ndarray, span: int) -> np.ndarray:
    """The mean of the last ``span`` rows, with zeros before the first."""
    return lfilter(np.full(span, 1 / span), [1.0], values, axis=0)
