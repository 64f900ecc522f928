"""Safety actions side by side: each guarded episode beside the unguarded one on its seed."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from safeimitate.assurance.evaluation._hand_over import Run
from safeimitate.assurance.evaluation._rows import Key, counts, rescue, typed
from safeimitate.assurance.runs._actions import Action
from safeimitate.assurance.runs._outcome import columns, failures, outcome, overridden, unknown_outcome
from safeimitate.assurance.runs._stacking import Wrap
from safeimitate.monitor import SafetyMonitor
from safeimitate.wrappers import SafetyWrapper

if TYPE_CHECKING:
    import pandas as pd

UNGUARDED = "unguarded"


def _guard(monitor: Any, action: Action) -> Wrap | None:
    """A monitor whose calibration was refused guards nothing."""
    if not isinstance(monitor, SafetyMonitor):
        return None
    return functools.partial(SafetyWrapper, monitor=monitor, on_alarm=action)


class Guarded:
    """Runs each `SafetyMonitor` with each safety action, and gathers a row for each such pair and episode."""

    def __init__(
        self, monitors: Mapping[Key, Any], actions: Mapping[str, Action], halt_is_safe: bool
    ) -> None:
        able = dict.fromkeys(name for (name, _), own in monitors.items() if isinstance(own, SafetyMonitor))
        if not able:
            raise ValueError("on_alarm needs a SafetyMonitor. To hand over at other alarms, give a backup.")
        self._halt_is_safe = halt_is_safe
        self._guards = {
            (f"{name} + {label}", number): _guard(monitor, action)
            for name in able
            for label, action in actions.items()
            for (own, number), monitor in monitors.items()
            if own == name
        }
        self._guards |= {(UNGUARDED, number): None for _, number in monitors}
        if taken := {name for name, _ in self._guards} & {name for name, _ in monitors}:
            raise ValueError(f"With on_alarm, no monitor may be called {taken.pop()!r}. Rename it.")
        self._rows: dict[Key, list[dict[str, Any]]] = {key: [] for key in self._guards}

    def add(self, run: Run, facts: Sequence[dict[str, Any]]) -> None:
        """Run one condition, whose unguarded episodes have these ``facts``."""
        steps = np.array([own["steps"] for own in facts])
        if any(own["failed"] is None for own in facts):
            raise unknown_outcome()
        for (name, number), guard in self._guards.items():
            fails, intrusion = np.array([own["failed"] for own in facts]), np.zeros(len(facts))
            if guard is not None:
                outcomes = columns(run(guard=guard, digest=outcome))
                fails, (lost, total) = failures(outcomes, self._halt_is_safe), overridden(outcomes, steps)
                intrusion = lost / total
            for index, own in enumerate(facts):
                row = own | {"monitor": name, "episode": index}
                row |= {} if number is None else {"calibration": number}
                if counts(own):
                    row["failure_rate"] = float(fails[index])
                    if name != UNGUARDED:
                        row |= rescue(own, fails[index]) | {"intrusion": intrusion[index]}
                self._rows[name, number].append(row)

    def rows(self) -> "pd.DataFrame":
        flat = [row for own in self._rows.values() for row in own]
        return typed({name: [row.get(name) for row in flat] for name in set().union(*flat)})
