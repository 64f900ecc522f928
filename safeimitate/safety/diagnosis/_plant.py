"""What diagnosis needs to know of a monitor's task. It is worked out once, for all the slots of a wrapper."""

import weakref
from typing import Any

import numpy as np

from safeimitate.models import changes_in, forecast_space, motion_space
from safeimitate.monitor import SafetyMonitor
from safeimitate.safety.diagnosis._copies import find_copies
from safeimitate.safety.diagnosis._writer import Writer

_IDENTIFIED = (0.5, 0.8)  # an action dimension is compensated not at all below these, and in full above
_SUDDEN = 12.0  # a surprise; some twenty predicted spreads
_SPAN = 6  # steps
_KINEMATIC, _AS_CLOSELY = 0.8, 0.03  # a correlation, and a difference of two
_STILL, _BUSY = 1e-5, 0.05  # shares of a column's largest step
_MOSTLY = 2 / 3
_KNOWN: "weakref.WeakKeyDictionary[SafetyMonitor, Plant]" = weakref.WeakKeyDictionary()


def _spans(episodes: list[np.ndarray]) -> np.ndarray:
    """Standardised sums over several steps, in which motion stands out from a sensor's noise."""
    sums = np.concatenate([own[_SPAN:] - own[:-_SPAN] for own in (rows.cumsum(axis=0) for rows in episodes)])
    return (sums - sums.mean(axis=0)) / (sums.std(axis=0) + 1e-9)


def _kinematics(states: list, changes: list, controls: list, d: int) -> np.ndarray:
    """`Plant.moving`, `Plant.tracked` and `Plant.own`.

    An object's position often rests, or is relative to the machine and so runs against its speed.
    """
    if sum(max(len(rows) - _SPAN, 0) for rows in changes) < 10 * _SPAN:
        return np.array([[True], [False], [False]]).repeat(d, axis=1)
    steps = np.abs(np.concatenate(changes))
    busy = (steps > _BUSY * steps.max(axis=0)).any(axis=1)
    moving = (steps[busy] > _STILL * steps.max(axis=0)).sum(axis=0) > _MOSTLY * busy.sum()
    moved, level, pushed = map(_spans, (changes, [rows[1:] for rows in states], controls))
    itself = np.abs(level.T @ level) > 0.995 * len(level)  # or all but, as an older frame is
    alike = np.hstack([moved.T @ level * ~itself, moved.T @ pushed]) / len(moved)
    # What the machine carries follows the same speed or command, but less closely.
    follows = (alike > _KINEMATIC) & (alike > alike.max(axis=0) - _AS_CLOSELY)
    measured = follows[:, :d]
    return moving & np.array([moving, measured.any(axis=1), follows.any(axis=1) | measured.any(axis=0)])


class Plant:
    """The learned models, and how the nominal episodes move. States are in standard units.

    Attributes:
        writer: Puts states back into observations.
        moving: Which columns seldom rest while others move.
        tracked: Those among them whose rate another measures, as a speed measures a position's.
        own: The machine's own: the tracked ones, their speeds, and those that move as they are commanded.
        patience: The steps within which an episode ends by itself; infinite if most run to a time limit.
        middle: The middle of each column's range.
        strides, leaps: Each column's largest change in a nominal step, and the largest that was a
            surprise, as a contact or a new goal does.
        response: What actions do; None unless the probes have identified that.
        compensable: How much of each action dimension's fault to compensate, from 0 to 1.
        forecast, motion: Scratch space for the dynamics, and for the response.
    """

    def __init__(self, monitor: SafetyMonitor) -> None:
        layout, nominal, self._simulator = monitor.layout, monitor.nominal_steps, monitor.simulator()
        self.units, self.dynamics, self.owners = layout.units, self._simulator.dynamics, layout.owners
        self._wraps = bool(np.isfinite(self.dynamics.period).any())
        self.copies = find_copies(self.units, [steps.observations for steps in nominal])
        self.writer = Writer(layout, monitor.example_observation)
        _, usual, longest = monitor.guarantee.lengths
        self.patience = min(1.5 * usual, longest) if usual < longest else np.inf
        self.middle = layout.plausible.mean(axis=0)
        self._reach = np.ptp(layout.plausible, axis=0) / 14 + 1e-12  # what is plausible spans seven ranges
        self.strides, self.leaps = np.zeros((2, len(self.owners)))
        nominal = [steps for steps in nominal if len(steps.actions) > 1]
        states = [self.units.states(steps.observations[: len(steps.actions)]) for steps in nominal]
        changes = [*map(self.changes, states)]
        controls = [self.units.controls(steps.actions[:-1]) for steps in nominal]
        for own, pushed, moved in zip(states, controls, map(np.abs, changes), strict=True):
            sudden = self.surprise(own, pushed) > _SUDDEN
            self.strides = np.maximum(self.strides, moved.max(axis=0))
            self.leaps = np.maximum(self.leaps, (moved * sudden).max(axis=0))
        self.moving, self.tracked, self.own = _kinematics(states, changes, controls, len(self.owners))
        response = self._simulator.response
        self.compensable = np.interp(0 if response is None else response.identified, _IDENTIFIED, (0, 1))
        self.response = response if self.compensable.any() else None
        self.forecast = forecast_space(self.dynamics)
        self.motion: Any = self.response and motion_space(self.response)

    @classmethod
    def of(cls, monitor: SafetyMonitor) -> "Plant":
        """``monitor`` is a wrapper's own copy, which is never calibrated again."""
        if monitor not in _KNOWN:
            _KNOWN[monitor] = cls(monitor)
        return _KNOWN[monitor]

    def changes(self, states: np.ndarray) -> np.ndarray:
        """Angles go the short way round."""
        return changes_in(states, self.dynamics.period) if self._wraps else states[1:] - states[:-1]

    def moves(self, states: np.ndarray) -> np.ndarray:
        """The `changes`, with 0 where a reading is unknown."""
        changes = self.changes(states)
        return np.where(changes == changes, changes, 0.0)

    def rules_out(self, column: int, kind: str, value: float) -> bool:
        """Whether nothing real would make this column read as it does under a fault of this kind."""
        if kind == "missing":
            return not self._may_rest(column, value)
        return kind == "noise" or bool((self.tracked if kind == "drift" else self.own)[column])

    def remoteness(self, column: int, value: float) -> float:
        """From the middle of the demonstrated range, whose ends are at 1."""
        return float(abs(value - self.middle[column]) / self._reach[column])

    def _may_rest(self, column: int, value: float) -> bool:
        """Whether it often does, or is at an end of the demonstrated range. Zero is a dead sensor's value."""
        beyond = self.remoteness(column, value)
        zero = -self.units.centre[column] / self.units.scale[column]
        return bool((1 - 1e-5 < beyond < 1.5 or not self.moving[column]) and abs(value - zero) > 1e-9)

    def surprise(self, states: np.ndarray, controls: np.ndarray) -> np.ndarray:
        """Each column's surprise at each of these steps; 0 for a faithful copy."""
        change, spread, repeat = self._simulator.forecast(states[:-1], controls)
        moved, (source, _, lag, gain, shift) = self.changes(states), self.copies
        cost = np.where(
            moved == 0, np.logaddexp(0, -repeat), 2.5 * np.log1p(((moved - change) / spread) ** 2 / 4)
        )
        cost[~np.isfinite(cost)] = 1e3
        if source.max() >= 0:
            due = gain * np.where(lag, states[:-1, source], states[1:, source]) + shift
            cost[(source >= 0) & np.isclose(due, states[1:], atol=1e-4, equal_nan=True)] = 0.0
        return cost
