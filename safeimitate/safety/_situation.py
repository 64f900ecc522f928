"""The protocol of safety actions."""

import dataclasses
import enum
from collections.abc import Mapping
from typing import Any, NoReturn, Protocol

from gymnasium import spaces

from safeimitate.monitor import Batch, SafetyMonitor, Verdict
from safeimitate.safety.diagnosis._diagnoser import Diagnoser, Diagnosis


class Directive(enum.Enum):
    """What a safety action can return in place of an action."""

    KEEP = "run the proposed action"
    HALT = "truncate the episode, and run no action"
    HAND_BACK = "run the proposed action, and drop the alarm"


KEEP = Directive.KEEP
"""A safety action returns this to let the proposed action run."""
HALT = Directive.HALT
"""A safety action returns this to truncate the episode, and run no action."""
HAND_BACK = Directive.HAND_BACK
"""A safety action returns this to let the proposed action run, and drop the alarm."""


@dataclasses.dataclass(slots=True)
class Situation:
    """What a safety action is told at each step while the alarm is on.

    Attributes:
        observation: What the policy saw.
        proposed: A copy of the action that it proposes.
        verdict: The monitor's verdict, with ``cause`` and ``sensor``.
        info: The environment's ``info`` that came with the observation.
        steps: How many steps ago the alarm came; 0 at its first step.
        last_good: The last action executed before the alarm; None if there was none.
        monitor: The monitor, for its ``policy`` and ``action_set``.
        action_space: The environment's.
        slot: Which of a vector's environments this is; 0 for a single one.
        batch: The monitor's memory of the latest steps.
        task: The episode's task, or None.
        diagnoser: What stands behind `diagnosis` and `repaired`.
    """

    observation: Any
    proposed: Any
    verdict: Verdict
    info: Mapping[str, Any]
    steps: int
    last_good: Any
    monitor: SafetyMonitor
    action_space: spaces.Space
    slot: int
    batch: Batch
    task: str | None
    diagnoser: Diagnoser

    @property
    def explanation(self) -> str | None:
        """The alarm in a sentence: since when, which sensors or camera, and what kind of change."""
        return self.batch.explanation(self.slot)

    def __getitem__(self, key: Any) -> NoReturn:
        raise TypeError(
            "A safety action is given a Situation, and this one took it for an observation. To hand over to "
            "a policy, pass si.Fallback(policy)."
        )

    @property
    def diagnosis(self) -> Diagnosis:
        """Which sensors or actuators are at fault, and how. It is worked out only if it is asked for."""
        return self.diagnoser.diagnosis

    @property
    def repaired(self) -> Any:
        """The observation with the faulty sensors' true values, as estimated; itself if none is faulty."""
        return self.diagnoser.repaired(self.observation)

    def compensated(self, action: Any) -> Any:
        """The command that has the effect which ``action`` would have with sound actuators and physics."""
        actions = self.diagnoser.actions
        return actions.decode(self.diagnoser.compensated(actions.encode(action, batched=False)[0]))


class SafetyAction(Protocol):
    """Any callable from a `Situation` to an action or a `Directive`.

    One that keeps state has a ``reset()`` method, which is called before each episode, and every
    environment then gets its own copy, weights aside, or what its ``fork()`` returns. An optional
    ``prepare(monitor)`` is called before the first episode, for checks and slow set-up, and an optional
    ``watch(observation, task)`` at each step with no alarm.
    """

    def __call__(self, situation: Situation, /) -> Any: ...
