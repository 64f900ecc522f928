"""The verdicts on a whole episode."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from safeimitate.episodes import Episode
from safeimitate.models import Encoded, encode
from safeimitate.monitor.scoring._explanation import explain
from safeimitate.monitor.scoring._scorer import Scorer
from safeimitate.monitor.verdicts._plot import plot_trace
from safeimitate.monitor.verdicts._run import verdict


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """The verdicts on a whole episode, from `SafetyMonitor.score`: one per step, the same as live.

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
        readings: By signal and name, each reading that is one number per step.
        explanation: The first alarm in a sentence, or None.
        onset: The step at which the change behind it is estimated to have begun.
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
    readings: dict[str, dict[str, np.ndarray]] = dataclasses.field(default_factory=dict)
    explanation: str | None = None
    onset: int | None = None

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
        """A matplotlib figure of the signals over time, also saved at ``path`` if that is given.

        Args:
            path: Where to save it.
            **options: ``onset`` marks the step at which a known fault begins. ``figure`` draws into your own,
                such as ``plt.figure()`` for a window. There are also ``title`` and ``dpi``.
        """
        return plot_trace(self, path, **options)


def _hand_backs(episode: Episode) -> set[int]:
    """The steps before which a safety action had dropped the alarm, by the verdicts that were recorded."""
    if not episode.infos or "safety" not in episode.infos[0]:
        return set()
    verdicts = (info.get("safety") for info in episode.infos)
    pairs = itertools.pairwise(own if isinstance(own, dict) else {} for own in verdicts)
    # Nothing else lets the p-value rise during an alarm.
    return {
        step
        for step, (last, now) in enumerate(pairs, 1)
        if last.get("alarm") and now.get("p_value", 0) > last.get("p_value", 1)
    }


def _explained(scorer: Scorer, encoded: Encoded, out: dict, released: bool) -> tuple[str | None, int | None]:
    """Of the first alarm in the replay that has just run."""
    if released and (out["cause"] >= 0).any():  # then the batches hold a later alarm, or none
        out = scorer.replay(encoded)
    step = int((out["cause"] >= 0).argmax())
    if out["cause"][step] < 0:
        return None, None
    return explain([fold.replayed.alarm(0) for fold in scorer.folds], out["cause"][step], out["sensor"][step])


def trace(scorer: Scorer, episode: Episode) -> Trace:
    sensors = scorer.layout.sensors
    encoded, released = encode(episode, sensors, scorer.layout.actions), _hand_backs(episode)
    out = scorer.replay(encoded, released=released)
    alarm = out["cause"] >= 0
    first = verdict(scorer.names, 0.0, 0.0, out["cause"][alarm.argmax()], out["sensor"][alarm.argmax()])
    readings: dict[str, dict[str, np.ndarray]] = {name: {} for name in scorer.signals}
    for (name, key), values in zip(scorer.scalars, out["readings"].T, strict=True):
        if name in readings:
            readings[name][key] = values
    return Trace(
        alarm,
        out["p_value"],
        out["statistic"],
        {name: next(iter(own.values())) for name, own in readings.items()},
        dict(zip(scorer.signals, out["evidence"].T, strict=False)),
        scorer.threshold,
        first.cause,
        first.sensor,
        None if first.sensor is None else sensors.names[first.sensor],
        readings,
        *_explained(scorer, encoded, out, bool(released)),
    )
