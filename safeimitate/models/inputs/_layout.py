"""How observations and actions become the numbers that models and signals read."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from safeimitate.episodes import Episode, naming
from safeimitate.models.inputs._extras import Extras, labels
from safeimitate.models.inputs._units import OVERFLOW, Steps, Units, fit_units, static_columns
from safeimitate.spaces import Actions, Sensors
from safeimitate.storage import TINY, Arrays, expect, flatten, rebuild, require, under

_PLAUSIBLE = 3.0  # demonstrated ranges, beyond each end of that range
_MOST_TASKS = 256  # rarer ones count as unknown


def _smallest(numbers: np.ndarray, source: object) -> np.ndarray:
    if type(source) is np.ndarray and source.shape == numbers.shape and source.dtype.char in "efd":
        smaller = source
    else:
        with np.errstate(over="ignore"):
            smaller = numbers.astype(np.float32)
    return smaller if (smaller == numbers).all() else numbers


class Encoded(NamedTuple):
    """An episode beside its numbers, so that it passes through an image encoder only once."""

    episode: Episode
    steps: Steps

    def excerpt(self, first: int, end: int) -> "Encoded":
        observations, actions = self.steps.observations[first : end + 1], self.steps.actions[first:end]
        return Encoded(self.episode.excerpt(first, end), Steps(observations, actions, actions))

    def compact(self) -> "Encoded":
        """The same numbers in less memory: as the episode's own arrays, or in single precision.

        `Units` gives them back in double precision, and other arithmetic on them must ask for that.
        """
        episode, steps = self
        seen, taken = (
            _smallest(steps.observations, episode.observations),
            _smallest(steps.actions, episode.actions),
        )
        proposed = (
            taken if steps.proposed is steps.actions else _smallest(steps.proposed, episode.proposed_actions)
        )
        return Encoded(episode, Steps(seen, taken, proposed))

    def contiguous(self) -> "Encoded":
        """In C order, which is what signals learn from."""
        return Encoded(self.episode, Steps(*map(np.ascontiguousarray, self.steps)))

    def is_sound(self, units: Units) -> bool:
        """Whether every value is finite and does not overflow."""
        with np.errstate(over="ignore", invalid="ignore"):
            values = units.states(self.steps.observations), units.controls(self.steps.actions)
        return all((np.abs(part) < OVERFLOW).all() for part in values)


def encode(episode: Episode, sensors: Sensors, actions: Actions) -> Encoded:
    if episode.actions is None and not actions.absent:
        raise ValueError("It has no actions, but the monitor was fitted with them. Give all or none actions.")
    executed = np.zeros((len(episode), 1)) if actions.absent else actions.encode(episode.actions)
    replaced = episode.proposed_actions is not None and not actions.absent
    proposed = actions.encode(episode.proposed_actions) if replaced else executed
    return Encoded(episode, Steps(sensors.encode(episode.observations), executed, proposed))


def encode_all(
    episodes: Sequence[Episode], sensors: Sensors, actions: Actions, compact: bool = False
) -> list[Encoded]:
    """`encode` every episode. An error names the episode."""
    encoded = []
    for index, episode in enumerate(episodes):
        with naming(index):
            own = encode(episode, sensors, actions)
        encoded.append(own.compact() if compact else own)
    return encoded


@dataclasses.dataclass(frozen=True)
class Layout:
    """The spaces, and what the demonstrations say of each column and action dimension.

    Attributes:
        watched: Per action dimension, whether it varies within episodes, and so can be surprising.
        plausible: (2, columns) bounds in standard units. In place of a reading beyond them, such as a
            logger's 9999, networks see the last one within them: it must not spoil every other forecast.
        tasks: The task labels that `fit` and `calibrate` have seen, if there are several.
        extras: Those of the policy's that some signal reads.
    """

    sensors: Sensors
    actions: Actions
    units: Units
    watched: np.ndarray
    plausible: np.ndarray
    tasks: tuple[str, ...] = ()
    extras: Extras = dataclasses.field(default_factory=Extras)

    @classmethod
    def fit(cls, sensors: Sensors, actions: Actions, columns: np.ndarray, demos: Sequence[Steps]) -> "Layout":
        """``columns`` are those in use, and ``demos`` come in the order of recording."""
        units = fit_units(demos, columns, sensors.owners[columns], actions)
        ends = [end(units.states(steps.observations), axis=0) for steps in demos for end in (np.min, np.max)]
        reach = _PLAUSIBLE * np.ptp(ends, axis=0)
        plausible = np.array([np.min(ends, axis=0) - reach, np.max(ends, axis=0) + reach])
        watched = ~static_columns([units.controls(steps.actions) for steps in demos])
        return cls(sensors, actions, units, watched, plausible)

    def with_tasks(self, episodes: Sequence[Episode]) -> "Layout":
        """With these episodes' tasks after those that it has, the commonest first."""
        counts = Counter(episode.task for episode in episodes)
        tasks = dict.fromkeys([*self.tasks, *(task for task, _ in counts.most_common())])
        named = tuple(task for task in tasks if task is not None)[:_MOST_TASKS]
        return dataclasses.replace(self, tasks=named) if len(tasks) > 1 else self

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {task: place for place, task in enumerate(self.tasks)}

    def task_index(self, task: object) -> int:
        """A label's place in ``tasks``, or -1 for none and for one that was never seen."""
        return -1 if task is None else self._places.get(str(task), -1)

    @functools.cached_property
    def owners(self) -> np.ndarray:
        """The sensor behind each column in use."""
        return self.sensors.owners[self.units.columns]

    @property
    def column_names(self) -> list[str]:
        return [self.sensors.names[owner] for owner in self.owners]

    def states(self, episodes: Sequence[Encoded]) -> list[np.ndarray]:
        return [self.units.states(steps.observations) for _, steps in episodes]

    def to_arrays(self) -> dict[str, np.ndarray]:
        context = {"tasks": np.array(self.tasks, str), "extras": self.extras.to_arrays()}
        return flatten(units=self.units, watched=self.watched, plausible=self.plausible, **context)

    @classmethod
    def from_arrays(cls, sensors: Sensors, actions: Actions, arrays: Arrays) -> "Layout":
        units = rebuild(Units, arrays, "units")
        d, a = (units.columns.size,), (actions.size,)
        expect("a column", np.int64, (max(d[0], 1),), units.columns, low=0, high=sensors.size - 1)
        expect("a sensor's unit", float, d, units.centre)
        expect("a sensor's unit", float, d, units.scale, low=TINY)
        expect("a range", float, d, units.low, units.high, low=-np.inf, high=np.inf)
        expect("a range", float, (2, *d), arrays["plausible"], low=-np.inf, high=np.inf)
        require(((units.low <= units.high) & (units.low < np.inf) & (units.high > -np.inf)).all(), "a range")
        of_actions = units.action_centre, units.action_scale, units.action_low, units.action_high
        expect("an action's unit", float, a, *of_actions)
        expect("an action's unit", float, a, units.action_scale, low=TINY)
        expect("an action", np.int64, a, units.classes)
        expect("an action", bool, a, arrays["watched"])
        # With other ranges, the clone would leave the action space.
        ends = np.array([actions.low, units.action_low, units.action_high, actions.high])
        require(
            (ends[:-1] <= ends[1:]).all() and (units.classes == actions.classes).all(), "an action's range"
        )
        choices = [actions.low, np.ones(a), actions.low, actions.high]
        require(not actions.categorical or np.array_equal(of_actions, choices), "an action's range")
        context = labels(arrays["tasks"], "a task"), Extras.from_arrays(under(arrays, "extras"))
        return cls(sensors, actions, units, arrays["watched"], arrays["plausible"], *context)
