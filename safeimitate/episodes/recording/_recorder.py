"""Recording a control loop of the user's, before there is a monitor."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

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
        self._shapes: tuple = ()
        self.reset(task)

    def step(self, observation: Any, proposed: Any = None, extras: Mapping[str, Any] | None = None) -> None:
        """Record an observation, with the action that is taken on it and the policy's extras.

        Raises:
            ValueError: If the observation or the action has another shape than at the first step.
        """
        parts: list[Any] = []
        take_apart(observation, parts)
        shapes = [*map(np.shape, parts)], None if proposed is None else int(np.prod(np.shape(proposed)))
        self._shapes = self._shapes or shapes
        for what, got, first in zip(
            ("observation's shapes", "action's size"), shapes, self._shapes, strict=True
        ):
            if got != first:
                raise ValueError(f"The {what} changed from {first} to {got}. This step was not recorded.")
        self._journal.step(observation, proposed, extras)
