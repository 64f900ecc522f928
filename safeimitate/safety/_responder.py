"""The per-slot core that every wrapper shares: from an alarm to the action that really runs."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from safeimitate.monitor import Desk, SafetyMonitor, Verdict
from safeimitate.safety._situation import HAND_BACK, KEEP, Directive, SafetyAction, Situation
from safeimitate.spaces import Actions


def fork(action: SafetyAction) -> SafetyAction:
    """A safety action for one more environment, which shares no per-episode state with ``action``."""
    if isinstance(action, type) or not callable(action):
        raise ValueError(
            "on_alarm must be a safety action such as si.Halt() or si.Fallback(policy), or None; "
            f"got {action!r}."
        )
    if hasattr(action, "predict"):
        raise ValueError("on_alarm is a policy. To hand over to it, pass si.Fallback(policy).")
    if hasattr(action, "fork"):
        return action.fork()
    return copy.deepcopy(action) if hasattr(action, "reset") else action


def call_optional(action: Any, method: str, *arguments: Any) -> None:
    if hasattr(action, method):
        getattr(action, method)(*arguments)


class Responder:
    """Runs one slot's safety action, and lets nothing through that is not a valid action."""

    def __init__(
        self, action: SafetyAction, monitor: SafetyMonitor, action_space: spaces.Space, desk: Desk, slot: int
    ) -> None:
        self._action, self._monitor = fork(action), copy.copy(monitor)
        self._actions, self._desk, self._slot = Actions(action_space), desk, slot
        self._steps, self._last_good = 0, None
        call_optional(self._action, "prepare", self._monitor)

    def reset(self) -> None:
        self._steps = 0
        call_optional(self._action, "reset")

    def respond(self, observation: Any, proposed: Any, verdict: Verdict, info: Mapping[str, Any]) -> Any:
        """While the alarm is on: the action to run in place of ``proposed``, or `KEEP`, or `HALT`."""
        desk, slot, space = self._desk, self._slot, self._actions.space
        if not self._steps:
            self._last_good = desk.last_executed(slot)
        situation = Situation(
            observation,
            proposed,
            verdict,
            info,
            self._steps,
            self._last_good,
            self._monitor,
            space,
            slot,
            desk,
        )
        try:
            answer = self._action(situation)
        except Exception as error:
            error.add_note(
                "The safety action raised this, so no action was run. It is given a Situation; to hand over "
                "to a function of the observation, pass si.Fallback(function)."
            )
            raise
        self._steps += 1
        if answer is HAND_BACK:
            self._steps = 0
            desk.release(slot)
            return KEEP
        return answer if isinstance(answer, Directive) else self._valid(answer)

    def _valid(self, answer: Any) -> Any:
        actions = self._actions
        try:
            row = actions.encode(answer, batched=False)[0]
            with np.errstate(over="ignore", invalid="ignore"):
                action = actions.decode(row.clip(actions.low, actions.high))
            if not (np.isfinite(row).all() and np.isfinite(action).all()):
                raise ValueError("It is not finite.")
        except ValueError as error:
            raise ValueError(
                f"The safety action returned {answer!r}, so no action was run. {error} "
                "Return an action of the action space, si.KEEP or si.HALT."
            ) from error
        return action
