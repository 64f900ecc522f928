"""One recorded episode."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ._extras import as_extras, damaged
from ._outcome import flag_kind, flag_values, outcomes
from ._task import as_task, find_task
from ._tree import as_array, as_tree, leaves, map_leaves, named_sizes, pick

_INFOS_AT_ONCE = 256
_ABOUT_ACTIONS = ("proposed_actions", "action_names")
_SHOWN = ("terminated", "truncated", "failed", "task", "source")


class ColumnInfos(Sequence[dict[str, Any]]):
    """Per-step dicts made on demand from a file's columns; a million real ones would dwarf the data."""

    def __init__(self, columns: dict[str, Any], steps: int) -> None:
        self.columns, self._steps = columns, range(steps)

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, index: Any) -> Any:
        t = self._steps[index]
        return pick(self.columns, t) if isinstance(t, range) else pick(self.columns, [t])[0]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for start in range(0, len(self), _INFOS_AT_ONCE):
            yield from self[start : start + _INFOS_AT_ONCE]


@dataclasses.dataclass(eq=False, repr=False)
class Episode:
    """T executed actions, with the T or T+1 observations around them; or T observations alone.

    Values may be NaN, so that a faulty recording can be scored. Arrays are not copied.

    Attributes:
        observations: An array with time first, or a dict or tuple (possibly nested) of such arrays.
            A list of per-step dicts or tuples is stacked. Action ``t`` answers observation ``t``.
        actions: The executed actions, shape (T, ...). None for a log of sensors alone.
        rewards: Shape (T,), where known.
        proposed_actions: What the policy proposed, where a safety action replaced some.
        terminated: Whether the episode ended in a terminal state. Per-step flags are accepted.
        truncated: Whether it was cut short, by a time limit for one. Per-step flags are accepted.
        infos: One dict per step.
        failed: True, False, or None where the outcome is unknown. By default, what ``infos`` report under a
            key such as ``"failure"`` or ``"is_success"``. It is never False in a halted episode.
        seed: The seed of ``env.reset``, where known.
        source: Where it comes from: an environment and policy, or a file's name.
        sensor_names: One name per number in an observation, in order. Images may go without.
        action_names: One name per number in an action.
        halted: Whether a safety action stopped it. The last action was then proposed but never run.
        task: A label, such as an instruction. A whole number becomes text. By default, the text in the
            first observation, if there is any.
        extras: Arrays with T rows, from the policy: ``"chunk"`` (T, H, A) or (T, samples, H, A),
            ``"embedding"`` (T, D), and any other numbers. A list of per-step dicts is stacked. A chunk begins
            at the step at which it first appears, and is repeated while it is being executed. A row that is
            all NaN means that there is nothing new at that step.

    >>> episode = Episode([[0.0], [0.5], [1.0]], [1, 0], terminated=[False, True])
    >>> len(episode), episode.terminated, episode.observation(1)
    (2, True, array([0.5]))
    """

    observations: Any
    actions: Any = None
    rewards: np.ndarray | None = None
    _: dataclasses.KW_ONLY
    proposed_actions: np.ndarray | None = None
    terminated: bool | None = None
    truncated: bool | None = None
    infos: Sequence[Mapping[str, Any]] | None = None
    failed: bool | None = None
    seed: int | None = None
    source: str | None = None
    sensor_names: tuple[str, ...] | None = None
    action_names: tuple[str, ...] | None = None
    halted: bool = False
    task: str | None = None
    extras: dict[str, np.ndarray] | None = None

    def __post_init__(self) -> None:
        if self.actions is not None:
            self.actions = as_array(self.actions, "actions")
            if not self.actions.size:
                raise ValueError(
                    f"An episode needs at least one action, got shape {self.actions.shape}. For a log of "
                    "sensors alone, leave actions out."
                )
        elif given := [name for name in _ABOUT_ACTIONS if getattr(self, name) is not None]:
            raise ValueError(f"{given[0]} was given, but no actions. Give the executed actions too.")
        self.task = find_task(self.observations) if self.task is None else as_task(self.task)
        self.observations = as_tree(self.observations, "observations")
        sensors = _count_sensors(self.observations, None if self.actions is None else len(self.actions))
        steps = len(self)
        action_size = None if self.actions is None else self.actions.size // steps
        self.extras = as_extras(self.extras, steps, action_size)
        if self.rewards is not None:
            self.rewards = _per_step(self.rewards, "rewards", steps)
        if self.proposed_actions is not None and self.actions is not None:
            self.proposed_actions = as_array(self.proposed_actions, "proposed_actions")
            if self.proposed_actions.shape != self.actions.shape:
                raise ValueError(
                    f"proposed_actions must have the shape of actions, {self.actions.shape}, "
                    f"got {self.proposed_actions.shape}."
                )
        self.terminated = _ending(self.terminated, "terminated", steps)
        self.truncated = _ending(self.truncated, "truncated", steps)
        if self.infos is not None:
            lazy = isinstance(self.infos, ColumnInfos)
            self.infos = self.infos if lazy else list(self.infos)
            kinds = () if lazy else set(map(type, self.infos))
            if len(self.infos) != steps or not all(issubclass(kind, Mapping) for kind in kinds):
                raise ValueError(f"infos must be a list of {steps} dicts, one per step (none for reset).")
        self.failed, self.halted = _flag(self.failed, "failed"), bool(_flag(self.halted, "halted"))
        if flags := self.flags("failure", "success", "outcome", "halt"):
            if self.halted:
                flags["halted"] = np.ones(steps)
            (failed,), (self.halted,) = outcomes(flags, np.array([steps]))
            self.failed = failed if self.failed is None else self.failed
        if self.halted and not self.failed:
            self.failed = None
        if self.seed is not None:
            if not isinstance(self.seed, int | np.integer):
                raise ValueError(f"seed must be an integer or None, got {self.seed!r}.")
            self.seed = int(self.seed)
        if self.source is not None:
            self.source = str(self.source)
        if self.sensor_names is not None and not isinstance(self.sensor_names, str):
            self.sensor_names = tuple(self.sensor_names)
            sensors = sum(named_sizes(self.observations, "", len(self.sensor_names)).values())
        self.sensor_names = _names(self.sensor_names, "sensor_names", sensors)
        self.action_names = _names(self.action_names, "action_names", action_size or 0)

    def __len__(self) -> int:
        return len(next(leaves(self.observations, ""))[1] if self.actions is None else self.actions)

    def __repr__(self) -> str:
        known = {name: getattr(self, name) for name in _SHOWN} | {"extras": self.extras and [*self.extras]}
        details = "".join(f", {name}={value!r}" for name, value in known.items() if value is not None)
        return f"Episode({len(self)} steps{', no actions' if self.actions is None else ''}{details})"

    def observation(self, t: int) -> Any:
        """The observation of step ``t``, as the environment gave it."""
        return map_leaves(lambda array: array[t], self.observations)

    @property
    def intervened(self) -> bool:
        """Whether a safety action halted the episode or changed an action, or a person took over."""
        flags, proposed = self.flags("intervention"), self.proposed_actions
        if proposed is not None:  # a safety action that chose the policy's own action changed nothing
            flags["safety.intervened"] = np.array(not np.array_equal(proposed, self.actions, equal_nan=True))
        return self.halted or any((values > 0).any() for values in flags.values())

    def flags(self, *kinds: str) -> dict[str, np.ndarray]:
        """By key, what ``infos`` report of these kinds, such as ``"failure"``: 1 at the steps where set."""
        return _flags(self.infos, kinds) if self.infos else {}

    def excerpt(self, first: int, end: int) -> "Episode":
        """The observations, executed actions and extras of steps ``first`` to ``end``, as an episode."""
        last = end if self.actions is None else end + 1
        return Episode(
            map_leaves(lambda array: array[first:last], self.observations),
            None if self.actions is None else self.actions[first:end],
            task=self.task,
            extras={name: array[first:end] for name, array in (self.extras or {}).items()},
        )

    def replace(self, **fields: Any) -> "Episode":
        """A new episode with these fields changed, sharing the other arrays.

        With ``actions=None`` it keeps its steps, and so loses the observation after the last action.
        """
        if self.actions is not None and fields.get("actions", ...) is None:
            seen = map_leaves(lambda array: array[: len(self)], self.observations)
            fields = {"observations": seen, **dict.fromkeys(_ABOUT_ACTIONS), **fields}
        return dataclasses.replace(self, **fields)


def cut_episodes(fields: Mapping[str, Sequence[Any]], **shared: Any) -> list[Episode]:
    """Episodes cut from the same arrays. ``fields`` holds one value per episode, in its final form.

    Only the first is checked, since checking one costs several times what cutting it does.
    """
    first = vars(Episode(**{name: values[0] for name, values in fields.items()}, **shared))
    states = [first.copy() for _ in fields["observations"]]
    for name, values in fields.items():
        for state, value in zip(states, values, strict=True):
            state[name] = value
    episodes = [object.__new__(Episode) for _ in states]
    for episode, state in zip(episodes, states, strict=True):
        episode.__dict__ = state
    return episodes


def slices(stops: np.ndarray) -> list[slice]:
    """The runs that end at these rows."""
    return list(itertools.starmap(slice, itertools.pairwise([0, *stops.tolist()])))


def check_finite(episodes: Iterable[Episode], remedy: str = "Repair that episode or leave it out.") -> None:
    """Raise ValueError, naming episode, field and step, at a NaN or an infinite value."""
    for index, episode in enumerate(episodes):
        if problem := non_finite(episode):
            source = f" ({episode.source})" if episode.source else ""
            raise ValueError(f"In episode {index}{source}: {problem}. {remedy}")


def non_finite(episode: Episode) -> str | None:
    """Say where the episode has a NaN or an infinite value, if it has one."""
    for field, names in (("observations", episode.sensor_names), ("actions", episode.action_names)):
        parts = list(leaves(getattr(episode, field), field))
        for name, array in parts:
            if array is not None and array.dtype.kind == "f" and not np.isfinite(array).all():
                first = int(np.argmin(np.isfinite(array)))
                step, column = divmod(first, array.size // len(array))
                where = repr(names[column]) if names and len(parts) == 1 else f"index {column}"
                value = "NaN" if np.isnan(array.flat[first]) else "an infinite value"
                return f"{name} has {value} at step {step}, {where}"
    for name, array in (episode.extras or {}).items():
        if len(found := np.argwhere(damaged(array))):
            step, column = found[0]
            value = "NaN" if np.isnan(array[step].flat[column]) else "an infinite value"
            return f"extras[{name!r}] has {value} at step {step}, index {column}"
    return None


def outcome(failed: Callable[[Episode], Any], episode: Episode) -> bool | None:
    """The user's verdict on a finished episode, or its own where the user has none."""
    verdict = failed(episode)
    if np.size(verdict) != 1:
        raise ValueError("failed must return one True or False per episode. Reduce an array with .any().")
    if verdict is None:
        return episode.failed
    return None if episode.halted and not verdict else bool(verdict)


def check_predicate(failed: Any) -> None:
    """Refuse a ``failed`` argument that is no predicate."""
    if failed is not None and not callable(failed):
        raise ValueError(
            f"failed must be a function of an episode, such as lambda e: e.terminated; got {failed!r}."
        )


@contextmanager
def naming(episode: object) -> Iterator[None]:
    """Put the episode's name or number before the message of a ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In episode {episode}: {error}") from error


def _flags(infos: Any, kinds: tuple[str, ...], prefix: str = "") -> dict[str, np.ndarray]:
    lazy, flags = isinstance(infos, ColumnInfos), {}
    for key in infos.columns if lazy else set().union(*infos):
        if key == "safety" or flag_kind(key) in kinds:
            values = infos.columns[key] if lazy else [info.get(key) for info in infos]
            if key != "safety":
                flags[f"{prefix}{key}"] = flag_values(key, values)
            elif isinstance(values, dict):
                flags |= _flags(ColumnInfos(values, len(infos)), kinds, "safety.")
            else:
                flags |= _flags([each if isinstance(each, dict) else {} for each in values], kinds, "safety.")
    return flags


def _count_sensors(observations: Any, steps: int | None) -> int:
    rows = None if steps is None else (steps, steps + 1)
    if type(observations) is np.ndarray and observations.size and (not rows or len(observations) in rows):
        return observations.size // len(observations)
    parts = dict(leaves(observations, "observations"))
    for name, array in parts.items():
        if rows and len(array) not in rows:
            raise ValueError(
                f"{name} has {len(array)} rows, but {steps} actions need {rows[0]} or {rows[1]}. "
                "Time is the first axis."
            )
    lengths = {name: len(array) for name, array in parts.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"All parts of observations need the same number of rows, got {lengths}.")
    sensors = sum(math.prod(array.shape[1:]) for array in parts.values())
    if not sensors or 0 in lengths.values():
        raise ValueError("observations is empty: each step needs at least one number.")
    return sensors


def _per_step(values: Any, name: str, steps: int) -> np.ndarray:
    array = as_array(values, name)
    if len(array) != steps or array.size != steps:
        raise ValueError(f"{name} needs one number for each of {steps} steps, got shape {array.shape}.")
    return array if array.ndim == 1 else array.reshape(steps)


def _ending(value: Any, name: str, steps: int) -> bool | None:
    if value is not None and type(value) is not bool and np.ndim(value):
        value = _per_step(value, name, steps)[-1]
    return _flag(value, name)


def _flag(value: Any, name: str) -> bool | None:
    if value is None or type(value) is bool:
        return value
    if np.ndim(value) or value not in (0, 1):
        raise ValueError(f"{name} must be True, False or None, got {value!r}.")
    return bool(value)


def _names(names: Any, field: str, count: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    names = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(names) != count:
        raise ValueError(f"{field} needs {count} names, one per number in a step, got {len(names)}.")
    return names
