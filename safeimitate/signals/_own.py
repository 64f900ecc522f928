"""A user's own signal, and the adapter that gives it the interface of the built-in ones."""

import copy
import dataclasses
import random
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from safeimitate.episodes import Episode
from safeimitate.models import Layout
from safeimitate.policies import weights_in
from safeimitate.signals._interface import Data, FittedSignal
from safeimitate.statistic import Reading


@runtime_checkable
class Signal(Protocol):
    """One or more numbers per step, higher for stranger steps, with a share of α of their own.

    Three more members are optional. ``readings`` maps names to a `Reading` each; ``step`` then returns a dict
    with those names, or the numbers in that order. ``adapt(episodes)`` is given nominal rollouts that
    calibration does not rank. ``score(episode)`` returns what stepping through it would, only faster.
    """

    name: str

    def fit(self, episodes: Sequence[Episode]) -> Any:
        """Learn from demonstrations."""

    def reset(self) -> None:
        """Begin an episode."""

    def step(self, observation: Any, action: Any, previous_action: Any) -> Any:
        """``action`` is now proposed; ``previous_action`` led here, and is None at the first step."""


def _is_generator(value: Any) -> bool:
    kinds = np.random.Generator, np.random.RandomState, random.Random
    return isinstance(value, (*kinds, getattr(sys.modules.get("torch"), "Generator", kinds)))


@dataclasses.dataclass(frozen=True)
class OwnSignal(FittedSignal):
    """Holds a private copy of ``signal``, of which every slot and every replay steps a `fork`."""

    signal: Any = None
    generators: Sequence[Any] = ()
    declared: Mapping[str, Reading] = dataclasses.field(default_factory=dict)

    compiled = False

    @classmethod
    def of(cls, layout: Layout, signal: Signal) -> Self:
        copies: dict[int, Any] = {}
        signal, given = copy.deepcopy(signal, copies), getattr(signal, "readings", None)
        if not (isinstance(given, Mapping) and any(isinstance(value, Reading) for value in given.values())):
            given = {"value": Reading()}
        declared = {}
        for name, reading in given.items():
            if not (isinstance(name, str) and isinstance(reading, Reading)):
                raise ValueError(
                    f"The readings of {signal.name!r} must map names to si.Reading, got {given}."
                )
            sensor = None if reading.sensor is None else layout.sensors.indices([reading.sensor])[0]
            # With a limit that grows, one reading could hide the others.
            declared[name] = dataclasses.replace(reading, sensor=sensor, growth=0.0)
        if not any(reading.spans for reading in declared.values()):
            raise ValueError(f"No reading of {signal.name!r} is watched. Give at least one of them steps.")
        return cls(
            layout, signal=signal, generators=[*filter(_is_generator, copies.values())], declared=declared
        )

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.signal.name

    @property
    def kind(self) -> str:  # type: ignore[override]
        return f"the signal {self.name!r}"

    @property
    def readings(self) -> Mapping[str, Reading]:
        return self.declared

    def adapt(self, data: Data, rng: np.random.Generator) -> Self:
        signal = copy.deepcopy(self.signal)
        if hasattr(signal, "adapt"):
            signal.adapt([episode for episode, _ in data.train])
        adapted = self.of(self.layout, signal)
        if [*adapted.declared] != [*self.declared]:
            raise ValueError(f"The signal {self.name!r} changed its readings in adapt. Settle them in fit.")
        return adapted

    def stage(self, *_: Any) -> None:  # type: ignore[override]
        """None, since it needs each observation as the user gave it: see `fork` and `values`."""

    def fork(self) -> Signal:
        """A copy that shares weights, and random generators, or each episode would get the same noise."""
        return copy.deepcopy(self.signal, weights_in(self.signal) | {id(own): own for own in self.generators})

    def numbers(self, given: Any, *shape: int) -> np.ndarray:
        """What ``step`` or ``score`` returned, with an axis of readings after this ``shape``."""
        wanted = (*shape, len(self.declared))
        try:
            named = isinstance(given, Mapping)
            values = np.array([given[name] for name in self.declared] if named else given, float)
            values = values.T if named else values
            if given is not None and values.shape in (wanted, shape)[: 1 + (wanted[-1] == 1)]:
                return values.reshape(wanted)
        except (KeyError, TypeError, ValueError):
            pass
        raise ValueError(
            f"The signal {self.name!r} must give one number per step for each of its readings, "
            f"{list(self.declared)}; got {given!r:.200}."
        )

    def values(self, episode: Episode) -> np.ndarray:
        """(steps, readings) for a recorded episode."""
        if hasattr(self.signal, "score"):
            return self.numbers(self.signal.score(episode), len(episode))
        own = self.fork()
        own.reset()
        absent = self.layout.actions.absent or episode.actions is None
        executed: Any = [None] * len(episode) if absent else episode.actions
        proposed = executed if absent or episode.proposed_actions is None else episode.proposed_actions
        steps = enumerate(zip(proposed, [None, *executed[:-1]], strict=True))
        return np.array([self.numbers(own.step(episode.observation(t), *actions)) for t, actions in steps])

    def probed(self, episode: Episode) -> tuple[np.ndarray, bool]:
        """`values` that leave the generators as they were, and whether the signal is stochastic."""
        twin = self.of(self.layout, self.signal)
        first, second = twin.values(episode), twin.values(episode)
        return first, not np.array_equal(first, second, equal_nan=True)
