"""What a monitor needs of a clone, and the batch of steps that clones and signals read."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from safeimitate._pinned import Stage

Value = TypeVar("Value")


class Inputs(NamedTuple):
    """One row per step. The rows of one slot come in order. All but ``observations`` is in standard units."""

    slot: np.ndarray
    observations: np.ndarray
    step: np.ndarray  # its index in the episode
    fresh: np.ndarray  # whether the slot was reset before it
    latched: np.ndarray  # whether a sensor repeats an implausible reading, as it does an error code
    known: np.ndarray  # how many steps directly before it were finite and ran; -1 if it is not finite itself
    states: np.ndarray
    plausible: np.ndarray  # the states as networks are to see them: see `Layout.plausible`
    proposed: np.ndarray
    executed: np.ndarray  # the action that led here, if ``known`` is positive
    # The clone's beliefs, (rows, 3, features): of its two ensembles, and of both together. For choices,
    # ``mean`` holds every dimension's probabilities, side by side.
    mean: np.ndarray
    variance: np.ndarray
    task: np.ndarray  # its place in `Layout.tasks`, or -1
    extras: np.ndarray  # as the policy gave them, in the order of `Layout.extras`


class Clone(Protocol):
    """A policy learned from the demonstrations, which also says how sure it is."""

    def __call__(self, observation: Any) -> Any:
        """The action for one observation."""

    def act_on_rows(self, observations: np.ndarray) -> np.ndarray:
        """(n, dimensions) actions for observations that are already (n, columns) numbers."""

    def deliberate(self, observation: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One row of `Inputs.mean` and of `Inputs.variance`, and the action as numbers."""

    def stage(self, inputs: Inputs) -> Stage:
        """Fills ``inputs.mean`` and ``inputs.variance`` from ``inputs.plausible``."""

    def to_arrays(self) -> dict[str, np.ndarray]: ...


class Lazy(Generic[Value]):
    """A value that ``make`` gives when it is first asked for, or one that is there already."""

    def __init__(self, make: Callable[[], Value] | None = None, *, value: Value | None = None) -> None:
        self._make, self.value = make, value

    def __call__(self) -> Value:
        if make := self._make:
            self.value, self._make = make(), None
        return self.value  # type: ignore[return-value]
