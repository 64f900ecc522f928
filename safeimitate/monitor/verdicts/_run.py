"""Live verdicts, for one episode at a time."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from safeimitate.episodes import ControlLoop, Journal
from safeimitate.monitor.scoring._batch import Batch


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


class Run(ControlLoop):
    """One episode's live run, made by `SafetyMonitor.start`. It is unaffected by later calibrations."""

    def __init__(self, batch: Batch, journal: Journal | None = None) -> None:
        super().__init__(journal)
        self.batch = batch
        self._view()

    def _view(self) -> None:
        batch = self.batch
        self._observation = batch.observations[0]
        self._proposed, self._previous = batch.proposed[0], batch.previous[0]
        self._write_observation, self._write_action = batch.layout.sensors.write, batch.layout.actions.write
        self._reads_extras = bool(batch.layout.extras.size)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._view()

    def observe(self, observation: Any) -> None:
        """The first half of `step`, for a wrapper, which sees the observation before the action exists."""
        self._write_observation(observation, self._observation)

    def propose(
        self, observation: Any, proposed: Any, extras: Mapping[str, Any] | None = None
    ) -> tuple[float, float, int, int]:
        """The second half: the kernel's p-value, statistic, cause and sensor, with -1 for none."""
        self._write_action(proposed, self._proposed)
        batch = self.batch
        if self._reads_extras:
            batch.write_extras(0, extras)
        if batch.own:
            batch.supply(0, observation, proposed, self._previous)
        return batch.step(1)

    def step(
        self, observation: Any, proposed: Any = None, extras: Mapping[str, Any] | None = None
    ) -> Verdict:
        """Judge ``proposed`` before it runs. It is taken to be executed, unless `executed` says otherwise.

        ``extras`` are the policy's at this step, such as its ``"chunk"`` and ``"embedding"``.
        """
        self._write_observation(observation, self._observation)
        found = verdict(self.batch.names, *self.propose(observation, proposed, extras))
        if self._journal is not None:
            self._journal.step(observation, proposed, extras)
        return found

    def executed(self, action: Any) -> None:
        """Say which action really ran after the last verdict."""
        self._write_action(action, self._previous)
        super().executed(action)

    def reset(self, task: object = ...) -> None:
        """Begin the next episode: of the same task, unless another, or None, is given."""
        self.batch.reset(0)
        if task is not ...:
            self.batch.set_task(0, task)
        super().reset(task)

    def hand_back(self) -> None:
        """Drop the alarm. It returns at the next step if the statistic is still too high."""
        self.batch.release(0)

    @property
    def explanation(self) -> str | None:
        """While the alarm is on, a sentence: since when, which sensors or camera, and what kind of change."""
        return self.batch.explanation(0)

    @property
    def signals(self) -> dict[str, float]:
        """Each signal's value at the last step."""
        return self.batch.signals(0)


def verdict(names: tuple[str, ...], p_value: float, statistic: float, cause: int, sensor: int) -> Verdict:
    """The kernel's output, in words."""
    if cause < 0:
        return Verdict(False, p_value, statistic, None, None)
    return Verdict(True, p_value, statistic, names[cause], None if sensor < 0 else int(sensor))
