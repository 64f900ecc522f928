"""The per-slot core that every wrapper shares: from an alarm to the action that really runs."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from safeimitate.episodes import snapshot
from safeimitate.monitor import Batch, SafetyMonitor, Verdict
from safeimitate.safety._protocol import call_optional, fork
from safeimitate.safety._situation import HAND_BACK, KEEP, Directive, SafetyAction, Situation
from safeimitate.safety.diagnosis._diagnoser import Diagnoser
from safeimitate.spaces import Actions

_USUAL = (np.ndarray, np.int64, int)


class Responder:
    """Runs one slot's safety action, and lets nothing through that is not a valid action.

    ``monitor`` is the one whose verdicts ``batch`` gives, and must not be calibrated again.

    Attributes:
        watches: Whether `watch` must be called at each step that has no alarm.
        task: The episode's.
    """

    def __init__(
        self,
        action: SafetyAction,
        monitor: SafetyMonitor,
        action_space: spaces.Space,
        batch: Batch,
        slot: int,
    ) -> None:
        self._action, self._monitor = fork(action), monitor
        self._actions, self._batch, self._slot = Actions(action_space), batch, slot
        self._alarmed, self._steps, self._last_good = False, 0, None
        actions = self._actions
        largest = np.finfo(actions.dtype.name).max if actions.dtype.kind == "f" else np.inf
        self._low, self._high = (
            bound.clip(-largest, largest).tolist() for bound in (actions.low, actions.high)
        )
        self._diagnoser = Diagnoser(monitor, batch, slot, actions)
        call_optional(self._action, "prepare", monitor)
        self._watch: Any = getattr(self._action, "watch", None)
        self.task: str | None = None
        self.watches = self._watch is not None

    def watch(self, observation: Any) -> None:
        self._watch(observation, self.task)

    def reset(self, task: str | None = None) -> None:
        """Begin an episode."""
        self.task = task
        self._alarmed, self._steps = False, 0
        self._diagnoser.reset()
        call_optional(self._action, "reset")

    def note_alarm(self) -> None:
        """Remember the last good action, once per alarm and before any safety action has a chance to raise.

        If the caller then steps again, the batch takes the suspect action for the last one executed.
        """
        if not self._alarmed:
            self._alarmed, self._last_good = True, self._batch.last_executed(self._slot)

    def respond(self, observation: Any, proposed: Any, verdict: Verdict, info: Mapping[str, Any]) -> Any:
        """While the alarm is on: the action to run in place of ``proposed``, or `KEEP`, or `HALT`."""
        batch, slot, space = self._batch, self._slot, self._actions.space
        self.note_alarm()
        self._diagnoser.tick(verdict.cause)
        situation = Situation(
            observation,
            snapshot(proposed),  # what the safety action does to it must not reach the caller's array
            verdict,
            info,
            self._steps,
            self._last_good,
            self._monitor,
            space,
            slot,
            batch,
            self.task,
            self._diagnoser,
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
            self._alarmed, self._steps = False, 0
            self._diagnoser.reset()
            batch.release(slot)
            return KEEP
        return answer if isinstance(answer, Directive) else self._valid(answer)

    def _valid(self, answer: Any) -> Any:
        actions = self._actions
        if type(answer) in _USUAL:
            # An answer that is already in the space skips the general checks, which are slow.
            array = np.asarray(answer)
            if array.shape == actions.shape and array.dtype.kind == actions.dtype.kind:
                values = array.ravel().tolist()
                if all(map(operator.le, self._low, values)) and all(map(operator.le, values, self._high)):
                    return array.astype(actions.dtype)[()]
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
