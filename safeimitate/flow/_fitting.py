"""From episodes to a trained model."""

import dataclasses
from typing import Any

import numpy as np
from gymnasium import spaces

from safeimitate.episodes import Episode, as_episodes, check_finite, naming
from safeimitate.flow._coding import Coding, fit_coding
from safeimitate.flow._data import Demonstrations
from safeimitate.flow._geometry import find_geometry
from safeimitate.flow._settings import Settings
from safeimitate.flow._training import BATCH, train
from safeimitate.spaces import (
    Actions,
    Encoder,
    Sensors,
    fit_encoders,
    infer_action_space,
    infer_observation_space,
)

_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 120, 1000, 8000
_ALIKE = 0.9  # the correlation down to which an earlier plan still serves


@dataclasses.dataclass(frozen=True)
class Model:
    """What `fit` leaves. It never changes, so copies of a policy share it."""

    sensors: Sensors
    actions: Actions
    coding: Coding
    weights: dict[str, np.ndarray]
    bounds: np.ndarray  # (2, A): the demonstrated range of the actions, within their space
    execute: int
    steps: int


def continuous(space: spaces.Space, inferred: bool = False) -> Actions:
    if not isinstance(space, spaces.Box):
        hint = " If these whole numbers are measurements, pass a Box as action_space." * inferred
        raise ValueError(
            f"FlowPolicy needs continuous actions, in a Box, got {space}. For discrete actions use the "
            f"built-in clone, SafetyMonitor().fit(demos).policy.{hint}"
        )
    return Actions(space, inferred)


def _usable(demos: Any) -> dict[int, Episode]:
    """The episodes that did not fail, by their place among all."""
    episodes = as_episodes(demos)
    usable = {index: episode for index, episode in enumerate(episodes) if not episode.failed}
    if not usable:
        raise ValueError(
            f"fit needs a demonstration that did not fail, got none of {len(episodes)}."
            + " If the failed ones are sound, load them with failed=lambda episode: False." * bool(episodes)
        )
    check_finite(episodes)
    named: dict[str, tuple[str, ...]] = {}
    for index, episode in usable.items():
        if episode.actions is None:
            raise ValueError(f"Episode {index} has no actions, so there is nothing to imitate.")
        for field in ("sensor_names", "action_names"):
            if (names := getattr(episode, field)) and names != named.setdefault(field, names):
                raise ValueError(
                    f"Episode {index} has the {field} {names}, but an earlier one has {named[field]}. "
                    "Load the same columns in the same order."
                )
    return usable


def _joined(episodes: dict[int, Episode], sensors: Sensors, actions: Actions) -> Demonstrations:
    observed, done = [], []
    for index, episode in episodes.items():
        with naming(index):
            done.append(actions.encode(episode.actions).clip(actions.low, actions.high))
            observed.append(sensors.encode(episode.observations)[: len(episode)])
            if not np.isfinite(observed[-1]).all():
                raise ValueError("An observation is outside its space, or its features are not finite.")
    lengths = np.array([len(rows) for rows in done])
    ends = lengths.cumsum().repeat(lengths)
    return Demonstrations(
        np.concatenate(observed), np.concatenate(done), ends - lengths.repeat(lengths), ends - 1
    )


def _steps_to_execute(demos: Demonstrations, horizon: int) -> int:
    """How many actions of a plan to execute: as many as stay alike, and at most a quarter.

    A demonstrator whose actions change quickly is reacting to something, and so must the clone be.
    """
    rows, spread = np.arange(len(demos.actions)), demos.actions.var(axis=0)
    for lag in range(1, horizon // 4):
        later = demos.actions[demos.around(rows, np.array([lag]))[:, 0]]
        if (((later - demos.actions) ** 2).mean(axis=0) > 2 * (1 - _ALIKE) * spread).any():
            return lag
    return max(horizon // 4, 1)


def fit(
    demos: Any,
    settings: Settings,
    observation_space: spaces.Space | None,
    actions: Actions | None,
    encoder: Encoder | str | None,
    device: Any,
) -> Model:
    episodes, rng = _usable(demos), np.random.default_rng(settings.seed)
    if actions is None:
        actions = continuous(infer_action_space([episode.actions for episode in episodes.values()]), True)
    observations = [episode.observations for episode in episodes.values()]
    space = infer_observation_space(observations) if observation_space is None else observation_space
    sensors = Sensors(space, observation_space is None, fit_encoders(space, observations, encoder, rng))
    data = _joined(episodes, sensors, actions)
    coding = fit_coding(data, find_geometry(data, rng), settings.history, settings.horizon, rng)
    steps = settings.steps or min(max(_EPOCHS * len(data.actions) // BATCH, _FEWEST_STEPS), _MOST_STEPS)
    weights = train(data, coding, settings.history, steps, device, rng)
    bounds = np.array([data.actions.min(axis=0), data.actions.max(axis=0)])
    execute = settings.execute or _steps_to_execute(data, settings.horizon)
    return Model(sensors, actions, coding, weights, bounds, execute, steps)
