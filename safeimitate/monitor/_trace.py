"""The verdicts on a whole episode."""

import dataclasses
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """One entry per action, the same as the live verdicts.

    Attributes:
        alarm: Whether the alarm is on.
        p_value: The conformal p-value of the statistic's running maximum.
        statistic: The evidence at each step, not latched: the highest of ``evidence``.
        signals: Each signal's own value, by name.
        evidence: Each signal's part in the statistic, by name.
        threshold: The statistic above which the alarm comes.
        cause: The signal that raised the first alarm, or None.
        sensor: The observation's index that is to blame for it, or None.
        sensor_name: That sensor's name.
    """

    alarm: np.ndarray
    p_value: np.ndarray
    statistic: np.ndarray
    signals: dict[str, np.ndarray]
    evidence: dict[str, np.ndarray]
    threshold: float
    cause: str | None
    sensor: int | None
    sensor_name: str | None

    def __len__(self) -> int:
        return len(self.alarm)

    def __repr__(self) -> str:
        if self.first_alarm is None:
            return f"Trace({len(self)} steps, no alarm)"
        sensor = f" in {self.sensor_name}" if self.sensor_name else ""
        return f"Trace({len(self)} steps, alarm at step {self.first_alarm}: {self.cause}{sensor})"

    @property
    def first_alarm(self) -> int | None:
        """The step of the first alarm."""
        return int(self.alarm.argmax()) if self.alarm.any() else None

    def plot(self, path: Any = None, **options: Any) -> Any:
        """A matplotlib figure of the signals over time, also saved at ``path`` if that is given."""
        from safeimitate.monitor._plot import plot_trace

        return plot_trace(self, path, **options)
