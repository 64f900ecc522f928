"""Carrying on with no expert and no simulator."""

from typing import Any

import numpy as np

from safeimitate.models import OVERFLOW
from safeimitate.monitor import SafetyMonitor
from safeimitate.safety._diagnosis import Diagnosis
from safeimitate.safety._situation import KEEP, Situation
from safeimitate.safety._steering import steer


class Recover:
    """Act on the alarm's cause, and otherwise leave the action alone.

    - A faulty sensor: estimate its true value, and let the clone act on the repaired observation.
    - Surprising actions: follow the clone for the rest of the alarm.
    - A novel state: steer back towards the demonstrations, where the dynamics can be trusted that far.
    """

    def __init__(self) -> None:
        self.reset()

    def __repr__(self) -> str:
        return "Recover()"

    def prepare(self, monitor: SafetyMonitor) -> None:
        self._simulator, layout = monitor.simulator(), monitor.layout
        self._actions, self._threshold = layout.actions, monitor.threshold
        # Compile now, not at the first alarm.
        Diagnosis(self._simulator, np.zeros((2, len(layout.owners))), np.zeros((1, layout.actions.size)))

    def reset(self) -> None:
        self._diagnosis: Diagnosis | None = None
        self._following = self._suspected = False
        self._dynamics_hold = True  # once they have changed, the learned ones must not be steered by

    def _repair(self, states: np.ndarray, controls: np.ndarray, suspect: bool) -> np.ndarray | None:
        diagnosis = self._diagnosis
        if diagnosis is not None:
            diagnosis.update(states[-1], controls[-1])
        # Looking again and again at the same trouble would in the end blame some sensor by chance.
        anew, self._suspected = suspect and not self._suspected, suspect and len(controls) > 0
        if anew and len(controls) and (diagnosis is None or diagnosis.abandoned):
            diagnosis = self._diagnosis = Diagnosis(self._simulator, states, controls)
        return None if diagnosis is None else diagnosis.repaired()

    def __call__(self, situation: Situation) -> Any:
        if not situation.steps:
            self.reset()
        states, controls = situation.batch.recent(situation.slot)
        states[~(np.abs(states) < OVERFLOW)] = np.nan
        evidence = situation.batch.evidence(situation.slot)
        high = {name for name, height in evidence.items() if height > self._threshold or height == np.inf}
        if not situation.steps:
            high.add(str(situation.verdict.cause))
        readable = np.isfinite(states[-1]).all()
        proposed = self._actions.encode(situation.proposed, batched=False)[0]
        self._following |= "action" in high or not np.isfinite(proposed).all()

        with np.errstate(all="ignore"):
            repaired = self._repair(states, controls, "transition" in high or not readable)
            if repaired is not None or not readable:
                return self._actions.decode(
                    self._simulator.act(states[-1] if repaired is None else repaired)[0]
                )
            action = self._simulator.act(states[-1])[0] if self._following else None
            self._dynamics_hold &= "transition" not in high or situation.verdict.cause == "state"
            if "state" in high and self._dynamics_hold:
                back = steer(self._simulator, states, controls, proposed if action is None else action)
                action = action if back is None else back
        return KEEP if action is None else self._actions.decode(action)
