"""The core of both vector wrappers: one kernel call judges every slot, and only alarmed slots cost Python."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from safeimitate.episodes import map_leaves
from safeimitate.monitor import verdict
from safeimitate.safety import HALT, KEEP, Halt, Hold, Responder, SafetyAction
from safeimitate.spaces import Actions
from safeimitate.wrappers._binding import MonitorOrPath, bind

Brake = Callable[[np.ndarray], Any]
"""Makes the next step truncate the slots of a mask, without running their actions."""

_NO_BRAKE = (
    "this vector environment cannot stop one of its slots. Use one that holds separate environments "
    '(make_vec(..., vectorization_mode="sync" or "async"), DummyVecEnv or SubprocVecEnv), '
    "or a safety action that never halts, such as si.Fallback or si.Constant."
)


class Decisions(NamedTuple):
    """One step's verdicts: the fields of ``info["safety"]``, each a new array with one entry per slot."""

    alarm: np.ndarray
    p_value: np.ndarray
    statistic: np.ndarray
    cause: np.ndarray
    sensor: np.ndarray
    intervened: np.ndarray
    halted: np.ndarray
    executed_action: np.ndarray


def _halts(action: Any) -> bool:
    return action is not None and (isinstance(action, Halt | Hold) or _halts(getattr(action, "inner", None)))


class Slots:
    """Guards ``count`` environments. ``make_brake`` gives None where single slots cannot be halted."""

    def __init__(
        self,
        monitor: MonitorOrPath,
        observation_space: gym.Space,
        action_space: gym.Space,
        count: int,
        on_alarm: SafetyAction | None,
        penalty: float,
        make_brake: Callable[[], Brake | None],
    ) -> None:
        if not isinstance(penalty, int | float | np.number) or not 0 <= penalty < math.inf:
            raise ValueError(f"penalty is taken off the reward, so it must be 0 or more, got {penalty!r}.")
        if penalty and on_alarm is None:
            raise ValueError("penalty is for steps that a safety action overrides. Pass on_alarm as well.")
        self.monitor = bind(monitor, observation_space, action_space)
        self._count, self._on_alarm, self._penalty = count, on_alarm, float(penalty)
        self._actions, self._nothing = Actions(action_space), np.full(count, None)
        self._observations: Any = None
        self._open()
        self._brake = None if on_alarm is None else make_brake()
        if self._brake is None and _halts(on_alarm):
            raise ValueError(f"{on_alarm!r} can halt an episode, but {_NO_BRAKE}")

    def _open(self) -> None:
        judge, action, space = self.monitor.judge, self._on_alarm, self._actions.space
        desk = judge.desk(self._count)
        desk.rows.slot[:] = slots = range(self._count)
        self._responders = (
            [] if action is None else [Responder(action, self.monitor, space, desk, i) for i in slots]
        )
        self._judge, self._desk = judge, desk

    @property
    def ready(self) -> bool:
        """Whether every slot has an observation."""
        return self._observations is not None

    def restart(self) -> None:
        """Begin an episode in every slot, under the monitor's latest calibration."""
        if self.monitor.judge is not self._judge:
            self._open()
        self._observations = None
        self.begin(np.ones(self._count, bool))

    def begin(self, slots: np.ndarray) -> None:
        """Begin an episode in the slots of this mask."""
        self._desk.reset(slots)
        if self._responders:
            for slot in slots.nonzero()[0].tolist():
                self._responders[slot].reset()

    def see(self, observations: Any) -> None:
        """Take the batch that the next actions will answer."""
        self._judge.sensors.write_batch(observations, self._desk.rows.observations)
        # The environment may reuse its buffers, and the caller may change them.
        keep = self._responders or self._desk.signals
        self._observations = map_leaves(np.array, observations) if keep else ()

    def numbers(self) -> np.ndarray:
        """A copy of the last batch seen, as (slots, columns)."""
        return self._desk.rows.observations.copy()

    def _observation(self, slot: int) -> Any:
        return map_leaves(lambda batch: batch[slot], self._observations)

    def decide(
        self, actions: Any, info_of: Callable[[int], Mapping[str, Any]], idle: np.ndarray | None = None
    ) -> tuple[Any, Decisions]:
        """The batch to run, and the verdicts. ``idle`` masks the slots that will ignore their action."""
        if self._observations is None:
            raise gym.error.ResetNeeded("Call reset() on the safety wrapper before step().")
        desk, count = self._desk, self._count
        rows, proposed = desk.rows, self._judge.actions.write_batch(actions, desk.rows.proposed, idle)
        if desk.signals:
            for slot in range(count) if idle is None else np.flatnonzero(~idle).tolist():
                desk.supply(slot, slot, self._observation(slot), proposed[slot], rows.previous[slot])
        # Idle rows go through the kernel too, since it costs less than packing the others. `begin` undoes it.
        desk.judge(count)
        if idle is not None:
            rows.cause[idle], rows.p_value[idle], rows.statistic[idle] = -1, 1.0, 0.0
        alarm = rows.cause >= 0
        alarmed = alarm.nonzero()[0].tolist()
        answering = alarmed and self._responders
        found = Decisions(
            alarm,
            rows.p_value.copy(),
            rows.statistic.copy(),
            self._nothing.copy(),
            self._nothing.copy(),
            np.zeros(count, bool),
            np.zeros(count, bool),
            proposed.astype(np.result_type(proposed, self._actions.dtype)) if answering else proposed.copy(),
        )
        for slot in alarmed:
            self._answer(slot, proposed, found, info_of)
        if not answering or not found.intervened.any():
            return actions, found
        if found.halted.any():
            if self._brake is None:
                raise ValueError(f"The safety action returned si.HALT, so no action was run: {_NO_BRAKE}")
            self._brake(found.halted.copy())
        return found.executed_action.copy(), found

    def _answer(
        self, slot: int, proposed: np.ndarray, found: Decisions, info_of: Callable[[int], Mapping[str, Any]]
    ) -> None:
        rows, actions = self._desk.rows, self._actions
        outputs = (rows.p_value, rows.statistic, rows.cause, rows.column)
        said = verdict(self._judge, *(output.item(slot) for output in outputs))
        found.cause[slot], found.sensor[slot] = said.cause, said.sensor
        if not self._responders:
            return
        answer = self._responders[slot].respond(self._observation(slot), proposed[slot], said, info_of(slot))
        if answer is KEEP:
            return
        found.intervened[slot], found.halted[slot] = True, answer is HALT
        if answer is HALT:
            # The batch needs some valid action here. The brake drops it, and no wrapper sees the suspect one.
            answer = actions.decode(np.zeros(actions.size).clip(actions.low, actions.high))
        found.executed_action[slot] = np.reshape(answer, proposed.shape[1:])
        self._judge.actions.write(answer, rows.previous[slot])

    def charge(self, rewards: np.ndarray, found: Decisions) -> np.ndarray:
        """``rewards``, less the penalty where the safety action intervened."""
        if not self._penalty:
            return rewards
        return np.where(found.intervened, rewards - self._penalty, rewards)
