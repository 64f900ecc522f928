"""What a guard takes in beside observations and actions, the tasks and the extras, and what it records."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from safeimitate.episodes import Journal, as_task, find_task
from safeimitate.policies import Policy, from_torch, offered

Folder = str | os.PathLike[str]


class Context:
    """A wrapper's ``policy``, ``task`` and ``record``. ``slots`` is None for one environment.

    Attributes:
        written: The extras that were last handed over ahead of a step.
        journals: One for each slot, or none.
    """

    def __init__(
        self, slots: int | None, space: spaces.Space, policy: Any, task: Any, record: Folder | None
    ) -> None:
        self._slots, count = slots, slots or 1
        self._tasks = [*map(as_task, _each(task, slots, "task") or [task] * count)]
        self._own = [policy] if slots is None and policy is not None else _each(policy, slots, "policy")
        if len(set(map(id, self._own))) < len(self._own):
            raise ValueError("Each environment needs a policy of its own. Make them with policy.fork().")
        self._shared = None if self._own else policy
        for own in self._own:
            if isinstance(own, Policy):
                own.act_in(space)
        self.written: Any = None
        self.journals = [] if record is None else [Journal(record) for _ in range(count)]

    @property
    def follows_episodes(self) -> bool:
        """Whether `begin` has work to do, even for a monitor that knows no tasks."""
        return bool(self.journals or self._own)

    def labelled(self, info: dict[str, Any]) -> dict[str, Any]:
        """One environment's info of ``reset``, with the task that the user gave, for `rollout` to find."""
        return info if self._tasks[0] is None else {**info, "task": self._tasks[0]}

    def begin(
        self, slot: int, observation: Any, info: Mapping[str, Any], seed: int | None = None
    ) -> str | None:
        """Start the slot's policy and its record on a new episode, and return the task."""
        task = self._tasks[slot] or find_task(observation, info)
        if self._own and isinstance(policy := self._own[slot], Policy):
            policy.task = task
            policy.reset()
        if self.journals:
            self.journals[slot].begin(task, seed)
        return task

    def extras(self, given: Any, needed: bool) -> Sequence[Mapping[str, Any] | None]:
        """Each slot's extras at this step: those ``given``, or else those written, or else the policy's."""
        given = self.written if given is None else given
        if given is None and self._own:
            return [_of(policy, needed) for policy in self._own]
        if given is None and self._shared is not None:
            given = _of(self._shared, needed)
        if self._slots is None or given is None:
            return [given] * (self._slots or 1)
        if not isinstance(given, Mapping):
            return _each(given, self._slots, "extras") or _refuse(f"a {type(given).__name__}")
        rows = {
            name: _rows(name, values, self._slots) for name, values in given.items() if values is not None
        }
        return [{name: own[slot] for name, own in rows.items()} for slot in range(self._slots)]


def _each(values: Any, slots: int | None, name: str) -> list[Any]:
    """One value for each slot; empty unless ``values`` is such a list."""
    if slots is None or not isinstance(values, list | tuple | np.ndarray):
        return []
    if len(values) != slots:
        raise ValueError(f"{name} needs an entry for each of the {slots} environments, got {len(values)}.")
    return list(values)


def _of(policy: Any, needed: bool) -> Mapping[str, Any] | None:
    extras = offered(policy)
    if extras is None and needed:
        raise ValueError(
            "The monitor reads the policy's extras, but the wrapper's policy has no dict called extras. Make "
            "it with policy = si.as_policy(...), and call that same object for the actions."
        )
    return extras


def _rows(name: str, values: Any, slots: int) -> Any:
    values = values if isinstance(values, list) else np.asarray(from_torch(values))
    # A layer that is read while a policy answers the whole batch gives one long vector.
    if name == "embedding" and np.ndim(values) == 1 and not len(values) % slots:
        return np.reshape(values, (slots, -1))
    if isinstance(values, np.ndarray) and values.dtype.kind in "SU":
        return [None] * slots
    if not (isinstance(values, list) or values.ndim) or len(values) != slots:
        _refuse(f"{name!r} of shape {np.shape(values)} for {slots} environments")
    return values


def _refuse(found: str) -> Any:
    raise ValueError(
        "extras must be a dict of arrays with a row for each environment, or a list with a dict for each; "
        f"got {found}."
    )
