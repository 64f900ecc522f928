"""The signal protocol, for baselines that score a short window of an episode."""

from collections import deque
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple, Self

import gymnasium as gym
import numpy as np

_FAR = 1e6  # standard deviations; beyond it float32 networks overflow


class Steps(NamedTuple):
    """T standardised states, and the encoded action executed in each."""

    states: np.ndarray
    actions: np.ndarray


class Units:
    """Standardises columns. A constant column keeps its own unit, and so stays harmless."""

    def __init__(self, rows: np.ndarray) -> None:
        self.mean, spread = rows.mean(axis=0, dtype=float), rows.std(axis=0, dtype=float)
        self.scale = np.where(spread > 1e-6 * (1 + np.abs(self.mean)), spread, 1.0)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.nan_to_num((rows - self.mean) / self.scale).clip(-_FAR, _FAR).astype(np.float32)


class Baseline:
    """A subclass writes ``_train`` and ``_score_steps``, and gets ``step`` and ``score`` from the one logic.

    Training waits until ``adapt`` or the first score, so that it runs once, on all the data.
    """

    name: ClassVar[str]
    #: The number of states, the present one included, on which one step's score depends.
    window: ClassVar[int] = 1

    def __init__(
        self, observation_space: gym.Space, action_space: gym.Space, seed: int = 0, *, effort: float = 1.0
    ) -> None:
        """``effort`` scales the number of training steps; below 1 it is for smoke tests only."""
        boxes = gym.spaces.Box
        if not (
            isinstance(observation_space, boxes) and isinstance(action_space, boxes | gym.spaces.Discrete)
        ):
            raise ValueError(
                f"Baselines need Box observations and Box or Discrete actions, got "
                f"{observation_space} and {action_space}."
            )
        self.seed, self.effort = seed, effort
        self._action_space: Any = action_space
        self._discrete = isinstance(action_space, gym.spaces.Discrete)
        self._demonstrations: list[Steps] = []
        self._trained = False
        self.reset()

    def _train(self, demonstrations: list[Steps], rollouts: list[Steps]) -> None:
        raise NotImplementedError

    def _score_steps(self, steps: Steps) -> np.ndarray:
        """One score per state, from the last ``window`` states and the actions between them."""
        raise NotImplementedError

    def _over_time(self, scores: np.ndarray) -> np.ndarray:
        """A causal transform of the episode's scores so far."""
        return scores

    def fit(self, episodes: Iterable[Any]) -> Self:
        episodes = list(episodes)
        if not episodes:
            raise ValueError("fit needs at least one demonstration.")
        self._state_units = Units(np.concatenate([_observations(episode) for episode in episodes]))
        self._action_units = Units(np.concatenate([_rows(episode.actions) for episode in episodes]))
        self._demonstrations = [self._encode(_observations(episode), episode.actions) for episode in episodes]
        self._trained = False
        return self

    def adapt(self, episodes: Iterable[Any]) -> Self:
        """Train on the demonstrations and these nominal rollouts of the deployed policy."""
        if not self._demonstrations:
            raise ValueError(f"Call fit(demonstrations) on {self.name} first.")
        rollouts = [self._encode(_observations(episode), episode.actions) for episode in episodes]
        self._train(self._demonstrations, rollouts)
        self._trained = True
        return self

    def score(self, episode: Any) -> np.ndarray:
        return self._over_time(self._score_rows(_observations(episode), episode.actions))

    def reset(self) -> None:
        self._recent_observations: deque = deque(maxlen=self.window)
        self._recent_actions: deque = deque(maxlen=self.window - 1)
        self._scores: list[float] = []

    def step(self, observation: Any, action: Any, previous_action: Any) -> float:
        self._recent_observations.append(np.array(observation))
        if self._scores:
            self._recent_actions.append(np.array(previous_action))
        actions = np.array([*self._recent_actions, action])
        self._scores.append(self._score_rows(_rows(self._recent_observations), actions)[-1])
        return float(self._over_time(np.array(self._scores))[-1])

    def _score_rows(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        if not self._trained:
            self.adapt([])
        scores = self._score_steps(self._encode(observations, actions)).astype(float)
        return np.where(np.isfinite(observations).all(axis=1), scores, np.inf)

    def _encode(self, observations: np.ndarray, actions: np.ndarray) -> Steps:
        space = self._action_space
        if self._discrete:
            encoded = np.eye(space.n, dtype=np.float32)[np.ravel(actions).astype(int) - space.start]
        else:
            encoded = self._action_units(_rows(actions))
        return Steps(self._state_units(observations), encoded)

    def _split(self, demonstrations: list[Steps], rollouts: list[Steps]) -> tuple[list[Steps], list[Steps]]:
        """Episodes to train on, and others that show how the trained model scores nominal ones."""
        if rollouts:
            return demonstrations + rollouts[1::2], rollouts[::2]
        training = [steps for i, steps in enumerate(demonstrations) if i % 3]
        return training or demonstrations, demonstrations[::3]


def _rows(values: Any) -> np.ndarray:
    return np.asarray(values, dtype=float).reshape(len(values), -1)


def _observations(episode: Any) -> np.ndarray:
    return _rows(episode.observations[: len(episode)])


def transitions(episodes: list[Steps]) -> tuple[np.ndarray, np.ndarray]:
    """Every (state, action) that has a next state, and the change of state that followed."""
    causes = [np.hstack([states, actions])[:-1] for states, actions in episodes]
    return np.concatenate(causes), np.concatenate([np.diff(states, axis=0) for states, _ in episodes])
