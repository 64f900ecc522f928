"""Recording a control loop of the user's, before there is a monitor."""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._tree import leaves
from ..formats._journal import take_apart
from ._journal import Journal


class ControlLoop:
    """What a user's loop says between its steps, which goes to the ``journal`` if there is one."""

    def __init__(self, journal: Journal | None) -> None:
        self._journal = journal
        self._task: object = None

    def executed(self, action: Any) -> None:
        """Say which action really ran, if not the last one proposed."""
        if self._journal is not None:
            self._journal.executed(action)

    def finish(self, failed: bool | None = None, *, halted: bool = False) -> None:
        """Record how the episode ended, and begin the next."""
        if self._journal is not None:
            self._journal.end(failed=failed, halted=halted)
        self.reset()

    def reset(self, task: object = ...) -> None:
        """Begin the next episode: of the same task, unless another, or None, is given."""
        task = self._task if task is ... else task
        if self._journal is not None:
            self._journal.begin(task)
        self._task = task


class Recorder(ControlLoop):
    """Writes a loop's episodes to a folder as they happen, so that a crash loses only the step under way.

    It is called as a `Run` is, so the loop that records the calibration episodes can later run the monitor.
    `load_episodes` reads the folder.

    Args:
        folder: It is made if it is missing, and may already hold episodes.
        task: The label of the episodes, until `reset` gives another.
    """

    _journal: Journal

    def __init__(self, folder: str | os.PathLike[str], task: object = None) -> None:
        super().__init__(Journal(folder))
        self._form: dict[str, Any] = {}
        self.reset(task)

    def step(self, observation: Any, proposed: Any = None, extras: Mapping[str, Any] | None = None) -> None:
        """Record an observation, with the action that is taken on it and the policy's extras.

        Raises:
            ValueError: If the observation's parts or shapes, or the action's size, differ from the first.
        """
        parts: list[Any] = []
        take_apart(observation, parts)
        form = {
            "observation's parts": sorted(
                name for name, own in leaves(observation, "") if not isinstance(own, str)
            ),
            "observation's shapes": [*map(np.shape, parts)],
            "action's size": None if proposed is None else math.prod(np.shape(proposed)),
        }
        for what, got in form.items():
            if got != (first := self._form.setdefault(what, got)):
                raise ValueError(f"The {what} changed from {first} to {got}. This step was not recorded.")
        self._journal.step(observation, proposed, extras)
