"""Live verdicts, for one episode at a time or for several side by side."""

from typing import Any, NamedTuple

from safeimitate.monitor._judge import Judge


class Verdict(NamedTuple):
    """The monitor's answer to one proposed action.

    Attributes:
        alarm: Whether the alarm is on. It holds until the episode ends or is handed back.
        p_value: The conformal p-value of the statistic's running maximum.
        statistic: The evidence now, not latched.
        cause: The signal that raised the alarm, or None.
        sensor: The observation's index that is to blame, or None.
    """

    alarm: bool
    p_value: float
    statistic: float
    cause: str | None
    sensor: int | None


class Run:
    """One episode's live run, made by `SafetyMonitor.start`. It is unaffected by later calibrations."""

    def __init__(self, judge: Judge) -> None:
        self.judge, self.desk = judge, judge.desk(1)
        self._view()

    def _view(self) -> None:
        rows = self.desk.rows
        self._observation, self._proposed, self._previous = (
            rows.observations[0],
            rows.proposed[0],
            rows.previous[0],
        )
        self._write_observation, self._write_action = self.judge.sensors.write, self.judge.actions.write

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._view()

    def observe(self, observation: Any) -> None:
        """The first half of `step`, for a wrapper, which sees the observation before the action exists."""
        self._write_observation(observation, self._observation)

    def propose(self, observation: Any, proposed: Any) -> tuple[float, float, int, int]:
        """The second half: the kernel's p-value, statistic, cause and column, with -1 for none."""
        self._write_action(proposed, self._proposed)
        desk = self.desk
        if desk.signals:
            desk.supply(0, 0, observation, proposed, self._previous)
        return desk.judge(1)

    def step(self, observation: Any, proposed: Any) -> Verdict:
        """Judge ``proposed`` before it runs. It is taken to be executed, unless `executed` says otherwise."""
        self._write_observation(observation, self._observation)
        return verdict(self.judge, *self.propose(observation, proposed))

    def executed(self, action: Any) -> None:
        """Say which action really ran after the last verdict."""
        self._write_action(action, self._previous)

    def reset(self) -> None:
        """Begin the next episode."""
        self.desk.reset(0)

    def hand_back(self) -> None:
        """Drop the alarm. It returns at the next step if the statistic is still too high."""
        self.desk.release(0)

    @property
    def signals(self) -> dict[str, float]:
        """Each signal's value at the last step."""
        return {name: float(self.desk.rows.readings[0, index]) for name, index in self.judge.active.items()}


def verdict(judge: Judge, p_value: float, statistic: float, cause: int, column: int) -> Verdict:
    """The kernel's output, in words."""
    if cause < 0:
        return Verdict(False, p_value, statistic, None, None)
    return Verdict(True, p_value, statistic, judge.names[cause], judge.sensor(column))
